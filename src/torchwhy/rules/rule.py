"""What a rule is given, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from ..analysis.breakdown import Side
from ..analysis.code import Code
from ..analysis.ledger import Slice, grouped, hottest_line, seconds
from ..analysis.settings import phases_it_can_slow
from ..model import Change, Finding, Grade, Location, Run, Span, Steady, Window
from ..model.run import MODEL_PHASES
from ..model.units import percent


@dataclass(frozen=True)
class Evidence:
    run: Run
    steady: Steady
    steady_windows: Sequence[Window]
    code: Code
    slices: Sequence[Slice]
    """The training time that no earlier rule has claimed."""
    outside: Sequence[Slice] = ()
    """The time before, between and after training."""
    waits: Sequence[Slice] = ()
    """The unclaimed training time in collectives and readbacks, kept apart so that no caller is blamed for a wait."""

    @property
    def lightning(self) -> bool:
        return self.run.work.get("framework") == "lightning"

    def where(self, wanted: Callable[[Slice], object]) -> list[Slice]:
        return [piece for piece in self.slices if wanted(piece)]

    def on_host(self, slices: Iterable[Slice]) -> list[Slice]:
        """Without the time that may be a wait for an accelerator, which spins in native code."""
        if self.run.device_phases:  # What the device hid has been taken out already.
            return [piece for piece in slices if piece.state != "device"]
        return [piece for piece in slices if not (self.run.on_accelerator and piece.state in ("native", "unknown"))]

    def arithmetic(self) -> list[Slice]:
        return self.where(lambda piece: piece.span.phase in MODEL_PHASES)

    def step_s(self, slices: Iterable[Slice]) -> float:
        return self.share(slices) * self.steady.seconds / self.steady.steps

    def source(self, piece: Slice) -> str:
        """The text of the user's line that is responsible."""
        frame = piece.own_frame
        return self.code.text(frame.file, frame.line) if frame else ""

    def share(self, slices: Iterable[Slice]) -> float:
        """Of the steady training time."""
        return seconds(piece for piece in slices if piece.period == "steady") / (self.steady.seconds or 1.0)

    def percent(self, slices: Iterable[Slice]) -> str:
        return percent(self.share(slices))

    def rarer(self, slices: Iterable[Slice]) -> int:
        """How many times less often to do this: enough to matter, and so that a short rerun still does it."""
        return 10 if self.share(slices) > 0.5 else 5

    def calls(self, wanted: Callable[[Span], bool]) -> int:
        """Steady calls of the wanted spans, not counting one inside another."""
        return sum(
            timing.calls
            for window in self.steady_windows
            for span, timing in window.spans.items()
            if wanted(span) and sum(map(wanted, span.path())) == 1
        )

    def calls_per_step(self, name: str) -> float:
        return self.calls(lambda span: span.name == name) / self.steady.steps

    def unavoidable(self, waits: Sequence[Slice]) -> float:
        """The part of these waits that every rank has. The rest is for a later rank, and would move elsewhere."""
        names, own_s = {piece.span.name for piece in waits}, self.step_s(waits)
        times = [sum(rank.waits.get(name, 0.0) for name in names) for rank in self.run.ranks if rank.step_s]
        return min(1.0, min(times) / own_s) if len(times) > 1 and own_s else 0.0

    def own_line(self, slices: Sequence[Slice]) -> Location | None:
        """The user's hottest line in these slices, if the user's lines account for most of them."""
        owned = [piece for piece in slices if piece.own_frame]
        sampled = seconds(piece for piece in slices if piece.stack)
        return self.code.locate(hottest_line(owned)) if seconds(owned) >= sampled / 2 else None

    def loader_workers(self, origin: str = "loader") -> Location | None:
        """The line that gives a loader its workers. One made before the recording began is sought in the source."""
        made = self.run.origins.get(origin) or self.code.only_call_of("DataLoader", "num_workers")
        return self.code.argument(made, "num_workers")

    def trainer_argument(self, *names: str) -> Location | None:
        origins = self.run.origins
        trainer = origins.get("trainer") or self.code.only_call_of("Trainer") or origins.get("fit")
        return self.code.argument(trainer, *names)


