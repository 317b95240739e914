"""What a search runs, and what it asks of the environments or the commits that it searches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from ..errors import TorchwhyError
from ..experiment.rerun import Variant
from ..model import Run
from ..model.bisection import Culprit

State = TypeVar("State")


class Unusable(TorchwhyError):
    """It will not install, or cannot be checked out."""


@dataclass(frozen=True)
class Point(Generic[State]):
    """One environment, or one commit."""

    key: str
    """The same in a later process, so that a search can go on."""
    name: str
    state: Callable[[], State]
    """It may install something, and so raise `Unusable`."""
    otherwise: "Point[State] | None" = None
    """What to try if this does not run."""


@dataclass(frozen=True)
class Stretch(Generic[State]):
    """A part of a line of points that holds some of the gap."""

    first: int
    last: int
    good: Point[State]
    bad: Point[State]
    gap: float
    """The logarithm of the ratio between its ends."""


class Suspect(NamedTuple):
    good: Point[Any]
    bad: Point[Any]
    culprit: Culprit


class Narrower(Protocol):
    def narrow(self, line: Sequence[Point[State]], gap: float, first: Sequence[int] = ()) -> list[Stretch[State]]: ...

    def runs(self, point: Point[State]) -> bool: ...

    def is_slower(self, good: Point[State], point: Point[State], gap: float) -> bool:
        """Whether there is most of this gap between them."""

    def gaps_by_package(self) -> Mapping[str, float]: ...


class Ground(Protocol[State]):
    """What is searched. It has two slots, so that two points can be alive at once."""

    notes: list[str]

    def plan(self) -> str:
        """For the user to agree to."""

    def expected_tries(self) -> int: ...

    def set_up(self, scratch: Path, store: Path, progress: Callable[[str], None]) -> tuple[Point[State], Point[State]]:
        """GOOD and BAD."""

    def variant(self, state: State, slot: int) -> Variant: ...

    def check(self, state: State, run: Run) -> None:
        """Raise if something else was run."""

    def suspects(self, narrower: Narrower, gap: float) -> Iterator[Suspect]: ...
