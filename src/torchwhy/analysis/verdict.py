"""Judge a ratio of times. Nothing here assumes a distribution."""

import itertools
import math
import random
import statistics
from collections.abc import Sequence

from ..model import Verdict, Window

FEWEST_PAIRS = 6

# Whole runs drift, and nothing inside one run shows by how much.
_LEAST_NOISE = 1.1
_BLOCKS = 8
_SAME_WITHIN = 1.05


def noise_factor(base: Sequence[Window], new: Sequence[Window]) -> float:
    """How far from 1 the ratio of two single runs could be by chance. It is a guide, and no test of significance.

    Neighbouring steps are correlated, so a longer run is not taken to be a surer one: the measure is how much a run
    wanders from one stretch to the next.
    """
    return max(_LEAST_NOISE, math.exp(2 * math.hypot(_wander(base), _wander(new))))


def _wander(windows: Sequence[Window]) -> float:
    steps = sum(window.steps for window in windows)
    blocks: dict[int, list[Window]] = {}
    before = 0
    for window in windows:
        blocks.setdefault(before * _BLOCKS // steps, []).append(window)
        before += window.steps
    times = [sum(w.seconds("step") for w in block) / sum(w.steps for w in block) for block in blocks.values()]
    changes = [abs(math.log(later / earlier)) for earlier, later in itertools.pairwise(times) if earlier and later]
    # Successive changes, so that a trend is not noise. The mean is there for a few stalls, which the median ignores.
    return max(statistics.median(changes), statistics.fmean(changes) / 2) if changes else 0.0


def judge_single(ratio: float, noise: float) -> Verdict:
    return "slower" if ratio > noise else "faster" if ratio < 1 / noise else "inconclusive"


def balanced_order(pairs: int, chance: random.Random) -> list[bool]:
    """For each pair, whether BASE runs first. Half do, so that going first favours neither side."""
    return chance.sample([index % 2 == 0 for index in range(pairs)], pairs)


def median_interval(ratios: Sequence[float]) -> tuple[float, tuple[float, float]]:
    """The median of the pairs' ratios, and the sign test's interval for it, which covers at least 95%."""
    count, ranked = len(ratios), sorted(ratios)
    tails = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    outside = sum(tail <= 0.025 for tail in tails) - 1
    if outside < 0:
        raise ValueError(f"a 95% interval needs {FEWEST_PAIRS} pairs")
    return math.exp(statistics.median(map(math.log, ranked))), (ranked[outside], ranked[-1 - outside])


def judge_interval(interval: tuple[float, float]) -> Verdict:
    low, high = interval
    if low > 1 or high < 1:
        return "slower" if low > 1 else "faster"
    return "same" if low >= 1 / _SAME_WITHIN and high <= _SAME_WITHIN else "inconclusive"
