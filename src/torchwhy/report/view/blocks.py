"""What a page is made of. Text here is raw, and each renderer escapes it. Places in a drawing are shares of it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...model import Finding, Location
from .. import layout

SETTINGS = "Settings"
_LINES_AROUND = 2
_DEFINITION = re.compile(r"\s*(def |class |@)")


class Piece(NamedTuple):
    kind: str
    """A phase, or a shape that the style sheet knows."""
    start: float
    width: float
    label: str = ""


class Tick(NamedTuple):
    place: float
    label: str


@dataclass(frozen=True)
class Line:
    name: str
    cells: Sequence[str]
    bar: Sequence[Piece] = ()
    depth: int = 0
    literal: bool = False
    """Whether the name comes from the user's code or files."""
    total: bool = False


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    lines: Sequence[Line]
    figures: bool = True
    """Whether the cells are short figures, rather than text of any length."""
    ticks: Sequence[Tick] = ()
    legend: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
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


@dataclass(frozen=True)
class Flame:
    phase: str
    title: str
    boxes: Sequence[Box]
    folded: bool


@dataclass(frozen=True)
class Card:
    """A finding, or an experiment."""

    title: str
    grade: str
    price: str
    text: str
    fix: str = ""
    proof: str = ""
    location: Location | None = None
    excerpt: Sequence[tuple[int, str]] = ()
    """Numbered lines around the location."""


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[Table] = ()
    note: str = ""
    charts: Sequence[Chart] = ()
    flames: Sequence[Flame] = ()
    cards: Sequence[Card] = ()
    folded: bool = False

    def __bool__(self) -> bool:
        return any(table.lines for table in self.tables) or bool(self.charts or self.flames or self.cards)


@dataclass(frozen=True)
class Page:
    title: str
    facts: Sequence[tuple[str, str]]
    """Lines under the title, each with a label that may be empty."""
    verdict: Sequence[str]
    cards: Sequence[Card]
    warnings: Sequence[str]
    sections: Sequence[Section]
    remark: str = ""
    """What the cards leave open."""


def card(finding: Finding, price: str, *sources: Mapping[str, str]) -> Card:
    lines = excerpt(finding.location, *sources)
    fix = layout.fix(finding)
    return Card(
        finding.title, finding.grade, price, finding.evidence, fix, finding.proof or "", finding.location, lines
    )


def excerpt(location: Location | None, *sources: Mapping[str, str]) -> list[tuple[int, str]]:
    """Two runs can hold different versions of one file, so the lines come from the one that has the quoted line."""
    if location is None or not location.source:
        return []
    for files in sources:
        lines = files.get(location.file, "").split("\n")
        if 0 < location.line <= len(lines) and lines[location.line - 1].strip() == location.source:
            numbers = range(max(1, location.line - _LINES_AROUND), min(len(lines), location.line + _LINES_AROUND) + 1)
            texts = {}
            for number in numbers:
                if number > location.line and _DEFINITION.match(lines[number - 1]):
                    break
                texts[number] = lines[number - 1].expandtabs(4).rstrip()
            filled = [number for number, text in texts.items() if text]
            indent = min(len(texts[number]) - len(texts[number].lstrip()) for number in filled)
            return [(number, texts[number][indent:]) for number in range(filled[0], filled[-1] + 1)]
    return [(location.line, location.source)]


def present(sections: Iterable[Section]) -> list[Section]:
    return [section for section in sections if section]
