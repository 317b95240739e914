from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .course import Training
from .finding import Finding, Location
from .package import PackageChange
from .run import Run

Verdict = Literal["slower", "faster", "same", "inconclusive"]


@dataclass(frozen=True)
class Part:
    """One thing's time on each side. None means that the side did not record it, which is not the same as zero."""

    name: str
    base_s: float | None
    new_s: float | None
    kind: str = "phase"
    """`phase`, `callback`, `function`, `line`, `rest`, or `apart` for a cost outside the step."""
    parts: tuple["Part", ...] = ()
    """A split of this one."""
    location: Location | None = None

    @property
    def gap_s(self) -> float | None:
        return None if self.base_s is None or self.new_s is None else self.new_s - self.base_s


@dataclass(frozen=True)
class Change:
    name: str
    base: Any
    new: Any
    blamed: bool = False


@dataclass(frozen=True)
class Scaling:
    few_ranks: int
    many_ranks: int
    speedup: float
    """The larger job's samples a second, over the smaller's."""
    efficiency: float
    """That, as a share of the growth in ranks."""
    waiting: float | None
    """The share of a step that the larger job's ranks spend waiting for each other."""


@dataclass(frozen=True)
class Comparison:
    """Times are per steady step, unless named otherwise."""

    base: Run = field(repr=False)
    new: Run = field(repr=False)
    base_step_s: float
    new_step_s: float
    ratio: float
    verdict: Verdict
    noise: float | None
    """For single runs: a ratio within this factor of 1 is inconclusive."""
    interval: tuple[float, float] | None
    """For repeated runs: the ratio's 95% interval."""
    pair_ratios: tuple[float, ...]
    overall_ratio: float | None
    """With validation and the work between epochs spread over the steps."""
    per_sample: Part | None
    work: tuple[Change, ...]
    """How the work in a step differs."""
    phases: Mapping[str, Part]
    apart: tuple[Part, ...]
    settings: tuple[Change, ...]
    """Most relevant first."""
    findings: tuple[Finding, ...]
    """What makes the slower side slower, whichever that is."""
    unexplained_s: float | None
    warnings: tuple[str, ...]
    unit: Literal["step", "run"] = "step"
    """What the times are per: whole runs are compared where neither side counts its steps."""
    rows: tuple[Part, ...] = ()
    """For two reports of one profiler, the own times of the functions or operators that both list."""
    scaling: Scaling | None = None
    training: Training = "unknown"
    """Whether NEW trains as BASE does."""
    training_reason: str = ""
    packages: tuple[PackageChange, ...] = ()
    """Those whose version differs, with the largest gap first."""

    @property
    def comparable(self) -> bool:
        return not self.work

    @property
    def gap_s(self) -> float:
        return self.new_step_s - self.base_step_s

    @property
    def slower(self) -> Literal["base", "new"]:
        return "new" if self.gap_s >= 0 else "base"
