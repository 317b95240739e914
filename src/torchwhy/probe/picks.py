"""Add up the timers of the steps that were picked to stand for untimed ones."""

from __future__ import annotations

from collections import deque
from itertools import chain, repeat
from typing import Any

from .schema import Phase, Scope
from .timeline import Span, Timeline

# A step that is this many times as long as a typical one is left to the samples. Only its calls are counted.
SLOW = 4
_LENGTHS_KEPT = 15


class Picks:
    def __init__(self, timeline: Timeline) -> None:
        self.typical_s = 0.0
        self.in_each_step: set[str] = set()
        """The names of the calls that were made in each step of the first burst."""
        self._timeline = timeline
        self._lengths: deque[float] = deque(maxlen=_LENGTHS_KEPT)
        self._before: list[tuple[int, float]] = []
        self._burst: list[dict[Span, tuple[int, float]]] = []
        self._totals: dict[Span, list[float]] = {}
        self._steps = 0

    def __len__(self) -> int:
        return len(self._burst)

    def begin_step(self, keep_the_last: bool) -> None:
        spans = self._timeline.spans
        now = [(span.calls, seconds) for span, seconds in zip(spans, self._timeline.seconds)]
        if keep_the_last:
            before = chain(self._before, repeat((0, 0.0)))
            changes = (one for one in zip(spans, now, before) if one[1] != one[2] and one[0].scope == Scope.STEP)
            self._burst.append({span: (new[0] - old[0], new[1] - old[1]) for span, new, old in changes})
        self._before = now

    def end_burst(self, is_first: bool, may_pass: set[str]) -> None:
        """`may_pass` has the names of the calls whose hooks can be passed over."""
        burst, self._burst = self._burst, []
        if is_first:
            self._lengths.clear()
            self.in_each_step = may_pass.intersection(*({span.name for span in step} for step in burst))
        # Any other call is timed wherever it comes, and would be counted twice.
        steps = [{span: spent for span, spent in step.items() if self._is_hidden(span)} for step in burst]
        lengths = [sum(seconds for _, seconds in step.values()) for step in steps]
        self._lengths.extend(lengths)
        self.typical_s = sorted(self._lengths)[len(self._lengths) // 2]
        self._steps += len(steps)
        for step, length in zip(steps, lengths):
            for span, (calls, seconds) in step.items():
                totals = self._totals.setdefault(span, [0, 0.0])
                totals[0] += calls
                totals[1] += seconds if length <= SLOW * self.typical_s else 0.0

    def _is_hidden(self, span: Span) -> bool:
        return span.parent is None or span.phase == Phase.OPTIMIZER or span.name in self.in_each_step

    def take(self) -> dict[str, Any] | None:
        """As a field of a window."""
        steps, totals, self._steps, self._totals = self._steps, self._totals, 0, {}
        spans = [(span.id, calls, round(seconds, 9)) for span, (calls, seconds) in totals.items()]
        return {"picked": {"steps": steps, "spans": spans}} if steps else None
