from dataclasses import dataclass
from typing import Literal

Grade = Literal["suspected", "measured", "proven"]


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    function: str = ""
    source: str = ""


@dataclass(frozen=True)
class Finding:
    cause: str
    grade: Grade
    title: str
    evidence: str
    fix: str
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
    """Ways for `prove` to apply the fix from outside, each as `NAME=VALUE`."""
    proof: str | None = None
    """What an experiment with the fix showed, in words."""
