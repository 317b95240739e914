from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .finding import Location

# A phase, and the user's line in it, if any.
Place = tuple[str, str]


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
    still_s: float | None = None
    """How long a rank that was killed, or is still running, had been there."""
    waits: Mapping[str, float] = field(default_factory=dict)
    """A split of `waiting_s`, by collective and line."""
    held_up: bool = field(default=False, repr=False)
    """Whether it stopped in a wait, or with the error that a wait for a dead rank gives, and so is not the cause."""

    @property
    def busy_s(self) -> float:
        return (self.step_s or 0.0) - (self.waiting_s or 0.0)


@dataclass(frozen=True)
class Lateness:
    ranks: tuple[int, ...]
    """The latest first. Empty where the ranks are late in turn."""
    seconds: float
    """What it costs in a step."""
    typical: int | None = None
    """The rank that they are measured against."""
    typical_times: Mapping[Place, float] = field(default_factory=dict, repr=False)
    """Its seconds a step, by phase and line."""
    typical_work: Mapping[str, Any] = field(default_factory=dict, repr=False)


def numbered(ranks: Sequence[int]) -> str:
    """Ascending ranks in words, as `rank 3` or `ranks 0–7, 12`."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and rank == runs[-1][1] + 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    listed = ", ".join(str(first) if first == last else f"{first}–{last}" for first, last in runs[:6])
    more = sum(last - first + 1 for first, last in runs[6:])
    return f"rank{'s' * (len(ranks) > 1)} {listed}{f' and {more:,} more' if more else ''}"


def call_of(span_name: str) -> str:
    """The call in a wait's name, such as `barrier` in `[Collective]barrier at train.py:9`."""
    return span_name.partition(" at ")[0].partition("]")[2]


def in_call(call: str) -> str:
    """As in "to reduce gradients" or "in barrier"."""
    return f"{'to' if ' ' in call else 'in'} {call}"
