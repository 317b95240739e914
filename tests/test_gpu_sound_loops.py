"""Loops with nothing wrong, on a GPU that is real or the stand-in: wherever the host waits, no cause may be named."""

import pytest
from gpu.checks import check_sound, check_times, findings, model_phases
from gpu.install import REAL
from gpu.recorder import Recorder
from pytest import approx

# The seconds a step that each loop plants in each phase.
SOUND = {
    "reads_loss": model_phases(0.064),
    "reads_loss_for_long": model_phases(0.048),
    "prints_loss": model_phases(0.096),
    "waits_in_a_copy": model_phases(0.064),
    "on_a_side_stream": model_phases(0.064),
    "offloads_optimizer": model_phases(0.096),
    "offloads_inside_optimizer": model_phases(0.096),
    "never_waits": model_phases(0.032),
    "fills_the_queue": model_phases(0.032),
    "fills_the_queue_for_long": model_phases(0.012),
    "ends_without_waiting": model_phases(0.032),
    "saves_checkpoints": model_phases(0.032),
    "validates_briefly": model_phases(0.032),
    "reads_after_each_epoch": model_phases(0.012),
    "validates_with_no_loader": model_phases(0.012),
    "many_kernels": model_phases(0.032),
    "many_kernels_and_validation": model_phases(0.032),
    "hidden_host_work": model_phases(0.04),
    "scales_gradients_fused": model_phases(0.04),
    "small_pinned_copy": model_phases(0.04),
}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    with Recorder("loops", tmp_path_factory.mktemp("loops")) as recorder:
        yield recorder


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_loop_has_the_devices_times_and_no_finding(record, name):
    run, truth = record(name)
    assert truth.steady(run).busy > 0.8
    check_times(run, truth, SOUND[name])
    check_sound(run)


def test_steps_that_are_not_timed_keep_their_work_when_a_read_waits_for_many(record):
    run, truth = record("reads_now_and_then")
    assert sum(window.timed_steps for window in run.windows) < run.steps or REAL
    assert run.steady.step_s == approx(truth.steady(run).step_s, rel=0.03)
    check_sound(run)


def test_a_loop_with_a_fused_optimizer_is_inspected(record):
    assert record("scales_gradients_fused")[0].inspections


def test_float32_products_are_offered_tf32_and_bfloat16(record):
    run, _ = record("reads_loss")
    offered = " ".join(f"{one.title} {one.change}" for one in run.opportunities)
    assert "TF32" in offered and "bfloat16" in offered


def test_lines_share_the_devices_time(record):
    run, truth = record("two_lines")

    def seconds(source):
        return sum(line.step_s for line in run.hottest if line.location and source in (line.location.source or ""))

    check_times(run, truth, {"forward": 0.016, "backward": 0.032})
    check_sound(run)
    assert (seconds("self.heavy(hidden)"), seconds("self.light(hidden)")) == approx((0.036, 0.012), rel=0.25)


def test_loading_on_the_device_is_not_idle_time(record):
    run, truth = record("augments_on_the_device")
    check_times(run, truth, model_phases(0.016, data=0.024))
    # That loading takes most of the step is true, and may be said. Workers would be no cure.
    assert [one for one in findings(run) if one.cause != "slow-input" or "num_workers" in one.fix] == []


def test_the_same_copy_from_pinned_memory_is_sound(record):
    run, truth = record("large_pinned_copy")
    check_times(run, truth, model_phases(0.032), all_work_asked_for=False)
    check_sound(run)


def test_nvml_of_another_gpu_is_not_trusted(record):
    run, truth = record("nvml_of_another_gpu")
    check_times(run, truth, model_phases(0.064))
    check_sound(run)
    assert run.device_utilisation is None and "NVML" in " ".join(run.warnings)


@pytest.mark.parametrize("name", ["reads_loss", "never_waits"])
def test_the_probe_makes_no_synchronising_call_and_changes_no_weight(record, name):
    (run, recorded), plain = record(name), record.unrecorded(name)
    assert any(window.inspected for window in run.windows)
    assert recorded.weights and recorded.weights == plain.weights
    if not REAL:  # There, test_real_gpu.py has torch forbid them.
        assert recorded.synchronisations == plain.synchronisations > 0
