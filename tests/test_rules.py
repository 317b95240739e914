"""Every cause that one run can show, on a built run: its threshold, its line, and its words under each trainer.

After a change to the words, write them anew with `python tests/test_rules.py > tests/wording.txt`.
"""

from pathlib import Path
from typing import Any, NamedTuple

import built_parts as parts
import pytest
from built import build, build_ranks, every, inspected, operator, recorded, spend, two_ranks
from built_parts import BETWEEN_EPOCHS, DATA, FETCH, FORWARD, MODULE, REDUCE, REST, TRAINERS, library
from helpers import all_causes, causes, invoke, only_finding

from torchwhy.model.inspection import Callee, Looks, Padding, Table, Value
from torchwhy.rules import manual_pages

ONLY_IN_COMPARISONS = {"changed-setting", "dataset-size", "unequal-work"}
CUDA = {"device": "cuda"}


# These take no share of the time, and have test files of their own.
ALARMS = {"memory-growth", "stalled"}


class Case(NamedTuple):
    make: Any
    """Given the percentage of the time that is at stake, and the trainer."""
    least_percent: float
    line: str | None
    grade: str = "measured"


CASES = {}


def case(cause, least_percent, line, grade="measured"):
    def register(make):
        CASES[cause] = Case(make, least_percent, line, grade)
        return make

    return register


def arithmetic(ms, **options):
    """The model takes this long, and the rest of the time is nobody's fault."""
    return build(spend(BETWEEN_EPOCHS, 100 - ms), **options)


@case("accumulation-sync", 8, "loss.backward()")
def reduces_twice(ms, under):
    waits = spend(REDUCE, 2 * ms, "loss.backward()", state="blocked")
    return two_ranks(waits, signs={"reductions_per_update": 2}, under=under)


@case("allocator-retries", 5, None, "suspected, with a bound")
def retries(ms, under):
    return build(spend(FORWARD, ms), counters=lambda step: {"device_retries": step}, timed_gpu=True, under=under)


@case("blocking-copy", 10, "batch = batch.to(device)")
def copies_to_the_gpu(ms, under):
    line = "batch = batch.to(device)"
    wait = spend(parts.COPY, 40, line, state="native", gpu_busy=1)
    return build(wait, spend(REST, ms), origins={parts.COPY.name: line}, timed_gpu=True, under=under)


@case("exposed-communication", 15, "loss.backward()")
def waits_for_gradients(ms, under):
    return two_ranks(spend(REDUCE, ms, "loss.backward()", state="native"), timed_gpu=True, under=under)


@case("launch-blocking", 5, None, "suspected")
def waits_for_each_kernel(ms, under):
    return build(spend(FORWARD, ms), settings={"env.CUDA_LAUNCH_BLOCKING": "1"}, timed_gpu=True, under=under)


@case("launch-bound", 30, "loss = model(batch)", "suspected, with a bound")
def launches(ms, under, **options):
    seen = inspected("loss = model(batch)", operators=(operator("linear", (8, 16), calls=3000),))
    launching = spend(FORWARD, ms, "loss = model(batch)", MODULE, state="native")
    return build(launching, inspect=seen, timed_gpu=True, under=under, **options)


@case("small-batch", 50, "DataLoader(", "suspected, with a bound")
def leaves_the_gpu_empty(ms, under):
    """Under its threshold `launch-bound` would be left, so the GPU is then busy throughout."""
    memory = {"settings": {"gpu.memory_bytes": 40e9}, "counters": lambda _: {"device_peak_bytes": 1e9}}
    return launches(ms if ms > 50 else 0, under, **memory)


@case("anomaly-detection", 5, "torch.autograd.set_detect_anomaly(True)")
def saves_tracebacks(ms, under):
    tracebacks = spend(FORWARD, ms, "loss = model(batch)", MODULE, parts.TRACEBACK)
    source = "torch.autograd.set_detect_anomaly(True)"
    return build(tracebacks, settings={"anomaly_detection": True}, source=source, under=under)


@case("busy-machine", 25, None, "suspected")
def shares_its_cores(ms, under):
    return build(counters=parts.load(waiting=ms / 100, busy=4, own=0.7), under=under)


@case("argument-validation", 10, "Normal(mean, scale)")
def checks_arguments(ms, under):
    made = library("torch/distributions/distribution.py", "Distribution.__init__")
    check = library("torch/distributions/constraints.py", "_GreaterThan.check")
    return build(spend(FORWARD, ms, "Normal(mean, scale)", made, check), under=under)


