"""What the probe has to be told of a library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Mapping, NamedTuple

from ..hooks.saves import SaveTimer
from ..passive import is_of_a_framework
from ..schema import Phase, Section, Work

if TYPE_CHECKING:
    from ..hooks.collectives import CollectiveHooks
    from ..hooks.loaders import LoaderHooks
    from ..hooks.patching import Patcher
    from ..hooks.stages import StageFinder
    from ..hooks.untraceable import UntraceableHooks
    from ..log_to import Tracker
    from ..recorder import Recorder


class Calls(NamedTuple):
    """Functions of a module, or methods of a class in it, each of whose calls is a span."""

    module: str
    owner: str | None
    names: str  # With spaces between them.
    label: str
    phase: str


class Tools(NamedTuple):
    """What a library's own hooks work with."""

    recorder: Recorder
    patcher: Patcher
    loaders: LoaderHooks
    stages: StageFinder
    untraceable: UntraceableHooks
    collectives: CollectiveHooks | None  # None if they could not be hooked.
    tracker: Tracker

    def time_action(self, owner: type, name: str, label: str) -> None:
        """For a method that steps an environment, or generates."""
        loop = self.recorder.loop
        hooks = self.patcher if is_of_a_framework(owner) else self.untraceable
        hooks.around(owner, name, lambda _args: loop.begin_action(label), loop.end_action)

    def follow_helper(self, helper: type, framework: str, set_up: str, remake_loader: str) -> None:
        """For a class that helps with a loop of the script's own, whose steps are inferred as in any plain loop.

        Its method `remake_loader` may build a new loader. The line to change is still the one that made the first.
        """
        recorder, loop = self.recorder, self.recorder.loop

        def note_framework(_args: object) -> None:
            # Inside a Trainer, which may be built on this, the framework is the Trainer.
            if loop.thread and loop.timeline.current.in_script:
                recorder.note(Section.WORK, {Work.FRAMEWORK: framework})

        def begin_backward(args: object) -> None:
            if recorder.claim():
                note_framework(args)

        # The recording may begin after the set-up, and a script may call `loss.backward()` itself.
        self.patcher.around(helper, set_up, note_framework)
        self.patcher.around(helper, "backward", begin_backward, passes=lambda: True)
        self.patcher.around(helper, remake_loader, self.loaders.begin_remake, self.loaders.end_remake)


class Library(NamedTuple):
    # A method in the checkpoint phase also has the size of what it saves noted: see `SaveTimer`.
    timed: tuple[Calls, ...] = ()
    # By module: what to call once it has been imported, where a timer is not enough.
    hooks: Mapping[str, Callable[[Tools, Any], object]] = {}
    # Top-level packages whose properties are safe to read.
    packages: tuple[str, ...] = ()
    # Parts of the paths of the files that run its training loop.
    loop_drivers: tuple[str, ...] = ()
    # By the name of a module class that wraps the user's model: the child that holds it.
    model_wrappers: Mapping[str, str] = {}

    @property
    def modules(self) -> list[str]:
        """Those that have something to hook."""
        names = [calls.module for calls in self.timed] + list(self.hooks)
        return list(dict.fromkeys(names))

    def install(self, tools: Tools, module: Any) -> object:
        for calls in self.timed:
            if calls.module == module.__name__:
                _time(tools, module, calls)
        hook = self.hooks.get(module.__name__)
        return None if hook is None else hook(tools, module)


def _time(tools: Tools, module: Any, calls: Calls) -> None:
    owner = getattr(module, calls.owner) if calls.owner else module
    for name in calls.names.split():
        if calls.owner and calls.phase == Phase.CHECKPOINT:
            saves = SaveTimer(tools.recorder, calls.label)
            tools.patcher.around(owner, name, saves.begin, saves.end)
        else:
            tools.patcher.time(tools.recorder.loop, owner, name, calls.label, calls.phase)
