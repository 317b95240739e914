"""Measure two variants against each other, in an order that lets their times be judged."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..analysis import likeness
from ..analysis.verdict import balanced_order, judge_interval, median_interval
from ..model import Run, Verdict
from ..model.candidate import Candidate
from ..model.course import Likeness
from ..model.experiment import Method
from ..model.fix import Option
from ..rules import diagnose, side
from .guard import Guard
from .job import RecordedJob
from .plan import Plan, plan, plan_for_edits, plan_for_search, steps_through, steps_to_diagnose
from .rerun import (
    NO_BLOCKS,
    Blocks,
    EndedEarly,
    NoEffect,
    RerunFailed,
    Side,
    TimedOut,
    Variant,
    rerun,
    rerun_in_turns,
    trial_of,
    working_in,
)
from .settings import finding_for, setting_named

_PATIENCE = 10
_LEAST_PATIENCE_S = 120.0
_NOT_COMPARED = Likeness("unknown", "")
_REFERENCE_STEPS = 50
_UNEVEN = 1.1
MARGIN = 1.02


@dataclass(frozen=True)
class WholeRuns:
    """How long to measure where there is no recording to plan from: each run is timed by its own steady steps."""

    pairs: int
    steps: int | None = None


@dataclass(frozen=True)
class Measurement:
    method: Method
    base_s: Sequence[float]
    new_s: Sequence[float]
    """A step's time, in each pair."""
    runs: Sequence[tuple[Run, Run]]
    """BASE and NEW. With blocks, one run is both."""
    steps_alone: bool = True
    training: Likeness = _NOT_COMPARED
    missed_share: float = 0.0

    @property
    def ratios(self) -> list[float]:
        return [base / new for base, new in zip(self.base_s, self.new_s, strict=True)]

    def speedup(self) -> tuple[float, tuple[float, float]]:
        """With its 95% interval."""
        return median_interval(self.ratios)


