"""Confirm the gap, narrow it down, confirm the culprit, and diagnose it."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..analysis import packages
from ..analysis.ledger import Slice
from ..experiment.rerun import RerunFailed
from ..model import Comparison, Run
from ..model.bisection import Culprit, Ratio, Skipped, Tried
from ..rules import compare, side
from .estimates import LEAST_GAP
from .judge import Judge
from .narrowing import Narrowing, Placed
from .points import Ground, Point, State, Stretch, Suspect, Unusable

# Of the whole gap.
_LEAST_SHARE = 0.25
# If the first pass ends at a step that is no slower, one of its verdicts was wrong. The second measures each further.
_PAIRS_IN_EACH_PASS = (1, 3)
_DIAGNOSES = 2
# Factors by which single recordings may miss the measured gap.
_NEAR_THE_GAP = 1.6
_FAR_FROM_THE_GAP = 3.0


class Search:
    """Of one ground. `say` is told each verdict."""

    def __init__(
        self,
        ground: Ground[Any],
        judge: Judge[Any],
        good: Point[Any],
        bad: Point[Any],
        say: Callable[[str | Tried | Skipped], None],
    ) -> None:
        self._ground, self._judge, self._good, self._bad, self._say = ground, judge, good, bad, say
        self.steps: dict[tuple[str, str], Tried | Skipped] = {}
        self.warnings: list[str] = []
        self._fewest_pairs = 1
        self.verdict, self.gap = judge.gap(good, bad)

    def culprits(self) -> list[Culprit]:
        """The largest first."""
        found: list[Culprit] = []
        for fewest_pairs in _PAIRS_IN_EACH_PASS if self.verdict == "slower" else ():
            self._fewest_pairs, self.warnings = fewest_pairs, []
            suspects = list(self._ground.suspects(self, math.log(self.gap.median)))
            if found := [culprit for suspect in suspects if (culprit := self._confirmed(suspect))]:
                break
        return sorted(found, key=lambda one: -one.ratio)

    def narrow(self, line: Sequence[Point[State]], gap: float, first: Sequence[int] = ()) -> list[Stretch[State]]:
        least = max(LEAST_GAP, _LEAST_SHARE * math.log(self.gap.median))
        return Narrowing(line, self._place, least, first).stretches(gap)

    def _place(self, good: Point[State], point: Point[State], gap: float) -> Placed | None:
        try:
            placed = self._judge.place(good, point, gap, self._fewest_pairs)
        except Unusable as error:
            if point.otherwise is None:
                self._note((point.key, ""), Skipped(point.name, str(error)))
            return None
        self._note((point.key, good.key), Tried(point.name, good.name, *placed.ratio, placed.place))
        return placed

    def is_slower(self, good: Point[State], point: Point[State], gap: float) -> bool:
        placed = self._place(good, point, gap) if self.runs(good) else None
        return placed is not None and placed.place == "slow"

    def runs(self, point: Point[State]) -> bool:
        try:
            self._judge.check_that_it_runs(point)
        except Unusable as error:
            self._note((point.key, ""), Skipped(point.name, str(error)))
            return False
        return True

    def _note(self, key: tuple[str, str], step: Tried | Skipped) -> None:
        if self.steps.get(key) != step:
            self.steps[key] = step
            self._say(step)

    def gaps_by_package(self) -> Mapping[str, float]:
        return self._gaps_by_package

    @cached_property
    def _gaps_by_package(self) -> dict[str, float]:
        """As shares of the gap, with the time between steps."""

        def is_steady(piece: Slice) -> bool:
            return piece.period == "steady"

        try:
            good, bad = side("GOOD", self._recorded(self._good)), side("BAD", self._judge.job.run)
        except RerunFailed:
            return {}
        gap_s = _overall_s(bad.run) * (1 - 1 / self.gap.median)
        return {one.name: (one.gap_s or 0.0) / gap_s for one in packages.changes(good, bad, is_steady)}

    def _confirmed(self, suspect: Suspect) -> Culprit | None:
        good, bad, culprit = suspect
        self._say(f"Confirming {bad.name} against {good.name}, in new runs")
        verdict, ratio = self._judge.confirm(good, bad, f"pass {self._fewest_pairs}")
        if verdict != "slower":
            low, high = ratio.interval
            self.warnings.append(
                f"The search led to {bad.name}, but in new runs that took {ratio.median:.2f}× as long as {good.name} "
                f"(95% interval {low:.2f} to {high:.2f}), so it is not named."
            )
            return None
        return replace(
            culprit, ratio=ratio.median, interval=ratio.interval, diagnosis=self._diagnosis(good, bad, ratio)
        )

    def _diagnosis(self, good: Point[Any], bad: Point[Any], ratio: Ratio) -> Comparison | None:
        """From one recording of each. They are made again if they do not show about the measured gap."""

        def error_of(pair: tuple[Run, Run]) -> float:
            share = math.log(_overall_s(pair[1]) / _overall_s(pair[0])) / math.log(ratio.median)
            return max(share, 1 / share) if share > 0 else math.inf

        bases: list[Run] = []
        news: list[Run] = []
        for number in range(_DIAGNOSES):
            try:
                for runs, point in ((bases, good), (news, bad)):
                    runs.append(self._recorded(point, f"diagnosis {number} of {bad.key}"))
            except RerunFailed as failure:
                self.warnings.append(f"There is no diagnosis: {failure}")
                return None
            base, new = min(itertools.product(bases, news), key=error_of)
            if (error := error_of((base, new))) < _NEAR_THE_GAP:
                break
        if error >= _NEAR_THE_GAP:
            shown = (
                f"The recordings for the diagnosis of {bad.name} differ by {_overall_s(new) / _overall_s(base):.2f}×"
            )
            self.warnings.append(
                f"{shown}, so {'its shares are rough' if error < _FAR_FROM_THE_GAP else 'it is left out'}."
            )
        return _compared(base, new) if error < _FAR_FROM_THE_GAP else None

    def _recorded(self, point: Point[Any], occasion: str = "") -> Run:
        run = replace(self._judge.record(point, occasion), name=point.name)
        if not run.diagnosed:
            raise RerunFailed(f"{point.name} has too few steps after its warm-up.")
        return run


def _overall_s(run: Run) -> float:
    steady = side(run.name, run).steady
    return steady.seconds / steady.steps


def _compared(base: Run, new: Run) -> Comparison:
    """The gap is known to be real. If it is in the steps, it is explained even if it is small for two single runs."""
    in_steps = side("NEW", new).steady.step_s / side("BASE", base).steady.step_s
    return compare(base, new, is_slower=in_steps > math.sqrt(_overall_s(new) / _overall_s(base)))
