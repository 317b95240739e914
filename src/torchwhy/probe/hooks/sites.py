"""Spans for calls in which the host waits, each named after the user's line that made it, so that lines are counted."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from ..schema import Section, SpanKind

if TYPE_CHECKING:
    from ..recorder import Recorder
    from ..timeline import Span

# A call that these files reach without passing a line of the user's is the framework's own. Integrations add them.
LOOP_DRIVERS: set[str] = set()


def open_wait(recorder: Recorder, label: str, caller: FrameType | None) -> Span | None:
    """Enter a span for the call, unless it is part of another wait."""
    current, code = recorder.loop.timeline.current, recorder.code
    if current.name.startswith(SpanKind.WAITS):
        return None
    while caller is not None:
        _, module, users = code.describe(caller.f_code.co_filename)
        if users:
            label = f"{label} at {module}:{caller.f_lineno}"
            break
        caller = None if any(driver in module for driver in LOOP_DRIVERS) else caller.f_back
    span = current.children.get(label)
    if span is None:
        span = current.child(label)
        if caller is not None:
            recorder.note(Section.ORIGINS, {label: code.caller()})
    span.__enter__()
    return span
