"""The lines that take the time."""

from dataclasses import replace

from ...model import Hot, Opportunity, Run
from ...model.units import counted, duration, percent
from ..blocks import Grid, Line, Section, Table
from .cards import place
from .detail import Detail

_LINES_WITH_PHASES = 15
_FEWEST = 3
_ROOM = 60
_LEAST_SHARE = 0.03
_LARGE_REST = 0.1
_WORTH_A_NOTE = 0.2
_ENOUGH_SAMPLES = 100


def section(run: Run, detail: Detail) -> Section:
    if run.imported:  # Its own table of functions says the same.
        return Section("")
    brief = bool(run.slowdowns) and not detail.page
    entries = list(run.hottest) if detail.page else _on_a_screen(run, brief)
    title = "The hottest lines" if run.steady or run.attached else "The hottest lines, after imports"
    title = "Other hot lines" if brief else title
    columns = ["Line", "a step", "share"] if run.steady else ["Line", "share"]
    is_led_in = run.diagnosed and (detail.page or not run.findings)
    grid = Grid([64, 10, 6] if run.steady else [74, 6], head="none" if run.steady and is_led_in else "columns")
    table = Table(columns, [_line(one, run, brief) for one in entries], grid, _doubt(run))
    return Section(title, [table] if table else [])


def worth_trying(run: Run, detail: Detail) -> Section:
    shown = run.opportunities if detail.page or not run.findings else ()
    lines = [
        Line(place(one.location) if one.location else one.title, [duration(one.at_stake_s)], note=_cure(one))
        for one in shown[: None if detail.page else _FEWEST]
    ]
    table = Table(["Change", "at stake"], lines, Grid([64, 10]))
    return Section("Worth trying", [table] if table else [])


def _cure(opportunity: Opportunity) -> str:
    return opportunity.title if opportunity.location else ""


def _on_a_screen(run: Run, brief: bool) -> list[Hot]:
    if brief:
        others = [one for one in run.other_hottest if one.share >= _LARGE_REST or not _named(one, run)]
        return [one for one in others if one.share >= _LEAST_SHARE][:_FEWEST]
    entries = [one for one in run.hottest if one.share >= _LEAST_SHARE] or list(run.hottest)
    # An entry takes two lines, and a phase one.
    room = (_LINES_WITH_PHASES - len(run.steady.phases if run.steady else ())) // 2
    return entries[: max(_FEWEST + 1, room)]


def _named(entry: Hot, run: Run) -> bool:
    places = {(one.location.file, one.location.line) for one in run.findings if one.location}
    return entry.location is not None and (entry.location.file, entry.location.line) in places


def _line(entry: Hot, run: Run, brief: bool) -> Line:
    cells = [*([] if entry.step_s is None else [duration(entry.step_s)]), percent(entry.share)]
    at = entry.location
    if at is None:
        return Line(entry.doing, cells)
    # A library's source is not recorded, so its line says nothing without the note.
    note = entry.rarely if brief and at.source and entry.share < _WORTH_A_NOTE else entry.doing
    if not note and sum(one.location == at for one in run.hottest) > 1:  # As when it also calls backward().
        note = entry.doing
    if brief and _named(entry, run) and entry not in run.hottest:
        note = "; ".join(filter(None, ["the rest of this line, beyond its finding", note]))
    what = at.source or f"in {_innermost(at.function)}"
    if not at.source and len(place(at) + what) > _ROOM:  # The note names the package too.
        at = replace(at, module="")
    return Line(f"{place(at)}   {what}", cells, literal=True, note=note)


def _innermost(function: str) -> str:
    return function.rpartition(".<locals>.")[2]


def _doubt(run: Run) -> str:
    if run.limited_by == "device":  # Its lines are timed.
        return ""
    periods = [run.stacks.get("steady", ())] if run.steady else run.stacks.values()
    hits = sum(sample.hits for samples in periods for sample in samples)
    return f"From only {counted(hits, 'sample')}, so the split by line is rough." if 0 < hits < _ENOUGH_SAMPLES else ""
