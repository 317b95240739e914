"""One run's page."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from ...model import PHASES, Rank, Row, Run
from ...model.units import counted, duration, percent, setting
from .. import imported_text, layout, text
from . import flame, of_proof, series
from .blocks import SETTINGS, Line, Page, Piece, Section, Table, card, present

_MOST_ROWS = 100
_MOST_RANKS = 64
_LONGEST_KERNEL = 90
_SMALLEST_ACTION = 0.001
# The title for each kind of row. Those that another profiler's report is mostly made of come first.
_ROW_KINDS = {
    "action": "Actions, each inside the one above it",
    "span": "Other spans",
    "callback": "Callbacks",
    "line": "Your lines, with the libraries that they call",
    "function": "Functions",
    "kernel": "Kernels on the GPU",
    "operator": "Operators",
    "module": "Modules",
}


def page(run: Run) -> Page:
    name, *facts = text.headline(run)
    about = (" · ".join(filter(None, facts)), imported_text.origin(run) if run.imported else "")
    sections = [_time(run), _device(run), of_proof.intervals(run.experiments, "What prove has measured")]
    sections += [series.step_times(run), flame.flames(run), _ranks(run.ranks), series.memory(run)]
    sections += [series.utilisation(run), *_rows(run), _slowest(run), _settings(run)]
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
    note = imported_text.extent(run) if run.imported else text.extent(run)
    return Section("Where the time goes", [Table(columns, _phase_lines(phases, steps, whole_s))], note)


def _phase_lines(phases: Mapping[str, float], steps: int, whole_s: float | None) -> list[Line]:
    longest = max(phases.values(), default=0.0)
    return [
        Line(phase, [duration(time / steps), percent(time / whole_s)], [Piece(phase, 0, time / longest)])
        if whole_s
        else Line(phase, [duration(time / steps)])
        for phase, time in sorted(phases.items(), key=lambda item: -item[1])
        if time
    ]


def _device(run: Run) -> Section:
    if device := run.device_time:
        whole_s = device.busy_s + device.idle_s or 1.0
        lines = [
            Line(name, [duration(time / (run.steps or 1)), percent(share)], [Piece("level", 0, share)], depth)
            for name, depth, time in imported_text.device_times(device)
            for share in [time / whole_s]
        ]
        return Section("The GPU", [Table(["", "a step" if run.steps else "in all", "share"], lines)])
    lines = _phase_lines(run.device_phases, 1, sum(run.device_phases.values()))
    note = f"The {run.limited_by} sets the pace." if run.limited_by else ""
    return Section("On the device", [Table(["Phase", "a step", "share"], lines)], note)


def _ranks(ranks: Sequence[Rank]) -> Section:
    # The ranks that hold the others up are those that stopped, and those that wait least.
    shown = sorted(ranks, key=lambda rank: (rank.complete, rank.waiting_s or 0.0))[:_MOST_RANKS]
    shown.sort(key=lambda rank: rank.rank)
    totals = {phase: sum(rank.phases.get(phase, 0.0) for rank in shown) for phase in PHASES}
    phases = [phase for phase, seconds in totals.items() if seconds > 0.002 * sum(totals.values())]
    longest = max((sum(rank.phases.values()) for rank in shown), default=0.0) or 1.0
    lines = []
    for rank in shown:
        times = [rank.phases.get(phase, 0.0) for phase in phases]
        bar = [
            Piece(phase, (end - time) / longest, time / longest, f"{phase} {duration(time)}")
            for phase, time, end in zip(phases, times, accumulate(times), strict=True)
            if time
        ]
        bar += [Piece("waiting", 0, rank.waiting_s / longest, "waiting")] if rank.waiting_s else []
        lines.append(Line(_rank_name(rank, ranks), [_known(rank.step_s), _known(rank.waiting_s)], bar))
    largest = sorted(phases, key=lambda phase: -totals[phase])[:4]
    by_phase = [Line(f"rank {rank.rank}", [_known(rank.phases.get(phase)) for phase in largest]) for rank in shown]
    notes = ["Waiting for other ranks is a part of the phases. A rank that waits much less holds the others up."]
    notes += [f"These are the {len(shown)} of {len(ranks):,} ranks that wait least."] * (len(shown) < len(ranks))
    notes += [_stopped(rank) for rank in shown if not rank.complete]
    legend = [*phases, *["waiting"] * any(rank.waiting_s for rank in shown)]
    tables = [Table(["Rank", "a step", "waiting"], lines, legend=legend), Table(["In a step", *largest], by_phase)]
    return Section("Ranks side by side", tables, " ".join(notes))


def _rank_name(rank: Rank, ranks: Sequence[Rank]) -> str:
    several_hosts = any(other.host != rank.host for other in ranks)
    return f"rank {rank.rank} on {rank.host}" if several_hosts else f"rank {rank.rank}"


def _stopped(rank: Rank) -> str:
    last = [rank.last_seen, layout.place(rank.last_location) if rank.last_location else None]
    seen = f" Last seen: {', '.join(filter(None, last))}." if any(last) else ""
    return f"Rank {rank.rank} has no end, after {counted(rank.steps, 'step')}.{seen}"


def _known(seconds: float | None) -> str:
    return "unknown" if seconds is None else duration(seconds)


def _rows(run: Run) -> Iterator[Section]:
    unfold = run.imported  # Its rows are all that it has.
    for kind, title in _ROW_KINDS.items():
        rows = [row for row in run.rows if row.kind == kind]
        if kind in ("action", "module"):
            totals = sorted((row.total_s for row in rows), reverse=True)[:_MOST_ROWS] or [0.0]
            shown = imported_text.largest_branches(rows, max(totals[-1], _SMALLEST_ACTION * totals[0]))[
                : 3 * _MOST_ROWS
            ]
        else:
            shown = (rows if kind == "line" else imported_text.ranked(rows, run))[:_MOST_ROWS]
        if shown:
            note = f"The largest {len(shown)} of {len(rows):,} rows." if len(shown) < len(rows) else ""
            yield Section(title, [_row_table(kind, shown)], note, folded=not unfold)
            unfold = False


def _row_table(kind: str, rows: Sequence[Row]) -> Table:
    def times(values: Iterator[float | None]) -> list[str]:
        return ["" if value is None else duration(value) for value in values]

    columns = {
        "calls": ["" if row.calls is None else f"{row.calls:,}" for row in rows],
        "total": times(row.total_s for row in rows),
        "self": times(row.self_s for row in rows),
        "device": times(None if kind == "kernel" else row.device_s for row in rows),
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    lines = [
        Line(_row_name(row), cells, depth=row.depth, literal=True)
        for row, *cells in zip(rows, *columns.values(), strict=True)
    ]
    return Table([kind.capitalize(), *columns], lines)


def _row_name(row: Row) -> str:
    # A kernel's name ends in pages of template arguments.
    return layout.shorten(row.name, _LONGEST_KERNEL) if row.kind == "kernel" else layout.row_name(row)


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
