"""What was seen to hold memory."""

from dataclasses import dataclass
from typing import NamedTuple


class Held(NamedTuple):
    """A container, an array or an autograd graph, and the variable or attribute that leads to it."""

    path: str
    name: str
    """The last name in the path."""
    file: str
    scope: str
    """The function whose variable it is, or the class whose attribute. Empty for a global."""
    is_attribute: bool
    in_dataset: bool
    kind: str
    """Its class, or `graph`."""
    length: int
    """Its items, an array's bytes, or the operations in a graph's longest chain."""
    before: int
    """Its length at the census before."""
    item: str
    item_bytes: float
    with_graph: bool
    on_device: bool
    most: int | None
    """A deque's `maxlen`."""

    @property
    def gained_bytes(self) -> float:
        return (self.length - self.before) * self.item_bytes


class Census(NamedTuple):
    """What has grown since the one before."""

    step: int
    steps: int
    grown_bytes: float
    """The growth of all memory in that time."""
    held: tuple[Held, ...]


class Reading(NamedTuple):
    elapsed_s: float
    used: float
    private: float
    """What it does not share with the process that forked it."""


@dataclass(frozen=True)
class WorkerMemory:
    """Of the training loader's sampled worker that lived longest."""

    readings: tuple[Reading, ...] = ()
    censuses: tuple[Census, ...] = ()
    long_lists: tuple[Held, ...] = ()
