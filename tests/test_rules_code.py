"""The causes that are read from the script's lines, and their near misses, on built runs."""

import pytest
from built import build, every, spend
from built_parts import (
    AUTOGRAD,
    BACKWARD,
    FORWARD,
    LIGHTNING,
    LIGHTNING_LOOP,
    MODULE,
    REST,
    SAVE,
    SELF_LOG,
    SGD,
    STARTUP,
    UPDATE,
    hook,
    library,
)
from helpers import causes, only_finding

from torchwhy.rules import compare_pairs

NO_OPTIMIZER = {"optimizers": None}


def small_operations(span, ms, *stack):
    """They hold the GIL for about 40% of their time."""
    return spend(span, 0.4 * ms, *stack), spend(span, 0.6 * ms, *stack, state="native")


class TestParameterScan:
    @pytest.mark.parametrize(
        "loop",
        [
            "watched = list(model.parameters())\nfor tensor in watched * 5:",
            "for name, tensor in model.state_dict().items():",
            "for tensor in group['params']:",
            "for index, tensor in enumerate(p for p in model.parameters() if p.requires_grad):",
        ],
    )
    def test_however_the_parameters_reach_the_loop(self, loop):
        line = "assert not tensor.grad.isnan().any()"
        run = build(*small_operations(REST, 40, line), source=f"{loop}\n    {line}")
        assert "loss alone" in only_finding(run, "parameter-scan", line).fix

    @pytest.mark.parametrize(
        ("line", "fix"),
        [
            ("norms = [p.grad.norm() for p in model.parameters()]", "clip_grad_norm_"),
            ("[a.lerp_(p, 0.01) for a, p in zip(average, model.parameters())]", "torch._foreach_lerp_"),
        ],
    )
    def test_the_fix_follows_what_the_loop_does(self, line, fix):
        assert fix in only_finding(build(spend(REST, 40, line)), "parameter-scan", line).fix

    def test_two_loops_in_a_callback(self):
        first, second = "[p.norm() for p in model.parameters()]", "[p.max() for p in model.parameters()]"
        span = hook("Watcher.on_after_backward")
        run = build(spend(span, 30, first), spend(span, 10, second), under=LIGHTNING)
        finding = only_finding(run, "parameter-scan", first)
        assert (
            finding.evidence
            == "A loop in Watcher goes over the 80 parameter tensors one at a time, and so does one more."
        )
        assert (finding.share, finding.changes) == (pytest.approx(0.4), ("drop_callback=Watcher",))

    def test_a_scan_in_a_library_points_at_the_trainer(self):
        scan = spend(REST, 20, LIGHTNING_LOOP, library("lightning/pytorch/utilities/grads.py", "grad_norm"))
        only_finding(build(scan, under=LIGHTNING), "parameter-scan", "callbacks=callbacks")

    def test_not_when_it_is_rare(self):
        line = "all(parameter.isfinite().all() for parameter in model.parameters())"
        assert causes(build(spend(REST, every(20, 100), line))) == []

    def test_not_on_a_few_chance_samples(self):
        line = "all(parameter.isfinite().all() for parameter in model.parameters())"
        assert causes(build(spend(REST, every(6, 60), line))) == []
        assert causes(build(spend(REST, every(5, 50), line))) == ["parameter-scan"]

    def test_not_a_loop_whose_length_comes_from_a_saved_state(self):
        source = """
            state = {"model": model.state_dict(), "repeats": 3}
            for _ in range(state["repeats"]):
                output = (output @ output.T @ output).tanh()
        """
        arithmetic = spend(FORWARD, 60, "output = (output @ output.T @ output).tanh()", state="native")
        assert causes(build(arithmetic, source=source)) == []

    def test_not_a_hand_written_optimizer(self):
        source = """
            def step(self):
                for group in self.param_groups:
                    for parameter in group["params"]:
                        parameter -= 1e-5 * parameter.grad.sign()
        """
        line = "parameter -= 1e-5 * parameter.grad.sign()"
        assert causes(build(*small_operations(UPDATE, 60, "optimizer.step()", SGD, line), source=source)) == []
        assert causes(build(*small_operations(REST, 60, line), source=source, work=NO_OPTIMIZER)) == []

    def test_not_a_loop_in_forward_or_one_that_trains(self):
        source = """
            def forward(self, state):
                for weight in self.parameters():
                    state = state @ weight
            for group in optimizer.param_groups:
                loss_of(group).backward()
        """
        assert causes(build(spend(FORWARD, 60, MODULE, "state = state @ weight", state="native"), source=source)) == []
        assert causes(build(spend(BACKWARD, 60, "loss_of(group).backward()", AUTOGRAD), source=source)) == []


