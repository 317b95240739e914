"""What a rule's checks give back. A claim says what is wrong, and the engine prices it and makes it a finding."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..analysis.ledger import Slice, grouped, seconds
from ..frameworks import Framework
from ..model import Finding, Grade, Location
from ..model.fix import Advice, Fix, Option, SetOption
from ..probe.schema import Phase


@dataclass(frozen=True)
class Claim:
    """On the time in a recording, or on the gap between two runs."""

    title: str
    evidence: str
    fix: Fix
    location: Location | None = None
    slices: Sequence[Slice] = ()
    """In a recording, the time at stake."""
    part: float = 1.0
    """How much of that time the cause accounts for."""
    unpriced: bool = False
    """Only an experiment can price it. It is `suspected` and takes no time; `part` is a guess, used only to rank it."""
    suspected: bool = False
    """It takes its time, but that is only the most that it can cost."""
    changes_results: bool = False
    key: str = ""
    """Tells one of a rule's claims from another, in a way that holds across runs."""
    may_hold_a_cause: bool = False
    """Whether another cause may be behind its time, and have the better fix."""
    says_what_it_does: bool = False
    """Whether its evidence has that of the inspection already."""
    growth: Mapping[str, float] = field(default_factory=dict)
    """In a gap, the seconds a step that it explains, by phase."""
    blames: tuple[str, ...] = ()
    """In a gap, the settings whose change is behind it."""

    def as_finding(self, cause: str, grade: Grade, framework: Framework) -> Finding:
        """In the terms of the trainer in use."""
        fix = replace(self.fix, location=self.location)
        if isinstance(fix, SetOption):
            fix = framework.adapt(fix)
        trials = tuple(one for one in fix.trials or self._without_callback() if one.name not in framework.cannot_change)
        finding = Finding(cause, grade, self.title, self.evidence, fix.words, fix.location)
        changes, remedy = tuple(map(str, trials)), replace(fix, trials=trials)
        return replace(finding, changes_results=self.changes_results, changes=changes, remedy=remedy)

    def _without_callback(self) -> list[Option]:
        """Code cannot be fixed from outside, but a callback that holds it can be left out."""
        callbacks = grouped(
            self.slices, lambda piece: piece.span.callback if piece.span.phase == Phase.CALLBACKS else None
        )
        most = 0.8 * seconds(self.slices)
        return [Option("drop_callback", name) for name, pieces in callbacks.items() if seconds(pieces) > most]


@dataclass(frozen=True)
class Charge:
    """A claim on the time in another profiler's report. With no source to edit or rerun, it can only give advice."""

    title: str
    evidence: str
    advice: str
    grade: Grade
    costs: Mapping[str, float] | None = None
    """Seconds of the loop by span, or by "" where that is unknown. With None, it takes none of the loop's time."""
    least_share: float = 0.0
    """Of the loop's time. A smaller claim is no finding."""
    outside_s: float | None = None
    """A cost that is not part of the loop's time, and its phase."""
    phase: str | None = None
    location: Location | None = None
    changes_results: bool = False

    def as_finding(self, cause: str) -> Finding:
        finding = Finding(cause, self.grade, self.title, self.evidence, self.advice, self.location, self.outside_s)
        remedy = Advice(self.advice, location=self.location)
        return replace(finding, changes_results=self.changes_results, phase=self.phase, remedy=remedy)


@dataclass(frozen=True)
class Alarm:
    """A threat to the job. It takes none of the time, and needs no steady steps."""

    title: str
    evidence: str
    fix: Fix
    location: Location | None = None
    urgent: bool = True
    """Whether it comes before the causes of slowness."""

    def as_finding(self, cause: str) -> Finding:
        finding = Finding(cause, "measured", self.title, self.evidence, self.fix.words, self.location)
        return replace(finding, remedy=replace(self.fix, location=self.location), is_alarm=True)


Alarms = Iterator[Alarm]
Claims = Iterator[Claim]
Charges = Iterator[Charge]
