"""What the probe has to record for the rules, where a cause's real job does not show it. Built runs assume these."""

import gc
import mmap
import time
from functools import partial
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import JOBS, calls, causes, only_finding, spin
from helpers import torchwhy as run_torchwhy
from torch import nn
from torch.utils.data import DataLoader
from training import QUIET, Remote, Wrapped, altered, batches, fit, heavy, train

import torchwhy
from torchwhy.probe import machine

pytestmark = pytest.mark.filterwarnings("ignore")


def tiny():
    return nn.Linear(16, 1)


def test_the_line_that_turns_anomaly_detection_on():
    with torchwhy.record(), torch.autograd.set_detect_anomaly(True):
        run = train(tiny(), seconds=0)
    line = Path(__file__).read_text().splitlines()[run.origins["anomaly_detection"].line - 1]
    assert run.settings["anomaly_detection"] and "set_detect_anomaly(True)" in line


def test_anomaly_detection_that_the_trainer_has_switched_off():
    with torchwhy.record() as run, torch.autograd.detect_anomaly():
        L.Trainer(max_epochs=1, **QUIET).fit(Wrapped(heavy()), batches(24))
    assert (causes(run.result), run.result.settings["anomaly_detection"]) == ([], False)


def test_a_timer_is_no_profiler():
    assert fit(Wrapped(tiny()), batches(5), profiler="simple").settings["other_profilers"] == []


def test_each_value_that_is_logged_is_counted():
    class Logs(Wrapped):
        def training_step(self, batch):
            loss = super().training_step(batch)
            self.log_dict({f"value {index}": loss for index in range(10)})
            return loss

    assert calls(fit(Logs(tiny()), batches(5)), "self.log", "logging") == 50


def test_a_plain_save_is_sized():
    state = torch.zeros(4_000_000)
    run = train(tiny(), after_backward=lambda step: step % 10 or torch.save(state, "last.pt"), seconds=0)
    assert round(run.work["checkpoint_bytes"] / 1e6) == 16


def test_reads_of_a_tensor_are_counted_by_line_and_device():
    values = torch.ones(40, 10)
    run = train(tiny(), after_backward=lambda _: [value.sum().item() for value in values], seconds=0)
    ((file, _, device, reads),) = run.signs["readbacks"]
    assert (file, device, reads) == (__file__, "cpu", 40)
    assert "host-sync" not in causes(run)


def test_convolutions_and_their_shapes_are_seen():
    loader = DataLoader([torch.ones(8, 16, 40 + index % 2, 40) for index in range(30)], batch_size=None)
    run = train(nn.Conv2d(16, 64, 5), loader, seconds=60)
    assert len(set(run.batches)) == 2 and causes(run) == []
    assert causes(altered(run, work={"device": "cuda"})) == ["cudnn-benchmark"]


def test_workers_that_stay_are_started_once():
    loader = DataLoader(torch.ones(3, 2, 16), batch_size=None, num_workers=1, persistent_workers=True)
    run = fit(Wrapped(tiny()), loader, max_epochs=4)
    assert calls(run, "start workers") == 1 and "worker-restart" not in causes(run)


def test_a_forked_worker_is_sampled():
    class Computed(Remote):
        def __getitem__(self, index):
            spin(0.04)
            return torch.ones(256, 16)

    finding = only_finding(train(tiny(), DataLoader(Computed(0), batch_size=None, num_workers=1)), "slow-input", "")
    assert (finding.location.function, "computes" in finding.evidence) == ("spin", True)


def test_a_spawned_worker_is_sampled():
    assert run_torchwhy("run", JOBS / "spawned_workers.py").returncode == 0
    assert "waits" in only_finding(torchwhy.load(), "slow-input", "time.sleep(0.03)").evidence


def test_automatic_collections_are_sampled(request):
    # xdist's workers are among the processes that collect less often.
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(700)
    points = torch.ones(30_000, 1, 1)
    run = train(tiny(), after_backward=lambda _: points.tolist())
    assert "gc.set_threshold(" in next(finding for finding in run.findings if finding.cause == "garbage-collection").fix


def test_small_operations_are_told_from_pure_python():
    """Only the share of samples that hold the GIL tells these apart, so no built run can stand in."""

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.eye(16))

        def forward(self, sequence):
            state = torch.zeros(16)
            for position in range(len(sequence)):
                state = torch.tanh(state @ self.weight + sequence[position])
            return state

    def clipped(output):
        scale = torch.ones_like(output)
        for row in range(len(output)):
            for column in range(4):
                scale[row, column] = 0.5 if output[row, column] > 0 else 1.0
        return (output * scale).mean()

    assert causes(train(Recurrent())) == []
    only_finding(train(nn.Linear(16, 4), loss_of=clipped), "small-operations", "for row in range(len(output))")


def test_memory_is_counted():
    kept = []

    def keep_a_tensor(_step):
        # On new pages, since the allocator may first use up what earlier tests have freed.
        kept.append(torch.frombuffer(mmap.mmap(-1, 4_000_000), dtype=torch.float32).fill_(1))
        time.sleep(0.02)  # Much shorter steps share a window, and the last third would have too few readings.

    run = train(tiny(), batches(90), after_backward=keep_a_tensor, seconds=60)
    (finding,) = [finding for finding in run.findings if finding.cause == "memory-growth"]
    assert "`kept`" in finding.evidence and finding.location.source.startswith("kept.append(")


def test_usable_cores_follow_the_cgroup_quota():
    Path("cpu.max").write_text("50000 100000\n")
    assert machine.usable_cores(".") == 0.5
    Path("cpu.max").write_text("max 100000\n")
    assert machine.usable_cores(".") >= 1


def test_too_few_steps_get_no_verdict():
    with torchwhy.record() as run:
        L.Trainer(max_epochs=1, **QUIET).fit(Wrapped(tiny()), batches(3))
    assert "too few" in run.summary()
    assert "No known cause" not in run.summary()
