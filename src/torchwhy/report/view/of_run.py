"""One run's report."""

import shlex

from ...model import Run
from ...model.run import UNTIMED
from ...model.units import duration, setting
from ..blocks import Block, Grid, Line, Page, Section, Table, Warnings
from . import flame, hardware, hottest, live, of_proof, operators, phases, rows, series, stages, summary
from .detail import Detail


def page(run: Run, detail: Detail) -> Page:
    sections: list[Block] = [
        hottest.section(run, detail),
        hottest.worth_trying(run, detail),
        phases.time(run, detail),
        hardware.traced_device(run),
        *operators.sections(run, detail),
        hardware.timed_device(run, detail),
        hardware.ranks(run, detail),
    ]
    answer, places, warnings = summary.answer(run, detail), hardware.last_places(run, detail), Warnings(run.warnings)
    answer = [live.change(run), stages.section(run, detail), *answer, live.stall(run, detail)]
    tables, settings = list(rows.sections(run, detail)), _settings(run, detail)
    if detail.page:
        proven = of_proof.intervals("What prove has measured", run.experiments)
        drawings = [proven, series.step_times(run), flame.flames(run), series.memory(run), series.utilisation(run)]
        blocks = [*answer, warnings, places, *sections, *drawings, *tables, _slowest_steps(run), settings]
    elif run.imported:  # Its tables are the body of the report, and not an appendix.
        blocks = [places, *answer, *sections, *tables, warnings, settings]
    else:
        blocks = [places, *answer, *sections, warnings, *tables, settings]
    return Page(run.name, blocks, summary.facts(run), summary.origin(run))


def live_page(run: Run, status: str) -> Page:
    """For `watch`, whose screen may cut the end off."""
    detail = Detail(page=False)
    findings = [*summary.answer(run, detail), live.stall(run, detail)] if run.findings else []
    time = phases.time(run, detail)._replace(note="")
    blocks: list[Block] = [live.trends(run), time, hardware.timed_device(run, detail), hardware.ranks(run, detail)]
    blocks = [*findings, *blocks] if run.stalls else [*blocks, *findings]
    return Page(run.name, [*blocks, hottest.section(run, detail)], summary.facts(run), status)


def _slowest_steps(run: Run) -> Section:
    lines = []
    for step in sorted(run.slowest_steps, key=lambda step: -sum(step.phases.values())):
        if step.phases:
            largest = max(step.phases, key=step.phases.__getitem__)
            where = "not timed by phase" if largest == UNTIMED else f"most in {largest}"
            lines.append(Line(f"step {step.step:,}, {where}", [duration(sum(step.phases.values()))]))
    title = "The slowest steps" + (", on the host" if run.device_phases else "")
    return Section(title, [Table(["Step", "time"], lines)], folded=True)


def _settings(run: Run, detail: Detail) -> Section:
    if not detail.page and "settings" not in detail.tables:
        return Section("")
    command = {"command": shlex.join(run.command)} if run.command and detail.page else {}
    tables = []
    for title, values in (("Work in a step", run.work), ("Settings", {**command, **run.settings})):
        lines = [
            Line(name, [f"{setting(value)} (assumed)" if name in run.assumed else setting(value)], literal=True)
            for name, value in sorted(values.items())
        ]
        tables.append(Table([title, "value"], lines, Grid([36], title), figures=False))
    return Section("Settings", tables, folded=True, essential=True)
