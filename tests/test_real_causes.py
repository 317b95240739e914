"""One real job for each cause, with real torch. The faults are large, so a busy machine changes nothing."""

import ast
import cProfile
import gc
import io
import re
import time
from functools import partial
from pathlib import Path

import lightning as L
import pytest
import torch
import torchmetrics
from helpers import all_causes, causes, only_finding
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader
from training import QUIET, Logs, Remote, Wrapped, altered, batches, deep, fit, heavy, train, wide

import torchwhy
from torchwhy.probe import machine

pytestmark = pytest.mark.filterwarnings("ignore")

REAL_JOBS = {
    "accumulation-sync": "test_ranks.py::test_each_fault_and_its_near_miss",
    "allocator-retries": "test_gpu_loops.py::test_allocator_retries",
    "anomaly-detection": "test_real_causes.py::test_anomaly_detection",
    "argument-validation": "test_real_owners.py::test_argument_validation",
    "blocking-copy": "test_gpu_loops.py::test_a_large_copy_from_pageable_memory",
    "busy-machine": "test_threads.py::test_other_programs_on_the_same_core",
    "cache-clearing": "test_gpu_loops.py::test_cache_clearing_is_not_charged_its_wait",
    "changed-setting": "test_real_causes.py::test_changed_setting",
    "checkpointing": "test_real_causes.py::test_checkpointing",
    "copying": "test_real_waste.py::test_copying",
    "cudnn-benchmark": "test_gpu_loops.py::test_cudnn_tuning_is_judged_by_new_shapes_against_known_ones",
    "dataset-size": "test_diff.py::test_dataset_size_across_an_edit_a_rename_and_a_move",
    "denormals": "test_real_causes.py::test_denormals",
    "dense-gradient": "test_real_waste.py::test_dense_gradient",
    "discarded-work": "test_real_waste.py::test_discarded_work_in_padding",
    "deterministic-mode": "test_gpu_loops.py::test_deterministic_mode",
    "exposed-communication": "test_gpu_ranks.py::test_exposed_communication",
    "extra-collectives": "test_ranks.py::test_each_fault_and_its_near_miss",
    "framework-overhead": "test_real_causes.py::test_framework_overhead",
    "frequent-validation": "test_real_causes.py::test_frequent_validation",
    "garbage-collection": "test_real_causes.py::test_garbage_collection",
    "growing-cost": "test_real_causes.py::test_growing_cost",
    "host-sync": "test_gpu_loops.py::test_host_sync",
    "hot-code": "test_real_causes.py::test_hot_code",
    "launch-blocking": "test_gpu_loops.py::test_launch_blocking",
    "launch-bound": "test_gpu_loops.py::test_launch_bound",
    "logging": "test_real_causes.py::test_logging",
    "memory-growth": "test_memory.py::test_what_is_kept_is_named_with_its_line",
    "metrics": "test_real_causes.py::test_metrics",
    "parameter-scan": "test_real_causes.py::test_parameter_scan",
    "profiler-overhead": "test_real_causes.py::test_profiler_overhead",
    "progress-bar": "test_real_causes.py::test_progress_bar",
    "recompilation": "test_real_causes.py::test_recompilation",
    "repeated-work": "test_real_waste.py::test_repeated_work",
    "slow-input": "test_real_causes.py::test_slow_input",
    "slow-precision": "test_real_causes.py::test_slow_precision",
    "slow-startup": "test_real_causes.py::test_slow_startup",
    "small-batch": "test_gpu_loops.py::test_small_batch",
    "small-operations": "test_real_waste.py::test_small_operations",
    "stalled": "test_stalls.py::test_a_hang_is_told_with_its_line_while_it_lasts_and_after_a_kill",
    "straggler": "test_ranks.py::test_each_fault_and_its_near_miss",
    "thread-contention": "test_threads.py::test_a_thread_that_polls",
    "thread-oversubscription": "test_real_causes.py::test_thread_oversubscription",
    "unequal-work": "test_diff.py::test_unequal_work_is_the_headline",
    "unused-accelerator": "test_real_causes.py::test_unused_accelerator",
    "unused-parameter-search": "test_ranks.py::test_each_fault_and_its_near_miss",
    "worker-overhead": "test_real_causes.py::test_worker_overhead",
    "worker-restart": "test_real_causes.py::test_worker_restart",
}


