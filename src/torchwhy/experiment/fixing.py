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
from .measure import MARGIN, Bench, Measurement
from .plan import expected_s
from .prove import judged
from .rerun import RerunFailed, Variant
from .tree import Tree

# From nine pairs on, the sign test's interval leaves out the worst one.
_MOST_PAIRS = 9
_CLEARLY_SLOWER = 0.93
_WORTH_MORE_PAIRS = 1.08
# Compiling even a small model takes this long.
_LEAST_COMPILE_S = 5.0
_LONGEST_FINAL_RUN_S = 12.0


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
        self._tried: set[str] = set()
        self._causes_met: set[str | None] = set()
        self._kept: list[Candidate] = []
        self._say: Callable[[str], None] = print
        # A rerun takes longer than its recording shows, so this follows the reruns once there are some.
        self._pair_s = expected_s(self._job, []) / FEWEST_PAIRS

    @property
    def least_s(self) -> float:
        """To prove one change, and then the patch."""
        return 2 * FEWEST_PAIRS * self._pair_s

    def warn(self, *warnings: str) -> None:
        self.repair = replace(self.repair, warnings=(*self.repair.warnings, *warnings))

    def search(self, bench: Bench, say: Callable[[str], None]) -> None:
        """`say` is given the title of each thing that is measured."""
        self._deadline, self._say = time.monotonic() + self._budget_s, say
        bench.deadline = self._deadline
        if not (self._is_current and any(one.of == Inspected.STEPS for one in self._job.run.inspections)):
            self._record_again(bench)
        while candidate := self._next_candidate():
            self._tried.add(candidate.change)
            self._causes_met.add(candidate.cause)
            say(candidate.title)
            experiment = self._try(bench, candidate)
            self.repair = replace(self.repair, experiments=(*self.repair.experiments, experiment))
            if experiment.kept:
                self._keep(candidate)
                self._record_again(bench)
        self._note_what_is_left()
        if self._kept:
            say("The whole patch, against the original")
            self._race(bench)

    def stop(self) -> None:
        self.warn("It was stopped" + (", so the changes that it kept were not raced together." if self._kept else "."))

    def _has_time(self, pairs: int = FEWEST_PAIRS, pair_s: float = 0.0) -> bool:
        """For so many pairs, and then the last race."""
        return time.monotonic() + (pairs + FEWEST_PAIRS) * max(pair_s, self._pair_s) <= self._deadline

    def _candidates(self) -> list[Candidate]:
        variant, kept = self._job.variant, {_name(one.change) for one in self._kept}
        offered = editing.candidates(self._job.run, variant.command, variant.directory, self.tree.read)
        return [one for one in offered if one.change not in self._tried and _name(one.change) not in kept]

    def _next_candidate(self) -> Candidate | None:
        for candidate in self._candidates() if self._is_current and self._has_time() else ():
            if not (reason := self._why_not_try(candidate)):
                return candidate
            self._tried.add(candidate.change)
            self._causes_met.add(candidate.cause)
            self._leave_out(reason)
        return None

    def _why_not_try(self, candidate: Candidate) -> str:
        if candidate.caveat and not self._allow_different:
            return f"{candidate.change}, which needs --allow different. {candidate.caveat}"
        if candidate.compiles and candidate.at_stake_s * self._planned_steps() < _LEAST_COMPILE_S:
            return f"{candidate.change}, which cannot earn back its compiling in {self._recorded_steps()}."
        if candidate.cycle_steps and not self._has_time(
            pair_s=expected_s(self._paced(self._job, [candidate]), []) / FEWEST_PAIRS
        ):
            return (
                f"{candidate.change}, since its runs of {counted(candidate.cycle_steps, 'step')} need a larger budget."
            )
        return ""

    def _paced(self, job: RecordedJob, added: Sequence[Candidate] = ()) -> RecordedJob:
        return replace(job, cycle_steps=max(one.cycle_steps for one in (*self._kept, *added)))

    def _planned_steps(self) -> float:
        """Of the user's own run, where that went to its end."""
        run = self.original.run
        return (run.steps or 0) if run.ran_to_end else math.inf

    def _recorded_steps(self) -> str:
        return f"the recorded {counted(self.original.run.steps or 0, 'step')}"

    def _leave_out(self, sentence: str) -> None:
        self.repair = replace(self.repair, untried=(*self.repair.untried, sentence))

    def _with(self, candidate: Candidate) -> Variant:
        base = self._job.variant
        return replace(base, command=candidate.command or base.command, edits={**base.edits, **candidate.files})

    def _try(self, bench: Bench, candidate: Candidate) -> Experiment:
        experiment = Experiment(candidate.cause, candidate.change, "failed", candidate.title, _edited_line(candidate))
        began = time.monotonic()

        def go_on(measured: Measurement) -> bool:
            pairs = len(measured.base_s)
            return (
                not self._why_drop(candidate, measured)
                and _may_yet_be_proven(measured)
                and self._has_time(max(1, FEWEST_PAIRS - pairs))
            )

        try:
            job = self._paced(self._job, [candidate])
            measured = bench.measure_while(job.variant, self._with(candidate), job, go_on)
        except RerunFailed as error:
            return replace(experiment, problem=str(error))
        if not candidate.compiles:
            self._pair_s = (time.monotonic() - began) / len(measured.base_s)
        experiment = _with_caveats(judged(experiment, measured, self._job), [candidate])
        problem = self._why_drop(candidate, measured)
        if problem is None and experiment.interval is None and _may_yet_be_proven(measured):
            problem = "The budget ran out."
        kept = experiment.verdict == "faster" and problem is None
        pays_after = _steps_to_pay(measured) if candidate.compiles else None
        return replace(experiment, problem=problem, kept=kept, pays_after_steps=pays_after, unlike=None)

    def _why_drop(self, candidate: Candidate, measured: Measurement) -> str | None:
        """Apart from its speed. The training is judged only once the original has been seen to repeat."""
        if len(measured.base_s) > 1 and not self._allows(measured.training.verdict):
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
        self._offer(self.tree.patch(), tuple(self._job.variant.command))

    def _offer(self, patch: bytes, command: Sequence[str]) -> None:
        new_command = None if tuple(command) == tuple(self.original.variant.command) else tuple(command)
        text = patch.decode(errors="surrogateescape") or None
        self.repair = replace(self.repair, patch=text, command=new_command, directory=str(self.tree.root))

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

    def _note_what_is_left(self) -> None:
        """Only the last recording's lines are those of the files as they now are."""
        if not self._is_current:
            return
        if left := self._candidates():
            self._leave_out(f"{', '.join(one.change for one in left)}, since the budget ran out.")
        met = self._causes_met | {one.cause for one in left}
        self.repair = replace(
            self.repair, untested=tuple(one for one in self._job.run.findings if one.cause not in met)
        )

    def _race(self, bench: Bench) -> None:
        """In new runs, since a change that was picked for winning has had luck on its side."""
        bench.deadline = math.inf
        spare_s = (self._deadline - time.monotonic()) / (2 * FEWEST_PAIRS) - self._pair_s / 2
        whole = Experiment(None, " ".join(one.change for one in self._kept), "failed")
        try:
            sides = self.original.variant, self._job.variant
            measured = bench.measure_while(
                *sides, self._paced(self.original), _may_yet_be_proven, min(spare_s, _LONGEST_FINAL_RUN_S)
            )
            whole = replace(_with_caveats(judged(whole, measured, self.original), self._kept), unlike=None)
        except RerunFailed as error:
            whole = replace(whole, problem=str(error))
        holds = whole.verdict == "faster" and self._allows(whole.training)
        pays_after = max((one.pays_after_steps or 0 for one in self.repair.experiments if one.kept), default=0)
        self.repair = replace(self.repair, whole=replace(whole, kept=holds, pays_after_steps=pays_after or None))
        if not holds:
            self.tree.edits = {}
            self._offer(b"", self.original.variant.command)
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


def _name(change: str) -> str:
    return change.partition("=")[0]


def _may_yet_be_proven(measured: Measurement) -> bool:
    """False once it is proven too. One pair without a gain may be the machine's doing, but not two."""
    ratios = measured.ratios
    losers = sum(ratio <= MARGIN for ratio in ratios)
    if len(ratios) == 1:
        return ratios[0] > _CLEARLY_SLOWER
    if not losers:
        return len(ratios) < FEWEST_PAIRS
    gains = statistics.median(sorted(ratios)[1:]) >= _WORTH_MORE_PAIRS
    return losers == 1 and gains and len(ratios) < _MOST_PAIRS


def _steps_to_pay(measured: Measurement) -> int | None:
    """The first run's compiling counts, since later ones find its results in torch's cache."""
    gain_s = statistics.median(measured.base_s) - statistics.median(measured.new_s)
    compile_s = max(
        new.phases.get(Phase.COMPILE, 0.0) - base.phases.get(Phase.COMPILE, 0.0) for base, new in measured.runs
    )
    return math.ceil(compile_s / gain_s) if gain_s > 0 < compile_s else None
