"""A run's time by phase."""

from collections.abc import Mapping

from ...model import Run, Window
from ...model.run import EVALUATION_PHASES
from ...model.units import counted, duration, percent
from ..blocks import Grid, Line, Piece, Section, Table
from .detail import Detail

_TITLE = "Where the time goes"
_SMALLEST_BAR = 0.01


def time(run: Run, detail: Detail) -> Section:
    if run.steady and (len(run.steady.phases) > 1 or not run.imported):
        table = _bars(run.steady.phases, run.steady.steps, "a step", detail)
    elif not run.imported or (run.wall_s and len(run.phases) > 1):
        table = _bars(run.phases, 1, "in all", detail)
    else:  # With the whole unknown, shares would mislead.
        phases = run.phases if detail.page or not run.steady else {}
        lines = [Line(phase, [duration(time)]) for phase, time in phases.items() if time]
        table = Table(["Phase", "in all"], lines, Grid([11, 9], head="none"))
    extent = _imported_extent(run) if run.imported else _recorded_extent(run)
    if not table:
        return Section(_TITLE, [extent])
    return Section(_TITLE, [table], extent, tight=not run.imported and not run.steady)


def _bars(phases: Mapping[str, float], steps: int, unit: str, detail: Detail) -> Table:
    total = sum(phases.values()) or 1.0
    ranked = sorted(phases.items(), key=lambda item: -item[1])
    small = {phase: time for phase, time in ranked if time < _SMALLEST_BAR * total}
    merged = small if len(small) > 1 and not detail.page else {}

    def cells(time: float) -> list[str]:
        return [duration(time / steps), percent(time / total)]

    lines = [
        Line(phase, cells(time), [Piece(phase, 0, time / ranked[0][1] if time else 0)])
        for phase, time in ranked
        if phase not in merged and (time or not detail.page)
    ]
    if merged:
        lines.append(Line(", ".join(merged), cells(sum(merged.values()))))
    return Table(["Phase", unit, "share"], lines, Grid([11, 10, 5], bar_width=30, head="none"))


def _recorded_extent(run: Run) -> str:
    steady, wall_s = run.steady, run.wall_s or 0.0
    if steady is None:
        return f"{duration(wall_s)} in all." if wall_s else ""
    inspected = [window for window in run.windows if window.inspected]
    apart = [window.phases() for window in run.windows if not (window.steps or window.inspected)]
    parts = {
        "start-up": run.phases.get("startup", 0.0),
        f"warm-up ({counted(steady.warmup_steps, 'step')})": steady.warmup_s,
        "training" if run.trains else "steps": steady.seconds,
        f"inspection ({counted(sum(one.steps for one in inspected), 'step')})": sum(map(Window.seconds, inspected)),
        "evaluation outside training": sum(one.get(phase, 0.0) for one in apart for phase in EVALUATION_PHASES),
        "shutdown": run.phases.get("shutdown", 0.0),
    }
    parts["the rest"] = wall_s - sum(parts.values())
    listed = ", ".join(f"{name} {duration(time)}" for name, time in parts.items() if time > 0.005 * wall_s)
    text = f"{duration(wall_s)} in all: {listed}."
    if "compile" in run.phases:
        text += f" Compiling took {duration(run.phases['compile'])} of that."
    if steady.step_s * steady.steps < 0.9 * steady.seconds:
        text += f" Without validation and the work between epochs, a step takes {duration(steady.step_s)}."
    if steady.untimed_steps:
        share, points = 1 - steady.untimed_steps / steady.steps, max(0.1, 100 * steady.margin)
        timed = "over 99%" if share > 0.99 else percent(share)
        text += f" Phases were timed in {timed} of the steps, so a share may be out by {points:.1f} points."
    return text


def _imported_extent(run: Run) -> str:
    if run.steady:
        unit = "Phases are per step. " if len(run.steady.phases) > 1 else ""
        took, whole = duration(run.steady.seconds), duration(run.wall_s or run.steady.seconds)
        of_whole = "" if took == whole else f", of {whole} in all"
        return f"{unit}{counted(run.steady.steps, 'step')} took {took}{of_whole}."
    if run.wall_s:
        return f"{duration(run.wall_s)} in all."
    if run.profiled_s:
        return f"{duration(run.profiled_s)} of CPU time in all, summed over threads."
    return "The report does not give the length of the run."