def test_every_cause_has_a_real_job():
    assert REAL_JOBS.keys() == all_causes()
    for cause, place in REAL_JOBS.items():
        file, name = place.split("::")
        module = ast.parse(Path(__file__).with_name(file).read_text())
        assert name in [node.name for node in module.body if isinstance(node, ast.FunctionDef)], cause


@pytest.mark.parametrize("network", [deep, wide])
def test_a_faultless_loop_has_no_findings(network):
    assert causes(train(network())) == []


def test_anomaly_detection():
    with torchwhy.record() as run:
        trainer = L.Trainer(
            max_epochs=1,
            detect_anomaly=True,
            **QUIET,
        )
        trainer.fit(Wrapped(deep()), batches(14))
    only_finding(run.result, "anomaly-detection", "detect_anomaly=True,")


def test_changed_setting(clock, monkeypatch):
    def job(forward_s):
        def loss_of(output):
            clock.spend(forward_s)
            return output.mean()

        return train(nn.Linear(16, 1), loss_of=loss_of, seconds=0)

    base = job(4)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    (finding,) = torchwhy.diff(base, job(9)).findings
    assert (finding.cause, finding.grade) == ("changed-setting", "suspected")
    assert finding.title == "mkldnn.enabled has changed"


def test_checkpointing():
    model = Wrapped(wide())
    model.register_buffer("table", torch.zeros(4_000_000))
    saver = ModelCheckpoint("saved", every_n_train_steps=2)
    run = fit(model, batches(22), callbacks=[saver], enable_checkpointing=True)
    finding = only_finding(run, "checkpointing", "every_n_train_steps=2")
    assert finding.title.endswith("every 2 steps") and "of 17 MB" in finding.evidence


def test_denormals():
    """Whether this processor minds them is not up to the test."""
    model = nn.Sequential(nn.Linear(16, 256), nn.Linear(256, 256))
    with torch.no_grad():
        model[1].weight.mul_(1e-38)
    run = train(model, optimizer=lambda weights, lr: torch.optim.SGD(weights, lr=0.0), seconds=0)
    assert run.signs["subnormal.weights"] > 0.8 and not run.signs["subnormals_flushed"]
    assert run.signs["subnormal_slowdown"] > 0
    assert causes(altered(run, signs={"subnormal_slowdown": 20})) == ["denormals"]


def test_framework_overhead():
    loader = DataLoader(torch.ones(500, 1, 16), batch_size=None)
    assert causes(fit(Logs(nn.Linear(16, 1)), loader)) == ["framework-overhead"]


def test_frequent_validation():
    model, held_out = wide(), batches(12)

    @torch.no_grad()
    def evaluate():
        return [model(batch) for batch in held_out]

    with torchwhy.record() as run:
        for batch in batches(24):
            model(batch).mean().backward()
            evaluate()
    only_finding(run.result, "frequent-validation", "evaluate()")


def test_garbage_collection():
    alive = [[] for _ in range(200_000)]
    run = train(wide(), after_backward=lambda _: gc.collect())
    del alive
    finding = only_finding(run, "garbage-collection", "gc.collect()")
    collections, steps = map(int, re.search(r"(\d+) times in (\d+) steps", finding.evidence).groups())
    assert collections == steps


def test_growing_cost():
    def rework_history(step):
        time.sleep(step * 0.0012)

    def steady_loss(output):
        """A sleep is the rest of the step, as arithmetic would slow down with the machine and hide the growth."""
        output.register_hook(lambda _: time.sleep(0.02))
        return output.mean()

    run = train(nn.Linear(16, 1), batches(50), steady_loss, rework_history, seconds=60)
    only_finding(run, "growing-cost", "time.sleep(step")


def test_hot_code():
    def weighted(output):
        weights = [sum(step % 7 for step in range(2000)) for _ in range(len(output))]
        return (output.mean(1) * torch.tensor(weights)).mean() * 1e-6

    assert "weighted()" in only_finding(train(wide(), loss_of=weighted), "hot-code", "weights = [").title


def test_logging():
    class Remote(CSVLogger):
        def log_metrics(self, *_, **__):
            time.sleep(0.1)

    run = fit(Logs(heavy()), batches(16), logger=Remote("."), log_every_n_steps=1)
    assert causes(run) == ["logging"] and "Remote" in run.findings[0].evidence


