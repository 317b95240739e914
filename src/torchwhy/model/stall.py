"""A time at which a job stood still, and where each of its threads was."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .frame import Frame
from .location import Location

State = Literal["read", "unread", "stopped", "finished", "died"]


class Thread(NamedTuple):
    name: str
    main: bool
    """Whether it is the one that trains or, in any other process, the main one."""
    stack: tuple[Frame, ...]
    """Outermost first."""


@dataclass(frozen=True)
class Party:
    """One process of the job."""

    pid: int
    host: str
    state: State
    threads: tuple[Thread, ...] = ()
    parent: int | None = None
    rank: int | None = None
    steps: int | None = None
    """None for a process that is not recorded, such as a worker."""
    worker: int | None = None
    name: str = ""
    """What multiprocessing calls it."""
    span: str = ""
    answered: bool = False
    busy: bool = False
    holds_gil: bool = False
    status: int | None = None
    """Negative where a signal ended it."""


@dataclass(frozen=True)
class Place:
    """Threads that have the same stack."""

    who: str
    doing: str
    location: Location | None = None
    """The user's innermost line or, with none, the innermost."""
    callers: tuple[Location, ...] = ()
    """The user's lines that led there, innermost first."""
    in_background: bool = False
    """Whether they are a library's own threads, with no line of the user's."""


@dataclass(frozen=True)
class Stall:
    seconds: float
    """At least."""
    went_on: bool
    parties: tuple[Party, ...] = field(repr=False)
    started: float = field(default=0.0, repr=False)
    """As a Unix time."""
    places: tuple[Place, ...] = ()

    @property
    def steps(self) -> int:
        return max((party.steps or 0 for party in self.parties), default=0)

    @property
    def is_exact(self) -> bool:
        """Whether `steps` is from the processes' own answers, and not from the last that they wrote."""
        return any(party.steps == self.steps and party.answered for party in self.parties)
