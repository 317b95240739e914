"""The stand-in GPU itself, since the other tests take its word for the truth."""

import pytest
from gpu.install import REAL
from gpu.recorder import Recorder
from pytest import approx

pytestmark = pytest.mark.skipif(REAL, reason="there is a real GPU")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with Recorder("semantics", tmp_path_factory.mktemp("semantics")) as recorder:
        yield recorder.unrecorded


@pytest.mark.parametrize(
    ("name", "synchronisations", "violations"),
    [
        ("events_time_the_queue", 1, 0),
        ("a_wait_leaves_the_core_and_the_gil", 1, 0),
        ("a_full_queue_holds_the_host", 0, 0),
        ("streams_wait_only_when_told_to", 1, 0),
        ("only_some_copies_overlap", 2, 0),
        ("a_capture_is_disturbed", 2, 4),  # torch synchronises and empties its cache before a capture.
        ("allocations_retry", 1, 0),
    ],
)
def test_it_behaves_as_cuda_does(run, name, synchronisations, violations):
    truth = run(name)
    assert (truth.synchronisations, truth.violations) == (synchronisations, violations)


def test_a_replay_is_one_launch_of_all_that_was_captured(run):
    (replay,) = run("a_capture_runs_nothing").stretches
    assert replay.busy_s == approx(0.3, abs=1e-6)
