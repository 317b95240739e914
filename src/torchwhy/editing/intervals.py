"""Choosing a longer interval: one that can be measured, and that keeps the last save or validation."""

import math
from collections.abc import Callable

from ..model import Run
from ..probe.schema import Work
from .file import NoEdit


def accumulation(run: Run) -> int:
    return int(run.work.get(Work.ACCUMULATION) or 1)


def epoch_steps(run: Run) -> int:
    """Exact for a run of whole epochs. One that was cut short may only just have begun its last."""
    return math.ceil((run.steps or 1) / max(1, run.epochs if run.ran_to_end else run.epochs - 1))


def can_be_measured(run: Run, cycle_steps: int) -> bool:
    return not run.ran_to_end or 2 * cycle_steps <= (run.steps or 0)


def keeps_the_last(total: int | None, old: int, new: int) -> bool:
    """Whether what is done at each multiple of `new` is done at the last multiple of `old`."""
    return total is not None and new <= total and total // old * old % new == 0


def longer(run: Run, old: int, times: int, steps_each: int, fits: Callable[[int], bool] = lambda _new: True) -> int:
    """The multiple of `old` that is `times` as long, or else a shorter one, or else up to twice that."""
    multiples: list[int] = [old * one for one in [*range(times, 1, -1), *range(times + 1, 2 * times + 1)]]
    for new in multiples:
        if can_be_measured(run, new * steps_each) and fits(new):
            return new
    raise NoEdit
