from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .comparison import Comparison
from .package import PackageChange
from .run import Run

Place = Literal["fast", "slow", "between", "unclear"]


class Ratio(NamedTuple):
    """How many times as long training takes, with the work between its steps."""

    median: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Culprit:
    """The step from the last good release or commit to the first bad one."""

    package: str | None
    """None for a commit."""
    good: str | None
    bad: str | None
    """None where the package is not installed."""
    untested: tuple[str, ...] | None = ()
    """Those between the two. The slowdown may have begun in any of them. None where they could not be listed."""
    together: tuple[PackageChange, ...] = ()
    """Other packages that change in the same step."""
    pins: tuple[str, ...] = ()
    """The requirements that avoid it."""
    subject: str = ""
    """The commit's."""
    is_missing: bool = False
    """Whether the commit is `good`, which sped up GOOD's own branch, and which BAD lacks."""
    ratio: float = 1.0
    interval: tuple[float, float] = (1.0, 1.0)
    diagnosis: Comparison | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Tried:
    name: str
    against: str
    ratio: float
    interval: tuple[float, float]
    verdict: Place


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


@dataclass(frozen=True)
class Bisection:
    good: str
    bad: str
    """As the user named them."""
    command: tuple[str, ...]
    gap: Ratio
    """BAD's time over GOOD's."""
    verdict: Literal["slower", "same", "faster", "inconclusive"]
    culprits: tuple[Culprit, ...]
    """The largest first."""
    tried: tuple[Tried, ...]
    skipped: tuple[Skipped, ...]
    runs: int
    steps: int
    """Those timed in each run."""
    warnings: tuple[str, ...]
    run: Run = field(repr=False)
    """A recording of BAD."""
