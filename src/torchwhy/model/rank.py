from collections.abc import Mapping
from dataclasses import dataclass

from .finding import Location


@dataclass(frozen=True)
class Rank:
    """One process of a run that has several. Times are per steady step."""

    rank: int
    host: str
    steps: int
    step_s: float | None
    phases: Mapping[str, float]
    waiting_s: float | None
    """How much of those phases went to waiting for other ranks."""
    complete: bool = True
    last_seen: str | None = None
    """Where a rank that did not finish last was, in words."""
    last_location: Location | None = None
