"""Give steps to a process that trained nothing: each is a batch, or a call of the model.

While it ran, training could still have followed, so the probe took that time for start-up or evaluation.
"""

from dataclasses import replace
from functools import cache

from ...model import Span, Window
from ...probe.schema import FEWEST_STEPS_OF_A_STAGE, Phase, Scope, Section, SpanName, Work
from .process import Process, StageMark

# Fewer may be only a look at the data, or a sanity check before training that never came.
_FEWEST_BATCHES = 3
_NOTE = "Nothing was trained, so a step here is one batch from a loader or, without one, one call of the model."
_AS_STEPS = {
    SpanName.EVALUATION: (Phase.FORWARD, Scope.STEP),
    SpanName.EARLY_BATCH: (Phase.FORWARD, Scope.STEP),
    SpanName.BETWEEN_MODEL_CALLS: (Phase.OTHER, Scope.STEP),
    SpanName.FETCH_BATCH: (Phase.DATA, Scope.STEP),
    SpanName.NEXT_BATCH: (Phase.DATA, Scope.STEP),
    SpanName.START_LOADER: (Phase.DATA, Scope.EPOCH),
    SpanName.START_WORKERS: (Phase.DATA, Scope.EPOCH),
    SpanName.FIRST_BATCH_FROM_WORKERS: (Phase.DATA, Scope.EPOCH),
    SpanName.FIRST_BATCH_FROM_NEW_WORKERS: (Phase.DATA, Scope.EPOCH),
    SpanName.STOP_WORKERS: (Phase.DATA, Scope.EPOCH),
}


def has_batches(process: Process) -> bool:
    return sum(window.batches for window in process.windows) >= _FEWEST_BATCHES


def with_batches_as_steps(process: Process) -> Process:
    if process.steps or not has_batches(process):
        return process

    @cache
    def in_steps(span: Span) -> Span:
        parent = span.parent and in_steps(span.parent)
        if span.name in _AS_STEPS:
            phase, scope = _AS_STEPS[span.name]
            return Span(SpanName.FORWARD if phase == Phase.FORWARD else span.name, phase, scope)
        if span.parent and parent and span.parent.scope == span.scope:
            return Span(
                span.name, parent.phase if span.phase == span.parent.phase else span.phase, parent.scope, parent
            )
        if span.scope == Scope.STARTUP:  # Once batches have begun, it is the time between two passes.
            return Span(span.name, Phase.OTHER, Scope.EPOCH)
        return replace(span, scope=Scope.STEP if span.scope == Scope.EVALUATION else span.scope, parent=parent)

    def converted(window: Window) -> Window:
        spans = {in_steps(span): timing for span, timing in window.spans.items()}
        samples = tuple(sample._replace(span=in_steps(sample.span)) for sample in window.samples)
        return replace(window, steps=window.batches, spans=spans, samples=samples)

    work = {**process.facts.get(Section.WORK, {}), Work.TRAINS: [(0, False)]}
    starts = [0]
    for start in process.model_starts:
        if start >= starts[-1] + FEWEST_STEPS_OF_A_STAGE:
            starts.append(start)
    return replace(
        process,
        stages=[StageMark(start, "", (), None) for start in starts],
        windows=[converted(window) if window.batches else window for window in process.windows],
        facts={**process.facts, Section.WORK: work},
        warnings=[_NOTE, *process.warnings],
    )
