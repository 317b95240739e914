"""Whether memory is still growing, and how fast."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..model import Window
from .warmup import by_stage

LEAST_BYTES = 60e6
_FEWEST_POINTS = 6
_LEAST_THIRD = 1 / 8
# A rise of less than this share of the whole does not show that growth goes on.
_NOTICEABLE = 0.01
_SHORT_REST = 0.05


class Point(NamedTuple):
    seconds: float
    steps: int
    used: float


class Growth(NamedTuple):
    first: Point
    last: Point

    @property
    def gained(self) -> float:
        return self.last.used - self.first.used

    @property
    def steps(self) -> int:
        return self.last.steps - self.first.steps

    @property
    def per_second(self) -> float:
        return self.gained / (self.last.seconds - self.first.seconds)


def of_windows(windows: Sequence[Window], counter: str, least: float) -> Growth | None:
    """In the stage that grew most. A leak may also have begun late, in the second half."""
    found: list[Growth] = []
    for stage in by_stage(windows).values():
        points, seconds, steps = [], 0.0, 0
        for window in stage:
            seconds, steps = seconds + window.seconds(), steps + window.steps
            if counter in window.counters:
                points.append(Point(seconds, steps, window.counters[counter]))
        late = [point for point in points if point.seconds >= seconds / 2]
        found += filter(None, [steady(points, least) or steady(late, 2 * least)])
    return max(found, key=lambda one: one.gained, default=None)


def steady(points: Sequence[Point], least: float) -> Growth | None:
    """Allocators and caches grow at first and then level off, so it has to go on at about the same pace to the end."""
    if len(points) < _FEWEST_POINTS or points[-1].seconds <= points[0].seconds:
        return None
    growth, span_s = Growth(points[0], points[-1]), points[-1].seconds - points[0].seconds
    if growth.gained < least:
        return None
    # The lowest that is still to come, so that what is freed after each epoch is no growth.
    floors = [
        min(point.used for point in points if point.seconds >= points[0].seconds + span_s * third / 3 * 0.999)
        for third in range(4)
    ]
    if min(later - earlier for earlier, later in pairwise(floors)) < _LEAST_THIRD * growth.gained:
        return None
    highs = [points[0]]
    for point in points:
        if point.used > highs[-1].used + _NOTICEABLE * growth.gained:
            highs.append(point)
    longest_rest_s = max(later.seconds - earlier.seconds for earlier, later in pairwise(highs))
    return growth if points[-1].seconds - highs[-1].seconds <= max(1.5 * longest_rest_s, _SHORT_REST * span_s) else None
