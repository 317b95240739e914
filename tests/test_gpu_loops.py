"""Plain loops on a GPU, real or the stand-in: each report is held against the truth of the same run."""

import pytest
from gpu.checks import TOLERANCE, check_cause, check_sound, check_times, findings, model_phases, step_phases
from gpu.recorder import Recorder, under_the_command
from pytest import approx

from torchwhy import diff

# The host's work is only a loss because the read keeps it from overlapping, so mending either is a cure.
PYTHON_OR_READ = {"hot-code": "compute_in_python", "host-sync": "loss.item()"}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    with Recorder("loops", tmp_path_factory.mktemp("loops")) as recorder:
        yield recorder


def test_frequent_validation(record):
    run, truth = record("validates_half_the_time")
    steady = truth.steady(run)
    assert steady.validation_s / steady.period_s == approx(0.5, abs=TOLERANCE)
    check_times(run, truth, model_phases(0.032))
    check_cause(run, {"frequent-validation": None})


def check_replays(run, truth, planted):
    assert not truth.violations
    check_times(run, truth, planted)
    assert "validation" not in run.phases


def test_replays_of_a_graph_are_steps(record):
    run, truth = record("replays_a_graph")
    check_replays(run, truth, {"graph": 0.032})
    check_sound(run)


def test_a_graph_that_is_captured_in_mid_run(record):
    run, truth = record("replays_a_late_graph")
    eager = (12 - run.steady.warmup_steps) / run.steady.steps
    check_replays(run, truth, model_phases(0.032 * eager, graph=0.032 * (1 - eager)))
    check_sound(run)


def test_a_graph_under_the_command(tmp_path):
    run, truth = under_the_command("replays_a_graph", tmp_path)
    check_replays(run, truth, {"graph": 0.032})
    assert [finding for finding in findings(run) if finding.cause != "slow-startup"] == []


def test_slow_input(record):
    run, truth = record("slow_loader")
    check_times(run, truth, model_phases(0.032, data=0.032))
    check_cause(run, {"slow-input": "time.sleep(load_s)"})


def test_slow_input_without_a_loader(record):
    run, truth = record("slow_batches_without_a_loader")
    check_times(run, truth, model_phases(0.032, data=0.032))
    check_cause(run, {"slow-input": "time.sleep(0.032)"})


def test_python_before_the_forward_pass_is_not_the_devices_work(record):
    run, truth = record("python_before_forward")
    check_times(run, truth, model_phases(0.032, forward=0.032))
    check_cause(run, PYTHON_OR_READ)
    assert run.limited_by == "host"


def test_host_sync(record):
    run, truth = record("read_before_host_work")
    check_times(run, truth, model_phases(0.04, other=0.024))
    check_cause(run, {"host-sync": "loss.item()"}, also=["hot-code"])


@pytest.mark.parametrize("name", ["picks_elements", "picks_elements_with_queries_held_up"])
def test_a_wait_inside_an_operator(record, name):
    run, truth = record(name)
    check_times(run, truth, model_phases(0.04, other=0.024))
    finding = check_cause(run, {"host-sync": "nonzero()"})
    assert (finding.grade, finding.fix[:17]) == ("suspected", "Keep shapes fixed")


def test_cache_clearing_is_not_charged_its_wait(record):
    run, _ = record("clears_the_cache")
    assert check_cause(run, {"cache-clearing": "empty_cache()"}).step_cost_s == approx(0.016, abs=0.006)


def test_deterministic_mode(record):
    check_cause(record("deterministic")[0], {"deterministic-mode": None})


def test_cudnn_tuning_is_judged_by_new_shapes_against_known_ones(record):
    finding = check_cause(record("tunes_for_each_shape")[0], {"cudnn-benchmark": None})
    assert "with a new one" in finding.evidence


def test_launch_blocking_that_is_set_too_late_is_not_blamed(record):
    check_cause(record("sets_launch_blocking_too_late")[0], {"host-sync": "loss.item()"})


def test_a_comparison_puts_the_gap_on_the_work_and_not_on_the_wait(record):
    phases = diff(record("reads_loss_of_a_smaller_model")[0], record("reads_loss")[0]).phases
    gaps = [phases[name].gap_s for name in ("forward", "backward", "other")]
    assert gaps == approx([0.012, 0.02, 0], abs=0.004)


