"""A recording's time by operator and by module, and how two recordings differ in it."""

from collections.abc import Iterator, Sequence

from click import style

from ..model import Comparison, Part, Row, Run
from ..model.units import counted, duration
from .layout import WIDTH, paragraph, printable, shorten_middle

_KINDS = ("operator", "module")
_OPERATORS_ON_A_SCREEN = 8
_MODULES_ON_A_SCREEN = 12
_CHANGES_ON_A_SCREEN = 5
_DEEPEST_INDENT = 12
_COLUMN = 10


def tables(run: Run, everything: bool) -> Iterator[str]:
    """Nothing, unless this is a recording made with `--operators`."""
    operators, modules = ([row for row in run.rows if row.kind == kind] for kind in _KINDS)
    if run.imported or not operators:
        return
    on_device = any(row.device_s is not None for row in operators)
    yield from _operators(operators, on_device, everything)
    yield from _modules(modules, on_device, everything)
    yield from [*paragraph(origin(run)), ""]


def origin(run: Run) -> str:
    steps, step_s = run.signs.get("operator_steps"), run.signs.get("operator_step_s")
    if isinstance(steps, int) and isinstance(step_s, float):
        aside_s = sum(window.seconds() for window in run.windows if window.set_aside and window.steps)
        return (
            f"Operators and modules are from {counted(steps, 'step')} under torch.profiler, which took "
            f"{duration(step_s)} each. The profiled stretch, {duration(aside_s)} in all, is left out of the timings."
        )
    return ""


def fine_duration(seconds: float | None) -> str:
    """Many an operator takes microseconds."""
    if seconds is None:
        return ""
    return f"{seconds * 1e6:.0f} µs" if 0 < abs(seconds) < 0.0000995 else duration(seconds)


def _line(name: str, cells: Sequence[str], depth: int = 0) -> str:
    width, indent = WIDTH - _COLUMN * len(cells), " " * min(depth, _DEEPEST_INDENT)
    name = indent + shorten_middle(printable(name), width - len(indent) - 1)
    return name.ljust(width) + "".join(cell.rjust(_COLUMN) for cell in cells)


def _rest(hidden: int, noun: str) -> list[str]:
    more = counted(hidden, f"smaller {noun}")
    return [style(f"and {more}, which --functions lists", dim=True) if hidden else "", ""]


def _operators(rows: Sequence[Row], on_device: bool, everything: bool) -> Iterator[str]:
    ranked = sorted(rows, key=lambda row: (-(row.device_s or 0.0), -(row.self_s or 0.0)))
    shown = ranked if everything else ranked[:_OPERATORS_ON_A_SCREEN]
    columns = 5 if on_device else 4
    yield style(_line("Operators, in each step", ("phase", "calls", "total", "self", "device")[:columns]), bold=True)
    for row in shown:
        cells = (
            row.phase or "",
            f"{row.calls:,}",
            fine_duration(row.total_s),
            fine_duration(row.self_s),
            fine_duration(row.device_s),
        )
        yield _line(row.name, cells[:columns])
    yield from _rest(len(ranked) - len(shown), "operator")


def _modules(rows: Sequence[Row], on_device: bool, everything: bool) -> Iterator[str]:
    passes: dict[str, dict[str | None, Row]] = {}
    for row in rows:
        passes.setdefault(row.name, {})[row.phase] = row
    if not passes:
        return

    def cost(row: Row) -> float:
        return (row.device_s or 0.0) if on_device else row.total_s

    # A module costs no less than one inside it, and the sort is stable, so none is shown without those that hold it.
    ranked = sorted(passes, key=lambda name: -sum(map(cost, passes[name].values())))
    shown = set(ranked if everything else ranked[:_MODULES_ON_A_SCREEN])
    title = f"Modules{', on the device' if on_device else ''}, with those inside them"
    yield style(_line(title, ("calls", "forward", "backward")), bold=True)
    for name, both in passes.items():
        if name in shown:
            row = next(iter(both.values()))
            times = [fine_duration(cost(both[phase])) if phase in both else "" for phase in ("forward", "backward")]
            yield _line(name.rpartition(".")[2], (f"{row.calls:,}" if row.calls else "", *times), row.depth)
    yield from _rest(len(passes) - len(shown), "module")


def changes(comparison: Comparison, everything: bool) -> Iterator[str]:
    """Nothing, unless both sides are recordings and one of them was made with `--operators`."""
    runs = {"BASE": comparison.base, "NEW": comparison.new}
    profiles = {label: [row for row in run.rows if row.kind == "operator"] for label, run in runs.items()}
    if any(run.imported for run in runs.values()) or not any(profiles.values()):
        return
    if lacking := [label for label, rows in profiles.items() if not rows]:
        yield from [*paragraph(f"To compare operators and modules, record {lacking[0]} with --operators too."), ""]
        return
    where = "device" if all(rows[0].device_s is not None for rows in profiles.values()) else "own"
    for kind in _KINDS:
        parts = [part for part in comparison.rows if part.kind == kind]
        if parts:
            title = f"{kind.capitalize()}s, by {where} time under torch.profiler"
            yield style(_line(title, ("BASE", "NEW", "gap")), bold=True)
            yield from [*map(_change, parts if everything else parts[:_CHANGES_ON_A_SCREEN]), ""]


def _change(part: Part) -> str:
    gap_s = part.gap_s or 0.0
    sides = (fine_duration(seconds) if seconds else "none" for seconds in (part.base_s, part.new_s))
    # A module's path differs from the next one's at its end.
    name, width = part.name, WIDTH - 3 * _COLUMN - 1
    name = f"…{name[1 - width :]}" if part.kind == "module" and len(name) > width else name
    return _line(name, (*sides, f"{'-' if gap_s < 0 else '+'}{fine_duration(abs(gap_s))}"))
