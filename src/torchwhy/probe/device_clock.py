"""Follow how far an asynchronous device is behind the host, with pooled events that are polled and never awaited.

An event is queued wherever the host moves to another phase. The device's time for a stretch between two events is the
host's, plus what its lag grew by. So the stretches add up to the wall time, and a wait for earlier work takes none.
Events cannot tell whether the device worked or idled in that time. `device_poll` does.
"""

from __future__ import annotations

import random
from collections import deque
from typing import Any, Callable, Optional, Tuple

from .loop import Loop
from .schema import Phase, Scope, SpanKind, SpanName
from .timeline import Span
from .windows import Windows, keeps_wait_of

_ALL_STEPS_TIMED = 32
# After those, steps are picked at random, so that the events take about this share of the host's time.
_BUDGET = 0.005
# Any longer, and it was waiting for room in the device's queue.
_LONGEST_EVENT_S = 1e-4
_MOST_EVENTS_IN_A_STEP = 1000
_MOST_EVENTS_FOR_LINES = 4000
_MOST_PENDING = 6000
# The lag is made to err on the low side, since too high a one would hide idle time.
_MOST_DRIFT = 2e-4
_MOST_USUAL = 64
_COLLECT_EVERY = 64

# A window, a span, whether the step is typical, and a line.
_Key = Tuple[int, Optional[Span], bool, Optional[int]]


class _Mark:
    """An event, and the stretch from it to the next."""

    __slots__ = ("at", "event", "lag", "line", "queued", "span", "step", "took", "typical", "window")

    def __init__(self, event: Any, at: float, span: Span | None, line: int | None, step: int, typical: bool) -> None:
        self.event = event
        # When the stretch began by the timeline, when the host began to queue the event, and how long that took.
        self.at = self.queued = at
        self.took = 0.0
        # None for steps that are not timed phase by phase.
        self.span = span
        # The number of an inspected line.
        self.line = line
        # 0 unless this step's wait for other ranks is kept.
        self.step = step
        # Whether it is in a step that was picked at random, and so can stand for the others.
        self.typical = typical
        # The one that has the host's time for the stretch.
        self.window = 0
        # How long after it was queued the device reached it.
        self.lag = 0.0


