"""How a run's training began: its first losses, and a sample of its weights as they moved."""

from typing import Literal, NamedTuple

Training = Literal["identical", "close", "different", "unknown"]


class Look(NamedTuple):
    """At one optimizer's weights, just before an update."""

    optimizer: int
    updates: int
    """Those that it had made."""
    graded: int
    """How many of its values had a gradient."""
    values: tuple[tuple[float, ...], ...]
    """A few from each of some tensors. None of one that could not be read."""


class Course(NamedTuple):
    losses: tuple[float | None, ...]
    """Of each backward pass. None where it could not be read."""
    updates: tuple[int, ...]
    """For each update, the backward passes before it."""
    looks: tuple[Look, ...]
    draws: tuple[int, ...] = ()
    """In a rerun, a digest of torch's generator on the CPU at each backward pass."""


class Likeness(NamedTuple):
    """Of the training in two runs."""

    verdict: Training
    reason: str
    """A clause that says what was compared, what differs, or why that is not known."""
    loss_change: float | None = None
    """The largest relative change in a loss, where the runs can be expected to repeat."""
