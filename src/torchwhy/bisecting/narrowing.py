"""Bisect a line of points, where some cannot be run and the gap may lie in several places."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Generic, NamedTuple

from ..model.bisection import Place, Ratio
from .points import Point, State, Stretch

# Each is in one stretch. An unclear point has cost ten runs or more, and a broken one only one or two.
_MOST_BROKEN = 12
_MOST_UNCLEAR = 2


class Placed(NamedTuple):
    place: Place
    ratio: Ratio


Measure = Callable[[Point[State], Point[State], float], Placed | None]


class Narrowing(Generic[State]):
    """`measure` places a point against the good end of a stretch with this gap, or gives None if it does not run.

    A part with under `least_gap` is not followed. The points at the indices `first` are tried first.
    """

    def __init__(
        self, line: Sequence[Point[State]], measure: Measure[State], least_gap: float, first: Sequence[int] = ()
    ) -> None:
        self._line, self._measure, self._least_gap, self._first = line, measure, least_gap, first
        self._broken: set[int] = set()
        self._unclear: set[int] = set()

    def stretches(self, gap: float) -> list[Stretch[State]]:
        """In order. Wide ones that touch are joined, as where each release is a little slower than the one before."""
        found: list[Stretch[State]] = []
        for one in self._within(Stretch(0, len(self._line) - 1, self._line[0], self._line[-1], gap)):
            if found and found[-1].last == one.first and _is_wide(found[-1]) and _is_wide(one):
                found[-1] = replace(found[-1], last=one.last, bad=one.bad, gap=found[-1].gap + one.gap)
            else:
                found.append(one)
        return found

    def _within(self, stretch: Stretch[State]) -> Iterator[Stretch[State]]:
        while (index := self._next(stretch)) is not None:
            point, placed = self._try(stretch, index)
            if placed is None or placed.place == "unclear":
                (self._unclear if placed else self._broken).add(index)
                continue
            low, high = map(math.log, placed.ratio.interval)
            before, after = replace(stretch, last=index, bad=point), replace(stretch, first=index, good=point)
            if placed.place == "fast":
                stretch = replace(after, gap=stretch.gap - max(0.0, low))
            elif placed.place == "slow":
                stretch = replace(before, gap=min(stretch.gap, high))
            else:
                share = math.log(placed.ratio.median)
                parts = (replace(before, gap=share), replace(after, gap=stretch.gap - share))
                found = [one for part in parts if part.gap >= self._least_gap for one in self._within(part)]
                yield from found or [stretch]
                return
        yield stretch

    def _try(self, stretch: Stretch[State], index: int) -> tuple[Point[State], Placed | None]:
        point = self._line[index]
        while (placed := self._measure(stretch.good, point, stretch.gap)) is None and point.otherwise:
            point = point.otherwise
        return point, placed

    def _next(self, stretch: Stretch[State]) -> int | None:
        """The middle of the longest run of points that are not yet tried, since broken ones come in runs."""
        inside = range(stretch.first + 1, stretch.last)
        broken, unclear = (sorted(filter(inside.__contains__, some)) for some in (self._broken, self._unclear))
        if len(broken) >= _MOST_BROKEN or len(unclear) >= _MOST_UNCLEAR:
            return None
        ends = sorted([stretch.first, *broken, *unclear, stretch.last])
        start, stop = max(pairwise(ends), key=lambda pair: pair[1] - pair[0])
        wanted = (index for index in self._first if index in inside and index not in ends)
        return next(wanted, (start + stop) // 2 if stop - start > 1 else None)


def _is_wide(stretch: Stretch[State]) -> bool:
    return stretch.last - stretch.first > 1
