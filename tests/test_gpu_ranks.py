"""Two ranks whose collectives make the device wait and not the host: NCCL on real GPUs, or else the stand-in."""

import pytest
import torch
from gpu.checks import TOLERANCE, check_cause, check_sound
from gpu.install import REAL
from gpu.recorder import Recorder
from pytest import approx

from torchwhy import TorchwhyError, load

pytestmark = pytest.mark.skipif(REAL and torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    with Recorder("ranks", tmp_path_factory.mktemp("ranks"), ranks=2) as recorder:
        yield recorder


def check_ranks(run, truths, waits_s):
    """`waits_s` is what each rank is meant to wait in a step. It stands in for the truth on real hardware."""
    assert [(rank.steps, rank.complete) for rank in run.ranks] == [(truth.steps, True) for truth in truths]
    for rank, truth, planted_s in zip(run.ranks, truths, waits_s, strict=True):
        steady = truth.steady(run)
        waiting_s = planted_s if steady.waiting_s is None else steady.waiting_s
        assert waiting_s == approx(planted_s, abs=0.2 * steady.step_s), steady
        assert (rank.step_s, rank.waiting_s) == approx((steady.step_s, waiting_s), abs=TOLERANCE * steady.step_s)
    steady = truths[run.work["rank"]].steady(run)
    assert run.steady.step_s == approx(steady.step_s, rel=TOLERANCE)
    assert run.device_busy == approx(steady.busy, abs=TOLERANCE), steady


def test_even_ranks_have_no_finding(record):
    run, *truths = record("even_ranks")
    check_ranks(run, truths, (0.001, 0.001))
    check_sound(run)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("late_before_forward", "time.sleep(0.064)"),
        ("late_after_the_step", "time.sleep(0.032)"),
        ("one_slow_gpu", None),
    ],
)
def test_a_late_rank(record, name, line):
    run, *truths = record(name)
    check_ranks(run, truths, (0.032, 0.001))
    # The late rank's own fault may be named as well.
    finding = check_cause(run, {"straggler": line}, also=["hot-code", "host-sync"] if line else [])
    assert finding.title.startswith("Rank 1 is late")


def test_ranks_that_are_late_in_turn(record):
    run, *truths = record("late_in_turn")
    check_ranks(run, truths, (0.025, 0.025))
    check_cause(run, {"straggler": None}, also=["hot-code", "host-sync"])
    assert run.lateness is None or list(run.lateness.ranks) not in ([0], [1])


def test_exposed_communication(record):
    run, *truths = record("long_reduction")
    check_ranks(run, truths, (0.032, 0.032))
    check_cause(run, {"exposed-communication": None})


def test_a_rank_that_hangs_is_found_at_its_line(record):
    folder = record.begin("one_rank_hangs")

    def stuck_ranks():
        try:
            return [rank for rank in load(folder / "recording").ranks if (rank.still_s or 0) > 1 and rank.steps > 20]
        except TorchwhyError:  # Nothing is recorded yet.
            return []

    record.wait_until(lambda: len(stuck_ranks()) == 2)
    record.stop()
    waiting, hung = stuck_ranks()
    assert "time.sleep(600)" in hung.last_location.source
    assert "inputs.cuda()" in waiting.last_location.source
