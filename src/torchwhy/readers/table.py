"""What the parsers of printed tables share."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..model import Row

NUMBER = r"[0-9]{1,15}(?:\.[0-9]{0,17})?(?:[eE][-+]?[0-9]{1,2})?"
COUNT = r"[0-9]{1,15}"


@dataclass
class Heading:
    """What was said before a table."""

    stage: str = ""
    """`FIT`, `VALIDATE`, `TEST` or `PREDICT`, from the title."""
    titled: bool = False
    """Whether it is the first table under its title."""
    action: str | None = None
    rank: str | None = None
    work: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


class Table:
    KIND: ClassVar[str]
    # How many lines of something else may interrupt it.
    patience = 6
    fewest_rows = 1

    def __init__(self) -> None:
        self.heading = Heading()
        self.rows: list[Row] = []
        self.total_s: float | None = None
        self.unread = 0
        """The lines that looked like its rows, but were cut off or damaged."""

    def add(self, line: str) -> bool:
        """Take the line, if it is part of this table."""
        raise NotImplementedError
