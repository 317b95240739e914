"""Try edits one at a time, keep those that are proven, and race the whole patch against the original."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from .. import editing
from ..analysis.verdict import FEWEST_PAIRS
from ..model import Experiment, Location, Run
from ..model.candidate import Candidate
from ..model.repair import Repair
from ..model.units import counted
from ..probe.schema import Inspected, Phase
from .job import RecordedJob, edited_files, for_edited_run, job_of
from .measure import MARGIN, Bench, Measurement, judge_speedup
from .plan import plan_for_edits, steps_to_diagnose
from .prove import judged
from .rerun import RerunFailed, Variant
from .tree import Tree

# The sign test's interval then leaves out the three worst.
_MOST_PAIRS = 15
_MOST_LOSERS = 3
_CLEARLY_SLOWER = 0.93
_WORTH_MORE_PAIRS = 1.03
# Compiling even a small model takes this long.
_LEAST_COMPILE_S = 10.0


class Fixer:
    """Its `repair` holds what is known so far."""

    def __init__(self, run: Run, line: str | None, steps: int | None, budget_s: float, allow_different: bool) -> None:
        self.original = self._job = job_of(run, line, steps)
        self.tree = Tree(self._job.variant.directory)
        self.repair = Repair(run.name, run=run)
        self._budget_s, self._allow_different = budget_s, allow_different
        self._deadline = math.inf
        # Whether the job's recording is of the files with all the kept edits.
        self._is_current = line is None and not edited_files(self._job.run)
        self._whole = self._job.run if self._is_current else None
        self._offered: list[Candidate] = []
        self._causes_met: set[str | None] = set()
        self._tried: set[str] = set()
        self._kept: list[Candidate] = []
        self._say: Callable[[str], None] = print
        self._in_turns = self._job.fits_twice()
        # How much longer the last reruns took than their recording let one expect.
        self._slowness = 1.0

    @property
    def least_s(self) -> float:
        """To prove one change, and then the patch."""
        return self._expected_s(self._job, [], brief=True) + self._expected_s(self.original, [], brief=False)

    def _expected_s(self, job: RecordedJob, edits: Sequence[Candidate], brief: bool, pairs: int = 0) -> float:
        """For so many pairs of runs, or else for the fewest that can prove a gain."""
        planned = plan_for_edits(job, edits, job.steps, self._in_turns, brief)
        return planned.seconds(job) * (pairs / planned.pairs or 1) * self._slowness if planned else 0.0

    def warn(self, *warnings: str) -> None:
        self.repair = replace(self.repair, warnings=(*self.repair.warnings, *warnings))

    def search(self, bench: Bench, say: Callable[[str], None]) -> None:
        """`say` is given the title of each thing that is measured."""
        self._deadline, self._say = time.monotonic() + self._budget_s, say
        bench.deadline = self._deadline
        if not (self._is_current and any(one.of == Inspected.STEPS for one in self._job.run.inspections)):
            self._record_again(bench)
        self._find_candidates()
        while candidate := self._next_candidate():
            self._tried.add(candidate.change)
            say(candidate.title)
            experiment = self._try(bench, candidate)
            self.repair = replace(self.repair, experiments=(*self.repair.experiments, experiment))
            if experiment.kept:
                self._keep(candidate)
                self._record_again(bench)
                self._find_candidates()
        if self._is_current:  # Only the last recording's lines are those of the files as they now are.
            left = (one for one in self._job.run.findings if one.cause not in self._causes_met)
            self.repair = replace(self.repair, untested=tuple(left))
        if self._kept:
            say("The whole patch, against the original")
            self._race(bench)

    def stop(self) -> None:
        self.warn("It was stopped" + (", so the changes that it kept were not raced together." if self._kept else "."))

    def _has_time(self, candidate: Candidate, pairs: int = 0) -> bool:
        """To try it, to record again, and then for the last race."""
        edits = [*self._kept, candidate]
        trial_s = self._expected_s(self._job, edits, True, pairs) + self._job.process_s(steps_to_diagnose(self._job))
        race_s = max(self._expected_s(job, edits, brief=False) for job in (self.original, self._job))
        return time.monotonic() + trial_s + race_s <= self._deadline

    def _find_candidates(self) -> None:
        run, variant = self._job.run, self._job.variant
        self._offered = []
        if self._is_current:
            offered = editing.candidates(run, variant.command, variant.directory, self.tree.read, self._whole)
            self._offered = [one for one in offered if not any(_is_settled_by(kept, one) for kept in self._kept)]
            # A finding that outlasts its edit still needs a person.
            self._causes_met = {one.cause for one in self._offered}

    def _next_candidate(self) -> Candidate | None:
        """One that there seemed to be no time for may fit later, once the job is faster."""
        left = {one.change: (one, self._why_not_try(one)) for one in self._offered if one.change not in self._tried}
        self.repair = replace(self.repair, untried=tuple(f"{one.title} {why}" for one, why in left.values() if why))
        return next((one for one, why in left.values() if not why), None)

    def _why_not_try(self, candidate: Candidate) -> str:
        if candidate.caveat and not self._allow_different:
            return f"{candidate.caveat} That needs --allow different."
        if candidate.compiles and candidate.at_stake_s * self._planned_steps() < _LEAST_COMPILE_S:
            return f"It cannot earn back its compiling in {self._recorded_steps()}."
        return "" if self._has_time(candidate) else "That needs a larger --budget."

    def _planned_steps(self) -> float:
        """Of the user's own run, where that went to its end."""
        run = self.original.run
        return (run.steps or 0) if run.ran_to_end else math.inf

    def _recorded_steps(self) -> str:
        return f"the recorded {counted(self.original.run.steps or 0, 'step')}"

    def _with(self, candidate: Candidate) -> Variant:
        base = self._job.variant
        return replace(base, command=candidate.command or base.command, edits={**base.edits, **candidate.files})

    def _try(self, bench: Bench, candidate: Candidate) -> Experiment:
        experiment = Experiment(candidate.cause, candidate.change, "failed", candidate.title, _edited_line(candidate))
        began, edits = time.monotonic(), [*self._kept, candidate]

        def go_on(measured: Measurement) -> bool:
            is_open = not self._why_drop(candidate, measured) and _may_yet_be_proven(measured)
            return is_open and self._has_time(candidate, pairs=1)

        try:
            measured = bench.measure_while(self._job.variant, self._with(candidate), self._job, edits, go_on, True)
        except RerunFailed as error:
            return replace(experiment, problem=str(error))
        if self._in_turns and not bench.may_take_turns:
            self._in_turns = False
        elif not candidate.compiles:
            self._slowness *= (time.monotonic() - began) / self._expected_s(self._job, edits, True, len(measured.runs))
        experiment = _with_caveats(judged(experiment, measured, self._job), [candidate])
        problem = self._why_drop(candidate, measured)
        if problem is None and experiment.interval is None and _may_yet_be_proven(measured):
            problem = "The budget ran out."
        kept = experiment.verdict == "faster" and problem is None
        pays_after = _steps_to_pay(measured) if candidate.compiles else None
        return replace(experiment, problem=problem, kept=kept, pays_after_steps=pays_after, unlike=None)

    def _why_drop(self, candidate: Candidate, measured: Measurement) -> str | None:
        """Apart from its speed. The training is judged only once the original has been seen to repeat."""
        if len(measured.runs) > 1 and not self._allows(measured.training.verdict):
            return "It is left out, unless you give --allow different."
        if candidate.compiles and (_steps_to_pay(measured) or 0) > self._planned_steps():
            return f"It is left out, as that is more than {self._recorded_steps()}."
        return None

    def _allows(self, training: str) -> bool:
        return self._allow_different or training in ("identical", "close")

    def _keep(self, candidate: Candidate) -> None:
        self._kept.append(candidate)
        self._is_current = False
        self.tree.keep(candidate.files)
        self._job = replace(self._job, variant=self._with(candidate))
        self._offer(self._job.variant.command)

    def _offer(self, command: Sequence[str]) -> None:
        new_command = None if tuple(command) == tuple(self.original.variant.command) else tuple(command)
        shown = self.tree.patch(masked=True)
        self.repair = replace(
            self.repair,
            patch=shown.decode(errors="surrogateescape") or None,
            is_masked=shown != self.tree.patch(),
            command=new_command,
            directory=str(self.tree.root),
        )

    def _record_again(self, bench: Bench) -> None:
        """One cause hides the next, and the lines have moved."""
        self._say("Recording it again")
        try:
            self._job = for_edited_run(self._job, bench.record(self._job))
            self._is_current = True
        except RerunFailed as error:
            if not self._kept:
                raise
            self.warn(f"It could not be recorded again, so the search ended early. {error}")

    def _race(self, bench: Bench) -> None:
        """In new runs, since a change that was picked for winning has had luck on its side."""
        bench.deadline = math.inf
        whole = Experiment(None, " ".join(one.change for one in self._kept), "failed")

        def go_on(measured: Measurement) -> bool:
            if len(measured.ratios) < FEWEST_PAIRS:
                return _losers(measured) <= _MOST_LOSERS
            return _may_yet_be_proven(measured) and time.monotonic() < self._deadline

        try:
            sides = self.original.variant, self._job.variant
            measured = bench.measure_while(*sides, self.original, self._kept, go_on, brief=False)
            whole = replace(_with_caveats(judged(whole, measured, self.original), self._kept), unlike=None)
        except RerunFailed as error:
            whole = replace(whole, problem=str(error))
        holds = whole.verdict == "faster" and self._allows(whole.training)
        pays_after = max((one.pays_after_steps or 0 for one in self.repair.experiments if one.kept), default=0)
        self.repair = replace(self.repair, whole=replace(whole, kept=holds, pays_after_steps=pays_after or None))
        if not holds:
            self.tree.edits = {}
            self._offer(self.original.variant.command)
        elif changed := self.tree.changed_since():
            self.warn(
                f"{changed[0].name} was changed meanwhile, so the patch may not apply, and its gain may be wrong."
            )


