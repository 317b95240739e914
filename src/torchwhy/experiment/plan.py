"""Decide, before anything runs, how many steps an experiment takes and how they are arranged."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..analysis import warmup
from ..analysis.verdict import FEWEST_PAIRS
from ..model import Run, Span, Steady
from .settings import Idea

_BLOCK_S = 0.3
_ALL_BLOCKS_S = 30.0
_USUAL_PAIRS = 10
_MOST_PAIRS = 20
_RUN_S = 3.0
_FEWEST_STEPS_A_RUN = 10
_CYCLES_A_RUN = 2
# Recurring work that takes less of the time than this may be missed, and so may any that is this far apart.
_SIZEABLE = 0.1
_LONGEST_CYCLE_S = 20.0


@dataclass(frozen=True)
class Plan:
    method: Literal["blocks", "runs"]
    pairs: int
    warm_up: int
    steps: int
    """Timed in each block or run."""
    steps_alone: bool

    @property
    def processes(self) -> int:
        return 1 if self.method == "blocks" else 2 * self.pairs

    @property
    def steps_a_process(self) -> int:
        return self.steps_through(2 * self.pairs // self.processes)

    def steps_through(self, blocks: int) -> int:
        """Each block starts with a step that is not timed, and is closed by the start of the next step."""
        return self.warm_up + blocks * (self.steps + 1) + 1


def plan(run: Run, steady: Steady, ideas: Sequence[Idea], available: float, switch: bool = True) -> Plan | None:
    """None where the `available` steps of one process are too few."""
    step_s = steady.seconds / steady.steps
    spare = min(available, 1e9) - steady.warmup_steps - 1
    paced = {idea.setting.paces for idea in ideas}
    switch = switch and all(idea.setting.switchable for idea in ideas)
    # A stretch of steps is fair only if it holds whole cycles of whatever recurs. New workers start with each epoch.
    cycles = {
        kind: steps
        for kind, steps, share in _cycles(run, steady)
        if share >= _SIZEABLE or kind in paced or (kind == "epoch" and not switch)
    }
    covered = [steps for kind, steps in cycles.items() if steps * step_s <= _LONGEST_CYCLE_S or kind in paced]
    cycle = max([1, *covered, *(_interval(idea, run) for idea in ideas)])
    steps_alone = not paced - {None} and (len(covered) < len(cycles) or (switch and not cycles))
    if switch:
        for fewest in (_USUAL_PAIRS, FEWEST_PAIRS):
            steps = cycle * min(math.ceil(_BLOCK_S / step_s / cycle), int(spare / (2 * fewest) - 1) // cycle)
            if steps > 0:
                affordable = max(FEWEST_PAIRS, _ALL_BLOCKS_S / (2 * (steps + 1) * step_s))
                pairs = 2 * int(min(_MOST_PAIRS, affordable, spare / (2 * (steps + 1))) / 2)
                return Plan("blocks", pairs, steady.warmup_steps, steps, steps_alone)
        return plan(run, steady, ideas, available, switch=False)
    wanted = max(_CYCLES_A_RUN, math.ceil(max(_FEWEST_STEPS_A_RUN, _RUN_S / step_s) / cycle))
    steps = cycle * min(wanted, int(spare - 1) // cycle) or int(spare - 1)
    return Plan("runs", FEWEST_PAIRS, steady.warmup_steps, steps, steps_alone) if steps >= 3 else None


def _cycles(run: Run, steady: Steady) -> Iterator[tuple[str, int, float]]:
    """Each kind of recurring work, the steps from one time to the next, and its share of the training time."""
    windows = warmup.split(run)[1]

    def measure(belongs: Callable[[Span], bool], counts: Callable[[Span], bool]) -> tuple[int, float]:
        timings = [item for window in windows for item in window.spans.items() if belongs(item[0])]
        calls = sum(timing.calls for span, timing in timings if sum(map(counts, span.path())) == counts(span) == 1)
        return calls, sum(timing.seconds for _, timing in timings) / steady.seconds

    found = {
        "epoch": (_epochs(run), measure(lambda span: span.scope == "epoch", bool)[1]),
        "validation": measure(lambda span: span.scope == "evaluation", lambda span: span.scope == "evaluation"),
        "checkpoint": measure(lambda span: span.phase == "checkpoint", lambda span: "save" in span.name),
    }
    for kind, (times, share) in found.items():
        if times > (kind == "epoch"):
            yield kind, max(1, round((run.steps or 0) / times)), share


def _epochs(run: Run) -> int:
    return sum(window.epochs for window in run.windows)


def _interval(idea: Idea, run: Run) -> int:
    """The steps between two occurrences, once the change is made."""
    name, epoch = idea.setting.name, round((run.steps or 0) / max(1, _epochs(run)))
    if name == "check_val_every_n_epoch":
        return int(idea.value * epoch)
    if name in ("log_every_n_steps", "checkpoint_every_n_steps", "val_check_interval"):
        return round(idea.value * epoch) if isinstance(idea.value, float) else int(idea.value)
    return 1
