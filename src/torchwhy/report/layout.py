"""Pieces of an 80-column terminal page. Text from users' code and files passes through `printable`."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from click import style

from ..model import Finding, Location, Part, Row
from ..model.units import duration

WIDTH = 80
_EIGHTHS = " ▏▎▍▌▋▊▉"
_UNPRINTABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Follows each character that takes two columns, so that lengths are widths until it is taken out again.
_SECOND_COLUMN = "\0"


def printable(text: object) -> str:
    """Control characters are shown, not obeyed: they could recolour the terminal or overwrite a line."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(
        " " if char == "\t" else ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char
        for char in text
    )


def _spread(text: str) -> str:
    if text.isascii():
        return text
    return "".join(char + _SECOND_COLUMN * (unicodedata.east_asian_width(char) in "WF") for char in text)


def _gathered(text: str) -> str:
    return text.replace(_SECOND_COLUMN, "")


def pad(text: str, width: int) -> str:
    return _gathered(_spread(text).ljust(width))


def shorten(text: str, width: int) -> str:
    spread = _spread(text)
    return text if len(spread) <= width else _head(spread, width - 1) + "…"


def shorten_middle(text: str, width: int) -> str:
    spread, head = _spread(text), width // 2
    tail = _gathered(spread[len(spread) - (width - head - 1) :])
    return text if len(spread) <= width else f"{_head(spread, head)}…{tail}"


def _head(spread: str, width: int) -> str:
    return _gathered(spread[: max(0, width - (spread[width : width + 1] == _SECOND_COLUMN))])


def _wrap(text: str, width: int, first: str = "", following: str = "") -> list[str]:
    spread = _spread(printable(text))
    # A line that breaks between a character's two columns is one longer than it counts as.
    width -= _SECOND_COLUMN in spread
    wrapper = textwrap.TextWrapper(width, _spread(first), following, break_on_hyphens=False)
    return list(map(_gathered, wrapper.wrap(spread)))


def paragraph(text: str, first: str = "", indent: str | None = None) -> list[str]:
    return _wrap(text, WIDTH, first, " " * len(_spread(first)) if indent is None else indent)


def heading(parts: Sequence[str]) -> list[str]:
    return [style(line, bold=True) for line in paragraph(" · ".join(part for part in parts if part))]


def bar(share: float, width: int) -> str:
    eighths = round(max(0.0, min(1.0, share)) * width * 8)
    return ("█" * (eighths // 8) + _EIGHTHS[eighths % 8].strip()).ljust(width)


def place(location: Location) -> str:
    return printable(f"{PurePath(location.file).name}:{location.line}")


def fix(finding: Finding) -> str:
    return finding.fix + " This can change the results." * finding.changes_results


def row_name(row: Row | Part) -> str:
    return f"{place(row.location)}  {row.location.source}" if row.location else row.name


def finding_lines(number: int, finding: Finding, cost: str) -> list[str]:
    tail = f"{cost}   {finding.grade}".strip()
    title = _wrap(finding.title, WIDTH - len(tail) - 5)
    lines = [style(pad(f"{number:<3}{title[0]}", WIDTH - len(tail)), bold=True) + style(tail, fg="yellow")]
    lines += [style(f"   {rest}", bold=True) for rest in title[1:]]
    if finding.location:
        quoted = f"   {place(finding.location)}   {printable(finding.location.source)}".rstrip()
        lines.append(style(shorten(quoted, WIDTH), fg="cyan"))
    texts = (finding.evidence, f"Fix: {fix(finding)}", finding.proof or "")
    return [*lines, *(line for text in texts for line in paragraph(text, "   ")), ""]


def table(title: str, rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        return
    yield style(f"{title:<{WIDTH - 28}}{'calls':>8}{'total':>10}{'self':>10}", bold=True)
    for row in rows:
        indent = " " * min(row.depth, 12)
        name = (shorten if row.location else shorten_middle)(printable(row_name(row)), WIDTH - 29 - len(indent))
        own = "" if row.self_s is None else duration(row.self_s)
        calls = "" if row.calls is None else f"{row.calls:,}"
        yield f"{pad(indent + name, WIDTH - 29)}{calls:>9}{duration(row.total_s):>10}{own:>10}"
    yield ""


def warning_lines(warnings: Sequence[str]) -> list[str]:
    return [style(line, fg="yellow") for warning in warnings for line in paragraph(warning, "! ")]


def page(lines: Sequence[str]) -> str:
    kept = [line.rstrip() for index, line in enumerate(lines) if line or (index and lines[index - 1])]
    return "\n".join(kept).strip("\n") + "\n"
