"""The tables that split the gap between two runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

from ...model import Comparison, Part
from ...model.units import duration
from ..blocks import Grid, Line, Piece, Section, Table
from .cards import row_name
from .detail import Detail
from .operators import fine_duration
from .rows import of_kind

_SIDES = ("BASE", "NEW", "gap")
_GRID = Grid([47, 11, 11, 11], indent=2)
_ROWS_ON_A_SCREEN = 6
_OPERATORS_ON_A_SCREEN = 5
_LINES_ON_A_PAGE = 1000
# Of the gap.
_SMALLEST_PART = 0.1


def waterfall(comparison: Comparison, detail: Detail) -> Section:
    """Each phase, and then its parts that matter. A phase's bar starts where the one before it ends."""
    base_s, new_s, least_s = comparison.base_step_s, comparison.new_step_s, _least_s(comparison, detail)
    phases = sorted(comparison.phases.values(), key=lambda part: (part.gap_s is None, -_size(part)))
    levels = list(accumulate((phase.gap_s or 0.0 for phase in phases), initial=base_s))
    scale = max(*levels, new_s) or 1.0

    def move(before: float, after: float) -> list[Piece]:
        kind = "more" if after > before else "less"
        return [Piece(kind, min(before, after) / scale, abs(after - before) / scale, signed(after - before))]

    lines = []
    for phase, (before, after) in zip(phases, pairwise(levels), strict=True):
        lines.append(_line(phase, bar=() if phase.gap_s is None else move(before, after)))
        if _size(phase) >= 2 * least_s:  # In a phase that hardly changed, the split is sampling noise.
            lines += _inside(phase, least_s, depth=1)
    if one_sided := [phase for phase in phases if phase.gap_s is None]:
        net_s = sum((phase.new_s or 0.0) - (phase.base_s or 0.0) for phase in one_sided)
        lines.append(Line("recorded on one side only", ["", "", signed(net_s)], move(levels[-1], new_s)))
    totals = [duration(base_s), duration(new_s), signed(comparison.gap_s)]
    if detail.page:
        start = Line("BASE", [totals[0], "", ""], [Piece("level", 0, base_s / scale)], bold=True)
        end = Line("NEW", ["", *totals[1:]], [Piece("level", 0, new_s / scale)], bold=True)
        lines = [start, *(line for n, line in enumerate(lines) if n < _LINES_ON_A_PAGE or not line.depth), end]
    else:
        lines.append(Line("in all", totals, bold=True))
    each = f"Each {comparison.unit}"
    return Section("From BASE to NEW", [Table([each, *_SIDES], lines, _GRID._replace(title=each))])


def _inside(part: Part, least_s: float, depth: int) -> Iterator[Line]:
    for inner in part.parts:
        if _size(inner) >= least_s and (inner.kind != "rest" or len(part.parts) > 1):
            yield _line(inner, depth=depth)
            yield from _inside(inner, least_s, depth + 1)


def apart(comparison: Comparison) -> Section:
    return Section("Apart from the step", [Table(["", *_SIDES], [_line(part) for part in comparison.apart], _GRID)])


def shared_rows(comparison: Comparison, detail: Detail) -> Section:
    """Of two reports by another profiler."""
    if detail.page:
        tables = [
            Table([kind.capitalize(), *_SIDES], [_line(part, as_time=fine_duration) for part in parts])
            for kind, parts in _by_kind(comparison).items()
        ]
    else:
        lines = [_line(part) for part in comparison.rows if _size(part) >= _least_s(comparison, detail)]
        tables = [Table(["", *_SIDES], lines[: detail.most("functions", _ROWS_ON_A_SCREEN)], _GRID)]
    return Section("Rows that both list, by their own time", tables)


def operators(comparison: Comparison, detail: Detail) -> Section:
    """Of two recordings, if one of them was made with `--operators`."""
    title = "Operators and modules"
    base, new = of_kind(comparison.base, "operator"), of_kind(comparison.new, "operator")
    if bool(base) != bool(new) and not comparison.new.imported:
        lacking = "NEW" if base else "BASE"
        return Section(title, [f"To compare operators and modules, record {lacking} with --operators too."])
    where = "device" if base and new and base[0].device_s is not None and new[0].device_s is not None else "own"
    tables = []
    for kind, parts in _by_kind(comparison).items():
        lines = [_operator_line(part) for part in parts[: detail.most("functions", _OPERATORS_ON_A_SCREEN)]]
        grid = Grid(title=f"{kind.capitalize()}s, by {where} time under torch.profiler")
        tables.append(Table([kind.capitalize(), *_SIDES], lines, grid))
    note = "Own time in a step under torch.profiler: the device's, if both runs timed one."
    return Section(title, tables, note if detail.page else "")


def _by_kind(comparison: Comparison) -> dict[str, list[Part]]:
    kinds = dict.fromkeys(part.kind for part in comparison.rows)
    return {kind: [part for part in comparison.rows if part.kind == kind] for kind in kinds}


def _operator_line(part: Part) -> Line:
    gap_s = part.gap_s or 0.0
    cells = [fine_duration(seconds) if seconds else "none" for seconds in (part.base_s, part.new_s)]
    cells.append(f"{'-' if gap_s < 0 else '+'}{fine_duration(abs(gap_s))}")
    # A module's path differs from the next one's at its end.
    return Line(part.name, cells, literal=True, cut="start" if part.kind == "module" else "middle")


def _line(part: Part, bar: Sequence[Piece] = (), depth: int = 0, as_time: Callable[[float], str] = duration) -> Line:
    times = ["unknown" if time is None else as_time(time) for time in (part.base_s, part.new_s)]
    gap = "" if part.gap_s is None else signed(part.gap_s, as_time)
    return Line(row_name(part), [*times, gap], bar, depth, literal=part.kind not in ("phase", "rest", "apart"))


def signed(seconds: float, as_time: Callable[[float], str] = duration) -> str:
    size = as_time(abs(seconds))
    return size if size == as_time(0) else f"{'-' if seconds < 0 else '+'}{size}"


def _size(part: Part) -> float:
    return abs(part.gap_s) if part.gap_s is not None else part.base_s or part.new_s or 0.0


def _least_s(comparison: Comparison, detail: Detail) -> float:
    """The size of the smallest part that is worth a line. Where the gap may be chance, none is."""
    if detail.tables:
        return 0.0
    return _SMALLEST_PART * abs(comparison.gap_s) if comparison.verdict in ("slower", "faster") else math.inf
