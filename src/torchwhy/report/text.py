"""A run as text: the answer first, on one screen, and tables on request."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from click import style

from ..model import Finding, Row, Run
from ..model.run import EVALUATION_PHASES, MODEL_PHASES
from ..model.units import counted, duration, percent, setting
from . import hardware_text, imported_text, layout, operators_text
from .layout import paragraph, printable

_FINDINGS_ON_A_SCREEN = 3
_SMALLEST_BAR = 0.01
_BAR_WIDTH = 30
_MOST_OUTSIDE_THE_MODEL = 0.35


def render(run: Run, tables: Collection[str] = (), hint: str = "") -> str:
    """The text has colour codes, which `click.echo` and `click.unstyle` take out."""
    origin = paragraph(imported_text.origin(run)) if run.imported else []
    lines = [*layout.heading(headline(run)), *origin, "", *hardware_text.unfinished(run, "actions" in tables)]
    lines += [*paragraph(verdict(run)), ""]
    shown = run.findings if tables else run.findings[:_FINDINGS_ON_A_SCREEN]
    for number, finding in enumerate(shown, start=1):
        lines += layout.finding_lines(number, with_total(finding), price(finding))
    if rest := run.findings[len(shown) :]:
        lines += [*paragraph("Also: " + "; ".join(f"{one.title} ({price(one) or one.grade})" for one in rest)), ""]
    if run.imported:
        lines += _imported(run, tables)
        tables = {"settings"} & set(tables)
    else:
        lines += [*_phases(run), "", *operators_text.tables(run, "functions" in tables)]
    lines += ["", *hardware_text.render(run, "actions" in tables)]
    lines += ["", *layout.warning_lines(run.warnings), ""]
    for name, table in (("actions", _actions), ("functions", _functions), ("settings", _settings), ("brief", _brief)):
        if name in tables:
            lines += [*table(run), ""]
    if hint:
        lines.append(style(printable(hint), dim=True))
    return layout.page(lines)


def headline(run: Run) -> list[str]:
    parts = [run.name, counted(run.steps, "step") if run.steps else ""]
    if run.steady and run.steady.seconds:
        step_s = run.steady.seconds / run.steady.steps
        parts.append(f"{duration(step_s)} a step")
        if isinstance(batch_size := run.work.get("batch_size"), int):
            rate = batch_size * run.work.get("world_size", 1) / step_s
            parts.append(f"{rate:,.{0 if rate >= 10 else 2}f} samples/s")
    parts.append(counted(run.work.get("world_size", 1), "rank") if run.ranks else "")
    return [*parts, str(run.work.get("device", ""))]


def verdict(run: Run) -> str:
    measured = [finding for finding in run.findings if finding.grade != "suspected"]
    if measured and all(finding.step_cost_s for finding in measured):
        cost = sum(finding.step_cost_s or 0 for finding in measured)
        share = sum(finding.share or 0 for finding in measured)
        causes = "this cause" if len(measured) == 1 else f"{len(measured)} causes"
        return f"About {duration(cost)} of each step ({percent(share)}) goes to {causes}."
    if measured:
        cost = sum(finding.cost_s or 0 for finding in measured)
        return f"About {duration(cost)} of the run goes to what is measured below."
    if run.findings:
        subject = "This cause is" if len(run.findings) == 1 else "These causes are"
        return f"{subject} suspected: what a fix would gain was not measured."
    if run.imported:
        limit = "" if run.diagnosed else ", which has too little in it to rule one out"
        return f"No cause of slowness shows in this report{limit}."
    if not run.diagnosed or run.steady is None:
        return ""
    if not all(rank.complete for rank in run.ranks):
        return "No cause of slowness was found, but not every rank finished."
    waiting = min((rank.waiting_s / rank.step_s for rank in run.ranks if rank.waiting_s and rank.step_s), default=0.0)
    if waiting > _MOST_OUTSIDE_THE_MODEL:
        return f"No one cause stands out, but communication takes every rank at least {percent(waiting)} of the time."
    phases = {phase: time * run.steady.steps for phase, time in run.device_phases.items()} or run.steady.phases
    outside = {phase: time for phase, time in phases.items() if phase not in MODEL_PHASES + EVALUATION_PHASES}
    if (share := sum(outside.values()) / (run.steady.seconds or 1.0)) > _MOST_OUTSIDE_THE_MODEL:
        return f"No one cause stands out, but {percent(share)} of the time is spent outside the model."
    if run.limited_by == "host":
        return "No one cause stands out, but the GPU is often kept waiting: try larger batches, or torch.compile."
    return "No cause of slowness was found: this run looks healthy."


def with_total(finding: Finding) -> Finding:
    if finding.cost_s is None or finding.step_cost_s is None or finding.grade == "suspected":
        return finding
    return replace(finding, evidence=f"{finding.evidence} Over the run: {duration(finding.cost_s)}.")


def price(finding: Finding) -> str:
    bound = "up to " if finding.grade == "suspected" else ""
    if finding.step_cost_s is None:
        return f"{bound}{duration(finding.cost_s)}" if finding.cost_s else ""
    return f"{bound}{duration(finding.step_cost_s)} a step"


def _imported(run: Run, tables: Collection[str]) -> Iterator[str]:
    if run.steady and len(run.steady.phases) > 1:
        yield from _bars(run.steady.phases, run.steady.steps)
    elif run.wall_s and len(run.phases) > 1:
        yield from _bars(run.phases, 1)
    elif not run.steady:  # With the whole unknown, shares would mislead.
        yield from (f"{phase:<11}{duration(time):>9}" for phase, time in run.phases.items() if time)
    yield from ["", *paragraph(imported_text.extent(run)), ""]
    if run.device_time:
        yield from [*imported_text.device_lines(run.device_time, run.steps), ""]
    yield from imported_text.tables(run, "actions" in tables, "functions" in tables)


def _phases(run: Run) -> Iterator[str]:
    yield from [*_bars(run.steady.phases, run.steady.steps), ""] if run.steady else _bars(run.phases, 1)
    yield from paragraph(extent(run))


def extent(run: Run) -> str:
    steady = run.steady
    if steady is None:
        return f"{duration(run.wall_s)} in all." if run.wall_s else ""
    before, after = run.phases.get("startup", 0.0), run.phases.get("shutdown", 0.0)
    parts = {
        "start-up": before,
        f"warm-up ({counted(steady.warmup_steps, 'step')})": steady.warmup_s,
        "training": steady.seconds,
        "shutdown": after,
    }
    rest = (run.wall_s or 0) - sum(parts.values())
    parts["the rest"] = rest
    listed = ", ".join(f"{name} {duration(time)}" for name, time in parts.items() if time > 0.005 * (run.wall_s or 0))
    compiling = f" Compiling took {duration(run.phases['compile'])} of that." if "compile" in run.phases else ""
    alone = steady.step_s * steady.steps < 0.9 * steady.seconds
    step = f" Without validation and the work between epochs, a step takes {duration(steady.step_s)}." * alone
    return f"{duration(run.wall_s or 0)} in all: {listed}.{compiling}{step}"


def _bars(phases: Mapping[str, float], steps: int) -> Iterator[str]:
    total = sum(phases.values()) or 1.0
    ranked = sorted(phases.items(), key=lambda item: -item[1])
    small = [(phase, time) for phase, time in ranked if time < _SMALLEST_BAR * total]
    shown = [item for item in ranked if item not in small or len(small) == 1]
    for phase, time in shown:
        drawn = layout.bar(time / ranked[0][1] if time else 0, _BAR_WIDTH)
        yield f"{phase:<11}{style(drawn, fg='blue')} {duration(time / steps):>9} {percent(time / total):>4}"
    if len(small) > 1:
        time = sum(time for _, time in small)
        names = layout.shorten(", ".join(phase for phase, _ in small), 11 + _BAR_WIDTH)
        yield f"{names:<{11 + _BAR_WIDTH}} {duration(time / steps):>9} {percent(time / total):>4}"


def _of_kind(run: Run, kind: str) -> list[Row]:
    return [row for row in run.rows if row.kind == kind]


def _actions(run: Run) -> Iterator[str]:
    yield from layout.table("Callbacks", _of_kind(run, "callback"))
    yield from layout.table("Your own spans", _of_kind(run, "span"))
    yield from layout.table("Actions, each inside the one above it", _of_kind(run, "action"))


def _functions(run: Run) -> Iterator[str]:
    yield from layout.table("Your lines, with the libraries that they call", _of_kind(run, "line"))
    yield from layout.table("Functions", _of_kind(run, "function"))


def _brief(run: Run) -> Iterator[str]:
    """The rows that matter, for a report that nobody asked to be long."""
    least_s = _SMALLEST_BAR * (run.steady.seconds if run.steady else run.wall_s or 0.0)
    rows = tuple(row for row in run.rows if row.kind in ("span", "callback") or row.total_s >= least_s)
    functions = [row for row in rows if row.kind == "function" and (row.self_s or 0.0) >= least_s]
    short = replace(run, rows=(*(row for row in rows if row.kind != "function"), *functions))
    yield from _actions(short)
    yield from _functions(short)


def _settings(run: Run) -> Iterator[str]:
    for title, values in (("Work in a step", run.work), ("Settings", run.settings)):
        yield style(title, bold=True) if values else ""
        for name, value in sorted(values.items()):
            yield from paragraph(
                setting(value) + " (assumed)" * (name in run.assumed), f"{layout.shorten(printable(name), 35):<36}"
            )
        yield ""
