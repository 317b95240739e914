"""One `torchwhy bisect`, from its arguments to its result."""

import hashlib
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import api
from ..errors import TorchwhyError
from ..experiment.guard import check_guardable
from ..experiment.job import cautions, edited_files, variant_of
from ..experiment.measure import Bench
from ..experiment.rerun import Variant, working_in
from ..launch.command import resolve_command
from ..model.bisection import Bisection, Skipped, Tried
from ..model.units import counted
from . import journal
from .grounds import grounds
from .journal import Journal
from .judge import Judge
from .points import Ground
from .search import Search
from .sides import read_side

# Four to confirm the gap and four for the culprit, and five recordings.
_RUNS_BESIDE_THE_TRIES = 13
_USUAL_START_S = 5.0
_USUAL_STEPS_S = 3.0


class Bisector:
    def __init__(self, good: str, bad: str, words: Sequence[str], steps: int | None) -> None:
        self._good, self._bad, self._steps = read_side("GOOD", good), read_side("BAD", bad), steps
        self._recorded = self._bad.run or self._good.run
        self._notes: list[str] = []
        if words:
            self.variant = Variant(resolve_command(["--", *words]), Path.cwd())
            check_guardable(self.variant.command)
        elif self._recorded:
            self.variant = variant_of(self._recorded, how_to_give="at the end, as in: -- python train.py")
        else:
            raise TorchwhyError("Give the command to time at the end, as in: -- python train.py")
        if self._good.run and self._bad.run and self._good.run.command[1:] != self._bad.run.command[1:]:
            self._notes.append("The recordings' arguments differ, but both sides are run with one command.")
        with working_in(self.variant.directory):
            self._grounds = grounds(self._good, self._bad, self.variant)

    def plan(self) -> str:
        return " If that shows no gap: ".join(ground.plan() for ground in self._grounds)

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *(note for ground in self._grounds for note in ground.notes)]

    def expected_runs(self) -> int:
        return _RUNS_BESIDE_THE_TRIES + 2 * self._grounds[0].expected_tries()

    def expected_run_s(self) -> float:
        start_s = self._recorded.phases.get("startup") if self._recorded else None
        return (start_s or _USUAL_START_S) + _USUAL_STEPS_S

    def search(
        self,
        folder: Path,
        progress: Callable[[str], None],
        say: Callable[[str | Tried | Skipped], None],
        say_time_left: Callable[[float], None],
    ) -> Bisection:
        """In the variant's directory. What is installed goes under `folder`, where there is room for a torch."""
        bench = Bench(folder, [self.variant], progress)
        runs = 0
        for ground in self._grounds:
            try:
                with tempfile.TemporaryDirectory(prefix="torchwhy-") as scratch:
                    ends = ground.set_up(Path(scratch).resolve(), folder / "packages", progress)
                    kept = self._journal([end.key for end in ends], folder, say)
                    say("Confirming the gap")
                    judge = Judge(ground, bench, kept, folder, ends[1], self._steps)
                    busy = list(cautions(judge.job, edits_expected=True))
                    search = Search(ground, judge, *ends, say)
                    say(
                        Tried(ends[1].name, ends[0].name, *search.gap, "slow" if search.verdict == "slower" else "fast")
                    )
                    if search.verdict == "slower":
                        say_time_left(_seconds_left(ground, judge))
                    culprits = search.culprits()
            finally:
                shutil.rmtree(folder / "packages", ignore_errors=True)
            runs += kept.runs
            if search.verdict == "slower":
                break
        journal.close(folder)
        return Bisection(
            good=self._good.name,
            bad=self._bad.name,
            command=tuple(self.variant.command),
            gap=search.gap,
            verdict=search.verdict,
            culprits=tuple(culprits),
            tried=tuple(step for step in search.steps.values() if isinstance(step, Tried)),
            skipped=tuple(step for step in search.steps.values() if isinstance(step, Skipped)),
            runs=runs,
            steps=judge.plan.steps * judge.plan.blocks_a_run if judge.plan else 0,
            warnings=(*search.warnings, *self.notes, *busy),
            run=judge.job.run,
        )

    def _journal(self, ends: list[str], folder: Path, say: Callable[[str], None]) -> Journal:
        """That of an unfinished search, if nothing that it measured has changed since."""
        variant = self.variant
        files = [(word, os.path.getmtime(word)) for word in variant.command if os.path.isfile(word)]
        facts = (ends, list(variant.command), dict(variant.environment), files, self._steps, platform.node())
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        if (found := journal.unfinished(key)) is None:
            return Journal(key)
        earlier, place = found
        first = next(iter(earlier.recordings.values()), "")
        if not os.path.isdir(first) or edited_files(api.load(first)):
            earlier = Journal(key)
        else:
            say(f"Going on with the search that stopped after {counted(earlier.runs, 'run')}")
        earlier.save(folder)
        journal.close(place)
        return earlier


def _seconds_left(ground: Ground[Any], judge: Judge[Any]) -> float:
    plan = judge.plan
    if plan is None:
        return 0.0
    pairs = (ground.expected_tries() + 1) * plan.pairs + 3
    return 2 * pairs * judge.job.process_s(plan.steps_a_process)
