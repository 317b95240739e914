from dataclasses import dataclass, field
from typing import Literal

from .fix import Fix
from .location import Location as Location

Grade = Literal["suspected", "measured", "proven"]


@dataclass(frozen=True)
class Finding:
    cause: str
    grade: Grade
    title: str
    evidence: str
    fix: str
    """`remedy`, in words."""
    location: Location | None = None
    cost_s: float | None = None
    """Over the whole run."""
    step_cost_s: float | None = None
    """Per steady step."""
    share: float | None = None
    """Of the steady training time; in a comparison, of the gap."""
    changes_results: bool = False
    """Whether the fix can change what the model learns."""
    phase: str | None = None
    """In another profiler's report, the phase that holds most of the cost."""
    changes: tuple[str, ...] = ()
    """The remedy's trials, each as `NAME=VALUE`."""
    proof: str | None = None
    """What an experiment with the fix showed, in words."""
    remedy: Fix | None = field(default=None, repr=False, compare=False)
    is_alarm: bool = field(default=False, repr=False)
    """Whether it is about a threat to the job, and has no price."""
