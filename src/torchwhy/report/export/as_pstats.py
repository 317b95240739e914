"""The file that cProfile writes: a marshalled dict of each function's calls, own time, total time and callers."""

import marshal
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from ...model import Row, Run
from ..layout import printable
from . import stacks
from .stacks import Function


@dataclass
class _Figures:
    calls: int = 0
    own_s: float = 0.0
    total_s: float = 0.0
    callers: dict[Function, "_Figures"] = field(default_factory=lambda: defaultdict(_Figures))

    def add(self, calls: int, own_s: float, total_s: float) -> None:
        self.calls += calls
        self.own_s += own_s
        self.total_s += total_s

    def as_tuple(self) -> tuple[int, int, float, float]:
        return self.calls, self.calls, self.own_s, self.total_s


def render(run: Run) -> tuple[bytes, str]:
    entries, caveat = _from_rows(run) if run.imported else _from_stacks(run)
    if not entries:
        stacks.refuse(run, "gives no row's own time")
    stats = {
        _key(function): (*figures.as_tuple(), {_key(caller): by.as_tuple() for caller, by in figures.callers.items()})
        for function, figures in entries.items()
    }
    return marshal.dumps(stats), f"Open it with `python -m pstats` or snakeviz. {caveat}"


def _key(function: Function) -> tuple[str, int, str]:
    # pstats prints a function with no file as it does a built-in.
    return function.file or "~", function.line, function.name


def _from_stacks(run: Run) -> tuple[dict[Function, _Figures], str]:
    entries: dict[Function, _Figures] = defaultdict(_Figures)
    root = Function(f"all of {printable(run.name)}")  # Viewers draw one tree.
    for functions, seconds, hits in chain(*stacks.sampled(run).values()):
        path = (root, *functions)
        # A function that recurs in a stack, as a module's call does, has that time only once.
        for function in dict.fromkeys(path):
            entries[function].add(hits, seconds if function == path[-1] else 0.0, seconds)
        for caller, callee in dict.fromkeys(pairwise(path)):
            entries[callee].callers[caller].add(hits, seconds if (caller, callee) == path[-2:] else 0.0, seconds)
    return entries, "Calls were not counted, so ncalls is the number of samples."


def _from_rows(run: Run) -> tuple[dict[Function, _Figures], str]:
    entries: dict[Function, _Figures] = defaultdict(_Figures)
    for kind in ("function", "operator", "action"):
        for row in run.rows:
            if row.kind == kind and row.self_s is not None:
                entries[_function(row)].add(row.calls or 0, row.self_s, row.total_s)
        if entries:
            break
    return entries, f"It holds the report's {kind}s, without their callers."


def _function(row: Row) -> Function:
    at = replace(row, name=printable(row.name)).definition
    return Function(at.function, at.file, at.line) if at else Function(printable(row.name))
