"""The causes that need several ranks, on built runs."""

import pytest
from built import build_ranks, recorded, spend, two_ranks
from built_parts import (
    ALL_REDUCE,
    BACKWARD,
    DATA,
    FETCH,
    FORWARD,
    LIGHTNING,
    PLAIN,
    REDUCE,
    REST,
    SAVE,
    SEARCH,
    SELF_LOG,
    library,
)
from helpers import causes, only_finding

from torchwhy.model import Span

NONE_UNUSED = {"unused_parameter_bytes": 0}


def one_is_late(*extra, **options):
    """Rank 1 does 50 ms more in each step."""
    return build_ranks(recorded(spend(REDUCE, 50)), recorded(*extra, **options))


class TestStraggler:
    @pytest.mark.parametrize(
        ("span", "fix"),
        [
            (DATA, "Make this rank's samples as cheap to load"),
            (Span("upload", "checkpoint", "step"), "Save less often, or in the background."),
            (FORWARD, "Take what this rank alone does here out of the step"),
        ],
    )
    def test_the_fix_follows_the_phase(self, span, fix):
        run = build_ranks(recorded(spend(REDUCE, 1.5), model_ms=3), recorded(spend(span, 1.5), model_ms=3))
        assert causes(run) == ["straggler"] and fix in run.findings[0].fix

    def test_a_known_cause_on_the_late_rank_gives_its_fix(self):
        run = one_is_late(spend(DATA, 50, FETCH, "time.sleep(load_s)", state="blocked"))
        finding = only_finding(run, "straggler", "time.sleep(load_s)")
        assert finding.evidence.endswith("The loop waits for its input there.")
        assert ("num_workers" in finding.fix, finding.changes) == (True, ("num_workers=4",))

    @pytest.mark.parametrize(
        ("batch", "said", "hardware"), [("float32[8, 32]", True, False), ("float32[8, 16]", False, True)]
    )
    def test_more_arithmetic_is_put_down_to_the_input_or_the_hardware(self, batch, said, hardware):
        finding = only_finding(one_is_late(work={"batch": [batch]}), "straggler", "loss = model(batch)")
        assert ("Its input was float32[8, 32], against float32[8, 16]." in finding.evidence) == said
        assert finding.fix.startswith("Give every rank the same") and ("hardware" in finding.fix) == hardware

    def test_hosts_are_named(self):
        waits, late = recorded(spend(REDUCE, 50)), recorded(spend(SAVE, 50))
        run = build_ranks(waits, waits, waits, late, late, hosts="aaabb")
        assert run.findings[0].title == "Ranks 3–4 are late, and the others wait"
        assert "(on b, like all the late ones)" in run.findings[0].evidence

    @pytest.mark.parametrize(("span", "fix"), [(DATA, "Even out the cost of loading"), (BACKWARD, "Give every rank")])
    def test_late_in_turn(self, span, fix):
        def rank(number):
            works = spend(span, lambda step: 60 if step % 2 == number else 0)
            return recorded(works, spend(REDUCE, lambda step: 0 if step % 2 == number else 60))

        finding = next(one for one in build_ranks(rank(0), rank(1)).findings if one.cause == "straggler")
        assert finding.title == "The ranks are late in turn, and wait for each other"
        assert f"The {span.phase} phase varies most" in finding.evidence and finding.fix.startswith(fix)


class TestAccumulationSync:
    def test_not_a_critic_that_takes_two_passes_to_its_generators_one(self):
        assert causes(two_ranks(spend(REDUCE, 50), signs={"reductions_per_update": 1.5})) == []

    def test_with_no_line_sampled_it_points_at_the_backward_call(self):
        run = two_ranks(spend(REDUCE, 40), signs={"reductions_per_update": 4})
        assert only_finding(run, "accumulation-sync", "loss.backward()").share == pytest.approx(0.3)

    def test_suspected_where_the_cost_can_hide_in_backward(self):
        crowded = {"counters": lambda step: {"waited_for_core_s": 0.02 * step}}
        run = two_ranks(spend(REDUCE, 1), signs={"reductions_per_update": 4}, **crowded)
        only_finding(run, "accumulation-sync", "loss.backward()", "suspected")


class TestExtraCollectives:
    def run(self, span=ALL_REDUCE, ms=30, calls=12, frames=(), others=(), **options):
        waits = spend(span, ms, "reduce(value)", *frames, calls=calls)
        return two_ranks(waits, *others, origins={span.name: "reduce(value)"}, **options)

    def test_the_fix_follows_what_makes_them(self):
        logged = Span(ALL_REDUCE.name, "logging", "step", SELF_LOG)
        barrier = Span("[Collective]barrier at train.py:9", "other", "step", REST)
        assert self.run(logged, under=LIGHTNING).findings[0].fix.startswith("Drop sync_dist=True")
        assert self.run(barrier).findings[0].fix.startswith("Remove the barrier")
        metric = library("torchmetrics/metric.py", "Metric.sync")
        assert self.run(frames=[metric]).findings[0].fix.startswith("Leave dist_sync_on_step off")

    def test_one_or_two_have_to_be_a_quarter_of_the_time_and_most_of_the_waiting(self):
        assert causes(self.run(calls=2, ms=26)) == ["extra-collectives"]
        assert causes(self.run(calls=2, ms=24)) == []
        assert causes(self.run(calls=2, ms=26, others=[spend(REDUCE, 30)])) == []

    @pytest.mark.parametrize(
        ("kind", "parent", "in_a_module", "found"),
        [
            ("[DTensor]", REST, False, True),
            ("[DTensor]", REST, True, False),
            ("[DTensor]", FORWARD, False, False),
            ("[DeepSpeed]", REST, False, False),
            ("[Compiled]", REST, False, False),
        ],
    )
    def test_not_those_that_a_split_model_needs(self, kind, parent, in_a_module, found):
        span = Span(f"{kind}all_reduce at train.py:1", parent.phase, "step", parent)
        frames = [library("torch/nn/modules/module.py", "Module._call_impl")] * in_a_module
        waits = spend(span, 30, "dist.all_reduce(value)", *frames, calls=12)
        run = two_ranks(waits, origins={span.name: "dist.all_reduce(value)"})
        assert causes(run) == ["extra-collectives"] * found

    def test_not_large_ones(self):
        assert causes(self.run(signs={f"bytes.{ALL_REDUCE.name}": 4097})) == []


class TestUnusedParameterSearch:
    @pytest.mark.parametrize(
        ("under", "line"), [(PLAIN, "model = DDP(model, **options)"), (LIGHTNING, "strategy=strategy")]
    )
    def test_a_long_search_is_measured(self, under, line):
        origins = {"ddp": "model = DDP(model, **options)"}
        only_finding(
            two_ranks(spend(SEARCH, 5), signs=NONE_UNUSED, origins=origins, under=under),
            "unused-parameter-search",
            line,
        )

    def test_a_short_one_is_suspected_if_gradients_are_waited_for(self):
        run = two_ranks(spend(SEARCH, 0.1), spend(REDUCE, 11), signs=NONE_UNUSED)
        only_finding(run, "unused-parameter-search", None, "suspected")

    def test_not_if_any_rank_needs_it(self):
        ranks = (recorded(spend(SEARCH, 20), signs={"unused_parameter_bytes": size}) for size in (0, 24))
        assert causes(build_ranks(*ranks)) == []
