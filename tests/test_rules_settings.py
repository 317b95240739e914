"""The causes that are settings, and the warnings, on built runs."""

import pytest
from built import FILE, build, every, spend
from built_parts import (
    BACKWARD,
    COMPILE,
    CONVOLUTION,
    FORWARD,
    LIGHTNING,
    MODULE,
    PLAIN,
    READ,
    REST,
    TRACEBACK,
    UPDATE,
)
from helpers import causes, only_finding

from torchwhy.rules import compare, compare_pairs, diagnose

CUDA = {"device": "cuda"}
CONVOLUTIONS = spend(FORWARD, 40, MODULE, CONVOLUTION, state="native", gpu_busy=1)
HOST_IS_SLOW = spend(REST, 30)


def waiting_for_a_core(share):
    return lambda step: {"waited_for_core_s": share * 0.1 * step}


class TestAnomalyDetection:
    TRACEBACKS = spend(FORWARD, 50, "loss = model(batch)", MODULE, TRACEBACK)

    def test_points_at_the_trainer_argument(self):
        on = {"anomaly_detection": True, "trainer.detect_anomaly": True}
        run = build(self.TRACEBACKS, settings=on, under=LIGHTNING)
        assert only_finding(run, "anomaly-detection", "detect_anomaly=hunting,").fix.startswith("Remove detect_anomaly")

    def test_points_at_the_call_though_it_was_on_for_only_a_part_of_the_run(self):
        line = "guard = torch.autograd.detect_anomaly()"
        only_finding(build(self.TRACEBACKS, origins={"anomaly_detection": line}), "anomaly-detection", line)

    def test_not_tracebacks_that_are_saved_for_another_reason(self):
        assert causes(build(self.TRACEBACKS)) == []

    def test_one_that_costs_little_is_warned_of(self):
        run = build(settings={"anomaly_detection": True})
        assert (causes(run), run.warnings[0][:24]) == ([], "Anomaly detection is on.")

    def test_beside_a_run_without_it_backward_counts_too(self):
        slow = build(self.TRACEBACKS, spend(BACKWARD, 20), model_ms=30, settings={"anomaly_detection": True})
        comparison = compare(build(model_ms=30), slow)
        assert [(one.cause, one.share) for one in comparison.findings] == [("anomaly-detection", pytest.approx(1))]
        assert comparison.findings[0].evidence.endswith("Backward, where it checks for NaN, grew by 20.0 ms.")
        assert (comparison.settings[0].name, comparison.settings[0].blamed) == ("anomaly_detection", True)


class TestThreads:
    @pytest.mark.parametrize(
        ("trigger", "near_miss"),
        [
            ({"threads": 64}, {"threads": 4}),
            ({"threads": 6}, {"threads": 5}),
            ({"threads": 4, "processes_on_host": 4}, {"processes_on_host": 4}),
            ({"threads": 4, "trainer.devices": 2}, {"threads": 4, "loader.num_workers": 4}),
        ],
    )
    def test_on_four_cores(self, trigger, near_miss):
        only_finding(build(settings=trigger), "thread-oversubscription", None, "suspected")
        assert causes(build(settings=near_miss)) == causes(build(settings=trigger, work=CUDA)) == []

    def test_workers_count_if_training_was_kept_waiting(self):
        run = build(settings={"threads": 4, "loader.num_workers": 2}, counters=waiting_for_a_core(0.3))
        finding = only_finding(run, "thread-oversubscription", None, "suspected")
        assert finding.evidence == (
            "4 threads and 2 workers share 4 usable cores. The training thread waited for a core 30% of the time."
        )
        assert (finding.changes, run.warnings) == (("threads=2", "threads=1"), ())


def test_an_unused_gpu_has_to_be_there_and_worth_it():
    only_finding(build(settings={"gpu.present": True}, model_ms=11), "unused-accelerator", None, "suspected")
    assert causes(build(settings={"gpu.present": True}, model_ms=9)) == []
    assert causes(build(settings={"gpu.present": False})) == []
    assert '.to("mps")' in build(settings={"gpu.present": True, "gpu.device": "mps"}).findings[0].fix


@pytest.mark.parametrize("flag", ["deterministic_algorithms", "cudnn.deterministic"])
def test_deterministic_mode_matters_only_on_a_gpu_that_limits_the_step(flag):
    assert causes(build(settings={flag: True}, work=CUDA)) == ["deterministic-mode"]
    assert causes(build(settings={flag: True})) == []
    assert causes(build(HOST_IS_SLOW, settings={flag: True}, timed_gpu=True)) == []


