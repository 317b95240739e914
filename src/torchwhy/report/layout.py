"""Pieces of an 80-column terminal page. Text from users' code and files passes through `printable`."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from click import style

from ..model import Finding, Location, Row
from ..model.units import duration

WIDTH = 80
_EIGHTHS = " ▏▎▍▌▋▊▉"


def printable(text: object) -> str:
    """Control characters are shown, not obeyed: they could recolour the terminal or overwrite a line."""
    return "".join(
        " " if char == "\t" else ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in str(text)
    )


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(0, width - 1)] + "…"


def shorten_middle(text: str, width: int) -> str:
    head = width // 2
    return text if len(text) <= width else f"{text[:head]}…{text[len(text) - (width - head - 1) :]}"


def paragraph(text: str, first: str = "", indent: str | None = None) -> list[str]:
    following = " " * len(first) if indent is None else indent
    return textwrap.wrap(
        printable(text), WIDTH, initial_indent=first, subsequent_indent=following, break_on_hyphens=False
    )


def heading(parts: Sequence[str]) -> list[str]:
    return [style(line, bold=True) for line in paragraph(" · ".join(part for part in parts if part))]


def bar(share: float, width: int) -> str:
    eighths = round(max(0.0, min(1.0, share)) * width * 8)
    return ("█" * (eighths // 8) + _EIGHTHS[eighths % 8].strip()).ljust(width)


def place(location: Location) -> str:
    return printable(f"{PurePath(location.file).name}:{location.line}")


def finding_lines(number: int, finding: Finding, cost: str) -> list[str]:
    tail = f"{cost}   {finding.grade}".strip()
    title = textwrap.wrap(printable(finding.title), WIDTH - len(tail) - 5)
    lines = [style(f"{number:<3}{title[0]}".ljust(WIDTH - len(tail)), bold=True) + style(tail, fg="yellow")]
    lines += [style(f"   {rest}", bold=True) for rest in title[1:]]
    if finding.location:
        quoted = f"   {place(finding.location)}   {printable(finding.location.source)}".rstrip()
        lines.append(style(shorten(quoted, WIDTH), fg="cyan"))
    caveat = " This can change the results." if finding.changes_results else ""
    texts = (finding.evidence, f"Fix: {finding.fix}{caveat}", finding.proof or "")
    return [*lines, *(line for text in texts for line in paragraph(text, "   ")), ""]


def table(title: str, rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        return
    yield style(f"{title:<{WIDTH - 28}}{'calls':>8}{'total':>10}{'self':>10}", bold=True)
    for row in rows:
        indent = " " * min(row.depth, 12)
        if row.location:
            name = shorten(f"{place(row.location)}  {printable(row.location.source)}", WIDTH - 29)
        else:
            name = shorten_middle(printable(row.name), WIDTH - 29 - len(indent))
        own = "" if row.self_s is None else duration(row.self_s)
        calls = "" if row.calls is None else f"{row.calls:,}"
        yield f"{indent + name:<{WIDTH - 29}}{calls:>9}{duration(row.total_s):>10}{own:>10}"
    yield ""


def warning_lines(warnings: Sequence[str]) -> list[str]:
    return [style(line, fg="yellow") for warning in warnings for line in paragraph(warning, "! ")]


def page(lines: Sequence[str]) -> str:
    kept = [line.rstrip() for index, line in enumerate(lines) if line or (index and lines[index - 1])]
    return "\n".join(kept).strip("\n") + "\n"
