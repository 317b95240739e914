"""The verdicts and the bisection, on made-up times."""

import math
import random

import pytest
from built import build

from torchwhy.bisecting import estimates
from torchwhy.bisecting.narrowing import Narrowing, Placed
from torchwhy.bisecting.points import Point
from torchwhy.experiment.job import RecordedJob
from torchwhy.experiment.plan import plan_for_search

GAP = math.log(1.3)


def pair(chance, ratio, blocks=12):
    """Each block is off by about 4%, and each process by 1.5%."""
    luck = chance.lognormvariate(0, 0.015)
    return [1.0] * blocks, [ratio * luck * chance.lognormvariate(0, 0.04) for _ in range(blocks)]


def until_clear(chance, ratio, verdict, blocks=12):
    times = []
    while not ((seen := estimates.estimate(times, 1)) and verdict(seen)):
        times.append(pair(chance, ratio, blocks))
    return verdict(seen), seen


def search(costs, seed=0, first=(), gap=None):
    """A cost of None does not run. It gives the stretches, and the points that were tried."""
    chance, tried = random.Random(seed), []

    def measure(good, point, gap):
        tried.append(point.state())
        if costs[point.state()] is None:
            return None
        ratio = costs[point.state()] / costs[good.state()]
        place, seen = until_clear(chance, ratio, lambda seen: estimates.place(seen, gap, 1))
        return Placed(place, seen.ratio)

    line = [Point(str(index), str(index), lambda index=index: index) for index in range(len(costs))]
    gap = gap or math.log(costs[-1] / costs[0])
    return [(one.first, one.last) for one in Narrowing(line, measure, gap / 4, first).stretches(gap)], tried


@pytest.mark.parametrize("first_slow", range(1, 51))
def test_any_one_of_fifty_is_found_in_six_tries(first_slow):
    found, tried = search([1.0] * first_slow + [1.3] * (51 - first_slow), seed=first_slow)
    assert found == [(first_slow - 1, first_slow)] and len(tried) <= 6


def test_a_suspect_is_tried_first():
    assert search([1.0] + [1.3] * 10, first=[1]) == ([(0, 1)], [1])


def test_a_gap_that_two_share_gives_both():
    assert search([1.0] * 3 + [1.2] * 9 + [1.44] * 4)[0] == [(2, 3), (11, 12)]


def test_a_slowdown_that_creeps_in_is_not_put_down_to_one_step():
    found, _ = search([1.5 ** (index / 16) for index in range(17)])
    assert min(last - first for first, last in found) > 1 and sum(last - first for first, last in found) >= 8


@pytest.mark.parametrize(
    ("costs", "expected"), [([1, 1, None, 1, 1.3], (3, 4)), ([1, 1, None, None, 1.3, 1.3], (1, 4))]
)
def test_one_that_does_not_run_leaves_a_range_only_beside_the_culprit(costs, expected):
    assert search(costs)[0] == [expected]


def test_a_long_run_of_broken_ones_is_given_up():
    found, tried = search([1.0] + [None] * 500 + [1.3])
    assert found == [(0, 501)] and len(tried) == 12


@pytest.mark.parametrize("blocks", [1, 12])
def test_no_gap_is_seen_where_there_is_none(blocks):
    verdicts = [until_clear(random.Random(seed), 1.0, estimates.gap_verdict, blocks)[0] for seed in range(300)]
    assert set(verdicts) <= {"same", "inconclusive"} and verdicts.count("same") > 270


@pytest.mark.parametrize(("ratio", "verdict", "pairs"), [(1.3, "slower", 2), (1.1, "slower", 4), (0.7, "faster", 2)])
def test_a_small_gap_takes_more_processes(ratio, verdict, pairs):
    found, seen = until_clear(random.Random(0), ratio, estimates.gap_verdict)
    assert (found, seen.pairs) == (verdict, pairs)


def test_an_unclear_try_is_measured_further_and_never_guessed():
    wild = ([1.0] * 12, [0.8, 1.6] * 6)
    places = [estimates.place(estimates.estimate([wild] * pairs, 1), GAP, 1) for pairs in range(1, 7)]
    assert places == [None] * 5 + ["unclear"]


def test_a_cost_that_is_in_few_blocks_is_not_lost_in_their_median():
    rare, calm = ([1.0] * 12, [1.0, 1.0, 1.0, 2.2] * 3), ([1.0] * 12, [1.0] * 12)
    assert estimates.blocks_to_join([rare, calm]) == estimates.blocks_to_join([calm, calm]) == 1
    seen = estimates.estimate([rare, rare], estimates.blocks_to_join([rare, rare]))
    assert estimates.gap_verdict(seen) == "slower" and 1.25 < seen.ratio.median < 1.45


@pytest.mark.parametrize("available", [12, 20, 37, 100, math.inf])
@pytest.mark.parametrize("in_turns", [False, True])
def test_a_plan_fits_into_the_scripts_steps(available, in_turns):
    run = build()
    plan = plan_for_search(RecordedJob(run, run.steady, None, available), available, in_turns)
    assert plan.steps >= 3 and plan.steps_a_process <= available and plan.pairs * plan.blocks_a_run >= 6
    assert 0 < plan.turn <= plan.steps + 1 if in_turns else (plan.turn, plan.blocks_a_run) == (0, 1)