class DeviceClock:
    def __init__(self, loop: Loop, windows: Windows, new_event: Callable[[], Any]) -> None:
        self._loop, self._timeline, self._windows = loop, loop.timeline, windows
        self._new_event = new_event
        self._pool: list[Any] = []
        self._pending: deque[_Mark] = deque()
        self._open: _Mark | None = None
        self._reached: _Mark | None = None
        self._behind_at = 0.0
        self._stream: Any = None
        # The host's seconds, the lag's growth, and the seconds for which the device surely worked.
        self._totals: dict[_Key, list[float]] = {}
        self._unplaced: dict[Span, deque[_Mark]] = {}
        self._waits: dict[tuple[int, int], float] = {}
        # The provisional spans that last turned out to be part of a step.
        self._usual: set[Span] = set()
        self._random = random.Random()
        self._steps = self._timed_steps = self._steps_to_skip = self._events_left = self._whole_step = 0
        self._line_events_left = _MOST_EVENTS_FOR_LINES
        self._spent_s = 0.0
        self._typical = self._cut_put_off = self._ended_untimed = False
        self._started = self._timeline.clock()

    def begin_step(self, stream: Any) -> None:
        self._stream, self._events_left = stream, _MOST_EVENTS_IN_A_STEP
        self._steps += 1
        if self._spent_s and self._steps > _ALL_STEPS_TIMED:
            step_s = (self._timeline.clock() - self._started) / self._steps
            self._steps_to_skip = int(self._random.uniform(0, 2) * self._spent_s / (_BUDGET * step_s or 1.0))
        wanted = self._steps_to_skip == 0 or self._loop.inspected or self._cut_put_off
        timed = wanted and len(self._pending) < _MOST_PENDING
        self._steps_to_skip = max(0, self._steps_to_skip - 1)
        self._timed_steps += timed
        was_typical, self._typical = self._typical, timed
        step = self._loop.steps
        self._whole_step = step if timed and keeps_wait_of(step) else 0
        if self._open is None or timed != was_typical or timed != (self._open.span is not None):
            self._mark(self._timeline.current if timed else None, self._timeline.since)
        self._spent_s = 0.0
        if timed:
            self._collect()

    def can_cut(self) -> bool:
        """A window ends after a timed step, and is put off by one step for that.

        In a plain loop the time before a backward pass goes to the next window, and its part of the lag has to follow.
        """
        self._cut_put_off = not (self._typical or self._cut_put_off)
        return not self._cut_put_off

    def is_boundary(self, span: Span) -> bool:
        """Whether moving to this span takes an event."""
        if self._open is None:
            return False
        last = self._open.span
        if last is None:
            return len(self._pending) < _MOST_PENDING and self._may_be_between_steps(span)
        if self._stands_alone(span) or self._stands_alone(last):
            return True
        return span.phase != last.phase or span.scope != last.scope

    def _is_provisional(self, span: Span) -> bool:
        return span.seconds is not self._timeline.seconds

    def _may_be_between_steps(self, span: Span) -> bool:
        """Validation and the like are always timed, since no other step can stand for them."""
        if span.phase == Phase.CHECKPOINT:  # It waits for the device with the GIL held, so polls cannot see that.
            return True
        if self._is_provisional(span):
            return span.parent is None and span not in self._usual
        return span.scope != Scope.STEP

    def expect_pause(self) -> None:
        """A loader has ended or a model is in eval mode, so what comes next may be no part of a step."""
        self._usual.clear()

    def _stands_alone(self, span: Span) -> bool:
        return self._is_provisional(span) or span.name.startswith(SpanKind.WAITS) or span.name == SpanName.EMPTY_CACHE

    def switch(self, span: Span, line: int | None) -> None:
        if self._may_be_between_steps(span):  # A long validation is timed to its end.
            self._events_left = _MOST_EVENTS_IN_A_STEP
        self._events_left -= 1
        if len(self._pending) % _COLLECT_EVERY == 0:
            self._collect()
        self._mark(span if self._events_left > 0 else None, self._timeline.since, line)

    def move_to_line(self, line: int) -> None:
        if self._open is not None and self._open.span is not None and self._line_events_left > 0:
            self._line_events_left -= 1
            self._mark(self._timeline.current, self._timeline.clock(), line if self._line_events_left else None)

    def forget_line(self) -> None:
        if self._open is not None:
            self._open.line = None

    def end_window(self) -> None:
        """Close the stretch under way, so that the window has the lag's growth until now."""
        if (last := self._open) is not None:
            self._ended_untimed = last.span is None and self._is_provisional(self._timeline.current)
            drained = self._stream.query()
            self._mark(last.span and self._timeline.current, self._timeline.since)
            self._collect(self._open if drained else None)

    def _mark(self, span: Span | None, at: float, line: int | None = None) -> None:
        began = self._timeline.clock()
        event = self._pool.pop() if self._pool else self._new_event()
        event.record(self._stream)
        if self._open is not None:
            self._open.window, at = self._windows.written, max(at, self._open.at)
            self._note_if_unplaced(self._open)
        self._open = _Mark(event, at, span, line, self._whole_step, self._typical)
        self._pending.append(self._open)
        self._open.queued, self._open.took = began, self._timeline.clock() - began
        # Asking after it later costs as much again.
        self._spent_s += min(2 * self._open.took, _LONGEST_EVENT_S)

    def _collect(self, reached: _Mark | None = None) -> None:
        """`reached` was queued on a device with nothing left to do, which needs only microseconds to get to it."""
        clock = self._timeline.clock
        while self._pending:
            mark, before, asked = self._pending[0], self._reached, clock()
            if mark is not reached:
                if not mark.event.query():
                    self._behind_at = asked
                    return
                if before is not None:
                    device_s = before.event.elapsed_time(mark.event) / 1000 * (1 - _MOST_DRIFT)
                    mark.lag = before.lag + device_s - (mark.queued - before.queued)
                # The two clocks share no origin and drift apart, so the lag is held within what polling has shown.
                mark.lag = min(max(mark.lag, self._behind_at - mark.queued, 0.0), clock() - mark.queued)
            self._reached = self._pending.popleft()
            if before is not None:
                self._pool.append(before.event)
                self._account(before, mark)

    def _account(self, start: _Mark, end: _Mark) -> None:
        host_s, gained_s = end.at - start.at, end.lag - start.lag
        # What was still queued when the host left, and was not there when it came.
        worked_s = max(0.0, min(end.lag - end.took, host_s + gained_s))
        self._add((start.window, start.span, start.typical, start.line), [host_s, gained_s, worked_s])
        if start.step and start.span is not None and start.span.name.startswith(SpanKind.WAITS_FOR_RANKS):
            key = start.window, start.step
            self._waits[key] = self._waits.get(key, 0.0) + max(0.0, host_s + gained_s)

    def _add(self, key: _Key, times: list[float]) -> None:
        self._totals[key] = [old + new for old, new in zip(self._totals.get(key, (0.0, 0.0, 0.0)), times)]

    def moved(self, provisional: Span, target: Span) -> None:
        """A plain loop has learnt what some time was."""
        if target.scope != Scope.STEP:
            self._usual.discard(provisional)
        elif provisional.parent is None and provisional not in self._usual:
            if len(self._usual) >= _MOST_USUAL:
                self._usual.clear()
            self._usual.add(provisional)
        window = self._windows.written
        for key in [key for key in self._totals if key[1] is provisional]:
            self._add((window, target, *key[2:]), self._totals.pop(key))
        for mark in self._unplaced.pop(provisional, ()):
            mark.span, mark.window = target, window
            self._note_if_unplaced(mark)

    def _note_if_unplaced(self, mark: _Mark) -> None:
        if mark.span is not None and self._is_provisional(mark.span):
            self._unplaced.setdefault(mark.span, deque(maxlen=_MOST_PENDING)).append(mark)

    def take(self) -> dict[str, Any]:
        """The stretches that the device has finished since the last call, and how many windows are now complete."""
        stretches: dict[tuple[int, int | None, bool], list[float]] = {}
        lines = []
        for key in [key for key in self._totals if key[1] is None or not self._is_provisional(key[1])]:
            (window, span, typical, line), added = key, self._totals.pop(key)
            times = stretches.setdefault((window, span.id if span else None, typical), [0.0, 0.0, 0.0])
            times[:] = (old + new for old, new in zip(times, added))
            if span is not None and line is not None and added[2]:
                lines.append([line, span.id, round(added[2], 7)])
        waits, self._waits = self._waits, {}
        steps, self._timed_steps = self._timed_steps, 0
        unfinished = (mark.window for mark in (self._reached, *self._pending) if mark and mark is not self._open)
        return {
            "stretches": [[*key, *(round(time, 7) for time in times)] for key, times in stretches.items()],
            "lines": lines,
            "waits": [[*key, round(time, 6)] for key, time in waits.items()],
            "timed_steps": steps,
            "ended_untimed": self._ended_untimed,
            "reached": min(unfinished, default=self._windows.written + 1),
        }