def _with_caveats(experiment: Experiment, candidates: Sequence[Candidate]) -> Experiment:
    caveat = next((one.caveat for one in candidates if one.caveat), "").removesuffix(".")
    if not caveat or experiment.training == "different":
        return experiment
    return replace(experiment, training="different", training_reason=caveat[0].lower() + caveat[1:])


def _edited_line(candidate: Candidate) -> Location | None:
    """Not the line that a new statement comes after."""
    at = candidate.location
    content = candidate.files.get(Path(at.file), b"") if at else b""
    return None if at is None or at.source.encode() in map(bytes.strip, content.splitlines()) else at


def _is_settled_by(kept: Candidate, candidate: Candidate) -> bool:
    """Another value is tried only if it goes further: a longer interval, or more workers."""
    goes_further = candidate.cycle_steps > kept.cycle_steps or candidate.workers > kept.workers > 0
    names = [[part.partition("=")[0] for part in one.change.split()] for one in (candidate, kept)]
    return names[0][0] in names[1] and not goes_further


def _losers(measured: Measurement) -> int:
    return sum(ratio <= MARGIN for ratio in measured.ratios)


def _may_yet_be_proven(measured: Measurement) -> bool:
    """False once it is proven too. One pair without a gain may be the machine's doing."""
    ratios = measured.ratios
    if len(ratios) == 1:
        return ratios[0] > _CLEARLY_SLOWER
    if len(ratios) >= FEWEST_PAIRS and judge_speedup(measured.speedup()[1]) == "faster":
        return False
    return (
        len(ratios) < _MOST_PAIRS
        and _losers(measured) <= _MOST_LOSERS
        and statistics.median(ratios) > _WORTH_MORE_PAIRS
    )


def _steps_to_pay(measured: Measurement) -> int | None:
    """The first run's compiling counts, since later ones find its results in torch's cache."""
    gain_s = statistics.median(measured.base_s) - statistics.median(measured.new_s)
    compile_s = max(
        new.phases.get(Phase.COMPILE, 0.0) - base.phases.get(Phase.COMPILE, 0.0) for base, new in measured.runs
    )
    return math.ceil(compile_s / gain_s) if gain_s > 0 < compile_s else None
