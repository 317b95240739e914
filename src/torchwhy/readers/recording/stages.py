"""Divide a process's windows among the stages that its probe found."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from ...model import Run, Stage, Window
from ...model.run import summed
from ...model.units import counted
from ...probe.schema import FEWEST_STEPS_OF_A_STAGE, Work
from .process import Process, StageMark


def with_stages(run: Run, process: Process, steps: range) -> Run:
    """`steps` are those of the process that the run has."""
    if not steps:
        return run
    marks = _marks_in(process.stages, steps)
    if not marks:  # An older recording.
        optimizers = tuple(sorted(set(map(str, run.work.get(Work.OPTIMIZERS, ())))))
        marks = [StageMark(0, "", optimizers, run.work.get(Work.TRAINABLE_PARAMETERS))]
    starts = [mark.step for mark in marks[1:]]
    before = accumulate((window.steps for window in run.windows), initial=steps.start)
    found = [bisect_right(starts, step) for step, _ in zip(before, run.windows, strict=False)]
    counts = summed((index, window.steps) for index, window in zip(found, run.windows, strict=True) if window.steps)
    kept = list(counts)
    stages = tuple(_stage(marks[index], int(counts[index]), run.trains) for index in kept)
    if len(stages) == 1:
        return replace(run, stages=stages)
    numbers = (max(0, bisect_right(kept, index) - 1) for index in found)
    windows = tuple(replace(window, stage=number) for window, number in zip(run.windows, numbers, strict=True))
    differing = set(_not_shared([marks[index] for index in kept], windows))
    work = {name: value for name, value in run.work.items() if name not in differing}
    return replace(run, stages=stages, windows=windows, work=work)


def _marks_in(marks: Sequence[StageMark], steps: range) -> list[StageMark]:
    """A few last steps, such as a look at the trained model's gradients, are no stage."""
    first = max(0, bisect_right([mark.step for mark in marks], steps.start) - 1)
    latest = steps.stop - FEWEST_STEPS_OF_A_STAGE
    return [*marks[first : first + 1], *(mark for mark in marks[first + 1 :] if mark.kind or mark.step <= latest)]


def _stage(mark: StageMark, steps: int, trains: bool) -> Stage:
    size = counted(mark.parameters, "parameter") if mark.parameters else ""
    name = mark.kind or ", ".join(filter(None, [" and ".join(mark.optimizers), size]))
    name = name or ("training" if trains else "inference")
    return Stage(name, steps, kind=mark.kind, optimizers=mark.optimizers)


def _not_shared(marks: Sequence[StageMark], windows: Sequence[Window]) -> Iterator[str]:
    """The facts of a step's work that are not known to hold in every stage."""
    yield Work.MODEL_INPUTS  # They are looked at once.
    if len({(mark.optimizers, mark.parameters) for mark in marks}) > 1:
        yield from (Work.OPTIMIZERS, Work.TRAINABLE_PARAMETERS, Work.PARAMETER_TENSORS)
    first_batches = {window.stage: window.batch for window in reversed(windows) if window.steps and window.batch}
    if len(first_batches) < len(marks) or len(set(first_batches.values())) > 1:
        yield from (Work.BATCH, Work.BATCH_SIZE)
