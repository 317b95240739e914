"""A run's rows, as a table for each kind."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ...frameworks import lightning
from ...model import Row, Run
from ...model.units import duration
from ...probe.schema import Phase
from .. import layout
from ..blocks import Grid, Line, Section, Table
from .cards import row_name
from .detail import Detail

ROWS_ON_A_PAGE = 100
_ROWS_ON_A_SCREEN = 6
_SMALLEST_ROW = 0.01
_SMALLEST_BRANCH = 0.001
_LONGEST_KERNEL = 90
_TITLES = {
    "action": "Actions, each inside the one above it",
    "span": "Your own spans",
    "callback": "Callbacks",
    "line": "Your lines, with the libraries that they call",
    "function": "Functions",
    "operator": "Operators",
    "kernel": "On the GPU",
    "module": "Modules",
}
_RECORDED = ("callback", "span", "action", "line", "function")
_IMPORTED = ("action", "span", "function", "operator", "kernel", "module")
# Of another profiler's report, the first of these that it has is unfolded.
_MOST_TELLING = ("action", "span", "function", "kernel", "operator", "module")


def sections(run: Run, detail: Detail) -> Iterator[Section]:
    titles, unfolded = dict(_TITLES), None
    if run.imported:
        titles["span"] = "Other actions" if of_kind(run, "action") else "Actions"
        unfolded = next((kind for kind in _MOST_TELLING if of_kind(run, kind)), None)
    for kind in _IMPORTED if run.imported else _RECORDED:
        rows = of_kind(run, kind)
        shown = _chosen(run, kind, rows, detail)
        device = ["device"] if detail.page and kind != "kernel" else []
        listed = table([kind.capitalize(), "calls", "total", "self", *device], shown, duration, detail)
        note = of_all(shown, rows) if detail.page else ""
        yield Section(titles[kind], [listed._replace(grid=Grid([51, 9, 10, 10]))], note, folded=kind != unfolded)


def of_kind(run: Run, kind: str) -> list[Row]:
    return [row for row in run.rows if row.kind == kind]


def _chosen(run: Run, kind: str, rows: list[Row], detail: Detail) -> list[Row]:
    if detail.page and kind in ("action", "module"):
        return pruned(rows)
    if detail.page:
        return (rows if kind == "line" else _ranked(rows, run))[:ROWS_ON_A_PAGE]
    asked_for = "actions" if kind in ("action", "span", "callback") else "functions"
    if asked_for in detail.tables:
        return _ranked(rows, run) if run.imported and kind in ("function", "operator", "kernel") else rows
    if run.imported:
        return _largest_imported(run, kind, rows)
    return [row for row in rows if _matters(row, run)] if "brief" in detail.tables else []


def _matters(row: Row, run: Run) -> bool:
    least_s = _SMALLEST_ROW * (run.steady.seconds if run.steady else run.wall_s or 0.0)
    if row.kind == "function" and (row.self_s or 0.0) < least_s:
        return False
    return row.kind in ("span", "callback") or row.total_s >= least_s


def _largest_imported(run: Run, kind: str, rows: list[Row]) -> list[Row]:
    if kind == "action":
        rows = [replace(row, name=lightning.ACTION_OWNER.sub("", row.name)) for row in rows]
    if kind in ("action", "span"):
        longest_s = max((row.total_s for row in run.rows if row.kind in ("action", "span")), default=0.0)
        return _largest_branches(rows, _SMALLEST_ROW * longest_s)
    if kind == "module" or (run.format == "trace" and kind != ("kernel" if run.device_time else "operator")):
        return []
    if kind == "function":
        rows = [row for row in rows if row.phase not in (Phase.STARTUP, Phase.SHUTDOWN)]
    return _ranked(rows, run)[:_ROWS_ON_A_SCREEN]


def _ranked(rows: list[Row], run: Run) -> list[Row]:
    """By self time, but for an excerpt, in which the callers are all there is."""
    by_self = run.format != "cprofile" or run.wall_s is not None
    return sorted(rows, key=lambda row: -(row.self_s if by_self and row.self_s is not None else row.total_s))


def pruned(tree: list[Row]) -> list[Row]:
    """As much of a tree as fits a page."""
    totals = sorted((row.total_s for row in tree), reverse=True)[:ROWS_ON_A_PAGE] or [0.0]
    # Equal rows, as of a deep network's layers, can all make the cut.
    return _largest_branches(tree, max(totals[-1], _SMALLEST_BRANCH * totals[0]))[: 2 * ROWS_ON_A_PAGE]


def _largest_branches(tree: list[Row], least_s: float) -> list[Row]:
    """With the rows that hold them, however small, or the indents would lie."""
    kept: list[Row] = []
    for row in reversed(tree):
        if row.total_s >= least_s or (kept and row.depth < kept[-1].depth):
            kept.append(row)
    return kept[::-1]


def of_all(shown: Sequence[Row], rows: Sequence[Row]) -> str:
    return f"The largest {len(shown)} of {len(rows):,} rows." if len(shown) < len(rows) else ""


def table(columns: Sequence[str], rows: Sequence[Row], as_time: Callable[[float], str], detail: Detail) -> Table:
    """`columns` are a title, and then any of `phase`, `calls`, `total`, `self` and `device`."""

    def cell(row: Row, column: str) -> str:
        if column == "phase":
            return row.phase or ""
        if column == "calls":
            return "" if row.calls is None else f"{row.calls:,}"
        time = {"total": row.total_s, "self": row.self_s, "device": row.device_s}[column]
        return "" if time is None else as_time(time)

    # On a screen, tables that follow each other keep their columns in line.
    kept = [column for column in columns[1:] if not detail.page or any(cell(row, column) for row in rows)]
    return Table([columns[0], *kept], [_line(row, [cell(row, column) for column in kept]) for row in rows])


def _line(row: Row, cells: Sequence[str]) -> Line:
    if row.kind == "kernel":  # Its name ends in pages of template arguments.
        return Line(layout.shorten(row.name, _LONGEST_KERNEL), cells, literal=True)
    return Line(row_name(row), cells, depth=row.depth, literal=True, cut="end" if row.location else "middle")
