"""Models that are split over two real gloo processes. DeepSpeed's jobs run only where it is installed."""

import json
from importlib.util import find_spec

import pytest
from helpers import calls, causes
from pytest import approx
from test_ranks import OF_RANKS, run_pair

from torchwhy import load

STEPS = 20
# Each job, and how the name of the wait begins in which the other rank is held up.
LATE = {
    "fsdp1-dataset": "[FSDP]all_gather",
    "fsdp2-compiled": "[FSDP]all_gather",
    "fsdp2_kept-after": "[FSDP]all_gather",
    "fsdp2_async-before": "[FSDP]all_gather",
    "tensor_parallel-compiled": "[Compiled]all_reduce",
    "redistributed-after": "[DTensor]reduce_scatter at ",
    "zero0-before": "[DeepSpeed]all_reduce",
    "zero1-dataset": "[DeepSpeed]all_reduce",
    "zero2-after": "[DeepSpeed]all_reduce",
    "zero2-shared_memory": "[Collective]inference_all_reduce at ",
    "zero3-before": "[DeepSpeed]all_gather",
    "zero3-compiled": "[DeepSpeed]all_gather",
}
LIBRARIES = ("fsdp1", "fsdp2", "redistributed", "zero0", "zero1", "zero2_accumulating", "zero3")
SOUND = [f"{library}-sound" for library in LIBRARIES]
EXTRA = ["fsdp2-gathered", "zero2-own"]
STREAMS = {
    "fsdp1-streams": ["[FSDP]all_gather", "[FSDP]reduce_scatter"],
    "fsdp2-streams": ["[FSDP]all_gather", "[FSDP]reduce_scatter"],
    "replicated-streams": ["[FSDP]all_reduce"],
}
OTHERS = ["autograd-threads", "tensor_parallel-operators", "fsdp2-renamed", "zero2-no_loader"]
ALL = [*LATE, *SOUND, *EXTRA, *STREAMS, *OTHERS]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Gives a job's folder."""
    folder = tmp_path_factory.mktemp("sharded")
    names = [name for name in ALL if not name.startswith("zero") or find_spec("deepspeed")]
    run_pair(folder, "sharded.py", *names)
    return lambda name: folder / name if name in names else pytest.skip("DeepSpeed is not installed")


def spans_seen(folder):
    return json.loads(folder.with_name(f"{folder.name}.0.json").read_text())


@pytest.mark.parametrize(("name", "wait"), LATE.items())
def test_a_late_rank_is_named_with_its_line(job, name, wait):
    """A compiled job checks for itself that its graphs, breaks and weights are the same without a recording."""
    run, fault = load(job(name)), name.partition("-")[2].replace("compiled", "before")
    first, waits = run.findings[0], run.ranks[0].waits
    assert (first.cause, first.title[:14]) == ("straggler", "Rank 1 is late")
    assert first.location.source.endswith(f"# {fault}")
    assert max(waits, key=waits.get).startswith(wait)
    assert [rank.steps for rank in run.ranks] == [STEPS, STEPS]


@pytest.mark.parametrize("name", SOUND)
def test_the_collectives_that_a_library_needs_are_no_fault(job, name):
    """The job checks for itself that its losses and weights are the same without a recording."""
    run = load(job(name))
    assert not (OF_RANKS - {"straggler"}) & set(causes(run))  # A busy machine can make a rank late.
    assert run.ranks[0].waits and not any(wait.startswith("[Collective]") for wait in run.ranks[0].waits)
    assert [rank.steps for rank in run.ranks] == [STEPS, STEPS]
    assert run.steady.phases["backward"] >= 0.04 and sum(run.phases.values()) == approx(run.wall_s)


@pytest.mark.parametrize("name", EXTRA)
def test_the_scripts_own_collectives_through_a_library_are_still_extra(job, name):
    finding = next(one for one in load(job(name)).findings if one.cause == "extra-collectives")
    assert finding.location.source.endswith(f"# {name.partition('-')[2]}")
    assert finding.evidence.startswith("A step makes 24 small collectives, all on this line")
    assert ("full_tensor" in finding.fix) == name.startswith("fsdp2")


@pytest.mark.parametrize(("name", "waits"), STREAMS.items())
def test_every_wait_of_the_training_stream_has_a_span_and_no_other_streams_has(job, name, waits):
    assert spans_seen(job(name)) == {"training": waits, "side": ["", "backward"]}


def test_autograds_thread_is_timed_and_the_scripts_other_threads_are_not(job):
    seen = spans_seen(job("autograd-threads"))
    assert [name.partition(" at ")[0] for name in seen["autograd"]] == ["[Collective]all_reduce"]
    assert seen["script"] == ["backward"]


def test_operators_are_timed_under_a_dispatch_mode(job):
    """The job checks for itself that the mode and TorchScript see the same operators without a recording."""
    run = load(job("tensor_parallel-operators"))
    assert calls(run, "[DTensor]all_reduce") == 3


def test_a_missing_private_name_loses_only_functional_collectives(job):
    run = load(job("fsdp2-renamed"))
    assert sum("functional collectives" in warning for warning in run.warnings) == 1
    assert calls(run, "[FSDP]reduce_scatter") == 3 * 2


def test_an_engine_with_two_groups_of_parameters_makes_one_update_a_step(job):
    run = load(job("zero2-no_loader"))
    assert run.steps == calls(run, "DeepSpeedEngine.step", "optimizer") == STEPS
    assert calls(run, "allreduce_gradients", "backward") == STEPS
    assert (run.work["framework"], run.work["trainable_parameters"]) == ("deepspeed", 560)
    assert load(job("zero3-sound")).work["trainable_parameters"] == 560
    assert load(job("zero2_accumulating-sound")).work["accumulation"] == 4