@case("cache-clearing", 5, "torch.cuda.empty_cache()")
def empties_the_cache(ms, under):
    return build(spend(parts.EMPTY_CACHE, ms, "torch.cuda.empty_cache()"), timed_gpu=True, under=under)


@case("checkpointing", 10, "torch.save(state, path)")
def saves(ms, under):
    saving = spend(parts.SAVE, every(2, 2 * ms), "torch.save(state, path)", state="native")
    return build(saving, work={"checkpoint_bytes": 16e6}, under=under)


@case("copying", 20, "rows = store.clone()")
def copies(ms, under):
    seen = inspected(
        "rows = store.clone()", operators=(operator("clone", (9000, 64), moving_s=0.001),), dtype="float32"
    )
    return build(spend(FORWARD, ms, "rows = store.clone()", state="native"), inspect=seen, under=under)


@case("cudnn-benchmark", 50, "torch.backends.cudnn.benchmark = False", "suspected")
def convolves(ms, under):
    convolutions = spend(FORWARD, 20, "loss = model(batch)", MODULE, parts.CONVOLUTION, state="native")
    source = "torch.backends.cudnn.benchmark = False"
    return build(convolutions, spend(BETWEEN_EPOCHS, 100 - ms), work=CUDA, source=source, under=under)


@case("denormals", 25, None, "suspected")
def has_subnormals(ms, under):
    return arithmetic(ms, signs={"subnormal.weights": 0.9, "subnormal_slowdown": 20}, under=under)


@case("dense-gradient", 25, "loss = model(batch)")
def fills_a_table(ms, under):
    """The backward pass is 60% of the model's time."""
    operators = operator("embedding", (32,)), operator("EmbeddingBackward0", (50_000, 16), backward=True)
    seen = inspected("loss = model(batch)", operators=operators, tables=(Table((50_000, 16), 32 * 16),))
    return arithmetic(ms / 0.6, inspect=seen, work={"trainable_parameters": 10**7}, under=under)


@case("discarded-work", 20, 'batch = encode(texts, padding="max_length")')
def pads(ms, under):
    """Forward and backward are 90% of the model's time, and three quarters of that is for padding."""
    operators = (operator("MmBackward0", (8, 200, 64), backward=True),)
    seen = inspected("loss = model(batch)", operators=operators, padding=(Padding((8, 200), 30, 50),))
    source = 'batch = encode(texts, padding="max_length")'
    return arithmetic(ms / 0.9 / 0.75, inspect=seen, source=source, under=under)


@case("deterministic-mode", 50, "torch.use_deterministic_algorithms(True)", "suspected")
def is_deterministic(ms, under):
    source = "torch.use_deterministic_algorithms(True)"
    return arithmetic(ms, settings={"deterministic_algorithms": True}, work=CUDA, source=source, under=under)


@case("extra-collectives", 10, "all_reduce(value)")
def averages_values(ms, under):
    waits = spend(parts.ALL_REDUCE, ms, "all_reduce(value)", state="blocked", calls=12)
    return two_ranks(waits, origins={parts.ALL_REDUCE.name: "all_reduce(value)"}, under=under)


@case("framework-overhead", 30, "trainer = L.Trainer(")
def has_a_small_step(ms, under):
    return build(spend(REST, ms, parts.LIGHTNING_LOOP), under=under)


@case("frequent-validation", 33, "evaluate()")
def validates(ms, under):
    passes = spend(parts.VALIDATION, every(2, 2 * ms), "evaluate()", "model(held_out)", MODULE, state="native")
    return build(passes, under=under)


@case("garbage-collection", 8, "gc.collect()")
def collects(ms, under):
    collections = spend(REST, ms, "gc.collect()", state="collecting")
    return build(collections, counters=lambda step: {"full_collections": step}, under=under)


