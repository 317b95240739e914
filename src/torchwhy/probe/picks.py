"""Add up the timers of the steps that were picked to stand for untimed ones."""

from __future__ import annotations

import zlib
from collections import deque
from itertools import chain, repeat
from typing import Any

from .schema import Phase, Scope, SpanName
from .timeline import Span, Timeline

# A step that is this many times as long as a typical one is left to the samples. Only its calls are counted.
SLOW = 4
_LENGTHS_KEPT = 15
# Ranks pick once in each block of steps. The blocks lengthen with the run.
_SHORTEST_BLOCK, _LONGEST_BLOCK = 64, 512
_BLOCKS_TO_DOUBLE = 8


def shared_pick_after(step: int) -> int:
    """The same on every rank, since it depends on nothing but the step."""
    start = step
    while True:
        size = min(max(_SHORTEST_BLOCK, (1 << start.bit_length()) // (2 * _BLOCKS_TO_DOUBLE)), _LONGEST_BLOCK)
        start -= start % size
        pick = start + zlib.crc32(str(start).encode()) % size
        if pick > step:
            return pick
        start += size


class Picks:
    def __init__(self, timeline: Timeline, unseen: set[str]) -> None:
        self.typical_s = 0.0
        self._unseen = unseen
        self._in_each_step: set[str] = set()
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

    def drop_burst(self) -> None:
        self._burst = []

    def end_burst(self, is_first: bool, may_pass: set[str]) -> None:
        """`may_pass` has the names of the calls whose hooks can be passed over."""
        burst, self._burst = self._burst, []
        if is_first:
            self._lengths.clear()
            self._in_each_step = may_pass.intersection(*({span.name for span in step} for step in burst))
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

    def stands_for(self, name: str, phase: str | None) -> bool:
        """Whether such a call is not timed in an untimed step."""
        return phase == Phase.OPTIMIZER or name in self._in_each_step or name in self._unseen

    def _is_hidden(self, span: Span) -> bool:
        if span.parent is None or span.name == SpanName.TRAINING_STEP:
            return span.scope == Scope.STEP
        return self.stands_for(span.name, span.asked[0]) and self._is_hidden(span.parent)

    def take(self) -> dict[str, Any] | None:
        """As a field of a window."""
        steps, totals, self._steps, self._totals = self._steps, self._totals, 0, {}
        spans = [(span.id, calls, round(seconds, 9)) for span, (calls, seconds) in totals.items()]
        return {"picked": {"steps": steps, "spans": spans}} if steps else None
