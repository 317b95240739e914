"""One `torchwhy bisect`, from its arguments to its result."""

import hashlib
import math
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from .. import api
from ..errors import TorchwhyError
from ..experiment.guard import check_guardable
from ..experiment.job import cautions, edited_files, job_for, variant_of
from ..experiment.measure import Bench
from ..experiment.plan import steps_to_diagnose
from ..experiment.rerun import Variant, working_in
from ..launch.command import resolve_command
from ..model import Run
from ..model.bisection import Bisection, Skipped, Tried
from ..model.units import counted
from . import journal
from .grounds import grounds
from .journal import Journal
from .judge import Judge
from .points import Ground, Point
from .search import Search
from .sides import read_side

# Four confirm the gap, and four the culprit. The others are recordings.
_RUNS_BEFORE_THE_TRIES = 7
_RUNS_AFTER_THE_TRIES = 6
_LONGEST_RECORDING_S = 60.0
_FEWEST_STEPS = 40
# `uv run` and `pixi run` would bring the user's own environment into line with each commit's lock file.
_NO_SYNC = {"UV_NO_SYNC": "1", "PIXI_FROZEN": "true", "PIXI_NO_INSTALL": "true"}
_USUAL_START_S = 5.0
_USUAL_STEPS_S = 3.0


class Teller(NamedTuple):
    """How the user hears of the search while it lasts."""

    progress: Callable[[str], None]
    step: Callable[[str | Tried | Skipped], None]
    time_left: Callable[[float], None]


class Bisector:
    def __init__(self, good: str, bad: str, words: Sequence[str], steps: int | None) -> None:
        self._good, self._bad = read_side("GOOD", good), read_side("BAD", bad)
        self._recorded = self._bad.run or self._good.run
        self._steps = steps or _steps_seen_in(self._recorded)
        self._notes: list[str] = []
        if words:
            self.variant = Variant(resolve_command(["--", *words]), Path.cwd())
            check_guardable(self.variant.command)
        elif self._recorded:
            self.variant = variant_of(self._recorded, how_to_give="at the end, as in: -- python train.py")
        else:
            raise TorchwhyError("Give the command to time at the end, as in: -- python train.py")
        if self._good.run and self._bad.run and self._good.run.command[1:] != self._bad.run.command[1:]:
            self._notes.append(
                "The recordings' arguments differ, but both sides run one command: BAD's, or the one given."
            )
        with working_in(self.variant.directory):
            unsynced = replace(self.variant, environment={**self.variant.environment, **_NO_SYNC})
            self._grounds = grounds(self._good, self._bad, unsynced)

    def plan(self) -> str:
        return " If that shows no gap: ".join(ground.plan() for ground in self._grounds)

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self._grounds[0].notes]

    def expected_runs(self) -> int:
        return _RUNS_BEFORE_THE_TRIES + 2 * self._grounds[0].expected_tries() + _RUNS_AFTER_THE_TRIES

    def expected_run_s(self) -> float:
        start_s = self._recorded.phases.get("startup") if self._recorded else None
        return (start_s or _USUAL_START_S) + _USUAL_STEPS_S

    def search(self, folder: Path, tell: Teller) -> Bisection:
        """In the variant's directory."""
        bench, runs = Bench(folder, [self.variant], tell.progress), 0
        for ground in self._grounds:
            with _room(folder) as (scratch, store):
                found = self._search(ground, ground.set_up(scratch, store, tell.progress), bench, folder, tell)
            runs += found.runs
            if found.verdict == "slower":
                break
        journal.close(folder)
        return replace(found, runs=runs)

    def _search(
        self, ground: Ground[Any], ends: tuple[Point[Any], Point[Any]], bench: Bench, folder: Path, tell: Teller
    ) -> Bisection:
        (good, bad), kept = ends, self._journal([end.key for end in ends], folder, tell.step)
        tell.step("Confirming the gap")
        judge = Judge(ground, bench, kept, folder, bad, self._steps)
        doubts = list(cautions(judge.job, edits_expected=True))
        search, plan = Search(ground, judge, good, bad, tell.step), judge.plan
        if search.verdict == "slower" and plan:
            tell.step(Tried(bad.name, good.name, *search.gap, "slow"))
            pairs = plan.pairs * ground.expected_tries() + _RUNS_AFTER_THE_TRIES // 2
            tell.time_left(2 * pairs * judge.job.process_s(plan.steps_a_process))
        culprits = tuple(search.culprits())
        return Bisection(
            good=self._good.name,
            bad=self._bad.name,
            command=tuple(self.variant.command),
            gap=search.gap,
            verdict=search.verdict,
            culprits=culprits,
            tried=tuple(step for step in search.steps.values() if isinstance(step, Tried)),
            skipped=tuple(step for step in search.steps.values() if isinstance(step, Skipped)),
            runs=kept.runs,
            steps=plan.steps * plan.blocks_a_run if plan else 0,
            warnings=(*search.warnings, *self._notes, *ground.notes, *doubts),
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


@contextmanager
def _room(folder: Path) -> Iterator[tuple[Path, Path]]:
    """For links and work trees, a local disk. For what is installed, one with room for a torch."""
    try:
        with tempfile.TemporaryDirectory(prefix="torchwhy-") as scratch:
            yield Path(scratch).resolve(), folder / "packages"
    finally:
        shutil.rmtree(folder / "packages", ignore_errors=True)


def _steps_seen_in(run: Run | None) -> int | None:
    """Enough for the work that recurs in a recording of the user's."""
    if not (run and run.diagnosed and run.trains and run.steady):
        return None
    most = run.steady.warmup_steps + math.ceil(_LONGEST_RECORDING_S * run.steady.steps / run.steady.seconds)
    return min(steps_to_diagnose(job_for(run, Variant(()), None)), max(most, _FEWEST_STEPS))
