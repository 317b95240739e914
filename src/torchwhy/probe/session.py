"""Start and end recording in this process: the recorder, and the hooks that feed it."""

from __future__ import annotations

import atexit
import os
import sys
from functools import partial
from typing import Any, Callable, ClassVar

from .hooks import dynamo
from .hooks.collectives import CollectiveHooks
from .hooks.imports import ImportWatcher
from .hooks.memory import MemoryHooks
from .hooks.operators import OperatorHooks
from .hooks.patching import Patcher
from .hooks.pytorch import TorchHooks
from .integrations import LIBRARIES
from .integrations.library import Library, Tools
from .log_to import Tracker
from .recorder import Recorder


class Session:
    active: ClassVar[Session | None] = None

    def __init__(
        self,
        folder: str,
        started: float | None = None,
        step_limit: int = 0,
        watcher: ImportWatcher | None = None,
        inspect: bool = True,
    ) -> None:
        self._inspect = inspect
        self.recorder = Recorder(folder, started, step_limit)
        self.recorder.on_wake.append(self._finish_with_child)
        # By module, what its library's hooks gave when they were installed.
        self.hooked: dict[str, Any] = {}
        self.torch_hooks: TorchHooks | None = None
        self._patcher = Patcher(self.recorder.fail, self.recorder.recover, self.recorder.untimed)
        self._watcher = watcher or ImportWatcher()
        self._watcher.on_importing = self._patcher.guard("its note of imports", self.recorder.note_import)

    def start_for_process(self) -> None:
        """Record until the process ends."""
        # A spawned child is most often a loader's worker. It is recorded only if it turns out to train.
        self.start(dormant=_is_spawned())
        # The exit status may not show it, as in a shell's pipeline. This runs before `finish`.
        atexit.register(lambda: self.recorder.note_failure(getattr(sys, "last_value", None)))

    def start(self, dormant: bool = False) -> None:
        Session.active = self
        self.recorder.dormant = dormant
        if not dormant:
            self.recorder.start()
        atexit.register(self.finish)
        self._when_imported("torch", self._hook_torch)

    def _when_imported(self, name: str, install: Callable[[Any], None]) -> None:
        self._watcher.when_imported(name, self._patcher.guard(f"its hooks for {name}", install))

    def _hook_torch(self, _torch: Any) -> None:
        recorder, patcher = self.recorder, self._patcher
        hooks = self.torch_hooks = TorchHooks(recorder, patcher)
        collectives = patcher.guard("its hooks on collectives", CollectiveHooks)(recorder, patcher, hooks)
        self.operators = OperatorHooks(recorder, patcher, hooks.step_watcher)
        MemoryHooks(recorder, patcher)
        hooks.inspector.enabled &= self._inspect
        hooks.inspector.must_wait = self.operators.is_wanted
        is_late = "torch._dynamo" in sys.modules
        self._when_imported("torch._dynamo", partial(dynamo.install, recorder, patcher, hooks, is_late))
        tools = Tools(recorder, patcher, hooks.loaders, hooks.stages, hooks.untraceable, collectives, Tracker(recorder))
        for library in LIBRARIES.values():
            for name in library.modules:
                self._when_imported(name, partial(self._hook_library, library, tools))

    def _hook_library(self, library: Library, tools: Tools, module: Any) -> None:
        self.hooked[module.__name__] = library.install(tools, module)

    def _finish_with_child(self) -> None:
        """The children of multiprocessing skip atexit."""
        util = sys.modules.get("multiprocessing.util")
        if util is not None:
            util.Finalize(None, self._finish_child, exitpriority=0)

    def _finish_child(self) -> None:
        """This runs in a `finally` block, so an exception that is ending the child is still in hand."""
        error = sys.exc_info()[1]
        if isinstance(error, SystemExit) and error.code:  # torch.multiprocessing turns each into an exit.
            error = error.__context__ or error
        self.recorder.note_failure(error)
        self.finish()

    def finish(self) -> None:
        if Session.active is not self:
            return
        Session.active = None
        self.recorder.dormant = False
        atexit.unregister(self.finish)
        self._watcher.close()
        self._patcher.undo()
        self._patcher.guard("the end of the recording", self.recorder.finish)()


def _is_spawned() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return process is not None and (
        process.parent_process() is not None or getattr(process.current_process(), "_inheriting", False)
    )


def _after_fork() -> None:
    if Session.active is not None:
        Session.active.recorder.abandon()
        Session.active.recorder.dormant = True
        if Session.active.torch_hooks is not None:
            Session.active.torch_hooks.stop_watching()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