def test_metrics():
    metric = torchmetrics.classification.MulticlassAUROC(100, validate_args=False)
    scores, labels = torch.rand(200, 100), torch.arange(200) % 100
    finding = only_finding(train(wide(), after_backward=lambda _: metric(scores, labels)), "metrics", "metric(scores")
    assert "MulticlassAUROC" in finding.evidence and "update()" in finding.fix


def test_parameter_scan():
    model = deep()
    watched = list(model.parameters())

    def guard(_):
        for tensor in watched * 5:
            assert not tensor.grad.isnan().any()

    # On a loaded machine, one second leaves the line too few samples.
    run = train(model, after_backward=guard, seconds=4)
    assert "loss alone" in only_finding(run, "parameter-scan", "isnan").fix


def test_profiler_overhead():
    with cProfile.Profile():
        run = train(deep())
    only_finding(run, "profiler-overhead", "with cProfile", grade="suspected")
    assert any("overhead of cProfile" in warning for warning in run.warnings)


def test_progress_bar(monkeypatch):
    class SlowTerminal(io.StringIO):
        flush = partial(time.sleep, 0.02)

    monkeypatch.setattr("sys.stdout", SlowTerminal())
    run = fit(Wrapped(wide()), batches(20), callbacks=[TQDMProgressBar()], enable_progress_bar=True)
    assert "refresh_rate" in only_finding(run, "progress-bar", "callbacks=[TQDM").fix


def test_recompilation():
    torch._dynamo.reset()
    model = torch.compile(nn.Linear(4, 4), backend="eager", dynamic=False)
    with torchwhy.record() as run:
        for step in range(60):
            model(torch.ones(2 + min(step // 3, 6), 4)).sum().backward()
    finding = run.findings[0]
    assert finding.cause == "recompilation" and "size mismatch" in finding.evidence and "dynamic=True" in finding.fix


def test_slow_input():
    run = train(wide(), DataLoader(Remote(0.03), batch_size=None))
    assert "num_workers" in only_finding(run, "slow-input", "time.sleep(self.delay)").fix


def test_slow_precision():
    run = fit(Wrapped(heavy()), batches(16), precision="64-true")
    assert (causes(run), run.findings[0].changes_results) == (["slow-precision"], True)


def test_slow_startup():
    def build_index():
        time.sleep(1.5)

    model = wide()
    with torchwhy.record() as run:
        build_index()
        for batch in batches(20):
            model(batch).mean().backward()
    only_finding(run.result, "slow-startup", "time.sleep(1.5)")
    assert "build_index()" in run.summary() and "measured" in run.summary()


def test_thread_oversubscription():
    threads = 4 * int(machine.usable_cores() + 1)
    torch.set_num_threads(threads)
    try:
        run = train(wide(), seconds=0)
    finally:
        torch.set_num_threads(1)
    assert (causes(run)[0], run.settings["threads"]) == ("thread-oversubscription", threads)


def test_unused_accelerator():
    """Whether this machine has a GPU is not up to the test."""
    run = train(nn.Sequential(*(wide() for _ in range(8))), seconds=0)
    only_finding(altered(run, {"gpu.present": True}), "unused-accelerator", None, "suspected")
    assert causes(altered(run, {"gpu.present": False})) == []


def test_worker_overhead():
    class Scattered(Remote):
        def __getitem__(self, index):
            return [torch.ones(16) for _ in range(100)]

    class Stacks(nn.Linear):
        def forward(self, batch):
            return super().forward(batch[0])

    with torchwhy.record():  # So that it sees the loader being made.
        run = train(Stacks(16, 1), DataLoader(Scattered(0), batch_size=None, num_workers=1), seconds=2.5)
    only_finding(run, "worker-overhead", "num_workers=1")


def test_worker_restart():
    with torchwhy.record():  # So that it sees the loader being made.
        loader = DataLoader(
            torch.ones(6, 256, 16),
            batch_size=None,
            num_workers=1,
            worker_init_fn=lambda _: time.sleep(0.2),
        )
        run = fit(Wrapped(wide()), loader, max_epochs=5)
    assert only_finding(run, "worker-restart", "num_workers=1").changes_results
