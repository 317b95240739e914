"""Tell the script's exceptions from the probe's own.

Python runs a signal handler between any two bytecodes, so what it raises can come out of any line of the probe, and
can be of any class: a time limit is often a `TimeoutError`, which is an `OSError`. So on the script's thread the probe
swallows no exception without asking here.
"""

from __future__ import annotations

import inspect
import signal
import sys
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType


def is_the_scripts(error: BaseException | None) -> bool:
    """Whether this is an interruption, such as Ctrl-C, or came out of a signal handler."""
    if error is None or not isinstance(error, Exception):
        return error is not None
    handlers = {id(_code_of(handler)) for handler in map(signal.getsignal, range(1, signal.NSIG)) if callable(handler)}
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        interrupted, entry = entry.tb_frame, entry.tb_next
        # Either clue can be missing: a handler may uninstall itself, or delete its arguments.
        if id(entry.tb_frame.f_code) in handlers or _was_given(entry.tb_frame, interrupted):
            return True
    return False


def _code_of(handler: object) -> CodeType | None:
    if type(handler) is FunctionType:
        return handler.__code__
    if type(handler) is MethodType:
        return _code_of(handler.__func__)
    if type(handler) is partial:
        return _code_of(handler.func)
    call = inspect.getattr_static(type(handler), "__call__", None)
    return call.__code__ if type(call) is FunctionType else None


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """A handler is called with the signal's number and the frame that it interrupts."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # Not a function.
        return False
    values = list(frame.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    return any(value is caller for value in values) and any(type(value) in (int, signal.Signals) for value in values)


class ignoring:
    """`contextlib.suppress`, for all but the script's own exceptions."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, self._kinds) and not is_the_scripts(error)


def leave_out_this_frame(error: BaseException) -> None:
    """For a wrapper that is about to raise the error again. Before Python 3.11, raising puts the frame back."""
    if sys.version_info >= (3, 11) and error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next
