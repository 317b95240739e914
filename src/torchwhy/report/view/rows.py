"""A run's rows, as a table for each kind."""

from collections.abc import Callable, Iterator, Sequence

from ...model import Row, Run
from ...model.units import duration
from .. import imported_text, layout, operators_text
from .blocks import Line, Section, Table

_MOST_ROWS = 100
_SMALLEST_BRANCH = 0.001
_LONGEST_KERNEL = 90
# Of another profiler's report, the first of these that it has is unfolded.
_TITLES = {
    "action": "Actions, each inside the one above it",
    "span": "Other spans",
    "callback": "Callbacks",
    "line": "Your lines, with the libraries that they call",
    "function": "Functions",
    "kernel": "Kernels on the GPU",
    "operator": "Operators",
    "module": "Modules",
}


def tables(run: Run) -> Iterator[Section]:
    kinds = [kind for kind in _TITLES if run.imported or kind not in ("operator", "module")]
    kinds = [kind for kind in kinds if any(row.kind == kind for row in run.rows)]
    for kind in kinds:
        rows = [row for row in run.rows if row.kind == kind]
        if kind in ("action", "module"):
            shown = _pruned(rows)
        else:
            shown = (rows if kind == "line" else imported_text.ranked(rows, run))[:_MOST_ROWS]
        table = _table(kind.capitalize(), shown, duration)
        yield Section(_TITLES[kind], [table], _of_all(shown, rows), folded=not run.imported or kind != kinds[0])


def profile(run: Run) -> Iterator[Section]:
    """What `--operators` adds to a recording. Unlike its other rows, these are for one step, and one phase."""
    operators, modules = (
        [row for row in run.rows if row.kind == kind and not run.imported] for kind in ("operator", "module")
    )
    shown = sorted(operators, key=lambda row: (-(row.device_s or 0.0), -(row.self_s or 0.0)))[:_MOST_ROWS]
    note = f"{operators_text.origin(run)} {_of_all(shown, operators)}".strip()
    yield Section("Operators, in each step", [_table("Operator", shown, operators_text.fine_duration, True)], note)
    passes = {phase: _pruned([row for row in modules if row.phase == phase]) for phase in ("forward", "backward")}
    trees = [_table(f"Module, {phase}", rows, operators_text.fine_duration) for phase, rows in passes.items()]
    yield Section("Modules, in each step", trees, _of_all([*passes["forward"], *passes["backward"]], modules))


def _pruned(tree: list[Row]) -> list[Row]:
    totals = sorted((row.total_s for row in tree), reverse=True)[:_MOST_ROWS] or [0.0]
    # Equal rows, as of a deep network's layers, can all make the cut.
    return imported_text.largest_branches(tree, max(totals[-1], _SMALLEST_BRANCH * totals[0]))[: 2 * _MOST_ROWS]


def _of_all(shown: Sequence[Row], rows: Sequence[Row]) -> str:
    return f"The largest {len(shown)} of {len(rows):,} rows." if len(shown) < len(rows) else ""


def _table(title: str, rows: Sequence[Row], as_time: Callable[[float], str], phases: bool = False) -> Table:
    def times(values: Iterator[float | None]) -> list[str]:
        return ["" if value is None else as_time(value) for value in values]

    columns = {
        "phase": [(row.phase or "") * phases for row in rows],
        "calls": ["" if row.calls is None else f"{row.calls:,}" for row in rows],
        "total": times(row.total_s for row in rows),
        "self": times(row.self_s for row in rows),
        "device": times(None if row.kind == "kernel" else row.device_s for row in rows),
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    lines = [
        Line(_name(row), cells, depth=row.depth, literal=True)
        for row, *cells in zip(rows, *columns.values(), strict=True)
    ]
    return Table([title, *columns], lines)


def _name(row: Row) -> str:
    # A kernel's name ends in pages of template arguments.
    return layout.shorten(row.name, _LONGEST_KERNEL) if row.kind == "kernel" else layout.row_name(row)
