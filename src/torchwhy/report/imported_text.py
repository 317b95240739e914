"""The body of a report on another profiler's figures: what they show, with the rows that matter."""

import re
from collections.abc import Iterator
from dataclasses import replace

from click import style

from ..model import DeviceTime, Row, Run
from ..model.units import counted, duration, percent
from . import layout

FORMATS = {
    "simple": "a SimpleProfiler report",
    "advanced": "an AdvancedProfiler report",
    "cprofile": "cProfile's figures",
    "operators": "an operator table",
    "trace": "a Kineto trace",
}
_SMALLEST_ROW = 0.01
_ROWS_ON_A_SCREEN = 6
_NAME_WIDTH = layout.WIDTH - 29
_OWNER = re.compile(r"\[(?:Strategy|_?\w+Loop)\]\w*\.|\[(?:Callback|Lightning\w+)\]|\{.*\}(?=\.\w+$)")


def origin(run: Run) -> str:
    release, rank = run.settings.get("lightning_release"), run.work.get("rank")
    parts = [
        f"Read as {FORMATS[run.format]}",
        str(run.work.get("stage", "")),
        f"Lightning {release}" if release else "",
        "" if rank is None else f"rank {rank}",
    ]
    return " · ".join(filter(None, parts))


def extent(run: Run) -> str:
    """What the figures above it are of."""
    if run.steady:
        unit = "Phases are per step. " if len(run.steady.phases) > 1 else ""
        took, whole = duration(run.steady.seconds), duration(run.wall_s or run.steady.seconds)
        return (
            f"{unit}{counted(run.steady.steps, 'step')} took {took}{'' if took == whole else f', of {whole} in all'}."
        )
    if run.wall_s:
        return f"{duration(run.wall_s)} in all."
    if run.profiled_s:
        return f"{duration(run.profiled_s)} of CPU time in all, summed over threads."
    return "The report does not give the length of the run."


def device_times(device: DeviceTime) -> Iterator[tuple[str, int, float]]:
    """Each has a name, a depth, and seconds."""
    yield "busy", 0, device.busy_s
    if device.copy_s:
        yield "copying", 1, device.copy_s
    if device.communication_s:
        yield "communicating", 1, device.communication_s
        yield "with no computation to hide it", 2, device.exposed_communication_s
    yield "idle", 0, device.idle_s
    if device.sync_s:
        calls = f" ({counted(device.sync_calls, 'call')} in all)" if device.sync_calls else ""
        yield f"the host waits for it{calls}", 0, device.sync_s


def device_lines(device: DeviceTime, steps: int | None) -> Iterator[str]:
    yield style("The GPU, in each step" if steps else "The GPU", bold=True)
    for name, depth, seconds in device_times(device):
        share = seconds / (device.busy_s + device.idle_s)
        yield f"{'  ' * depth + name:<42}{duration(seconds / (steps or 1)):>9} {percent(share):>4}"


def tables(run: Run, actions: bool, functions: bool) -> Iterator[str]:
    """All the rows that were asked for, and the largest of the rest."""
    rows = {kind: [row for row in run.rows if row.kind == kind] for kind in {row.kind for row in run.rows}}
    tree, own = rows.get("action", []), rows.get("span", [])
    if not actions:
        least_s = _SMALLEST_ROW * max((row.total_s for row in (*tree, *own)), default=0.0)
        tree = [replace(row, name=_OWNER.sub("", row.name)) for row in largest_branches(tree, least_s)]
        own = [row for row in own if row.total_s >= least_s]
    if not functions:
        rows["function"] = [row for row in rows.get("function", ()) if row.phase not in ("startup", "shutdown")]
    # A kernel's name ends in pages of template arguments.
    rows["kernel"] = [replace(row, name=layout.shorten(row.name, _NAME_WIDTH)) for row in rows.get("kernel", ())]
    yield from layout.table("Actions, each inside the one above it", tree)
    yield from layout.table("Other actions" if tree else "Actions", own)
    most = None if functions else _ROWS_ON_A_SCREEN
    for title, kind in (("Functions", "function"), ("Operators", "operator"), ("On the GPU", "kernel")):
        if functions or run.format != "trace" or kind == ("kernel" if run.device_time else "operator"):
            yield from layout.table(title, ranked(rows.get(kind, []), run)[:most])
    if functions:
        yield from layout.table("Modules", rows.get("module", []))


def largest_branches(tree: list[Row], least_s: float) -> list[Row]:
    """With the rows that hold them, however small, or the indents would lie."""
    kept: list[Row] = []
    for row in reversed(tree):
        if row.total_s >= least_s or (kept and row.depth < kept[-1].depth):
            kept.append(row)
    return kept[::-1]


def ranked(rows: list[Row], run: Run) -> list[Row]:
    """By self time, but for an excerpt, in which the callers are all there is."""
    by_self = run.format != "cprofile" or run.wall_s is not None
    return sorted(rows, key=lambda row: -(row.self_s if by_self and row.self_s is not None else row.total_s))
