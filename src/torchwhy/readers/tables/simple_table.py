"""Lightning's SimpleProfiler, in its four layouts."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from ...model import Row, Run
from ...probe.schema import Scope
from .. import limits
from ..action_roles import STAGE_PHASES, hook_of, role_of, stage_of
from .action_tree import ActionTree
from .table import NUMBER, Table

HEADER = re.compile(r"Action[ |]+Mean duration ?\(s\)[ |]*(N)?")
_CELL = re.compile(rf"(?:{NUMBER})(?: ?%)?|[-_]")
# Figures have five significant digits, and people round them further.
_AGREE = 0.02
_ROUNDING = 1e-4
_KEPT = {"VALIDATE": "validation, which hold a fit's validation too,", "TEST": "the test", "PREDICT": "prediction"}
_IDLE_HOOK = 0.05
_ONCE_A_STAGE = ("setup", "teardown", "on_fit_start", "on_train_start", "configure_optimizers")

_Figure = float | None


def whole_row(header: str | None) -> re.Pattern[str]:
    """What a row has under this header, from the start of its name. With none, it is today's layout."""
    header = header or "| Action | Mean duration (s) | Num calls | Total time (s) | Percentage % |"
    found = HEADER.search(header)
    left = r"\| [^ |].*" if found and header[: found.start()].endswith("| ") and header.endswith("|") else r"[^ |] ?"
    figures = rf"(?:\| ?(?:{_CELL.pattern}) ?){{{4 if found and found[1] else 2}}}"
    return re.compile(left + figures + (r"\|$" if header.endswith("|") else "$"))


class SimpleTable(Table):
    KIND = "SimpleProfiler"

    def __init__(self, extended: bool, separator: str = "|") -> None:
        super().__init__()
        self.extended, self._separator = extended, separator
        self.by_name: dict[str, Row] = {}
        self.all_calls: int | None = None
        self._rows_end_in_bar = False

    @classmethod
    def from_row(cls, line: str) -> "SimpleTable | None":
        """A table whose header was left out, if this can only be one of its rows."""
        if line.count("|") < 4:
            return None
        table = cls(extended=True)
        table.fewest_rows = 2  # One alone is being quoted.
        found = table.add(line) and table.rows and role_of(table.rows[0].name)
        return table if found else None

    def _name_and_figures(self, line: str, wanted: int) -> tuple[str, list[str]]:
        """Cells are taken from the right, as a callback's name can hold any character."""
        cells = line.strip(" |").replace(" %", "%").split(self._separator)
        figures: list[str] = []
        while len(cells) > 1 and len(figures) < wanted and _CELL.fullmatch(cells[-1].strip()):
            figures.insert(0, cells.pop().strip().rstrip("%"))
        return self._separator.join(cells).strip(), figures

    def add(self, line: str) -> bool:
        wanted = 4 if self.extended else 2
        name, figures = self._name_and_figures(line, wanted)
        if not figures or not name.strip("-: |") or (len(figures) < wanted and self._separator == " "):
            return False
        closed = line.endswith("|")
        if not closed and (len(figures) < wanted or self._rows_end_in_bar):
            figures.pop()  # The line was cut, perhaps in the middle of this figure.
        self._rows_end_in_bar |= closed
        numbers = [float(figure) if figure[0].isdigit() else None for figure in figures] + [None] * wanted
        taken = self._add_extended(name, *numbers[:4]) if self.extended else self._add_short(name, *numbers[:2])
        if taken and len(figures) < wanted:
            self.shortened += 1
        elif not taken and name not in self.by_name and role_of(name):
            self.unread += 1
        return taken

    def _add_extended(self, name: str, mean: _Figure, calls: _Figure, total: _Figure, share: _Figure) -> bool:
        if name == "Total" and mean is None:
            if total is not None and total < limits.SECONDS and not self.rows:
                self.total_s, self.all_calls = total, None if calls is None else int(calls)
            return True
        if mean is None or calls is None or not calls.is_integer():
            return False
        total = mean * calls if total is None else total
        if not math.isclose(mean, total / max(calls, 1), rel_tol=_AGREE, abs_tol=1e-3 if mean < 0.1 else 0):
            return False
        if share and not self.rows and total / share * 100 < limits.SECONDS:
            self.implied_total_s = total / share * 100
        return self._keep(name, int(calls), total)

    def _add_short(self, name: str, mean: _Figure, total: _Figure) -> bool:
        if mean is None or total is None or total < (1 - _AGREE) * mean:
            return False
        return self._keep(name, round(total / mean) if mean and total / mean < 1e15 else None, total)

    def _keep(self, name: str, calls: int | None, total: float) -> bool:
        """A name that comes again is someone quoting its row or, with other figures, the start of another table."""
        row = Row("action", name, calls, total, None)
        if name not in self.by_name and total < limits.SECONDS:
            self.by_name[name] = row
            self.rows.append(row)
        return self.by_name.get(name) == row

    def _without_rows(self) -> Table:
        return SimpleTable(self.extended, self._separator)

    def _can_come_next(self, row: Row) -> bool:
        return role_of(row.name) is not None and (not self.extended or super()._can_come_next(row))

    @property
    def wall_s(self) -> float | None:
        return self.implied_total_s if self.total_s is None else self.total_s