def test_the_wait_in_grad_scaler_is_named(record):
    run, truth = record("scales_gradients")
    check_times(run, truth, model_phases(0.04, other=0.024))
    finding = check_cause(run, {"host-sync": None}, also=["hot-code"])
    assert "GradScaler" in f"{finding.title} {finding.evidence} {finding.fix}"


def test_launch_bound(record):
    run, truth = record("tiny_layers")
    assert truth.steady(run).busy < 0.3
    check_times(run, truth, {}, short_kernels=True)
    check_cause(run, {"launch-bound": None})


def test_small_batch(record):
    run, truth = record("tiny_layers_and_batch")
    check_times(run, truth, {}, short_kernels=True)
    check_cause(run, {"small-batch": None}, also=["launch-bound"])


def test_a_large_copy_from_pageable_memory(record):
    run, truth = record("large_copy")
    check_times(run, truth, model_phases(0.032, forward=0.024), all_work_asked_for=False)
    check_cause(run, {"blocking-copy": 'volume.to("cuda"'})


def test_a_small_copy_that_keeps_host_work_from_overlapping(record):
    run, truth = record("small_copy")
    check_times(run, truth, model_phases(0.04, forward=0.024))
    check_cause(run, {"blocking-copy": 'mask.to("cuda"'}, also=["hot-code"])


def test_launch_blocking(tmp_path):
    run, truth = under_the_command("hidden_host_work", tmp_path, CUDA_LAUNCH_BLOCKING="1")
    check_times(run, truth, model_phases(0.04, other=0.024))
    check_cause(run, {"launch-blocking": None}, also=["hot-code", "slow-startup"])


def test_allocator_retries(record):
    run, truth = record("retries_allocations")
    check_times(run, truth, model_phases(0.032, forward=0.024))
    check_cause(run, {"allocator-retries": None})


def test_nvml_is_given_where_it_agrees(record):
    run, truth = record("python_before_forward_with_nvml")
    check_times(run, truth, model_phases(0.032, forward=0.032))
    check_cause(run, PYTHON_OR_READ)
    # Its first reading looks back to before the loop.
    assert run.device_utilisation == approx(truth.steady(run).busy, abs=1.5 * TOLERANCE)
    assert not [warning for warning in run.warnings if "NVML" in warning]


def test_nvml_of_a_shared_gpu_is_not_trusted(record):
    run, truth = record("slow_loader_on_a_shared_gpu")
    check_times(run, truth, model_phases(0.032, data=0.032))
    check_cause(run, {"slow-input": "time.sleep(load_s)"})
    assert run.device_utilisation is None and "NVML" in " ".join(run.warnings)


def test_a_gpu_that_is_truly_unused(record):
    run, _ = record("leaves_the_gpu_unused")
    check_cause(run, {"unused-accelerator": None})
    assert run.device_busy is None


@pytest.fixture(scope="module")
def record_compiled(tmp_path_factory):
    """A process apart, since torchwhy sees less in one where torch.compile has run."""
    with Recorder("loops", tmp_path_factory.mktemp("compiled")) as recorder:
        yield recorder


def test_a_read_is_found_by_its_samples_once_torch_compile_has_run(record_compiled):
    run, truth = record_compiled("reads_beside_compiled_code")
    check_times(run, truth, model_phases(0.04, other=0.024))
    assert check_cause(run, {"host-sync": "loss.item()"}, also=["slow-startup"]).grade == "suspected"


@pytest.mark.parametrize("place", ["cpu", "gpu"])
def test_compiling_the_backward_pass_is_not_backward(record_compiled, place):
    run, truth = record_compiled(f"recompiles_on_the_{place}")
    phases = step_phases(run)
    assert phases["backward"] < 0.2 * phases["compile"]
    assert run.steady.phases["compile"] > 4 * 0.25
    check_cause(run, {"recompilation": None})
    if place == "gpu":
        check_times(run, truth, {"forward": 0.025, "compile": 4 * 0.25 / run.steady.steps})
