from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .location import Location


@dataclass(frozen=True)
class Candidate:
    """An edit that may make a script faster. It has not been measured."""

    change: str
    """`NAME=VALUE`, or several with spaces between."""
    title: str
    """The edit in a sentence, such as "Pass fused=True to AdamW."."""
    at_stake_s: float
    """The most that it could gain in a step."""
    files: Mapping[Path, bytes] = field(default_factory=dict)
    """The whole new content of each file that it changes, by absolute path."""
    command: tuple[str, ...] | None = None
    """The new command, where the value comes from a flag or a Hydra key."""
    cause: str | None = None
    """That of the finding which it is for."""
    location: Location | None = None
    compiles: bool = False
    """Whether it has a cost at the start, which only a long run earns back."""
    workers: int = 0
    """How many it gives the loader, if it sets that."""
    cycle_steps: int = 0
    """Where it makes something rarer: the steps from one time to the next, once it is made."""
    caveat: str = ""
    """A sentence on what it changes that losses and weights do not show, such as which model is kept as the best.

    Such an edit counts as `different`.
    """
