import json
import math
import random
import sys
from pathlib import Path

import pytest
from helpers import invoke, torchwhy, write_script

from torchwhy.analysis.verdict import balanced_order, judge_interval, median_interval

SCRIPT = """
    import os, time, torch
    print("noise on standard output")
    weight = torch.ones(1, requires_grad=True)
    for step in range(1000):
        time.sleep(float(os.environ.get("PAUSE", 0.002)))
        (weight * 2).backward()
"""


def machine(kind, chance):
    """The machine's slowness at each of a race's runs."""
    period, phase, level = chance.uniform(3, 30), chance.uniform(0, 7), 0.0
    for moment in range(100):
        level += chance.gauss(0, 0.05)
        drift = {
            "steady": 0,
            "heating": 0.03 * moment,
            "wandering": level,
            "cycling": 0.2 * math.sin(phase + 2 * math.pi * moment / period),
            "second run is warm": -0.1 * (moment % 2),
        }[kind]
        outlier = chance.expovariate(1) if chance.random() < 0.1 else 0
        yield math.exp(drift + outlier + chance.gauss(0, 0.02))


def simulate(kind, true_ratio, pairs, chance):
    slowness, ratios = machine(kind, chance), []
    for base_first in balanced_order(pairs, chance):
        first, second = next(slowness), next(slowness)
        ratios.append(true_ratio * (second / first if base_first else first / second))
    return median_interval(ratios)[1]


@pytest.mark.parametrize("pairs", [6, 10, 20])
@pytest.mark.parametrize("kind", ["steady", "heating", "wandering", "cycling", "second run is warm"])
def test_with_no_true_difference_one_is_claimed_at_most_5_percent_of_the_time(kind, pairs):
    chance = random.Random(0)
    verdicts = [judge_interval(simulate(kind, 1.0, pairs, chance)) for _ in range(3000)]
    assert sum(verdict in ("slower", "faster") for verdict in verdicts) / len(verdicts) <= 0.05


def test_a_true_difference_is_found():
    chance = random.Random(0)
    verdicts = [judge_interval(simulate("wandering", 1.5, 10, chance)) for _ in range(500)]
    assert verdicts.count("slower") > 400
    assert "faster" not in verdicts


def test_verdicts():
    assert median_interval([1.3, 1.1, 1.2, 1.2, 1.5, 1.15]) == (pytest.approx(1.2), (1.1, 1.5))
    intervals = [(1.01, 1.5), (0.5, 0.99), (0.97, 1.04), (0.97, 1.2)]
    assert list(map(judge_interval, intervals)) == ["slower", "faster", "same", "inconclusive"]


def test_a_real_race():
    write_script(SCRIPT)
    slow = f"PAUSE=0.03 {sys.executable} train.py"
    done = torchwhy("race", "train.py", slow, "--steps", 20, "--format", "json", "--fail-over", "10%")
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], len(result["pair_ratios"])) == (1, "slower", 6)
    assert 1 < result["interval"][0] <= result["ratio"] <= result["interval"][1]
    assert "time.sleep" in result["findings"][0]["location"]["source"]
    assert done.stderr.startswith("Each command will run 6 times")
    assert len(list(Path(".torchwhy").glob("*race/*/manifest.json"))) == 12


def test_a_side_that_crashes_is_named():
    write_script(SCRIPT)
    write_script("raise SystemExit('no such data')", "broken.py")
    done = torchwhy("race", "train.py", "broken.py", "--steps", 10)
    assert (done.returncode, done.stdout) == (2, "")
    assert "NEW exited with status 1 (no such data)" in done.stderr


def test_a_crash_inside_a_pipeline_is_noticed():
    write_script(SCRIPT + "        assert step < 12\n")
    done = torchwhy("race", "train.py | cat", "-m train | cat")
    assert (done.returncode, "ended with AssertionError" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py", "true"], "missing.py does not exist"),
        (["true", f"{sys.executable} missing.py"], "missing.py does not exist"),
        (["true", "'unclosed"], "no closing quotation"),
        (["true", ""], "is empty"),
        (["true", "true", "--pairs", "7"], "must be even"),
        (["-m project.missing", "true", "-o", "nowhere/out"], "Cannot write to nowhere/out"),
        (["true", "true"], "started no Python"),
    ],
)
def test_bad_input(words, message):
    result = invoke("race", *words)
    assert result.exit_code == 2
    assert message in result.stderr