class Bench:
    """What the measurements of one race or proof share. `variants` must hold each command and directory to be run."""

    def __init__(self, folder: Path, variants: Sequence[Variant], progress: Callable[[str], None]) -> None:
        self._folder = folder.resolve()
        self._progress = progress
        self.deadline = math.inf
        """By `time.monotonic`. A run that is far slower than expected is ended then."""
        self._folders_made: Counter[str] = Counter()
        self.may_take_turns = True
        self._steps_seen = math.inf
        self._unchanged: dict[str, list[Run]] = {}
        self._guards = {}
        for directory in {variant.directory for variant in variants}:
            with working_in(directory):
                self._guards[directory] = Guard(self._folder, [variant.command for variant in variants])

    def measure(self, base: Variant, new: Variant, length: RecordedJob | WholeRuns) -> Measurement:
        """A recorded job says how few steps will do, and so whether the two can take turns in one process."""
        for option in (*base.options, *new.options):
            setting_named(option.name)  # It raises for one that is unknown.
        if isinstance(length, WholeRuns):
            return self._in_whole_runs(base, new, length)
        return self._with_options(base, new, length, switchable_options(base, new))

    def _in_whole_runs(self, base: Variant, new: Variant, length: WholeRuns) -> Measurement:
        def run(is_new: bool) -> Run:
            label, variant = ("NEW", new) if is_new else ("BASE", base)
            recorded = rerun(label, variant, self._next_folder(label), self._guards[variant.directory], length.steps)
            self._progress(f"{label} has ended")
            return side(label, diagnose(recorded)).run  # One that is too short to compare is refused at once.

        bases, news = zip(*itertools.islice(_pairs(length.pairs, partial(map, run)), length.pairs), strict=True)
        base_s, new_s = ([one.steady.step_s for one in runs if one.steady] for runs in (bases, news))
        return Measurement("runs", base_s, new_s, list(zip(bases, news, strict=True)))

    def measure_while(
        self,
        base: Variant,
        new: Variant,
        job: RecordedJob,
        edits: Sequence[Candidate],
        go_on: Callable[[Measurement], bool],
        brief: bool,
    ) -> Measurement:
        """In pairs of runs, for as long as `go_on` says so of those so far. `edits` are those that NEW has."""

        def measure(in_turns: bool) -> Measurement:
            return self._as_planned(
                job,
                lambda available: plan_for_edits(job, edits, available, in_turns, brief),
                lambda planned: self._in_runs(base, new, job, planned, go_on),
            )

        if not (self.may_take_turns and job.fits_twice()):
            return measure(in_turns=False)
        # Two runs that are alive at once may meet in a file or at a port, and then crash or train in another way.
        try:
            if (measured := measure(in_turns=True)).training.verdict != "unknown" or len(measured.runs) < 2:
                return measured
        except (NoEffect, EndedEarly, TimedOut):
            raise
        except RerunFailed:
            self._progress("again, with one run at a time")
        apart = measure(in_turns=False)
        self.may_take_turns = False
        return apart

    def measure_in_search(
        self, base: Variant, new: Variant, job: RecordedJob, go_on: Callable[[Measurement], bool], in_turns: bool
    ) -> Measurement:
        """Like `measure_while`, for two variants that need not train alike."""
        return self._as_planned(
            job,
            lambda available: plan_for_search(job, available, in_turns),
            lambda planned: self._in_runs(base, new, job, planned, go_on),
        )

    @property
    def runs(self) -> int:
        return self._folders_made.total()

    def record_steps(self, variant: Variant, steps: int, like: RecordedJob | None) -> Run:
        """An ordinary recording. One that takes far longer than the job that it is `like` is ended."""
        patience_s = self._patience_s(like.process_s(steps)) if like else None
        guard = self._guards[variant.directory]
        return diagnose(rerun(variant.name, variant, self._next_folder("run"), guard, steps, longest_s=patience_s))

    def record(self, job: RecordedJob) -> Run:
        """A short ordinary recording of the job's variant, with its inspection."""
        return diagnose(self._run("The run", job.variant, job, steps_to_diagnose(job)))

    def _with_options(self, base: Variant, new: Variant, job: RecordedJob, switched: Sequence[Option]) -> Measurement:
        def measure(planned: Plan) -> Measurement:
            if planned.method == "runs":
                return self._in_runs(base, new, job, planned, None)
            return self._in_blocks(base, switched, job, planned) or self._with_options(base, new, job, switched=())

        options = [*base.options, *new.options]
        return self._as_planned(job, lambda steps: plan(job.run, job.steady, options, steps, bool(switched)), measure)

    def _as_planned(
        self, job: RecordedJob, plan_for: Callable[[float], Plan | None], measure: Callable[[Plan], Measurement]
    ) -> Measurement:
        """It is planned again if the script turns out to have fewer steps."""
        available = min(job.steps, self._steps_seen)
        if (planned := plan_for(available)) is None:
            raise RerunFailed(f"{available:.0f} steps are too few to measure it.")
        try:
            return measure(planned)
        except EndedEarly as ended:
            if ended.steps >= min(available, self._steps_seen) or not plan_for(ended.steps):
                raise
            self._steps_seen = ended.steps
            return self._as_planned(job, plan_for, measure)

    def _in_blocks(
        self, base: Variant, switched: Sequence[Option], job: RecordedJob, planned: Plan
    ) -> Measurement | None:
        """None where switching turns out not to be a fair test, so that whole runs have to decide."""
        order = _turns(planned.pairs)
        self._progress(f"{len(order)} blocks in one process")
        try:
            run = self._timed("The run", base, job, Blocks(planned.warm_up, planned.steps, order, switched))
        except EndedEarly:
            raise
        except RerunFailed as error:
            # A callback may need the hooks that it missed, and a call that is rare may fall in no block.
            if isinstance(error, NoEffect) and not any(finding_for(option, job.run) for option in switched):
                raise
            return None
        times = list(zip(_step_times(run, planned), order, strict=True))
        base_s = [step_s for step_s, on in times if not on]
        new_s = [step_s for step_s, on in times if on]
        measured = Measurement("blocks", base_s, new_s, [(run, run)], planned.steps_alone)
        # A cost that comes only in a few blocks is in the totals, and not in the median.
        if judge_speedup(measured.speedup()[1]) != "faster" and sum(base_s) > _UNEVEN * sum(new_s):
            return None
        return replace(measured, training=self._training(base, switched, job, planned))

    def _training(self, base: Variant, added: Sequence[Option], job: RecordedJob, planned: Plan) -> Likeness:
        """A run that switches is neither side's, so this takes short runs of each."""
        steps = min(planned.steps_a_process - planned.warm_up - 2, max(_REFERENCE_STEPS, 4 * planned.steps))
        blocks = Blocks(planned.warm_up, steps, [False])
        self._progress("short runs, to compare the training")
        try:
            if repr(base) not in self._unchanged:
                self._unchanged[repr(base)] = [self._timed("A run", base, job, blocks) for _ in range(2)]
            changed = self._timed("A run", replace(base, options=[*base.options, *added]), job, blocks)
        except RerunFailed:
            return Likeness("unknown", "a run to compare it failed")
        first, *repeats = self._unchanged[repr(base)]
        return likeness.judge(first, changed, repeats)

    def _in_runs(
        self, base: Variant, new: Variant, job: RecordedJob, planned: Plan, go_on: Callable[[Measurement], bool] | None
    ) -> Measurement:
        # Named variants are those of a search, whose runs go by the numbers of their logs.
        started, order = itertools.count(self.runs + 1 if new.name else 1), [False] * planned.blocks_a_run
        blocks = Blocks(planned.warm_up, planned.steps, order, (), planned.turn, planned.without_compiling)
        sides = {
            False: (base.name or "The run without the change", base),
            True: (new.name or "The run with the change", new),
        }

        def run(is_new: bool) -> Run:
            self._progress(f"run {next(started)}" + ("" if go_on else f" of {planned.processes}"))
            return self._timed(*sides[is_new], job, blocks)

        def in_turns(are_new: Sequence[bool]) -> list[Run]:
            self._progress(f"runs {next(started)} and {next(started)}, in turns")
            both, steps = [Side(*sides[one], self._next_folder("run")) for one in are_new], planned.steps_a_process
            patience_s = self._patience_s(2 * job.process_s(steps))
            return rerun_in_turns(both, self._guards[base.directory], steps, blocks, patience_s)

        def measurement(pairs: Sequence[tuple[Run, Run]]) -> Measurement:
            bases, news = zip(*pairs, strict=True)
            base_s, new_s = ([time for one in runs for time in _step_times(one, planned)] for runs in (bases, news))
            training = likeness.judge(bases[0], news[0], bases[1:])
            method: Method = "turns" if planned.blocks_a_run > 1 else "runs"
            return Measurement(method, base_s, new_s, pairs[:], planned.steps_alone, training, planned.missed_share)

        # Where it may stop at any time, every two pairs are balanced.
        source = _pairs(2 if go_on else planned.pairs, in_turns if planned.turn else partial(map, run))
        pairs: list[tuple[Run, Run]] = []
        while len(pairs) < (1 if go_on else planned.pairs) or (go_on and go_on(measurement(pairs))):
            pairs.append(next(source))
        return measurement(pairs)

    def _timed(self, label: str, variant: Variant, job: RecordedJob, blocks: Blocks) -> Run:
        return self._run(label, variant, job, steps_through(blocks.warm_up, len(blocks.order), blocks.steps), blocks)

    def _run(self, label: str, variant: Variant, job: RecordedJob, steps: int, blocks: Blocks = NO_BLOCKS) -> Run:
        guard, patience_s = self._guards[variant.directory], self._patience_s(job.process_s(steps))
        return rerun(label, variant, self._next_folder("run"), guard, steps, blocks, patience_s)

    def _patience_s(self, expected_s: float) -> float:
        return min(
            max(_LEAST_PATIENCE_S, _PATIENCE * expected_s), max(self.deadline - time.monotonic(), 3 * expected_s)
        )

    def _next_folder(self, kind: str) -> Path:
        self._folders_made[kind] += 1
        return self._folder / f"{kind.lower()}-{self._folders_made[kind]}"


