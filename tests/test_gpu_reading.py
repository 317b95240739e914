"""What is made of a GPU's recorded times, with no device: built runs, an older recording, and a replayed trace."""

import gzip
import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from built import build, spend
from built_parts import DATA, FETCH, LIGHTNING, READ, REST, library
from helpers import as_json, causes, invoke
from pytest import approx
from reports import event, trace

import torchwhy
from torchwhy.probe import machine

OLDER = Path(__file__).parent / "recordings" / "format-1-gpu"


def test_an_older_recording_opens_on_the_devices_clock_with_a_warning():
    """Its loader takes 24 ms, and then the GPU 24 ms, which a read waits for."""
    run = torchwhy.load(OLDER)
    assert (run.steps, causes(run), run.limited_by) == (30, ["slow-input"], "host")
    assert run.device_busy == approx(0.5, abs=0.05)
    assert run.host_phases["other"] > 0.02 > 10 * run.device_phases["other"]
    assert sum(run.phases.values()) == approx(sum(window.on_host().seconds() for window in run.windows))
    assert any("older torchwhy" in warning for warning in run.warnings)
    fields = as_json("report", OLDER)["runs"][0]
    assert (fields["device_busy"], fields["host_phases"]) == (run.device_busy, run.host_phases)
    text = " ".join(invoke("report", OLDER).stdout.split())
    assert "GPU busy GPU idle host" in text and "The host limits the step" in text


def test_a_secret_in_a_spans_name_is_masked_on_both_clocks():
    file = next(Path(shutil.copytree(OLDER, "run")).glob("process-*"))
    file.write_text(file.read_text().replace('"name":"SGD.step"', '"name":"push token=hunter2hunter2"'))
    assert "hunter2" in file.read_text() and "hunter2" not in invoke("report", "run", "--format", "json").stdout


@pytest.mark.parametrize(
    "damage",
    [
        {"polls": [[0, -1, 0]]},
        {"polls": [[9999, 0, 0]]},
        {"on_device": {"stretches": [[0, None, True, 0.1, "much", 0]], "waits": [], "lines": [], "reached": 1}},
        {"on_device": []},
    ],
)
def test_damaged_device_times_are_refused(damage):
    file = next(Path(shutil.copytree(OLDER, "run")).glob("process-*"))
    records = list(map(json.loads, file.read_text().splitlines()))
    next(one for one in reversed(records) if one["type"] == "window").update(damage)
    file.write_text("".join(json.dumps(one) + "\n" for one in records))
    with pytest.raises(torchwhy.TorchwhyError, match="damaged at line"):
        torchwhy.load("run")


def test_a_device_that_was_not_timed_gets_the_hosts_times_and_says_so():
    assert build(work={"device": "mps"}).warnings[0].startswith("These are the host's times. The mps device")
    spread = build(work={"device": "cuda"}, settings={"gpu.count": 2})
    assert "as the model is spread over 2 GPUs" in spread.warnings[0] and spread.device_busy is None


@pytest.mark.parametrize(("nvml", "words"), [(0.55, None), (1.0, "may share the GPU"), (0.0, "another GPU's")])
def test_nvml_is_given_only_where_it_agrees(nvml, words):
    run = build(spend(DATA, 50, FETCH), counters=lambda _: {"device_utilisation": nvml}, timed_gpu=True)
    assert (run.device_busy, causes(run)) == (approx(0.5), ["slow-input"])
    assert run.device_utilisation == (None if words else approx(nvml))
    assert [words in warning for warning in run.warnings] == [True] * bool(words)


def test_growing_memory_and_retries_that_cost_little_are_warnings():
    run = build(counters=lambda step: {"device_memory_bytes": 5e6 * step, "device_retries": step}, timed_gpu=True)
    assert causes(run) == []
    assert "retried 39 times" in run.warnings[1] and "GPU's memory keeps growing" in run.warnings[0]


@pytest.mark.parametrize(
    ("settings", "optimizer", "fix"),
    [
        ({"gpu.capability": 8}, "AdamW", "Pass fused=True to the optimizer, which then checks on the GPU; or use bf"),
        ({"gpu.capability": 8, "trainer.gradient_clip_val": 1.0}, "AdamW", "Use bfloat16"),
        ({"gpu.capability": 7}, "Lion", "Do the host's other work before"),
    ],
)
def test_the_advice_on_grad_scaler_fits_the_job(settings, optimizer, fix):
    scaler = library("torch/amp/grad_scaler.py", "GradScaler._maybe_opt_step")
    waits = spend(READ, 40, scaler, state="native", gpu_busy=1), spend(REST, 20)
    run = build(*waits, settings=settings, work={"optimizers": [optimizer]}, timed_gpu=True, under=LIGHTNING)
    assert run.findings[0].fix.startswith(fix)


@pytest.mark.parametrize(
    ("variables", "present"),
    [
        ({}, True),
        ({"CUDA_VISIBLE_DEVICES": "2,3"}, True),
        ({"CUDA_VISIBLE_DEVICES": "MIG-4a1e"}, True),
        ({"CUDA_VISIBLE_DEVICES": ""}, False),
        ({"CUDA_VISIBLE_DEVICES": "-1,0"}, False),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, False),
        ({"SLURM_JOB_ID": "7"}, False),
        ({"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0"}, True),
    ],
)
def test_a_gpu_is_present_only_if_the_job_may_use_it(monkeypatch, variables, present):
    monkeypatch.setattr(machine.os, "environ", variables)
    monkeypatch.setattr(machine.os, "listdir", lambda _path: ["nvidiactl", "nvidia0"])
    assert machine.hardware(torch)["gpu.present"] is present


def test_replaying_a_trace_finds_its_idle_time():
    events = []
    for start in range(0, 6000, 100):
        events += [
            event("user_annotation", f"ProfilerStep#{start}", start, start + 100),
            event("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", start, start + 60),
            event("cuda_runtime", "cudaLaunchKernel", start + 61, start + 62, correlation=start + 1),
            event("kernel", "gemm", start + 62, start + 130, 7, correlation=start + 1),
        ]
    Path("trace.json.gz").write_bytes(gzip.compress(json.dumps(json.loads(trace(events))).encode()))
    replay = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks" / "gpu_replay.py"))["replay"]
    result = replay(Path("trace.json.gz").absolute())
    assert result["true_idle_for_data_s"] == approx(0.06 + 59 * 0.03)
    assert result["idle_for_data_s"] == approx(result["true_idle_for_data_s"], rel=0.05)
    assert result["idle_s"] == approx(result["true_idle_s"], rel=0.05)
