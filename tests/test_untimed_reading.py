"""How untimed steps are shared out and judged, on built windows."""

from dataclasses import replace

import pytest
from built import recorded, spend
from built_parts import BACKWARD, DATA, FETCH, FORWARD, SAVE
from helpers import causes

from torchwhy.model import Frame, Sample, Span, Timing, Window
from torchwhy.probe.schema import SpanName
from torchwhy.readers.recording.untimed import with_untimed_steps
from torchwhy.rules import diagnose, with_change

MS = 0.001


def test_a_new_stack_goes_to_the_span_with_most_samples_in_either_state():
    loop, old, new = (Frame("train.py", "train.py", "train", line, True) for line in (1, 2, 3))
    waits, computes = Span("waits at times", "data", "step"), Span("computes", "data", "step")
    untimed_steps, slow_steps = (Span(name, "other", "step") for name in SpanName.UNTIMED)
    seen = [(waits, "blocked", 3), (waits, "python", 3), (computes, "python", 4)]
    samples = [Sample(span, (loop, old), state, 0.01, hits) for span, state, hits in seen]
    spans = {untimed_steps: Timing(90, 0.09), slow_steps: Timing(1, 1.0)}
    picked = Window(3, 0, {computes: Timing(3, 0.003)})
    window = Window(100, 0, spans, (*samples, Sample(slow_steps, (loop, new), "python", 1.0, 10)), picked=picked)
    assert with_untimed_steps([window])[0].spans[waits].seconds == pytest.approx(1.0)


def steps_of(data_ms, picked_data_ms):
    """A window of 300 untimed steps, whose model takes 5 ms. Its samples are true, whatever the picks showed."""
    loop, fetch, model = (Frame("train.py", "train.py", "train", line, True) for line in (1, 2, 3))
    data, forward = Span("fetch", "data", "step"), Span("model", "forward", "step")
    usual = Span(SpanName.UNTIMED_STEPS, "other", "step")
    timed = {data: Timing(3, 3 * picked_data_ms * MS), forward: Timing(3, 15 * MS)}
    samples = [Sample(span, (loop, at), "python", MS, 1) for span, at in ((data, fetch), (forward, model))]
    samples += [Sample(usual, (loop, at), "python", 300 * ms * MS, 2 * ms) for at, ms in ((fetch, data_ms), (model, 5))]
    spans = {**timed, usual: Timing(300, 300 * (data_ms + 5) * MS)}
    return Window(303, 0, spans, tuple(samples), picked=Window(3, 0, timed))


@pytest.mark.parametrize(("before", "after"), [(1, 10), (10, 1)])
def test_a_change_of_pace_is_in_its_own_phase_from_the_window_where_it_came(before, after):
    windows = [*[steps_of(before, before)] * 3, steps_of(after, before), *[steps_of(after, after)] * 3]
    shared = with_untimed_steps(windows)
    assert [one.phases()["forward"] / 303 for one in shared] == pytest.approx([5 * MS] * 7)
    assert [one.seconds() for one in shared] == pytest.approx([one.seconds() for one in windows])
    assert [one.untimed_steps for one in shared] == [300] * 7


def test_untimed_steps_are_never_given_to_a_validation_that_has_their_stacks():
    validation = Span("evaluation", "validation", "evaluation")
    changed = steps_of(10, 1)
    alike = tuple(one._replace(span=validation, hits=100) for one in changed.samples[:2])
    evaluated = Window(0, 0, {validation: Timing(1, 2.0)}, alike)
    shared = with_untimed_steps([steps_of(1, 1), evaluated, changed])
    assert [one.phases().get("validation") for one in shared] == [None, 2.0, None]
    assert {span.phase for span in shared[-1].estimated} == {"data", "forward"}


def rough(data_ms, margin, *more):
    """A step of 100 ms, with so much doubt about its shares."""
    run = recorded(spend(DATA, data_ms, "for batch in loader:", FETCH), *more)
    variance = {"data": (margin * 4 / 2) ** 2}  # The steady steps take 4 s, and a margin is about two errors.
    last = replace(run.windows[-1], variance=variance, estimated=frozenset([DATA, FORWARD, BACKWARD]))
    return diagnose(replace(run, windows=(*run.windows[:-1], last)))


def test_a_share_within_its_margin_is_no_finding():
    assert causes(rough(30, margin=0.2)) == ["slow-input"] and causes(rough(30, margin=0.4)) == []


def test_time_that_was_measured_exactly_has_no_margin():
    saving = rough(30, 0.4, spend(SAVE, 25, "torch.save(state, path)"))
    assert causes(saving) == ["checkpointing"]
    assert "checkpoint" in {one.phase for one in with_change(saving, rough(30, 0.4)).recent.shifts}


@pytest.mark.parametrize(("margin", "phases", "new"), [(0.0, {"data"}, ("slow-input",)), (0.05, set(), ())])
def test_the_last_part_has_changed_only_by_more_than_the_margins(margin, phases, new):
    recent = with_change(rough(28, margin), rough(15, margin)).recent
    assert {one.phase for one in recent.shifts} & {"data"} == phases and recent.new_causes == new
