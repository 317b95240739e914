"""Tell the first, slower steps from the steady state."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from ..model import Run, Steady, Window
from ..model.run import by_phase, summed

# The first step allocates and loads lazily, and the probe looks closely at the loop from the second to the third.
_ALWAYS_WARM_UP = 3
_STEPS_TO_BE_WARM = 8
# For 95% confidence.
_MARGIN_IN_ERRORS = 1.96
# A phase with the share p that a stretch holds once too often or too seldom is out by p(1 - p) of a step.
_MISPLACED_STEPS = 0.25
_SLOWER = 1.5
_SETTLED_WINDOWS = 3


class TrainingWindows(NamedTuple):
    warm_up: list[Window]
    steady: list[Window]


def split(run: Run) -> TrainingWindows:
    training = [window for window in run.windows if window.steps and not (window.unfinished or window.set_aside)]
    # Each stage has its own. A race borrows only steady windows.
    stages = by_stage(window for window in training if not window.borrowed).values()
    is_warm = run.attached or run.steps_before >= _STEPS_TO_BE_WARM
    warm_up = [window for windows in list(stages)[is_warm:] for window in windows[: _warm_up_windows(windows)]]
    early = set(map(id, warm_up))
    return TrainingWindows(warm_up, [window for window in training if id(window) not in early])


def by_stage(windows: Iterable[Window]) -> dict[int, list[Window]]:
    stages: dict[int, list[Window]] = {}
    for window in windows:
        stages.setdefault(window.stage, []).append(window)
    return stages


def _warm_up_windows(training: Sequence[Window]) -> int:
    most = len(training) // 2
    if not most:
        return 0
    times = [window.seconds("step") / window.steps for window in training]
    usual = median(times[most:])
    count = min(_ALWAYS_WARM_UP, most)
    # Only a run of slow steps at the very start. One that comes after a calm stretch is a cost that recurs.
    for index in range(count, most):
        compiling = "compile" in training[index].phases()
        if index >= count + (_SETTLED_WINDOWS if compiling else 1):
            break
        if times[index] > _SLOWER * usual:
            count = index + 1
    return count


def _margin(windows: Sequence[Window]) -> float:
    """Chance in the steps that were picked, and the odd part of a step that each stretch of untimed ones holds."""
    variance = max(summed(item for window in windows for item in window.variance.items()).values(), default=0.0)
    by_chance: float = _MARGIN_IN_ERRORS * variance**0.5 / (sum(map(Window.seconds, windows)) or 1.0)
    return by_chance + _MISPLACED_STEPS * sum(one.stretches for one in windows) / sum(one.steps for one in windows)


def steady_state(run: Run) -> Steady | None:
    warm_up, steady = split(run)
    if not steady:
        return None
    steps = sum(window.steps for window in steady)
    phases = by_phase(item for window in steady for item in window.phases().items())
    return Steady(
        untimed_steps=sum(window.untimed_steps for window in steady),
        margin=_margin(steady),
        warmup_steps=sum(window.steps for window in warm_up),
        warmup_s=sum(window.seconds() for window in warm_up),
        steps=steps,
        seconds=sum(phases.values()),
        phases=phases,
        step_s=sum(window.seconds("step") for window in steady) / steps,
    )
