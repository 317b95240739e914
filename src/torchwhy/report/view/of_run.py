"""One run's page."""

import shlex

from ...model import Run
from ...model.units import duration, percent, setting
from .. import imported_text, text
from . import flame, hardware, of_proof, rows, series
from .blocks import SETTINGS, Line, Page, Piece, Section, Table, card, present


def page(run: Run) -> Page:
    name, *facts = text.headline(run)
    about = (" · ".join(filter(None, facts)), imported_text.origin(run) if run.imported else "")
    sections = [
        hardware.last_places(run),
        _time(run),
        hardware.device(run),
        hardware.ranks(run),
        of_proof.intervals(run.experiments, "What prove has measured"),
        series.step_times(run),
        flame.flames(run),
        *rows.profile(run),
        series.memory(run),
        series.utilisation(run),
        *rows.tables(run),
        _slowest(run),
        _settings(run),
    ]
    return Page(
        title=name,
        facts=[("", line) for line in about if line],
        verdict=list(filter(None, [text.verdict(run)])),
        cards=[card(text.with_total(finding), text.price(finding), run.code) for finding in run.findings],
        warnings=run.warnings,
        sections=present(sections),
    )


def _time(run: Run) -> Section:
    steady = run.steady if run.steady and (len(run.steady.phases) > 1 or not run.imported) else None
    phases, steps = (steady.phases, steady.steps) if steady else (run.phases, 1)
    # With the whole unknown, shares would mislead.
    whole_s = sum(phases.values()) if steady or (run.wall_s and len(phases) > 1) else None
    columns = ["Phase", "a step" if steady else "in all", *(["share"] if whole_s else [])]
    lines = [
        Line(phase, [duration(time / steps), percent(time / whole_s)], [Piece(phase, 0, time / max(phases.values()))])
        if whole_s
        else Line(phase, [duration(time / steps)])
        for phase, time in sorted(phases.items(), key=lambda item: -item[1])
        if time
    ]
    note = imported_text.extent(run) if run.imported else text.extent(run)
    return Section("Where the time goes", [Table(columns, lines)], note)


def _slowest(run: Run) -> Section:
    steps = sorted((step for step in run.slowest_steps if step.phases), key=lambda step: -sum(step.phases.values()))
    lines = [
        Line(f"step {step.step:,}, most in {max(step.phases, key=step.phases.__getitem__)}", [duration(total_s)])
        for step in steps
        for total_s in [sum(step.phases.values())]
    ]
    return Section("The slowest steps", [Table(["Step", "time"], lines)], folded=True)


def _settings(run: Run) -> Section:
    command = {"command": shlex.join(run.command)} if run.command else {}
    tables = [
        Table(
            [title, "value"],
            [
                Line(name, [setting(value) + " (assumed)" * (name in run.assumed)], literal=True)
                for name, value in sorted(values.items())
            ],
            figures=False,
        )
        for title, values in (("Work in a step", run.work), (SETTINGS, {**command, **run.settings}))
    ]
    return Section(SETTINGS, tables, folded=True)