class TestHotCode:
    def test_pure_python_in_the_forward_pass_is_added_up_by_function(self):
        source = """
            class Loss:
                def weighted(self, output):
                    weights = [score(step) for step in steps]
                    total = sum(weights)
        """
        lines = (
            spend(FORWARD, 12, "weights = [score(step) for step in steps]"),
            spend(FORWARD, 8, "total = sum(weights)"),
        )
        finding = only_finding(build(*lines, source=source), "hot-code", "weights = [")
        assert finding.title == "Code in Loss.weighted() takes 20% of the time"

    @pytest.mark.parametrize(
        ("loop", "line"),
        [
            ("for column in range(8):", "scale[row, column] = 0.5 if output[row, column] > 0 else 1.0"),
            ("for column in range(8):", "total += output[column].item()"),
            ("for row in range(len(output)):", "total += output[row].sum()"),
        ],
    )
    def test_a_loop_over_a_tensors_elements(self, loop, line):
        run = build(*small_operations(FORWARD, 50, line), source=f"{loop}\n    {line}")
        assert "on many small operations" in only_finding(run, "hot-code", line).evidence

    def test_one_long_call_beside_a_line_of_python_is_not_many_small_operations(self):
        product, reading = "scores = np.dot(rows, rows.T)", "found = [scores[a, b] for a, b in edges]"
        source = f"def score():\n    {product}\n    {reading}"
        run = build(spend(REST, 26, product, state="native"), spend(REST, 14, reading, state="python"), source=source)
        finding = only_finding(run, "hot-code", product)
        assert "most of its time computing" in finding.evidence and "tolist" not in finding.fix

    @pytest.mark.parametrize(
        ("activity", "doing", "fix"),
        [
            (
                spend(REST, 40, "top = order(values)", library("numpy/_core/fromnumeric.py", "sort"), state="native"),
                "in numpy's sort",
                "If its input is the same in each step, keep its result. Otherwise, give it less to do.",
            ),
            (
                spend(FORWARD, 40, "np.cumsum(values)", state="native"),
                "computing",
                "Switch it off if it is not needed, or do it less often or on less data.",
            ),
            (
                spend(REST, 40, "table.sum()", state="native"),
                "computing",
                "Switch it off if it is not needed, or do it less often or on less data.",
            ),
            (
                spend(FORWARD, 40, "lock.acquire()", state="blocked"),
                "waiting, as for a file, a lock or a sleep",
                "Wait less often, or on another thread.",
            ),
        ],
    )
    def test_it_says_what_the_line_does(self, activity, doing, fix):
        finding = only_finding(build(activity, source="import numpy as np"), "hot-code", activity.stack[0])
        assert finding.evidence.endswith(f"spends most of its time {doing}.")
        subject = "A call of numpy's sort" if "numpy" in doing else "The script's own code"
        assert (finding.title, finding.fix) == (f"{subject} takes 40% of the time", fix)

    def test_on_a_gpu_that_was_not_timed_only_the_hosts_own_work_is_suspected(self):
        on_a_gpu = {"work": {"device": "cuda"}}
        (finding,) = build(spend(REST, 40, "count(words)"), **on_a_gpu).findings
        assert (finding.cause, finding.grade, finding.share) == ("hot-code", "suspected", pytest.approx(0.4))
        assert causes(build(spend(REST, 40, "table.sum()", state="native"), **on_a_gpu)) == []

    def test_not_heavy_arithmetic_outside_a_module(self):
        assert causes(build(spend(FORWARD, 80, "loss = (features @ features.T).logsumexp(1)", state="native"))) == []

    def test_not_a_hand_written_recurrence(self):
        source = """
            def forward(self, sequence):
                for position in range(len(sequence)):
                    state = torch.tanh(state @ self.weight + sequence[position])
        """
        stack = "loss = model(batch)", MODULE, "state = torch.tanh(state @ self.weight + sequence[position])"
        assert causes(build(*small_operations(FORWARD, 60, *stack), source=source)) == []
        assert causes(build(spend(FORWARD, 60, *stack), source=source)) == []

    def test_not_the_training_loop_itself(self):
        source = """
            for index in range(len(batches)):
                loss = criterion(batches[index])
                loss_of(index).backward()
        """
        assert causes(build(*small_operations(FORWARD, 60, "loss = criterion(batches[index])"), source=source)) == []


class TestMetrics:
    FORWARD = library("torchmetrics/metric.py", "Metric.forward")
    UPDATE = library("torchmetrics/classification/auroc.py", "MulticlassAUROC.update")

    def test_not_a_cheap_update(self):
        assert causes(build(spend(REST, 3, "metric.update(scores, labels)", self.UPDATE))) == []

    @pytest.mark.parametrize(
        ("frame", "name"),
        [
            (UPDATE, "MulticlassAUROC (30%)"),
            (library("sklearn/metrics/_ranking.py", "roc_auc_score"), "roc_auc_score (30%)"),
            (FORWARD, "the metrics library"),
        ],
    )
    def test_a_dear_one_that_computes_nothing_needlessly(self, frame, name):
        finding = only_finding(build(spend(REST, 30, "score(scores, labels)", frame)), "metrics", "score(")
        assert (finding.evidence, finding.fix[:24]) == (f"The time is in {name}.", "Compute it once an epoch")

    def test_not_the_metric_in_which_lightning_keeps_a_logged_value(self):
        run = build(spend(SELF_LOG, 30, "self.log_dict(values)", self.FORWARD, calls=100), under=LIGHTNING)
        assert causes(run) == ["logging"]


