"""Decide, before anything runs, how many steps an experiment takes and how they are arranged."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..analysis import warmup
from ..analysis.verdict import FEWEST_PAIRS
from ..frameworks import is_save
from ..model import Run, Span, Steady
from ..model.candidate import Candidate
from ..model.fix import Option
from ..model.run import span_totals
from ..probe.schema import Phase, Scope, Setting
from .job import RecordedJob
from .settings import SETTINGS

_BLOCK_S = 0.3
_ALL_BLOCKS_S = 30.0
_USUAL_PAIRS = 10
_MOST_PAIRS = 20
_RUN_S = 3.0
_FEWEST_STEPS_A_RUN = 10
_CYCLES_A_RUN = 2
_BRIEF_CYCLE_S = 1.0
# The first of these is taken that is about as quick as any.
_BLOCKS_A_RUN = (5, 3, 2)
_AS_QUICK = 1.2
# The interval of so many leaves out the two highest and the two lowest.
_BLOCKS_A_SEARCH_RUN = 12
_FEWEST_STEPS_A_BLOCK = 3
_TURN_S = 0.1
# A stopped worker's wait for a disk or a network runs on, which may gain it half a batch in each turn.
_STEPS_A_TURN_A_WORKER = 10
_CYCLES_TO_DIAGNOSE = 5
_FEWEST_STEPS_TO_DIAGNOSE = 40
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
    blocks_a_run: int = 1
    turn: int = 0
    """Where the two runs of a pair take turns, the steps in each."""
    without_compiling: bool = False
    missed_share: float = 0.0
    """Of the recorded time, that of the work which is too rare to be timed."""

    @property
    def processes(self) -> int:
        return 1 if self.method == "blocks" else 2 * self.pairs

    @property
    def steps_a_process(self) -> int:
        return steps_through(self.warm_up, 2 * self.pairs if self.method == "blocks" else self.blocks_a_run, self.steps)

    def seconds(self, job: RecordedJob) -> float:
        return self.processes * job.process_s(self.steps_a_process)


def steps_through(warm_up: int, blocks: int, steps: int) -> int:
    """Each block starts with a step that is not timed, and is closed by the start of the next step."""
    return warm_up + blocks * (steps + 1) + 1


def expected_s(job: RecordedJob, options: Sequence[Option]) -> float:
    """With no options, for a change of code."""
    switch = bool(options) and all(SETTINGS[option.name].switchable for option in options)
    planned = plan(job.run, job.steady, options, job.steps, switch)
    # Blocks are followed by short runs, to compare the training.
    return max(3, planned.processes) * job.process_s(planned.steps_a_process) if planned else 0.0


def plan(run: Run, steady: Steady, options: Sequence[Option], available: float, switch: bool = False) -> Plan | None:
    """Blocks where `switch` allows and they fit. None where the `available` steps of one process are too few."""
    step_s = steady.seconds / steady.steps
    spare = min(available, 1e9) - steady.warmup_steps - 1
    cycle, steps_alone = _cycle_to_cover(run, steady, options, switch)
    if switch:
        for fewest in (_USUAL_PAIRS, FEWEST_PAIRS):
            steps = cycle * min(math.ceil(_BLOCK_S / step_s / cycle), int(spare / (2 * fewest) - 1) // cycle)
            if steps > 0:
                affordable = max(FEWEST_PAIRS, _ALL_BLOCKS_S / (2 * (steps + 1) * step_s))
                pairs = 2 * int(min(_MOST_PAIRS, affordable, spare / (2 * (steps + 1))) / 2)
                return Plan("blocks", pairs, steady.warmup_steps, steps, steps_alone)
        return plan(run, steady, options, available)
    wanted = max(_CYCLES_A_RUN, math.ceil(max(_FEWEST_STEPS_A_RUN, _RUN_S / step_s) / cycle))
    steps = cycle * min(wanted, int(spare - 1) // cycle) or int(spare - 1)
    return Plan("runs", FEWEST_PAIRS, steady.warmup_steps, steps, steps_alone) if steps >= 3 else None


def plan_for_edits(
    job: RecordedJob, edits: Sequence[Candidate], available: float, in_turns: bool, brief: bool
) -> Plan | None:
    """A `brief` one is to try the last of the edits. It waits for no long cycle but that edit's own."""
    steady = job.steady
    step_s, spare = steady.seconds / steady.steps, int(min(available, 1e9)) - steady.warmup_steps - 1
    own = [one.cycle_steps for one in (edits[-1:] if brief else edits) if one.cycle_steps]
    if max(own, default=0) >= spare:
        return None
    longest = min(spare - 1, max([(_BRIEF_CYCLE_S if brief else _LONGEST_CYCLE_S) / step_s, *own]))
    recurring = _cycles(job.run, steady)
    cycles = [(steps, share) for kind, steps, share in recurring if share >= _SIZEABLE or kind == "epoch"]
    covered = [1, *own, *(steps for steps, _ in cycles if steps <= longest)]
    cycle = math.lcm(*covered) if math.lcm(*covered) <= longest else max(covered)
    missed = [share for steps, share in cycles if steps not in covered]
    workers = max([job.run.settings.get(Setting.LOADER_NUM_WORKERS) or 0, *(one.workers for one in edits)])
    turn = _turn(step_s, workers) if in_turns else 0
    compiles, steps_alone = any(one.compiles for one in edits), bool(missed and not own)

    def with_blocks(blocks: int) -> Plan:
        wanted = max(max(_FEWEST_STEPS_A_RUN, _RUN_S / step_s) / blocks, turn * (blocks > 1))
        steps = cycle * min(math.ceil(wanted / cycle), (spare // blocks - 1) // cycle)
        # The original has to be seen to repeat itself, which takes two.
        pairs = max(2, math.ceil(FEWEST_PAIRS / blocks))
        return Plan("runs", pairs, steady.warmup_steps, steps, steps_alone, blocks, turn, compiles, sum(missed))

    # Blocks can be paired only if their runs take turns within each.
    split = [one for one in map(with_blocks, _BLOCKS_A_RUN) if brief and 0 < turn <= one.steps]
    plans = [one for one in (*split, with_blocks(1)) if one.blocks_a_run * one.steps >= 3]
    quickest_s = min((one.seconds(job) for one in plans), default=0.0)
    return next((one for one in plans if one.seconds(job) <= _AS_QUICK * quickest_s), None)


def plan_for_search(job: RecordedJob, available: float, in_turns: bool) -> Plan | None:
    """For two variants that may differ in any way. In turns, one pair of runs is enough for an interval."""
    steady, workers = job.steady, job.run.settings.get(Setting.LOADER_NUM_WORKERS) or 0
    step_s, spare = steady.seconds / steady.steps, int(min(available, 1e9)) - steady.warmup_steps - 1
    if spare <= _FEWEST_STEPS_A_BLOCK:
        return None
    recurring = _cycles(job.run, steady)
    cycles = [steps for kind, steps, share in recurring if share >= _SIZEABLE / 2 or (kind == "epoch" and workers)]
    cycle = min(max([1, *cycles]), spare - 1)
    least = cycle * math.ceil(max(_FEWEST_STEPS_A_BLOCK, _STEPS_A_TURN_A_WORKER * workers) / cycle)
    fitting = min(_BLOCKS_A_SEARCH_RUN, spare // (least + 1), int(_LONGEST_CYCLE_S / (least * step_s)))
    blocks = max(1, fitting) if in_turns else 1
    wanted = max(least, max(_FEWEST_STEPS_A_RUN, _RUN_S / step_s) / blocks)
    steps = cycle * min(math.ceil(wanted / cycle), (spare // blocks - 1) // cycle)
    turn = min(steps + 1, _turn(step_s, workers)) if in_turns else 0
    return Plan("runs", math.ceil(FEWEST_PAIRS / blocks), steady.warmup_steps, steps, False, blocks, turn)


def _turn(step_s: float, workers: int) -> int:
    return max(math.ceil(_TURN_S / step_s), _STEPS_A_TURN_A_WORKER * workers)


def steps_to_diagnose(job: RecordedJob) -> int:
    """The rules need several rounds of whatever recurs, and the inspection comes after the twelfth step."""
    steady = job.steady
    cycle = max((steps for _, steps, share in _cycles(job.run, steady) if share >= _SIZEABLE), default=0)
    steps = max(_FEWEST_STEPS_TO_DIAGNOSE, _CYCLES_TO_DIAGNOSE * cycle, _RUN_S * steady.steps / steady.seconds)
    return int(min(job.steps, steady.warmup_steps + steps, max(job.run.steps or 0, _FEWEST_STEPS_TO_DIAGNOSE)))


def _cycle_to_cover(run: Run, steady: Steady, options: Sequence[Option], switch: bool) -> tuple[int, bool]:
    """A stretch is fair only if it holds whole cycles of whatever recurs. Also whether to time the steps alone."""
    paced = {SETTINGS[option.name].cycle for option in options} - {None}
    # New workers start with each epoch.
    cycles = {
        kind: steps
        for kind, steps, share in _cycles(run, steady)
        if share >= _SIZEABLE or kind in paced or (kind == "epoch" and not switch)
    }
    step_s = steady.seconds / steady.steps
    covered = [steps for kind, steps in cycles.items() if steps * step_s <= _LONGEST_CYCLE_S or kind in paced]
    steps_alone = not paced and (len(covered) < len(cycles) or (switch and not cycles))
    return max([1, *covered, *(_interval(option, run) for option in options)]), steps_alone


def _cycles(run: Run, steady: Steady) -> Iterator[tuple[str, int, float]]:
    """Each kind of recurring work, the steps from one time to the next, and its share of the training time."""
    timings = span_totals(warmup.split(run).steady).items()

    def measure(belongs: Callable[[Span], bool], counts: Callable[[Span], bool]) -> tuple[int, float]:
        own = [(span, timing) for span, timing in timings if belongs(span)]
        calls = sum(timing.calls for span, timing in own if list(filter(counts, span.path())) == [span])
        return calls, sum(timing.seconds for _, timing in own) / steady.seconds

    epochs_share = sum(timing.seconds for span, timing in timings if span.scope == Scope.EPOCH) / steady.seconds
    found = {
        "epoch": (run.epochs if run.epochs > 1 else 0, epochs_share),
        "validation": measure(lambda span: span.scope == Scope.EVALUATION, lambda span: span.scope == Scope.EVALUATION),
        "checkpoint": measure(lambda span: span.phase == Phase.CHECKPOINT, is_save),
    }
    for kind, (times, share) in found.items():
        if times:
            yield kind, max(1, round((run.steps or 0) / times)), share


def _interval(option: Option, run: Run) -> int:
    """The steps between two occurrences, once the option is set."""
    unit, epoch = SETTINGS[option.name].interval_in, round((run.steps or 0) / max(1, run.epochs))
    if unit is None:
        return 1
    return round(option.value * epoch) if unit == "epochs" or isinstance(option.value, float) else int(option.value)
