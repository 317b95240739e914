"""A report for a terminal of 80 columns. It has colour codes, which `click.echo` and `click.unstyle` take out."""

from collections.abc import Iterable, Iterator, Sequence

from click import style

from . import layout
from .blocks import Block, Card, Line, Page, Patch, Section, Table, Verdict, Warnings
from .layout import WIDTH, pad, paragraph, printable, shorten

_EIGHTHS = " ▏▎▍▌▋▊▉"
_FIGURE_WIDTH = 10
_DEEPEST_INDENT = 12
_PATCH_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def render(pages: Sequence[Page], hint: str = "") -> str:
    return "\n".join(layout.page(list(_page(page, hint))) for page in pages)


def _page(page: Page, hint: str) -> Iterator[str]:
    for label, facts in page.sides:
        yield from _bold(paragraph(facts, f"{label:<6}"))
    if not page.sides:
        yield from _bold(paragraph(" · ".join(filter(None, [page.title, page.facts]))))
    yield from [*paragraph(page.origin), ""]
    for block in page.blocks:
        yield from [*_block(block), ""]
    if hint:
        yield style(printable(hint), dim=True)


def _bold(lines: Iterable[str]) -> list[str]:
    return [style(line, bold=True) for line in lines]


def _block(block: Block, title: str = "") -> Iterator[str]:
    match block:
        case str():
            yield from paragraph(block)
        case Verdict():
            lines = [line for sentences in block.paragraphs for line in paragraph(" ".join(sentences))]
            yield from _bold(lines) if block.bold else lines
        case Warnings():
            yield from (style(line, fg="yellow") for warning in block for line in paragraph(warning, "! "))
        case Patch():  # Its lines are not cut to the width, since the change may be at their end.
            yield from (style(printable(line), fg=_PATCH_COLOURS.get(line[:1])) for line in block)
        case Card():
            yield from _card(block)
        case Table():
            title = block.grid.title or title
            yield from _figures(block, title) if block.figures else _words(block, title)
            yield from (style(line, dim=True) if block.grid.dim_omitted else line for line in paragraph(block.omitted))
        case Section():
            for inner in block.blocks:
                yield from _block(inner, block.title)
                if not block.tight:
                    yield ""
            yield from paragraph(block.note)


def _card(card: Card) -> Iterator[str]:
    tail = f"{card.price}   {card.grade}".strip()
    room = WIDTH - len(tail)
    if card.number:  # A finding.
        first, *rest = paragraph(card.title, f"{card.number:<3}", width=room - 2)
        yield from [style(pad(first, room), bold=True) + style(tail, fg="yellow"), *_bold(rest)]
    elif card.grade:  # An experiment.
        colour = "green" if card.grade == "proven" else "yellow"
        yield style(pad(shorten(printable(card.title), room - 2), room), bold=True) + style(tail, fg=colour)
    else:
        yield from paragraph(card.title, indent="   ")
    if card.quote:
        yield style(shorten(printable(f"   {card.quote.place}   {card.quote.source}").rstrip(), WIDTH), fg="cyan")
    for text in (card.text, f"Fix: {card.fix}" if card.fix else "", card.proof):
        yield from paragraph(text, "   ")


def _words(table: Table, title: str) -> Iterator[str]:
    width = table.grid.widths[0] if table.grid.widths else WIDTH // 2
    yield style(printable(title), bold=True)
    for line in table.lines:
        yield from paragraph(" ".join(line.cells), pad(shorten(printable(line.name), width - 1), width))


def _figures(table: Table, title: str) -> Iterator[str]:
    if table.grid.head == "columns":
        yield style(_row(Line(title, table.columns[1:]), table), bold=True)
    elif table.grid.head == "title":
        yield style(printable(title), bold=True)
    drawn = any(line.bar for line in table.lines)
    for line in table.lines:
        if line.bold:
            yield style(_row(line, table), bold=True)
        elif drawn and line.depth and not line.bar:
            yield style(_row(line, table), dim=True)
        else:
            yield _row(line, table)
        yield from (style(text, dim=True) for text in paragraph(line.note, "   "))


def _row(line: Line, table: Table) -> str:
    grid, figures = table.grid, len(table.columns) - 1
    # The first figure's column is wider, to keep it apart from a name that fills its own.
    usual = [WIDTH - _FIGURE_WIDTH * figures - 1, _FIGURE_WIDTH + 1, *[_FIGURE_WIDTH] * (figures - 1)]
    name_width, *widths = grid.widths or usual
    bar = ""
    if grid.bar_width and line.bar:
        bar = style(_bar(line.bar[0].width, grid.bar_width), fg="blue")
    else:
        name_width += grid.bar_width
    indent = " " * grid.indent * min(line.depth, _DEEPEST_INDENT)
    name = indent + shorten(printable(line.name), name_width - len(indent), line.cut)
    cells = (printable(cell).rjust(width) for cell, width in zip(line.cells, widths, strict=False))
    return pad(name, name_width) + bar + "".join(cells)


def _bar(share: float, width: int) -> str:
    eighths = round(max(0.0, min(1.0, share)) * width * 8)
    return ("█" * (eighths // 8) + _EIGHTHS[eighths % 8].strip()).ljust(width)