class TestGarbageCollection:
    def test_a_race_counts_one_runs_collections(self):
        collections = spend(REST, 50, "gc.collect()", state="collecting")
        run = build(collections, counters=lambda step: {"full_collections": step})
        in_a_race = compare_pairs([(build(model_ms=50), run)] * 6).findings[0]
        alone = only_finding(run, "garbage-collection", "gc.collect()")
        assert alone.evidence == in_a_race.evidence == "It went through every object 39 times in 39 steps."

    def test_called_through_a_library(self):
        helper = library("accelerate/utils/memory.py", "release_memory")
        run = build(spend(REST, 30, "tidy()", helper, state="collecting"))
        assert only_finding(run, "garbage-collection", "tidy()").evidence == "Each call pauses the loop."

    @pytest.mark.parametrize(
        ("lines", "source", "blamed"),
        [
            (["points.tolist()"], "", "points.tolist()"),
            (["one()", "two()", "three()"], "", None),
            (["points.tolist()"], "gc.set_threshold(10)", "gc.set_threshold(10)"),
        ],
    )
    def test_automatic(self, lines, source, blamed):
        run = build(*(spend(REST, 12, line, state="collecting") for line in lines), source=source)
        finding = only_finding(run, "garbage-collection", blamed)
        assert "gc.freeze()" in finding.fix and finding.changes == ("gc_freeze=True", "gc_threshold=100000")

    def test_not_a_cheap_one(self):
        assert causes(build(spend(REST, every(20, 1), "gc.collect(0)", state="collecting"))) == []

    def test_not_one_long_pause(self):
        pause = spend(SAVE, lambda step: 900 if step == 20 else 1, "save()", state="collecting")
        assert "garbage-collection" not in causes(build(pause))


class TestGrowingCost:
    GROWS = spend(REST, lambda step: step + 1, "rework(history)")

    def test_a_line_that_grows(self):
        run = build(self.GROWS, spend(REST, 2, "steady()"), model_ms=10)
        only_finding(run, "growing-cost", "rework(history)")
        (row,) = (row for row in run.rows if row.location and row.location.source == "rework(history)")
        assert (row.early_s, row.late_s) == pytest.approx((0.010, 0.037))
        assert compare_pairs([(build(model_ms=10), run)] * 6).findings[0].cause == "growing-cost"

    @pytest.mark.parametrize(
        ("state", "flushed", "changes"),
        [("native", False, ("flush_denormal=True",)), ("python", False, ()), ("native", True, ())],
    )
    def test_arithmetic_that_slows_may_be_on_subnormals(self, state, flushed, changes):
        slowing = spend(BACKWARD, lambda step: 1 + step, "loss.backward()", state=state)
        run = build(slowing, model_ms=10, signs={"subnormals_flushed": flushed})
        (finding,) = [one for one in run.findings if one.cause == "growing-cost"]
        assert finding.changes == changes and ("subnormal" in finding.fix) == bool(changes)

    def test_not_a_machine_on_which_everything_slows(self):
        slowing = [spend(span, lambda step: 10 + step) for span in (FORWARD, BACKWARD)]
        assert causes(build(*slowing, model_ms=0)) == []

    def test_not_one_jump(self):
        assert causes(build(spend(FORWARD, lambda step: 60 if step > 32 else 10), model_ms=10)) == []

    @pytest.mark.parametrize(
        "reason", [{"shape": lambda step: (8, 16 + step)}, {"work": {"optimizers": ["LBFGS"]}}, {"steps": 20}]
    )
    def test_not_growing_batches_nor_lbfgs_nor_a_short_run(self, reason):
        assert "growing-cost" not in causes(build(self.GROWS, model_ms=10, **reason))


class TestSlowStartup:
    def test_it_names_the_function(self):
        source = "def build_index():\n    time.sleep(wait)"
        run = build(spend(STARTUP, 2000, "time.sleep(wait)", state="blocked"), source=source, model_ms=10)
        assert only_finding(run, "slow-startup", "time.sleep(wait)").step_cost_s is None
        assert "build_index() spends 2.00 s waiting" in run.findings[0].evidence

    @pytest.mark.parametrize(
        ("ms", "cut_short", "found"),
        [(990, False, False), (1010, False, True), (19_000, True, False), (21_000, True, True)],
    )
    def test_it_takes_a_second_or_in_a_run_cut_short_twenty(self, ms, cut_short, found):
        run = build(spend(STARTUP, ms, "prepare()"), model_ms=1, cut_short=cut_short)
        assert causes(run) == (["slow-startup"] if found else [])

    @pytest.mark.parametrize("module", ["<frozen importlib._bootstrap>", "torch/distributed/rendezvous.py"])
    def test_not_imports_nor_the_wait_for_other_ranks(self, module):
        assert causes(build(spend(STARTUP, 9000, "prepare()", library(module, "wait")))) == []