def simple_run(table: SimpleTable, earlier: SimpleTable | None) -> Run:
    """The profiler never resets, so a report also holds every stage before it. Those are taken out."""
    earlier = earlier if earlier and _continues(earlier, table) else None
    rows, wall_s, stage = table.rows, table.wall_s, table.heading.stage
    notes, lost_row_s = [], 0.0
    if _is_cut_short(table):
        notes.append("The table is cut short. The time of its missing rows stays in the rows that hold them.")
        # An extended table is sorted, so a row that it lost is no larger than any that it kept.
        lost_row_s = min(row.total_s for row in table.rows) if table.extended else math.inf
    if earlier:
        rows = list(_rows_since(earlier, table))
        wall_s = max(0.0, wall_s - earlier.wall_s) if wall_s and earlier.wall_s else None
        notes.append("This table repeats the report before it, whose times have been taken out.")
    if stage in STAGE_PHASES and {stage_of(row.name) for row in rows} - {stage, None}:
        rows = [row for row in rows if _is_named_for(stage, row)]
        wall_s = wall_s if earlier else None
        notes.append(
            f"This {stage} table also holds an earlier stage, whose report is missing or cut short. "
            f"Only the rows that are named for {_KEPT[stage]} are kept."
        )
    run = ActionTree(rows, wall_s, stage, lost_row_s=lost_row_s).as_run("simple")
    return replace(run, warnings=(*notes, *run.warnings))


def _is_cut_short(table: SimpleTable) -> bool:
    if table.all_calls:
        return table.all_calls > sum(row.calls or 0 for row in table.rows)
    # Every whole table has hooks that run once, and do next to nothing.
    scopes = [(role.scope, row.total_s) for row in table.rows if (role := role_of(row.name))]
    idle_s = _IDLE_HOOK * max((row.total_s for row in table.rows), default=0.0)
    return bool(scopes) and not any(
        scope in (Scope.STARTUP, Scope.SHUTDOWN) and time <= idle_s for scope, time in scopes
    )


def _continues(earlier: SimpleTable, later: SimpleTable) -> bool:
    pairs = [(earlier.by_name[row.name], row) for row in later.rows if row.name in earlier.by_name]
    if any(new.total_s < (1 - _ROUNDING) * old.total_s for old, new in pairs):
        return False
    repeated = earlier.heading.stage != later.heading.stage and any(old == new for old, new in pairs)
    set_up_again = any(hook_of(old.name) in _ONCE_A_STAGE and (new.calls or 0) > (old.calls or 0) for old, new in pairs)
    return repeated or set_up_again


def _rows_since(earlier: SimpleTable, later: SimpleTable) -> Iterator[Row]:
    stage = later.heading.stage
    # A row that the earlier report lost may hold that report's time.
    trusts_new_rows = stage not in STAGE_PHASES or not _is_cut_short(earlier)
    for row in later.rows:
        old = earlier.by_name.get(row.name)
        if old is None and (trusts_new_rows or _is_named_for(stage, row)):
            yield row
        elif old is not None and row != old:
            calls = row.calls - old.calls if row.calls and old.calls and row.calls > old.calls else None
            yield replace(row, calls=calls, total_s=max(0.0, row.total_s - old.total_s))


def _is_named_for(stage: str, row: Row) -> bool:
    word = "val" if stage == "VALIDATE" else stage
    return re.search(rf"(^|[_.]){word}", hook_of(row.name), re.IGNORECASE) is not None
