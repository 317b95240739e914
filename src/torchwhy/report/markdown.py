"""A report to paste into an issue or a CI summary: the answer, and then the details, folded."""

import html
import re
from collections.abc import Callable, Iterator, Sequence

from . import layout
from .blocks import Block, Card, Chart, Flame, Line, Page, Patch, Section, Table, Verdict, Warnings

_MOST_LINES = 15
_LONGEST_NAME = 100
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|:(?=[\w+-]+:)|#(?=#*$)")
_BLOCK_START = re.compile(r"^(\d*)([.)#+=-])(?=[ #=-]|$)")
# GitHub would notify the user @torch of a decorator, and link #2 to an issue. A backslash does not stop that.
_MENTION = re.compile(r"(?<!\w)(@(?=\w)|#(?=\d))")


def render(pages: Sequence[Page], scrub: Callable[[str], str], everything: bool = False) -> str:
    """Every text passes through `scrub` before it is shortened or escaped, either of which could hide a name."""
    writer = _Writer(scrub, everything)
    return "\n\n".join(block for page in pages for block in writer.page(page) if block) + "\n"


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


class _Writer:
    def __init__(self, scrub: Callable[[str], str], everything: bool) -> None:
        self._scrub, self._everything = scrub, everything

    def prose(self, text: str) -> str:
        escaped = _MARKUP.sub(r"\\\g<0>", layout.printable(self._scrub(text)).strip())
        return _MENTION.sub(r"\1<!---->", _BLOCK_START.sub(r"\1\\\2", escaped))

    def code(self, text: str, width: int = 10 * _LONGEST_NAME) -> str:
        text = layout.shorten(layout.printable(self._scrub(text)), width, "middle").strip()
        fence = "`" * (1 + _most_backticks(text))
        space = " " if "`" in text else ""
        return f"{fence}{space}{text}{space}{fence}" if text else ""

    def page(self, page: Page) -> Iterator[str]:
        yield f"### torchwhy: {self.code(page.title)}"
        facts = [f"**{label}** {self.prose(facts)}" for label, facts in page.sides]
        yield "  \n".join(facts + [self.prose(line) for line in (page.facts, page.origin) if line])
        for block in page.blocks:
            yield from self.block(block)

    def block(self, block: Block, position: int = 1) -> Iterator[str]:
        match block:
            case str():
                yield self.prose(block)
            case Verdict():
                answer, *others = (self.prose(sentence) for sentences in block.paragraphs for sentence in sentences)
                yield from (f"**{answer}**", *others)
            case Warnings():
                yield "\n>\n".join(f"> **Note:** {self.prose(warning)}" for warning in block)
            case Patch() if block:
                text = "\n".join(layout.printable(self._scrub(line)) for line in block)
                fence = "`" * max(3, 1 + _most_backticks(text))
                yield f"{fence}diff\n{text}\n{fence}"
            case Card():
                yield self.card(block, f"{block.number or position}. ")
            case Table():
                yield from (self.table(block), self.prose(block.omitted))
            case Section() if self._everything or block.essential or not block.folded:
                yield from self.section(block)

    def card(self, card: Card, marker: str) -> str:
        parts = [" · ".join(filter(None, [f"**{self.prose(card.title)}**", self.prose(card.price), card.grade]))]
        if card.quote:
            parts.append(f"{self.code(card.quote.place)} {self.code(card.quote.source)}".rstrip())
        fix = f"**Fix:** {self.prose(card.fix)}" if card.fix else ""
        parts += [self.prose(card.text), fix, self.prose(card.proof)]
        return marker + f"  \n{' ' * len(marker)}".join(filter(None, parts))

    def section(self, section: Section) -> Iterator[str]:
        if all(isinstance(block, Chart | Flame) for block in section.blocks):
            return
        yield f"<details><summary>{html.escape(section.title)}</summary>"
        for position, block in enumerate(section.blocks, start=1):
            yield from self.block(block, position)
        yield self.prose(section.note)
        yield "</details>"

    def table(self, table: Table) -> str:
        if not table.figures and len(table.columns) == 2:  # A hundred settings, which need not be a hundred lines.
            values = (self.code(f"{line.name}={line.cells[0]}") for line in table.lines)
            return f"**{table.columns[0]}:** {' · '.join(values)}"
        # A tree or a waterfall that was cut would mislead, whereas a ranking only ends sooner.
        ranking = table.figures and not any(line.depth or line.bar for line in table.lines)
        lines = table.lines[:_MOST_LINES] if ranking and not self._everything else table.lines
        rows = [list(table.columns), ["---", *["--:" if table.figures else "---"] * (len(table.columns) - 1)]]
        rows += [self.cells(line, table) for line in lines]
        if more := len(table.lines) - len(lines):
            rows.append([f"and {more} more"])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def cells(self, line: Line, table: Table) -> list[str]:
        def literal(text: str, width: int) -> str:
            return self.code(text, width).replace("|", r"\|")

        name = literal(line.name, _LONGEST_NAME) if line.literal else self.prose(line.name)
        name = "&emsp;" * min(line.depth, 8) + (f"**{name}**" if line.bold else name)
        name += f" {self.prose(line.note)}" if line.note else ""
        return [name, *(cell if table.figures else literal(cell, 5 * _LONGEST_NAME) for cell in line.cells)]
