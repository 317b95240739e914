"""Lightning and Hugging Face's Trainer on a GPU, real or the stand-in."""

import pytest
from gpu.checks import check_cause, check_sound, check_times, model_phases
from gpu.recorder import Recorder


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    with Recorder("trainers", tmp_path_factory.mktemp("trainers")) as recorder:
        yield recorder


def test_a_progress_bar_is_not_charged_with_the_work_that_it_waits_for(record):
    run, truth = record("lightning")
    check_times(run, truth, model_phases(0.096))
    check_sound(run)


def test_python_in_a_training_step_is_not_the_devices_work(record):
    run, truth = record("lightning_with_python_in_the_step")
    check_times(run, truth, model_phases(0.096, forward=0.064))
    check_cause(run, {"hot-code": "compute_in_python", "host-sync": None})


def test_a_librarys_read_has_its_line_and_its_option(record):
    run, truth = record("hugging_face")
    check_times(run, truth, model_phases(0.048, callbacks=0.024))
    finding = check_cause(run, {"host-sync": None}, also=["hot-code"])
    assert finding.location and "transformers" in finding.location.file and finding.location.line
    assert "logging_nan_inf_filter" in finding.fix


def test_that_option_is_the_cure(record):
    run, truth = record("hugging_face_without_the_filter")
    assert truth.steady(run).busy > 0.8
    check_times(run, truth, model_phases(0.048))
    check_sound(run)
