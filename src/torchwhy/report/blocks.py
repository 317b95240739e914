"""What a report is made of: the view puts these together, and each renderer knows them and nothing else.

Text here is raw, and each renderer escapes it. Places in a drawing are shares of it.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from .layout import Cut


class Piece(NamedTuple):
    kind: str
    """A phase, or a shape that the style sheet knows."""
    start: float
    width: float
    label: str = ""


class Tick(NamedTuple):
    place: float
    label: str


class Line(NamedTuple):
    name: str
    cells: Sequence[str]
    bar: Sequence[Piece] = ()
    depth: int = 0
    literal: bool = False
    """Whether the name comes from the user's code or files."""
    bold: bool = False
    cut: Cut = "end"
    """Where the name can best lose characters."""
    note: str = ""
    """Words under the name."""


class Grid(NamedTuple):
    """How a table sits in a terminal. By default the names have what the figures leave, and no bars are drawn."""

    widths: Sequence[int] = ()
    title: str = ""
    """Over the names. By default it is the section's."""
    bar_width: int = 0
    indent: int = 1
    head: Literal["columns", "title", "none"] = "columns"
    dim_omitted: bool = False


class Table(NamedTuple):
    columns: Sequence[str]
    lines: Sequence[Line]
    grid: Grid = Grid()
    omitted: str = ""
    """Says which lines were left out."""
    figures: bool = True
    """Whether the cells are short figures, rather than text of any length."""
    ticks: Sequence[Tick] = ()
    legend: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.lines)


class Chart(NamedTuple):
    """Values against the steps."""

    title: str
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    columns: Sequence[Piece]
    """Stretches of steps, each with its figures in words."""
    areas: Sequence[tuple[str, Sequence[tuple[float, float]]]]
    """Each kind's upper edge, lowest first."""
    lanes: Sequence[tuple[str, Sequence[Piece]]] = ()


class Box(NamedTuple):
    depth: int
    start: float
    width: float
    name: str
    detail: str
    user: bool


class Flame(NamedTuple):
    phase: str
    title: str
    boxes: Sequence[Box]
    folded: bool


class Quote(NamedTuple):
    """A line of the user's code."""

    place: str
    function: str
    line: int
    source: str
    excerpt: Sequence[tuple[int, str]]
    """Numbered lines around it."""


class Card(NamedTuple):
    """A finding, an experiment, or a place in the code."""

    title: str
    quote: Quote | None = None
    text: str = ""
    grade: str = ""
    price: str = ""
    fix: str = ""
    proof: str = ""
    number: int | None = None


class Verdict(NamedTuple):
    paragraphs: Sequence[Sequence[str]]
    """Of sentences, the first of which is the answer."""
    bold: bool = False


class Warnings(tuple[str, ...]):
    """Reasons to doubt the report, or to look further."""


class Patch(tuple[str, ...]):
    """The lines of a unified diff."""


class Section(NamedTuple):
    title: str
    blocks: Sequence["Block"] = ()
    note: str = ""
    """About the blocks, and left out with them."""
    folded: bool = False
    essential: bool = False
    """Whether even a form that leaves out folded sections has this one."""
    tight: bool = False
    """Whether a terminal leaves no blank line between the blocks and the note."""

    def __bool__(self) -> bool:
        return bool(self.blocks)


# A string is a paragraph.
Block = str | Verdict | Warnings | Patch | Card | Table | Chart | Flame | Section


class Page(NamedTuple):
    title: str
    blocks: Sequence[Block]
    facts: str = ""
    origin: str = ""
    sides: Sequence[tuple[str, str]] = ()
    """For a report on several things, the label and the facts of each."""