@dataclass(frozen=True)
class Claim:
    title: str
    evidence: str
    fix: str
    location: Location | None
    slices: Sequence[Slice] = ()
    """The time at stake."""
    part: float = 1.0
    """How much of that time the cause accounts for."""
    unpriced: bool = False
    """Only an experiment can price it. It is `suspected` and takes no time; `part` is a guess, used only to rank it."""
    upper_bound: bool = False
    """The time is only the most that it can cost, so it is `suspected`."""
    changes_results: bool = False
    key: str = ""
    """Tells one of a rule's claims from another, in a way that holds across runs."""
    changes: tuple[str, ...] = ()
    """Ways for `prove` to apply the fix from outside, each as `NAME=VALUE`."""

    def as_finding(self, cause: str, grade: Grade) -> Finding:
        finding = Finding(cause, grade, self.title, self.evidence, self.fix, self.location)
        return replace(finding, changes_results=self.changes_results, changes=self.changes or self._drop_callback())

    def _drop_callback(self) -> tuple[str, ...]:
        """Code cannot be fixed from outside, but a callback that holds it can be left out."""
        callbacks = grouped(self.slices, lambda piece: piece.span.callback if piece.span.phase == "callbacks" else None)
        most = 0.8 * seconds(self.slices)
        return tuple(f"drop_callback={name}" for name, pieces in callbacks.items() if seconds(pieces) > most)


@dataclass(frozen=True)
class Explanation:
    """A claim on the gap between two runs."""

    claim: Claim
    growth: Mapping[str, float]
    """Seconds a step, by phase."""
    settings: tuple[str, ...] = ()
    """Those that it blames."""
    suspected: bool = False


@dataclass(frozen=True)
class Gap:
    slow: Side
    fast: Side
    real: bool
    """Whether it is beyond the noise."""
    growth: Mapping[str, float]
    """Seconds a step by which each phase is longer in the slower run, less what earlier rules have explained."""
    work: Sequence[Change]
    changes: Sequence[Change]

    @property
    def seconds(self) -> float:
        return self.slow.steady.step_s - self.fast.steady.step_s

    @property
    def drift(self) -> float:
        """The factor by which every sizeable phase grew, as on a slower machine. No one cause explains that much."""
        times = ((self.slow.phase_s(phase), self.fast.phase_s(phase)) for phase in self.fast.run.phases)
        ratios = [slow / fast for slow, fast in times if slow and fast and fast >= 0.05 * self.fast.steady.step_s]
        return max(1.0, min(ratios)) if len(ratios) > 1 else 1.0

    def growth_under(self, setting: str) -> dict[str, float]:
        """The growth that a change in this setting could explain. With unequal work, it could explain none."""
        if not self.real or self.work or all(change.name != setting for change in self.changes):
            return {}
        phases = phases_it_can_slow(setting, self.slow.run)
        return {phase: self.growth[phase] for phase in phases if self.growth.get(phase, 0.0) > 0}

    def blame(self, setting: str, title: str, why: str, fix: str) -> Iterator[Explanation]:
        if growth := self.growth_under(setting):
            claim = Claim(title, f"{why} It acts on {' and '.join(growth)}, which grew.", fix, None)
            yield Explanation(claim, growth, (setting,), suspected=True)


class Turn(IntEnum):
    """Rules take turns, and each sees only the time that earlier ones left, so none is charged twice."""

    COMPARISON = 0
    """What only two runs can show."""
    RANKS = 1
    """What one rank does and the others wait for."""
    RANKS_AGREE = 2
    """Communication that every rank waits for."""
    SETTING = 3
    """A setting that slows whatever code runs under it."""
    PATTERN = 4
    """Code that is recognised by what it does."""
    TREND = 5
    """Time that grows, wherever it is."""
    PHASE = 6
    """A phase that is too long."""
    FALLBACK = 7
    SUSPICION = 8
    """A known setting that could explain what is left of a gap."""
    IDLE = 9
    """What is left of the time for which a device was kept waiting."""
    LAST_RESORT = 10


@dataclass(frozen=True)
class Rule:
    cause: str
    turn: Turn
    check: Callable[[Evidence], Iterable[Claim]] | None = None
    explain: Callable[[Gap], Iterable[Explanation]] | None = None
    """For a gap. If it offers nothing, the growth of what `check` claims is the explanation."""
    least_share: float = 0.05
    """Of the steady training time. A smaller claim is no finding."""
    sampled: bool = True
    """Whether samples, rather than timers alone, pick out the claimed time."""
    one_off: bool = False
    """Whether the cost is judged against the whole run, rather than per steady step."""
    stalls_device: bool = False
    """Whether an accelerator is sure to sit idle during the claimed time."""
