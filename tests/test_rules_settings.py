"""The causes that are settings. What needs other hardware is tested on a real recording with its facts altered."""

import cProfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import causes, invoke
from torch import nn
from torch.utils.data import DataLoader
from training import Wrapped, altered, batches, deep, fit, only_finding, train, wide

import torchwhy
from torchwhy.probe import machine
from torchwhy.rules import manual_pages
from torchwhy.rules.compare import compare_pairs

pytestmark = pytest.mark.filterwarnings("ignore")
CUDA = {"device": "cuda"}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("healthy"))
        return altered(train(nn.Sequential(*(wide() for _ in range(12)))), {"gpu.present": False})


@pytest.mark.parametrize(
    ("cause", "trigger", "near_miss"),
    [
        ("thread-oversubscription", {"threads": 64, "usable_cores": 4}, {"threads": 4, "usable_cores": 4}),
        (
            "thread-oversubscription",
            {"threads": 4, "usable_cores": 4, "processes_on_host": 4},
            {"processes_on_host": 4},
        ),
        ("unused-accelerator", {"gpu.present": True}, {"gpu.present": False}),
    ],
)
def test_a_setting_on_the_cpu(healthy, cause, trigger, near_miss):
    assert [(one.cause, one.grade, one.cost_s) for one in altered(healthy, trigger).findings] == [
        (cause, "suspected", None)
    ]
    assert causes(altered(healthy, near_miss)) == []


def test_deterministic_mode_matters_on_a_gpu_only(healthy):
    assert causes(altered(healthy, {"deterministic_algorithms": True}, CUDA)) == ["deterministic-mode"]
    assert causes(altered(healthy, {"deterministic_algorithms": True})) == []


@pytest.mark.parametrize(
    ("tuning", "shapes", "found"), [(True, 30, True), (True, 1, False), (False, 1, True), (False, 30, False)]
)
def test_cudnn_benchmark(tuning, shapes, found):
    loader = DataLoader([torch.ones(8, 16, 40 + index % shapes, 40) for index in range(60)], batch_size=None)
    run = train(nn.Conv2d(16, 64, 5), loader, seconds=60)
    assert causes(altered(run, {"cudnn.benchmark": tuning}, CUDA)) == ["cudnn-benchmark"] * found
    assert causes(altered(run, {"cudnn.benchmark": tuning})) == []


def test_threads_are_read_during_a_step():
    threads = 4 * int(machine.usable_cores() + 1)
    torch.set_num_threads(threads)
    try:
        run = train(wide())
    finally:
        torch.set_num_threads(1)
    assert (causes(run)[0], run.settings["threads"]) == ("thread-oversubscription", threads)


def test_usable_cores_follow_the_cgroup_quota():
    Path("cpu.max").write_text("50000 100000\n")
    assert machine.usable_cores(".") == 0.5
    Path("cpu.max").write_text("max 100000\n")
    assert machine.usable_cores(".") >= 1


def test_slow_precision(healthy):
    run = fit(Wrapped(wide()), batches(30), precision="64-true")
    assert (causes(run), run.findings[0].changes_results) == (["slow-precision"], True)
    half = {"autocast": "bfloat16"}
    assert causes(altered(healthy, {"cpu.fast_dtypes": []}, half)) == ["slow-precision"]
    assert causes(altered(healthy, {"cpu.fast_dtypes": ["bfloat16"]}, half)) == []
    assert causes(altered(healthy, {"gpu.capability": 7}, half | CUDA)) == ["slow-precision"]
    assert causes(altered(healthy, {"gpu.capability": 9}, half | CUDA)) == []


def test_denormals_need_both_the_values_and_a_processor_that_minds(healthy):
    model = wide()
    with torch.no_grad():
        model[2].weight.mul_(1e-38)
    run = train(model, optimizer=lambda weights, lr: torch.optim.SGD(weights, lr=0.0), seconds=0)
    assert run.signs["subnormal.weights"] > 0.8
    assert run.signs["subnormal_slowdown"] > 0
    assert causes(altered(run, signs={"subnormal_slowdown": 20})) == ["denormals"]
    assert causes(altered(run, signs={"subnormal_slowdown": 1.1})) == []
    assert causes(altered(healthy, signs={"subnormal_slowdown": 20})) == []


@pytest.mark.parametrize("reads", [40, 2])
def test_host_sync(reads):
    values = torch.ones(reads, 1_000_000)
    run = train(wide(), after_backward=lambda _: [value.sum().item() for value in values])
    ((file, line, device, calls),) = run.signs["readbacks"]
    assert (file, device, calls) == (__file__, "cpu", reads)
    assert "host-sync" not in causes(run)
    on_gpu = altered(run, work=CUDA, signs={"readbacks": [(file, line, "cuda", calls)]})
    assert causes(on_gpu) == ["host-sync"] * (reads > 2)


def test_another_profiler():
    with cProfile.Profile():
        run = train(deep())
    only_finding(run, "profiler-overhead", "with cProfile", grade="suspected")
    assert any("overhead of cProfile" in warning for warning in run.warnings)


def test_a_timer_is_no_profiler():
    assert causes(fit(Wrapped(nn.Sequential(wide(), wide())), batches(40), profiler="simple")) == []


@pytest.mark.parametrize("lengths", [7, 2])
def test_recompilation(lengths):
    torch._dynamo.reset()
    model = torch.compile(nn.Linear(4, 4), backend="eager", dynamic=False)
    with torchwhy.record() as run:
        for step in range(60):
            model(torch.ones(2 + min(step // 3, lengths - 1), 4)).sum().backward()
    assert ("recompilation" in causes(run.result)) == (lengths > 2)
    if lengths > 2:
        assert "size mismatch" in run.findings[0].evidence
        assert "dynamic=True" in run.findings[0].fix
        pooled = compare_pairs([(run.result, run.result)] * 6).new
        assert altered(pooled).findings[0].evidence == run.findings[0].evidence


def test_warnings_that_the_measurement_misleads(healthy):
    assert "debug configuration (env.CUDA_LAUNCH" in altered(healthy, {"env.CUDA_LAUNCH_BLOCKING": "1"}).warnings[0]

    def waiting(share):
        elapsed, windows = 0.0, []
        for window in healthy.windows:
            elapsed += window.seconds()
            windows.append(replace(window, counters={"waited_for_core_s": share * elapsed}))
        return altered(replace(healthy, windows=tuple(windows))).warnings

    assert waiting(0.4) == ("The machine was busy: training waited for a core 40% of the time.",)
    assert waiting(0.05) == ()


def test_the_manual_is_generated_from_the_rules():
    manual = Path(__file__).parent.parent / "docs" / "causes.md"
    assert invoke("causes", "--format", "md").stdout == manual.read_text(), "run: torchwhy causes --format md -o ..."
    assert all(cause in invoke("causes").stdout for cause in manual_pages())
    assert "At least 20% of the training time" in " ".join(invoke("causes", "slow-input").stdout.split())
    assert "did you mean slow-input?" in invoke("causes", "slow-inputs").stderr
