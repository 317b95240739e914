"""Decide from the times so far whether a measurement is clear, and what it says."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.verdict import FEWEST_PAIRS, median_interval
from ..experiment.measure import MARGIN
from ..model import Verdict
from ..model.bisection import Place, Ratio

# For each pair of runs, the two sides' step times in each block.
Times = Sequence[tuple[Sequence[float], Sequence[float]]]

LEAST_GAP = math.log(1.05)
# One process may be some percent slower than the next, in all its blocks. A smaller gap than this needs more of them.
_BEYOND_LUCK = math.log(1.15)
# Of the gap.
_NEAR_AN_END = 0.25
_CLEAR_OF_AN_END = 0.15
_LEAST_LUCK = 0.015
_STANDARD_ERRORS = 2.5
_MOST_RATIOS = 72
_MOST_PAIRS = 20
_UNEVEN = 1.3


class Estimate(NamedTuple):
    ratio: Ratio
    pairs: int
    is_last: bool
    """Whether it has been measured for as long as any is."""


def estimate(times: Times, joined: int) -> Estimate | None:
    """None until there are enough ratios for an interval. So many blocks are `joined` for each."""
    ratios = [ratio for pair in times for ratio in _ratios(*pair, joined)]
    if len(ratios) < FEWEST_PAIRS:
        return None
    median, interval = median_interval(ratios)
    if len(ratios) > len(times):
        interval = _with_luck(median, interval, [statistics.median(_ratios(*pair, joined)) for pair in times])
    return Estimate(Ratio(median, interval), len(times), len(ratios) >= _MOST_RATIOS or len(times) >= _MOST_PAIRS)


def _with_luck(median: float, interval: tuple[float, float], by_pair: Sequence[float]) -> tuple[float, float]:
    """The blocks of one process share its luck, such as its memory layout, which only other processes show."""
    spread = statistics.stdev(map(math.log, by_pair)) if by_pair[1:] else 0.0
    luck = _STANDARD_ERRORS * max(spread, _LEAST_LUCK) / math.sqrt(len(by_pair))
    below, above = (math.exp(math.hypot(math.log(end / median), luck)) for end in interval)
    return median / below, median * above


def _ratios(base_s: Sequence[float], new_s: Sequence[float], joined: int) -> list[float]:
    starts = range(0, max(1, len(base_s) - joined + 1), joined)
    return [sum(new_s[at : at + joined]) / sum(base_s[at : at + joined]) for at in starts]


def blocks_to_join(times: Times) -> int:
    """A cost that comes only every so many steps is in few blocks, and so not in their median.

    Unlike noise, it is in the same blocks of every run.
    """

    def is_uneven(joined: int) -> bool:
        first, second = (_ratios(*pair, joined) for pair in times[:2])
        return max(map(min, first, second)) > _UNEVEN * min(map(max, first, second))

    joined = 1
    while len(times) > 1 and is_uneven(joined):
        joined += 1
    return joined


def gap_verdict(seen: Estimate) -> Verdict | None:
    """None while it has to be measured further."""
    (median, (low, high)), pairs = seen.ratio, seen.pairs
    if pairs >= (2 if math.log(median) > _BEYOND_LUCK else 4) and low > MARGIN and math.log(median) >= LEAST_GAP:
        return "slower"
    if pairs >= 2 and math.log(high) < LEAST_GAP:
        return "faster" if math.log(high) < -LEAST_GAP else "same"
    return "inconclusive" if seen.is_last else None


def place(seen: Estimate, gap: float, fewest_pairs: int) -> Place | None:
    """Where a point lies between the ends of a stretch. None while it has to be measured further."""
    median, low, high = (math.log(one) / gap for one in (seen.ratio.median, *seen.ratio.interval))
    if seen.pairs < max(fewest_pairs, 1 if gap > _BEYOND_LUCK else 2) and not seen.is_last:
        return None
    if low > _CLEAR_OF_AN_END and high < 1 - _CLEAR_OF_AN_END and (seen.is_last or seen.pairs >= 2):
        return "between"
    if (high < 0.5 or low > 0.5) and (seen.is_last or not _NEAR_AN_END < median < 1 - _NEAR_AN_END):
        return "fast" if high < 0.5 else "slow"
    return "unclear" if seen.is_last else None