class TestCudnnBenchmark:
    @pytest.mark.parametrize(
        ("tuning", "shapes", "found"),
        [(True, 8, True), (True, 7, False), (True, 1, False), (False, 2, True), (False, 3, False), (False, 30, False)],
    )
    def test_by_the_number_of_shapes(self, tuning, shapes, found):
        facts = {"settings": {"cudnn.benchmark": tuning}, "shape": lambda step: (8, 40 + step % shapes), "steps": 10}
        assert causes(build(CONVOLUTIONS, work=CUDA, **facts)) == (["cudnn-benchmark"] if found else [])
        assert causes(build(CONVOLUTIONS, **facts)) == []

    @pytest.mark.parametrize(("tuning_ms", "found"), [(35, True), (25, False)])
    def test_steps_with_a_new_shape_have_to_be_slower(self, tuning_ms, found):
        tuning = spend(FORWARD, lambda step: 0 if step % 2 else tuning_ms)
        facts = {"settings": {"cudnn.benchmark": True}, "shape": lambda step: (8, step // 2), "work": CUDA}
        run = build(CONVOLUTIONS, tuning, model_ms=60, **facts)
        assert causes(run) == (["cudnn-benchmark"] if found else [])
        assert not found or "135 ms with a new one, and 100 ms with a known one" in run.findings[0].evidence

    def test_off_is_no_fault_with_few_convolutions_a_slow_host_or_a_wish_to_repeat(self):
        assert causes(build(CONVOLUTIONS, timed_gpu=True)) == ["cudnn-benchmark"]
        assert causes(build(CONVOLUTIONS, HOST_IS_SLOW, timed_gpu=True)) == []
        assert causes(build(spend(FORWARD, 14, MODULE, CONVOLUTION), work=CUDA)) == []
        assert causes(build(CONVOLUTIONS, settings={"cudnn.deterministic": True}, work=CUDA)) == ["deterministic-mode"]

    @pytest.mark.parametrize(
        ("under", "fix"),
        [(PLAIN, "Set torch.backends.cudnn.benchmark = True."), (LIGHTNING, "Pass benchmark=True to the Trainer.")],
    )
    def test_in_a_comparison(self, under, fix):
        fast = build(model_ms=50, settings={"cudnn.benchmark": True}, work=CUDA, under=under)
        (finding,) = compare(fast, build(work=CUDA, under=under)).findings
        assert (finding.title, finding.grade, finding.fix) == ("cuDNN autotuning is off", "suspected", fix)

    @pytest.mark.parametrize(("assumed", "words"), [((), "is on"), (("cudnn.benchmark",), "is probably on")])
    def test_on_in_the_slower_run(self, assumed, words):
        slow = build(settings={"cudnn.benchmark": True}, work=CUDA, assumed=assumed)
        (finding,) = compare(build(model_ms=50, work=CUDA), slow).findings
        assert finding.title == f"cuDNN autotuning {words}"
        assert finding.evidence.startswith("Lightning 1.6.0 to 1.6.3") == bool(assumed)


def test_a_setting_that_only_the_slower_run_has_is_suspected_of_the_gap():
    subnormal = {"subnormal.weights": 0.9, "subnormal_slowdown": 20}
    (finding,) = compare(build(model_ms=50), build(signs=subnormal)).findings
    assert (finding.cause, finding.grade, finding.share) == ("denormals", "suspected", pytest.approx(1))
    assert causes(compare(build(model_ms=50, signs=subnormal), build(signs=subnormal))) == []


class TestSlowPrecision:
    def test_set_by_the_trainer(self):
        run = build(settings={"trainer.precision": "64-true"}, work={"parameter_dtype": "float64"}, under=LIGHTNING)
        finding = only_finding(run, "slow-precision", "precision=precision", "suspected")
        assert finding.fix.startswith('Pass precision="32-true"') and finding.changes_results

    @pytest.mark.parametrize(
        ("device", "slow", "fast"),
        [
            ("cpu", {"cpu.fast_dtypes": []}, {"cpu.fast_dtypes": ["bfloat16"]}),
            ("cuda", {"gpu.capability": 7}, {"gpu.capability": 8}),
        ],
    )
    def test_bfloat16_needs_hardware_for_it(self, device, slow, fast):
        work = {"autocast": "bfloat16", "device": device}
        only_finding(build(settings=slow, work=work), "slow-precision", None, "suspected")
        assert causes(build(settings=fast, work=work)) == []


def test_denormals_need_both_the_values_and_a_processor_that_minds():
    assert causes(build(signs={"subnormal.inputs": 0.06, "subnormal_slowdown": 2.1})) == ["denormals"]
    assert causes(build(signs={"subnormal.weights": 0.9, "subnormal_slowdown": 1.9})) == []
    assert causes(build(signs={"subnormal.weights": 0.04, "subnormal_slowdown": 20})) == []


def test_denormals_in_the_optimizers_state_slow_only_the_update():
    signs = {"subnormal.optimizer state": 0.9, "subnormal_slowdown": 20}
    assert causes(build(signs=signs)) == []
    assert causes(build(spend(UPDATE, 30), signs=signs)) == ["denormals"]


class TestHostSync:
    @pytest.mark.parametrize(("device", "reads", "found"), [("cuda", 8, True), ("cuda", 7, False), ("cpu", 40, False)])
    def test_counted_where_the_device_is_not_timed(self, device, reads, found):
        reading = spend(FORWARD, 30, "loss = model(batch)", state="native")
        run = build(reading, work={"device": device}, signs={"readbacks": [(FILE, 6, device, reads)]})
        assert causes(run) == (["host-sync"] if found else [])
        assert not found or only_finding(run, "host-sync", "loss = model(batch)", "suspected")

    def test_lightnings_own_reads_point_at_the_bars_values(self):
        reading, source = spend(READ, 40, gpu_busy=1), "self.log('loss', loss, prog_bar=True)"
        run = build(reading, spend(REST, 20), source=source, timed_gpu=True, under=LIGHTNING)
        assert only_finding(run, "host-sync", source).fix.startswith("Lightning reads each prog_bar=True value")

    def test_it_costs_no_more_than_the_host_waited(self):
        (finding,) = build(spend(READ, 12, gpu_busy=1), spend(FORWARD, 20), timed_gpu=True).findings
        assert (finding.cause, finding.step_cost_s) == ("host-sync", pytest.approx(0.012))

    def test_a_read_in_every_few_steps_that_uncovers_the_hosts_work(self):
        run = build(spend(READ, every(5, 200), gpu_busy=1), spend(REST, every(5, 150), "upload(loss)"), timed_gpu=True)
        assert causes(run) == ["host-sync"] and "a read in every 5 steps" in run.findings[0].evidence

    def test_not_a_rare_read_nor_one_that_leaves_the_gpu_busy(self):
        assert causes(build(spend(READ, every(20, 800), gpu_busy=1), spend(REST, 20), timed_gpu=True)) == []
        assert causes(build(spend(READ, 40, gpu_busy=1), timed_gpu=True)) == []


def test_torchs_profiler_costs_even_where_python_is_idle_and_points_at_the_trainer():
    settings = {"other_profilers": ["torch.profiler"], "trainer.profiler": "PyTorchProfiler"}
    run = build(settings=settings, under=LIGHTNING)
    assert "every operator" in only_finding(run, "profiler-overhead", "profiler=profiler", "suspected").evidence
    assert run.warnings == ("These times include the overhead of torch.profiler, which falls unevenly.",)


class TestRecompilation:
    def compiles(self, times):
        return spend(COMPILE, lambda step: 900 if step in range(0, 3 * times, 3) else 0)

    @pytest.mark.parametrize(
        ("reason", "fix"),
        [("size mismatch at index 0", "dynamic=True"), ("step == 3", "as a tensor"), ("", "TORCH_LOGS=recompiles")],
    )
    def test_the_fix_follows_the_guard_that_failed(self, reason, fix):
        run = build(self.compiles(7), model_ms=10, signs={"recompile_reason": reason}, origins={"recompiled": "run()"})
        finding = only_finding(run, "recompilation", "run()")
        assert reason in finding.evidence and fix in finding.fix

    def test_it_takes_four_compilations(self):
        assert causes(build(self.compiles(3), model_ms=10)) == []
        assert causes(build(self.compiles(4), model_ms=10)) == ["recompilation"]

    def test_a_race_counts_one_runs_compilations(self):
        run = build(spend(COMPILE, lambda step: 900 if step in (0, 9, 18, 27) else 0), model_ms=10)
        assert diagnose(compare_pairs([(run, run)] * 6).new).findings[0].evidence == run.findings[0].evidence


class TestWarnings:
    def test_a_debug_configuration(self):
        assert "debug configuration (env.CUDA_LAUNCH" in build(settings={"env.CUDA_LAUNCH_BLOCKING": "1"}).warnings[0]
        assert build(settings={"env.CUDA_LAUNCH_BLOCKING": "0"}).warnings == ()

    def test_a_busy_machine(self):
        busy = build(counters=waiting_for_a_core(0.4))
        assert busy.warnings[0].startswith("Training waited for a core 40% of the time. The recording does not show")
        assert build(counters=waiting_for_a_core(0.19)).warnings == ()

    @pytest.mark.parametrize(
        ("memory", "warned"),
        [(lambda step: 4e6 * step, True), (lambda step: 1e6 * step, False), (lambda step: 4e7 * min(step, 20), False)],
        ids=["a leak", "too little", "levels off"],
    )
    def test_growing_memory(self, memory, warned):
        run = build(counters=lambda step: {"memory_bytes": memory(step)})
        assert any("Memory keeps growing" in warning for warning in run.warnings) == warned

    @pytest.mark.parametrize(
        ("steps", "diagnosed", "warning"),
        [(3, False, "Only 3 steps ran, which is too few"), (14, True, "Only 14 steps ran, so these figures are rough")],
    )
    def test_few_steps(self, steps, diagnosed, warning):
        run = build(steps=steps)
        assert run.diagnosed == diagnosed and run.warnings[0].startswith(warning)