@case("growing-cost", 11.1, "rework(history)")
def reworks_its_history(ms, under):
    """Nearly nothing in the first third of the steady steps, then `ms` and twice that: a fifth of a late step."""
    growing = spend(REST, lambda step: 0.01 + ms * max(0, (step - 3) // 13), "rework(history)")
    return build(growing, steps=42, under=under)


@case("host-sync", 10, "loss.item()")
def reads_back(ms, under):
    wait = spend(parts.READ, 40, "loss.item()", state="native", gpu_busy=1)
    return build(wait, spend(REST, ms), origins={parts.READ.name: "loss.item()"}, timed_gpu=True, under=under)


@case("hot-code", 15, "weights = [score(row) for row in table]")
def runs_python(ms, under):
    source = "def weighted(output):\n    weights = [score(row) for row in table]"
    return build(spend(FORWARD, ms, "weights = [score(row) for row in table]"), source=source, under=under)


@case("logging", 12, None)
def has_a_slow_logger(ms, under):
    return build(spend(parts.LOGGER, ms, library("remote/client.py", "post"), state="blocked"), under=under)


@case("metrics", 12, "metric(scores, labels)")
def computes_a_metric(ms, under):
    forward = library("torchmetrics/metric.py", "Metric.forward")
    compute = library("torchmetrics/classification/auroc.py", "MulticlassAUROC.compute")
    return build(spend(REST, ms, "metric(scores, labels)", forward, compute, state="native"), under=under)


@case("parameter-scan", 8, "assert weight.isfinite().all()")
def scans(ms, under):
    source = "for weight in model.parameters():\n    assert weight.isfinite().all()"
    return build(spend(REST, ms, "assert weight.isfinite().all()"), source=source, under=under)


@case("profiler-overhead", 10, "profiler = cProfile.Profile()", "suspected")
def is_profiled(ms, under):
    python = spend(FORWARD, ms, "loss = model(batch)", MODULE)
    source = "profiler = cProfile.Profile()"
    return build(python, settings={"other_profilers": ["cProfile"]}, source=source, under=under)


@case("progress-bar", 12, None)
def redraws(ms, under):
    return build(spend(parts.TQDM, ms, library("tqdm/std.py", "tqdm.refresh"), state="blocked"), under=under)


@case("recompilation", 10, "model = torch.compile(model)")
def recompiles(ms, under):
    signs = {"recompile_reason": "tensor 'x' size mismatch at index 0"}
    return build(spend(parts.COMPILE, ms), signs=signs, source="model = torch.compile(model)", under=under)


@case("repeated-work", 20, "bank = MelBank(rate)")
def builds_again(ms, under):
    looks = Looks(24, 1, 1, gives=(Value("", "audio.MelBank", "", None),))
    seen = inspected("bank = MelBank(rate)", runs=32, callees=(Callee("audio.MelBank", True, 32, 0.001, looks),))
    return build(spend(FORWARD, ms, "bank = MelBank(rate)", state="native"), inspect=seen, under=under)


@case("small-operations", 25, "for row in batch:")
def loops_over_rows(ms, under):
    body = "scores.append(model(row))"
    seen = inspected(body, runs=500, turns=500, operators=(operator("linear", (1, 16), calls=500, seconds=0.04),))
    return build(spend(FORWARD, ms, body, MODULE), inspect=seen, source=f"for row in batch:\n    {body}", under=under)


@case("slow-input", 20, "time.sleep(self.delay)")
def loads_slowly(ms, under):
    return build(spend(DATA, ms, FETCH, "time.sleep(self.delay)", state="blocked"), under=under)


@case("slow-precision", 50, "model.double()", "suspected")
def uses_float64(ms, under):
    return arithmetic(ms, work={"parameter_dtype": "float64"}, source="model.double()", under=under)


@case("slow-startup", 33, "index = sorted(records)")
def builds_an_index(percent, under):
    indexing = spend(parts.STARTUP, 4300 * percent / (100 - percent), "index = sorted(records)")
    source = "def build_index():\n    index = sorted(records)"
    return build(indexing, source=source, under=under)


@case("straggler", 23, "upload(batch)")
def has_a_late_rank(ms, under):
    """Rank 1 has to work 30% longer than rank 0, which is 23% of their step."""
    waits = recorded(spend(REDUCE, ms, "loss.backward()", state="blocked"), source="upload(batch)", under=under)
    late = recorded(spend(REST, ms, "upload(batch)", state="native"), source="upload(batch)", under=under)
    return build_ranks(waits, late)


@case("thread-contention", 15, "while inbox.empty(): pass")
def has_a_polling_thread(ms, under):
    source = "def listen():\n    while inbox.empty(): pass"
    return build(spend(FORWARD, ms, "while inbox.empty(): pass", state="gil"), source=source, under=under)


@case("thread-oversubscription", 30, "torch.set_num_threads(64)", "suspected")
def has_many_threads(ms, under):
    return arithmetic(ms, settings={"threads": 64}, source="torch.set_num_threads(64)", under=under)


@case("unused-accelerator", 50, None, "suspected")
def stays_on_the_cpu(ms, under):
    return arithmetic(ms, settings={"gpu.present": True}, under=under)


@case("unused-parameter-search", 1, "model = DDP(model, find_unused_parameters=True)", "suspected")
def searches(ms, under):
    source = "model = DDP(model, find_unused_parameters=True)"
    return two_ranks(spend(parts.SEARCH, ms), signs={"unused_parameter_bytes": 0}, source=source, under=under)


@case("worker-overhead", 15, "num_workers=workers,")
def receives_slowly(ms, under):
    """The worker takes 1 ms to make a batch."""
    wait = spend(DATA, ms + 1, parts.WAIT_FOR_WORKER)
    worker = [spend(parts.IN_WORKER, 1, FETCH), spend(parts.IN_WORKER, 99, parts.IDLE_WORKER, state="blocked")]
    return build(wait, worker=worker, settings={"loader.num_workers": 1}, under=under)


@case("worker-restart", 10, "num_workers=workers,")
def restarts_workers(ms, under):
    starts = spend(parts.START_WORKERS, every(10, 2 * ms)), spend(parts.FIRST_BATCH, every(10, 8 * ms))
    return build(*starts, epoch=10, settings={"loader.num_workers": 2}, under=under)


def usual_trainer(cause):
    return parts.LIGHTNING if cause == "framework-overhead" else parts.PLAIN


def test_every_cause_has_a_case():
    assert CASES.keys() | ONLY_IN_COMPARISONS | ALARMS == all_causes()


@pytest.mark.parametrize("cause", CASES)
def test_just_over_its_threshold_a_cause_is_named_with_its_line(cause):
    make, least_percent, line, grade = CASES[cause]
    only_finding(make(least_percent + 0.5, usual_trainer(cause)), cause, line, grade)


@pytest.mark.parametrize("cause", CASES)
def test_just_under_its_threshold_it_is_not(cause):
    run = CASES[cause].make(CASES[cause].least_percent - 0.5, usual_trainer(cause))
    assert run.diagnosed and causes(run) == []


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("timed_gpu", [False, True])
def test_a_sound_run_has_no_findings_and_no_warnings(trainer, timed_gpu):
    usual = spend(DATA, 5, FETCH, parts.COLLATE), spend(REST, 3, "optimizer.zero_grad()"), spend(parts.TQDM, 1)
    run = build(*usual, under=TRAINERS[trainer], timed_gpu=timed_gpu)
    assert (run.diagnosed, run.findings, run.warnings) == (True, (), ())


def described(run):
    if not run.findings:
        yield "no finding"
    for finding in run.findings:
        yield f"{finding.cause}, {finding.grade}: {finding.title}"
        yield f"evidence: {finding.evidence}"
        yield f"line: {finding.location.source if finding.location else 'none'}"
        yield f"fix: {finding.fix}"
        yield f"changes: {' '.join(finding.changes) or 'none'}; changes results: {finding.changes_results}"


def wording(cause):
    """The finding in a plain loop, and then what differs under each other trainer."""
    make, least_percent, _, _ = CASES[cause]
    plain = list(described(make(least_percent + 5, parts.PLAIN)))
    lines = [f"# {cause}", *plain]
    for name, trainer in TRAINERS.items():
        own = described(make(least_percent + 5, trainer))
        lines += [f"  under {name}, {line}" for line in own if line not in plain]
    return "\n".join(lines)


@pytest.mark.parametrize("cause", CASES)
def test_the_words_under_each_trainer(cause):
    pages = Path(__file__).with_name("wording.txt").read_text().strip().split("\n\n")
    assert [page for page in pages if page.startswith(f"# {cause}\n")] == [wording(cause)]


def test_two_causes_come_in_order_of_cost_and_share_no_time():
    source = "for weight in model.parameters():\n    check(weight)"
    loading = spend(DATA, 25, FETCH, "time.sleep(self.delay)", state="blocked")
    run = build(loading, spend(REST, 60, "check(weight)"), source=source)
    assert causes(run) == ["parameter-scan", "slow-input"]
    assert [finding.share for finding in run.findings] == pytest.approx([0.6, 0.25])
    assert [finding.cost_s for finding in run.findings] == pytest.approx([run.phases["other"], run.phases["data"]])


def test_the_manual_is_generated_from_the_rules():
    manual = Path(__file__).parent.parent / "docs" / "causes.md"
    assert invoke("causes", "--format", "md").stdout == manual.read_text(), "run: torchwhy causes --format md -o ..."
    assert all(cause in invoke("causes").stdout for cause in manual_pages())
    assert "must be at least 20% of the training time" in " ".join(invoke("causes", "slow-input").stdout.split())
    assert "did you mean slow-input?" in invoke("causes", "slow-inputs").stderr


if __name__ == "__main__":
    print("\n\n".join(map(wording, CASES)))
