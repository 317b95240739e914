"""Run the points of a search against each other, and keep what is measured in its journal."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from .. import api
from ..errors import TorchwhyError
from ..experiment.job import RecordedJob, job_for
from ..experiment.measure import Bench, Measurement
from ..experiment.plan import Plan, plan_for_search
from ..experiment.rerun import RerunFailed, TimedOut, Variant
from ..model import Run, Verdict
from ..model.bisection import Ratio
from . import estimates
from .estimates import Estimate
from .journal import Journal
from .narrowing import Placed
from .points import Ground, Point, State, Unusable

Result = TypeVar("Result")

_FIRST_STEPS = 40
# A recording has to be long enough to show what recurs, and for the rules to have samples.
_RECORDING_S = 5.0


class Judge(Generic[State]):
    """It records BAD at once, to plan from. `steps` is that recording's length, if it is known."""

    def __init__(
        self, ground: Ground[State], bench: Bench, journal: Journal, folder: Path, bad: Point[State], steps: int | None
    ) -> None:
        self._ground, self._bench, self._journal, self._folder = ground, bench, journal, folder
        self._runs_counted = bench.runs
        self._joined = 1
        self._like: RecordedJob | None = None
        self._steps = steps or _FIRST_STEPS
        self.job = self._plan_from(bad)
        wanted = math.ceil(_RECORDING_S * self.job.steady.steps / self.job.steady.seconds)
        if not steps and not self.job.run.ran_to_end and wanted > 1.5 * self._steps:
            self._steps = wanted + self.job.steady.warmup_steps
            self.job = self._plan_from(bad)

    def _plan_from(self, point: Point[State]) -> RecordedJob:
        self._like = job_for(self.record(point), Variant(()), None)
        return self._like

    @property
    def plan(self) -> Plan | None:
        return plan_for_search(self.job, self.job.steps, self._in_turns)

    @property
    def _in_turns(self) -> bool:
        return self._journal.may_take_turns and self.job.fits_twice()

    def record(self, point: Point[State], occasion: str = "") -> Run:
        """An ordinary recording, made once for each `occasion`."""
        key = f"{point.key} {self._steps} {occasion}"
        if Path(folder := self._journal.recordings.get(key, "")).name and Path(folder).is_dir():
            return api.load(folder)
        try:
            run = self._bench.record_steps(self._variant(point, 0), self._steps, self._like)
            self._ground.check(point.state(), run)
            self._journal.recordings[key] = run.source
        finally:
            self._save()
        return run

    def gap(self, good: Point[State], bad: Point[State]) -> tuple[Verdict, Ratio]:
        """The first measurement, which also finds out how the others are to be made."""
        key = f"{good.key} {bad.key} gap"

        def is_clear(seen: Estimate) -> bool:
            return estimates.gap_verdict(seen) is not None

        try:
            seen = self._measure(key, good, bad, is_clear, sets_joining=True)
        except RerunFailed as error:
            if isinstance(error, TimedOut) or not self._in_turns:
                raise
            self.record(good)  # If it fails alone too, that is the error to give.
            # Two runs that are alive at once may meet in a file or at a port.
            self._journal.may_take_turns = False
            self._journal.times.pop(key, None)
            seen = self._measure(key, good, bad, is_clear, sets_joining=True)
        return estimates.gap_verdict(seen) or "inconclusive", seen.ratio

    def confirm(self, good: Point[State], bad: Point[State], occasion: str) -> tuple[Verdict, Ratio]:
        """In new runs, since those that led the search here may have been luck."""
        seen = self._measure(f"{good.key} {bad.key} {occasion}", good, bad, lambda it: bool(estimates.gap_verdict(it)))
        return estimates.gap_verdict(seen) or "inconclusive", seen.ratio

    def place(self, good: Point[State], point: Point[State], gap: float, fewest_pairs: int) -> Placed:
        """It raises `Unusable` if the point does not run."""

        def placed() -> Placed:
            key = f"{good.key} {point.key}"
            seen = self._measure(key, good, point, lambda it: bool(estimates.place(it, gap, fewest_pairs)))
            return Placed(estimates.place(seen, gap, fewest_pairs) or "unclear", seen.ratio)

        return self._unless_broken(point, placed)

    def check_that_it_runs(self, point: Point[State]) -> None:
        self._unless_broken(point, lambda: self.record(point))

    def _unless_broken(self, point: Point[State], work: Callable[[], Result]) -> Result:
        """A failure to install is not kept, since it may be the network's."""
        if point.key not in self._journal.failures:
            try:
                return work()
            except RerunFailed as error:
                if error.label != point.name:
                    raise TorchwhyError(f"{error} It ran before, so the search cannot rely on it.") from None
                # Its log is named from here, since the report may be shared.
                self._journal.failures[point.key] = str(error).replace(f"{Path.cwd()}{os.sep}", "")
                self._save()
        raise Unusable(self._journal.failures[point.key])

    def _measure(
        self,
        key: str,
        base: Point[State],
        new: Point[State],
        is_clear: Callable[[Estimate], bool],
        sets_joining: bool = False,
    ) -> Estimate:
        times = self._journal.times.setdefault(key, [])

        def clear_estimate() -> Estimate | None:
            if sets_joining:
                self._joined = estimates.blocks_to_join(times)
            seen = estimates.estimate(times, self._joined)
            return seen if seen and is_clear(seen) else None

        def go_on(so_far: Measurement) -> bool:
            for point, run in zip((base, new), so_far.runs[-1], strict=True):
                self._ground.check(point.state(), run)
            blocks = len(so_far.base_s) // len(so_far.runs)
            times.append((list(so_far.base_s[-blocks:]), list(so_far.new_s[-blocks:])))
            self._save()
            return clear_estimate() is None

        while (seen := clear_estimate()) is None:
            variants = self._variant(base, 0), self._variant(new, 1)
            self._bench.measure_in_search(*variants, self.job, go_on, self._in_turns)
        return seen

    def _variant(self, point: Point[State], slot: int) -> Variant:
        return replace(self._ground.variant(point.state(), slot), name=point.name)

    def _save(self) -> None:
        self._journal.runs += self._bench.runs - self._runs_counted
        self._runs_counted = self._bench.runs
        self._journal.save(self._folder)
