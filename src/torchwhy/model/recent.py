"""How the last part of a run differs from what came before it."""

from dataclasses import dataclass

from .location import Location


@dataclass(frozen=True)
class Shift:
    """A phase's seconds a step."""

    phase: str
    before_s: float
    step_s: float
    location: Location | None = None
    """The line that has most of the change, if one has."""


@dataclass(frozen=True)
class Recent:
    before_s: float
    """The length of the part that is left out."""
    before_step_s: float | None = None
    """Without validation and the work between epochs. None where either part has too few steps to compare."""
    step_s: float | None = None
    verdict: str = "inconclusive"
    """Or `slower` or `faster`."""
    shifts: tuple[Shift, ...] = ()
    """The largest first."""
    new_causes: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    """Settings and facts of the work, each in words."""
