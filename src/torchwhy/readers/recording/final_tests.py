"""Take a plain loop's final test out of the window of its last steps, where it would pass for a cost that recurs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

from ...model import Run, Sample, Span, Timing, Window
from ...probe.schema import Observation, Phase, SpanName

_OVER_THE_LONGEST = 4


def with_final_tests_apart(run: Run) -> Run:
    """Each stage may have one. It gets a window without steps, and leaves behind as much as a usual round takes."""
    last_of_stage = {window.stage: window for window in run.windows if window.steps}
    rounds = run.observations.get(Observation.EVALUATIONS, ())
    windows: list[Window] = []
    steps = run.steps_before
    for window in run.windows:
        steps += window.steps
        usual_s = _usual_s(window, run) if window is last_of_stage.get(window.stage) else None
        if usual_s is None:
            windows.append(window)
            continue
        windows += _split(window, usual_s / _evaluation_s(window))
        rounds = [(step, min(seconds, usual_s) if step == steps else seconds) for step, seconds in rounds]
        run = replace(run, signs={**run.signs, Observation.EVALUATIONS: rounds})
    return replace(run, windows=tuple(windows))


def _usual_s(last: Window, run: Run) -> float | None:
    """What evaluation takes in the stage's other windows. None unless the last has far more."""
    others = (window for window in run.windows if window.steps and window.stage == last.stage and window is not last)
    earlier = list(filter(None, map(_evaluation_s, others)))
    if not earlier and len(run.stages) < 2:
        return None
    return median(earlier or [0.0]) if _evaluation_s(last) > _OVER_THE_LONGEST * max(earlier, default=0.0) else None


def _is_evaluation(span: Span) -> bool:
    return span.phase == Phase.VALIDATION and any(one.name == SpanName.EVALUATION for one in span.path())


def _evaluation_s(window: Window) -> float:
    return sum(timing.seconds for span, timing in window.spans.items() if _is_evaluation(span))


def _split(window: Window, kept: float) -> tuple[Window, Window]:
    spans, samples = _split_spans(window.spans, kept), _split_samples(window.samples)
    host_spans = (None, None) if window.host_spans is None else _split_spans(window.host_spans, kept)
    host_samples = _split_samples(window.host_samples)
    test = Window(0, 0, {}, counters=window.counters, stage=window.stage)
    before, after = (
        replace(one, spans=spans[at], samples=samples[at], host_spans=host_spans[at], host_samples=host_samples[at])
        for at, one in enumerate((window, test))
    )
    return before, after


def _split_spans(spans: Mapping[Span, Timing], kept: float) -> tuple[dict[Span, Timing], dict[Span, Timing]]:
    before, after = dict(spans), {}
    for span, (calls, seconds) in spans.items():
        if _is_evaluation(span):
            kept_calls = max(1, round(kept * calls)) if kept and calls else 0
            before[span] = Timing(kept_calls, kept * seconds)
            after[span] = Timing(calls - kept_calls, (1 - kept) * seconds)
    return before, after


def _split_samples(samples: Sequence[Sample]) -> tuple[tuple[Sample, ...], tuple[Sample, ...]]:
    """The rounds before it tell which lines a usual one has, so its samples all go with the test."""
    return (
        tuple(one for one in samples if not _is_evaluation(one.span)),
        tuple(one for one in samples if _is_evaluation(one.span)),
    )
