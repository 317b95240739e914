"""Wrap the host's functions so that they behave as before, even when our side fails, and undo it afterwards."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from contextlib import contextmanager, nullcontext
from operator import getitem
from threading import get_ident
from types import MethodType, SimpleNamespace, TracebackType
from typing import TYPE_CHECKING, Any, Callable, Iterator, Tuple

from ..code import PROBE_FOLDER
from ..interrupts import is_the_scripts, leave_out_this_frame
from ..loop import Loop
from ..passive import MISSING, is_of_a_framework
from ..schema import Phase
from ..timeline import Span

if TYPE_CHECKING:  # Every Python of a rerun loads this file, and most of them record nothing.
    from ..recorder import Recorder
    from ..untimed import UntimedSteps

# Given the call's arguments, keywords last. What it returns goes to `Leave`; None means that `Leave` is not called.
Enter = Callable[[Tuple[Any, ...]], Any]
# Given that value, the call's result, and the exception that it raised.
Leave = Callable[[Any, Any, "BaseException | None"], None]
# Called in an untimed step, and gives whether the hook is passed over. Without one, timing resumes.
Passes = Callable[[], bool]
# The hook runs, and the step stays untimed.
RUNS_UNTIMED: Passes = bool


# Whether torch.compile is reading this code rather than running it. Every hook asks, so until the first compilation
# replaces it, this is the cheapest callable that says no.
being_traced: Callable[[], bool] = bool
_EVERY_STEP_TIMED = SimpleNamespace(on=False, interrupt=bool)


class HiddenHook(functools.partial):  # type: ignore[type-arg]
    """A hook that only its calls can find: its class gives the original, and so does pickling.

    cloudpickle copies the script's own classes whole, with whatever is on them. Being a `partial` adds no frame.
    """

    __wrapped__: Any

    @classmethod
    def of(cls, hook: Callable[..., Any], original: Any) -> HiddenHook:
        hidden = cls(hook)
        functools.update_wrapper(hidden, original)
        return hidden

    def __get__(self, instance: object, _kind: object = None) -> Any:
        return self.__wrapped__ if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """With the original's `__code__` and defaults, `inspect` takes this for that function."""
        return getattr(vars(self).get("__wrapped__"), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, ((self.__wrapped__,), 0)


def step_hook(hook: Callable[..., Any]) -> HiddenHook:
    """For torch's global hooks on optimizers, which cloudpickle copies with an optimizer class of the script's."""
    return HiddenHook.of(hook, nullcontext().__exit__)  # It takes any arguments, and does nothing.


class Patcher:
    def __init__(
        self,
        fail: Callable[[str, BaseException], None],
        interrupted: Callable[[], None] | None = None,
        untimed: UntimedSteps | None = None,
    ) -> None:
        """`interrupted` is called where one of the script's own exceptions comes out of a hook."""
        self._fail = fail
        self.interrupted = interrupted
        self._untimed = untimed
        self._undo: list[Callable[[], object]] = []
        self._patched: set[tuple[int, str]] = set()
        self._in_feature = False
        if sys.version_info < (3, 11):  # From 3.11 a wrapper can take itself out of the traceback.
            self.replace(sys, "excepthook", _without_our_frames(sys.excepthook))

    def apart(self) -> Patcher:
        """One whose hooks can be undone by themselves."""
        other = copy.copy(self)
        other._undo, other._patched, other._in_feature = [], set(), False
        return other

    def on_undo(self, callback: Callable[[], object]) -> None:
        self._undo.append(callback)

    def undo(self, keep: int = 0) -> None:
        while len(self._undo) > keep:
            self.guard("the removal of a hook", self._undo.pop())()

    @contextmanager
    def feature(self, part: str) -> Iterator[None]:
        """Install hooks that stand or fall together.

        If this version of the host lacks something that the block uses, or a function that it hooks, then the block's
        hooks are removed, the report warns that `part` is off, and the code after the block still runs.
        """
        keep, patched, outer = len(self._undo), set(self._patched), self._in_feature
        self._in_feature = True
        try:
            yield
        except Exception as error:
            self.undo(keep)
            self._patched = patched
            if is_the_scripts(error):
                raise
            self._fail(part, error)
        finally:
            self._in_feature = outer

    def replace(self, owner: Any, name: str, replacement: object) -> None:
        """Put a hook of ours in place, in a form that leaves its owner as picklable as it was."""
        if isinstance(owner, type) and inspect.isfunction(replacement):
            if not is_of_a_framework(owner):
                replacement = HiddenHook.of(replacement, inspect.getattr_static(owner, name))
            else:  # So that it is pickled by the name that leads to it, even where the class inherits the original.
                replacement.__module__, replacement.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
        self.assign(owner, name, replacement)

    def assign(self, owner: Any, name: str, replacement: object) -> None:
        original = vars(owner).get(name, MISSING)
        setattr(owner, name, replacement)

        def restore() -> None:
            # If someone has patched on top of ours, ours has to stay. With nothing recording, it passes calls through.
            if vars(owner).get(name) is not replacement:
                return
            if original is MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self._undo.append(restore)

    def alias(self, owner: Any, home: Any, name: str) -> None:
        """A function is pickled by its home module's name for it, so every other name must give the same wrapper."""
        self.replace(owner, name, getattr(home, name))

    def guard(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, which turns itself off and reports if it ever raises."""
        working = True

        def guarded(*args: Any) -> Any:
            nonlocal working
            if working and not being_traced():
                try:
                    return function(*args)
                except BaseException as error:
                    if not self._is_our_failure(error):
                        raise
                    working = False
                    self._fail(part, error)
            return None

        return guarded

    def _is_our_failure(self, error: BaseException) -> bool:
        if not is_the_scripts(error):
            return True
        if self.interrupted is not None:
            self.interrupted()
        return False

    def around(
        self, owner: Any, name: str, enter: Enter, leave: Leave | None = None, passes: Passes | None = None
    ) -> None:
        """Call `enter` before and `leave` after each call of a function or method.

        One that this version lacks is passed over, unless it is needed by a `feature`.
        """
        original = inspect.getattr_static(owner, name, None)
        if original is None and self._in_feature:
            raise AttributeError(f"{owner.__name__} has no {name}")
        if (id(owner), name) in self._patched or not (inspect.isfunction(original) or inspect.isbuiltin(original)):
            return
        self._patched.add((id(owner), name))
        self.replace(owner, name, self.wrap(f"its hook on {owner.__name__}.{name}", original, enter, leave, passes))

    def wrap(
        self, part: str, original: Any, enter: Enter, leave: Leave | None, passes: Passes | None = None
    ) -> Callable[..., Any]:
        working = True
        untimed: Any = self._untimed or _EVERY_STEP_TIMED
        if_untimed = passes or untimed.interrupt

        def turned_off_by(error: BaseException) -> bool:
            nonlocal working
            if not self._is_our_failure(error):
                return False
            working = False
            self._fail(part, error)
            return True

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if being_traced():
                return original(*args, **kwargs)
            token = result = raised = None
            try:
                if working and not (untimed.on and if_untimed()):
                    token = enter((*args, *kwargs.values()) if kwargs else args)
            except BaseException as error:
                if not turned_off_by(error):
                    raise
            try:
                result = original(*args, **kwargs)
                return result
            except BaseException as error:
                raised = error
                leave_out_this_frame(error)
                raise
            finally:
                if token is not None and leave is not None:
                    try:
                        leave(token, result, raised)
                    except BaseException as error:
                        if not turned_off_by(error):
                            raise
                # The exception refers to this frame, and a cycle would keep the caller's tensors alive.
                raised = None

        if inspect.isfunction(original) or inspect.isbuiltin(original):
            functools.update_wrapper(wrapper, original)
        return wrapper

    def time(self, loop: Loop, owner: Any, name: str, label: str, phase: str | None, scope: str | None = None) -> None:
        """Make each call a span inside whichever span is current."""
        passes = None
        if self._untimed is not None and phase in (Phase.OPTIMIZER, Phase.LOGGING):
            self._untimed.may_pass.add(label)
            passes = functools.partial(self._untimed.passes, label, phase)
        self.around(owner, name, span_opener(loop, label, phase, scope), close_span, passes)

    def lift_when_untimed(self, owner: Any, name: str) -> None:
        """Have the hook on this method taken out during untimed steps.

        Not for `nn.Module`: each change to a class empties the interpreter's caches for all its subclasses.
        """
        hook: Any = vars(owner).get(name)
        if is_a_hook(hook):
            self.swap_when_untimed(
                lambda: vars(owner).get(name), functools.partial(setattr, owner, name), hook.__wrapped__
            )

    def swap_when_untimed(
        self,
        read: Callable[[], object],
        write: Callable[[Any], None],
        *stand_ins: object,
        choose: Callable[[], int] = int,
    ) -> None:
        """`choose` gives the number of a stand-in. What the script has put in that place meanwhile is left there."""
        ours, untimed = read(), self._untimed

        def lift() -> None:
            if read() is ours:
                write(stand_ins[choose()])

        def put_back() -> None:
            if id(read()) in map(id, stand_ins):
                write(ours)

        if untimed is not None:
            untimed.hooks.append((lift, put_back))
            self.on_undo(functools.partial(untimed.hooks.remove, (lift, put_back)))
            self.on_undo(put_back)


def is_a_hook(function: Any) -> bool:
    """Another tool's wrapper may have kept ours from being put in place."""
    return inspect.isfunction(function) and function.__code__.co_filename.startswith(PROBE_FOLDER)


class Hooks:
    """A group of hooks, made once torch has been imported."""

    def __init__(self, recorder: Recorder, patcher: Patcher) -> None:
        self._recorder = recorder
        self._loop = recorder.loop
        self._patcher = patcher
        self._torch: Any = sys.modules["torch"]


def span_opener(loop: Loop, label: str, phase: str | None, scope: str | None = None) -> Callable[..., Span | None]:
    """An override that calls the method of its base class gets no second span."""

    def open_span(_args: object = None) -> Span | None:
        timeline = loop.timeline
        current = timeline.current
        if loop.thread != get_ident() or current.name == label:
            return None
        span = current.children.get(label) or current.child(label, phase, scope)
        # Span.__enter__, written out, as one call more in each hook shows on a step of 1 ms.
        now = timeline.clock()
        current.seconds[current.id] += now - timeline.since
        timeline.since = now
        timeline.current = span
        span.calls += 1
        return span

    return open_span


close_span = Span.__exit__


def _without_our_frames(excepthook: Callable[..., Any]) -> Callable[..., Any]:
    def filtered(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> Any:
        chain = [error]
        for link in chain:
            causes = (link.__cause__, link.__context__)
            chain += [cause for cause in causes if cause is not None and id(cause) not in map(id, chain)]
            entry = link.__traceback__
            while entry is not None:
                while entry.tb_next and entry.tb_next.tb_frame.f_code.co_filename.startswith(PROBE_FOLDER):
                    entry.tb_next = entry.tb_next.tb_next
                entry = entry.tb_next
        return excepthook(kind, error, traceback)

    return filtered
