"""Time the actions that Lightning announces, whichever profiler it announces them to."""

from __future__ import annotations

from contextlib import nullcontext
from threading import get_ident
from typing import TYPE_CHECKING, Any, Callable

from ...hooks import patching
from ...schema import Phase, Scope
from .actions import classify

if TYPE_CHECKING:
    from ...recorder import Recorder
    from ...timeline import Span

# Their cost may come in one step of many, and nothing in a stack tells one callback from another.
_ALWAYS_TIMED = (Phase.CALLBACKS, Phase.LOGGING, Phase.CHECKPOINT)


class _Untimed:
    """A context manager that runs no Python: builtins that take its arguments and give something false."""

    __enter__: Any = str
    __exit__: Any = "".format


_UNTIMED = _Untimed()


class ActionHooks(patching.Hooks):
    def __init__(self, recorder: Recorder, patcher: patching.Patcher, bare_hooks: bool) -> None:
        super().__init__(recorder, patcher)
        self._untimed = recorder.untimed
        self._pass_through: Any = None
        self._bare_hooks = bare_hooks
        self._user_starts: dict[str, float] = {}
        self.callback_phases: dict[str, str] = {}
        self.idle: set[str] = set()
        self._unseen: set[str] = set()
        """The actions that have no span in an untimed step."""
        self._find_span = patcher.guard("its reading of Lightning's actions", self._classify)
        self.start_action = patcher.guard("its reading of Lightning's actions", self._start)
        self.stop_action = patcher.guard("its reading of Lightning's actions", self._stop)
        self.profile: Callable[[Any, str], Any] = lambda _profiler, action_name: nullcontext(action_name)

    def listen_to(self, profiler: Any) -> bool:
        """Hook a profiler class other than the default, which goes on doing its own work. Gives whether it is one."""
        is_another = self._pass_through not in (None, profiler) and not hasattr(profiler, "reports_to_torchwhy")
        if is_another:
            if profiler.profile is self.profile:  # A subclass of the default, whose own start and stop must run.
                self._patcher.assign(profiler, "profile", self._default_profile)
            for name, hook in (("start", self._start), ("stop", self._stop)):
                if getattr(profiler, name) is not getattr(self._pass_through, name):
                    self._patcher.around(profiler, name, hook)
        return is_another

    def stand_in_for(self, pass_through: Any) -> None:
        """Stand in for the default profiler. Its generator costs more per action than a span of ours does."""
        loop, find_span, original = self._loop, self._find_span, pass_through.profile
        self._pass_through, idle = pass_through, self.idle
        untimed, unseen = self._untimed, self._unseen

        def start(profiler: Any, action_name: str) -> None:
            if patching.being_traced() or (untimed.on and action_name in unseen):
                return
            if loop.thread == get_ident():
                span = loop.timeline.current.actions.get(action_name)
                if span is None:
                    self.start_action((profiler, action_name))
                else:
                    span.__enter__()

        def stop(profiler: Any, action_name: str) -> None:
            if patching.being_traced() or (untimed.on and action_name in unseen):
                return
            if loop.thread == get_ident():
                span = loop.timeline.current
                if span.parent is not None and action_name in span.parent.actions and span.name == action_name:
                    span.__exit__()
                else:
                    self.stop_action((profiler, action_name))

        def profile(profiler: Any, action_name: str) -> Any:
            if patching.being_traced():
                return original(profiler, action_name)
            if action_name in idle or (untimed.on and action_name in unseen):
                return _UNTIMED
            if loop.thread != get_ident():
                return original(profiler, action_name)
            span = loop.timeline.current.actions.get(action_name) or find_span(action_name)
            return span or original(profiler, action_name)

        self.profile = profile
        self._default_profile = original
        for name, function in (("profile", profile), ("start", start), ("stop", stop)):
            self._patcher.replace(self._pass_through, name, function)

    def _classify(self, name: str) -> Span | None:
        kind = classify(name, self.callback_phases, self._bare_hooks) if isinstance(name, str) else None
        if kind is None:
            return None
        current = self._loop.timeline.current
        span = current.child(name, *kind)
        if span.name == name:  # Not the catch-all for a run with too many spans.
            current.actions[name] = span
            if current.scope == span.scope == Scope.STEP and span.phase not in _ALWAYS_TIMED:
                self._unseen.add(name)
                self._untimed.unseen.add(name)
        return span

    def _start(self, args: tuple[Any, ...]) -> None:
        loop, untimed = self._loop, self._untimed
        if loop.thread == get_ident() and len(args) > 1 and not (untimed.on and args[1] in self._unseen):
            span = loop.timeline.current.actions.get(args[1]) or self._classify(args[1])
            if span is not None:
                span.__enter__()
            else:
                self._user_starts[args[1]] = loop.timeline.clock()

    def _stop(self, args: tuple[Any, ...]) -> None:
        loop = self._loop
        if loop.thread != get_ident() or len(args) < 2:
            return
        if args[1] in self._user_starts:
            self._recorder.add_to_stopwatch(str(args[1]), loop.timeline.clock() - self._user_starts.pop(args[1]))
            return
        span = loop.timeline.current
        while span.name != args[1] and span.parent is not None:
            span = span.parent
        if span.parent is not None:
            span.__exit__()
