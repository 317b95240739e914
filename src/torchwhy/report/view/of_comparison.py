"""A comparison's page."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from ...model import Change, Comparison, Part
from ...model.units import duration, setting
from .. import comparison_text as wording
from .. import layout
from ..operators_text import fine_duration
from .blocks import Line, Page, Piece, Section, Table, card, present
from .scales import RatioScale

_MOST_LINES = 1000


def page(comparison: Comparison, everything: bool) -> Page:
    base, new = comparison.base, comparison.new
    sources = (new.code, base.code) if comparison.slower == "new" else (base.code, new.code)
    sections = [
        _changes("How the work differs", comparison.work, comparison),
        _waterfall(comparison, everything),
        _pairs(comparison),
        Section("Apart from the step", [Table(["", "BASE", "NEW", "gap"], [_line(part) for part in comparison.apart])]),
        _changes("Settings that changed", comparison.settings, comparison),
        _rows(comparison),
    ]
    return Page(
        title=_title(comparison),
        facts=list(wording.sides(comparison)),
        verdict=[one for text in wording.verdict(comparison) for one in re.split(r"(?<=\.) (?=[A-Z])", text)],
        cards=[card(finding, wording.price(finding), *sources) for finding in comparison.findings],
        remark=wording.unexplained(comparison),
        warnings=comparison.warnings,
        sections=present(sections),
    )


def _title(comparison: Comparison) -> str:
    runs = comparison.base, comparison.new
    by_folder = runs[0].name == runs[1].name and not comparison.pair_ratios
    return " → ".join(dict.fromkeys((by_folder and PurePath(run.source).name) or run.name for run in runs))


def _line(part: Part, bar: Sequence[Piece] = (), depth: int = 0, as_time: Callable[[float], str] = duration) -> Line:
    times = ["unknown" if time is None else as_time(time) for time in (part.base_s, part.new_s)]
    gap = "" if part.gap_s is None else wording.signed(part.gap_s, as_time)
    return Line(layout.row_name(part), [*times, gap], bar, depth, literal=part.kind not in ("phase", "rest", "apart"))


def _waterfall(comparison: Comparison, everything: bool) -> Section:
    base_s, new_s = comparison.base_step_s, comparison.new_step_s
    parts = list(wording.breakdown(comparison, everything))
    parts = [(part, depth) for number, (part, depth) in enumerate(parts) if not depth or number < _MOST_LINES]
    levels = [base_s]
    for part, depth in parts:
        levels.append(levels[-1] + (0.0 if depth else part.gap_s or 0.0))
    scale = max(*levels, new_s) or 1.0

    def move(before: float, after: float) -> list[Piece]:
        kind = "more" if after > before else "less"
        return [Piece(kind, min(before, after) / scale, abs(after - before) / scale, wording.signed(after - before))]

    def lines() -> Iterator[Line]:
        yield Line("BASE", [duration(base_s), "", ""], [Piece("level", 0, base_s / scale)], total=True)
        for (part, depth), before, after in zip(parts, levels, levels[1:], strict=False):
            yield _line(part, () if depth or part.gap_s is None else move(before, after), depth)
        if any(part.gap_s is None for part in comparison.phases.values()):
            rest = wording.signed(new_s - levels[-1])
            yield Line("recorded on one side only", ["", "", rest], move(levels[-1], new_s))
        gap = wording.signed(comparison.gap_s)
        yield Line("NEW", ["", duration(new_s), gap], [Piece("level", 0, new_s / scale)], total=True)

    table = Table([f"Each {comparison.unit}", "BASE", "NEW", "gap"], list(lines()))
    return Section("From BASE to NEW", [table])


def _pairs(comparison: Comparison) -> Section:
    ratios = comparison.pair_ratios
    if not ratios or comparison.interval is None:
        return Section("")
    scale = RatioScale([*ratios, *comparison.interval])
    lines = [Line(f"pair {n}", [f"{ratio:.2f}×"], scale.draw(ratio)) for n, ratio in enumerate(ratios, start=1)]
    drawn = scale.draw(comparison.ratio, comparison.interval)
    lines.append(Line("median and interval", [f"{comparison.ratio:.2f}×"], drawn, total=True))
    note = "NEW's step over BASE's, in each pair of runs. Above 1×, NEW is slower."
    return Section("The pairs", [Table(["Runs", "ratio"], lines, ticks=scale.ticks())], note)


def _rows(comparison: Comparison) -> Section:
    tables = [
        Table(
            [kind.capitalize(), "BASE", "NEW", "gap"],
            [_line(part, as_time=fine_duration) for part in comparison.rows if part.kind == kind],
        )
        for kind in dict.fromkeys(part.kind for part in comparison.rows)
    ]
    if comparison.base.imported:
        return Section("Rows that both list, by their own time", tables)
    note = "Own time in a step under torch.profiler: the device's, if both runs timed one."
    return Section("Operators and modules", tables, note)


def _changes(title: str, changes: Sequence[Change], comparison: Comparison) -> Section:
    lines = [
        Line(
            change.name,
            [
                setting(value) + " (assumed)" * (change.name in run.assumed)
                for value, run in ((change.base, comparison.base), (change.new, comparison.new))
            ],
            literal=True,
            total=change.blamed,
        )
        for change in changes
    ]
    note = "A finding names those in bold." if any(change.blamed for change in changes) else ""
    return Section(title, [Table(["", "BASE", "NEW"], lines, figures=False)], note)