def switchable_options(base: Variant, new: Variant) -> list[Option]:
    """The options that NEW adds, if that is all that differs and each of them can be switched between two steps."""
    added = [option for option in new.options if option not in base.options]
    only_adds = replace(new, options=base.options) == base and all(option in new.options for option in base.options)
    return added if only_adds and all(setting_named(option.name).switchable for option in added) else []


def _turns(pairs: int) -> list[bool]:
    """For each run or block, whether it is NEW's."""
    return [is_new for base_first in balanced_order(pairs, random.Random()) for is_new in (not base_first, base_first)]


def _pairs(balanced: int, run: Callable[[Sequence[bool]], Iterable[Run]]) -> Iterator[tuple[Run, Run]]:
    """Run BASE and NEW, without end. `run` is told of each whether it is NEW. Of `balanced` pairs, half start so."""
    while True:
        for base_first in balanced_order(balanced, random.Random()):
            first, second = run((not base_first, base_first))
            yield (first, second) if base_first else (second, first)


def _step_times(run: Run, planned: Plan) -> list[float]:
    blocks = trial_of(run)["blocks"]
    return [(in_steps_s if planned.steps_alone else wall_s) / planned.steps for wall_s, in_steps_s in blocks]


def judge_speedup(interval: tuple[float, float]) -> Verdict:
    """One interval in twenty misses, and a proof makes several, so a gain has to clear 1 by a margin."""
    low, high = interval
    if low > MARGIN or high < 1 / MARGIN:
        return "faster" if low > 1 else "slower"
    return judge_interval((min(low, 1.0), max(high, 1.0)))
