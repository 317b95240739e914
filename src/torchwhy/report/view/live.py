"""The sections on a job as it runs: where it stands still, how it has changed, and its memory."""

from collections.abc import Callable, Sequence

from ...model import Run
from ...model.rank import numbered
from ...model.recent import Recent
from ...model.stall import Place
from ...model.units import counted, duration, percent, size
from ...probe.schema import Counter, Work
from ..blocks import Card, Grid, Line, Section, Table, Verdict
from .cards import place, quote
from .detail import Detail

_PLACES_ON_A_SCREEN = 8
_PLACES_ON_A_PAGE = 64
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 40
_MEMORIES = (("memory", Counter.MEMORY_BYTES), ("GPU memory", Counter.DEVICE_MEMORY_BYTES))


def stall(run: Run, detail: Detail) -> Section:
    places = run.worst_stall.places if run.worst_stall else ()
    wanted = [one for one in places if detail.page or detail.tables or not one.in_background]
    shown = wanted[: detail.most("functions", _PLACES_ON_A_SCREEN, _PLACES_ON_A_PAGE)]
    hidden = len(places) - len(shown)
    more = detail.more(hidden, counted(hidden, "more stack"), "--all")
    return Section("Where each thread stood", [*(_card(one, run) for one in shown), more], tight=True)


def _card(one: Place, run: Run) -> Card:
    callers = f"called from {', '.join(map(place, one.callers))}" if one.callers else ""
    return Card(f"{one.who[:1].upper()}{one.who[1:]}: {one.doing}", quote(one.location, run.code), callers)


def change(run: Run) -> Section:
    if (recent := run.recent) is None:
        return Section("")
    if not recent.before_s:
        return Section("Since before", ["This is the whole run, so there is nothing earlier to compare it with."])
    new = [finding.title for finding in run.findings if finding.cause in recent.new_causes]
    sentences = [f"This is the last {duration(run.wall_s or 0.0)}.", _pace(recent)]
    sentences += [f"{change}." for change in recent.changed[:3]]
    if new:
        sentences.append(f"New since then: {'; '.join(new)}.")
    lines = [
        Line(f"{one.phase}   {place(one.location)}   {one.location.source}" if one.location else one.phase, cells)
        for one in recent.shifts
        for cells in [[duration(one.before_s), duration(one.step_s)]]
    ]
    table = Table(["Phase", "before", "now"], lines, Grid([58, 11, 11], "What changed, in a step"))
    return Section("Since before", [Verdict([sentences]), table])


def _pace(recent: Recent) -> str:
    if not (recent.step_s and recent.before_step_s):
        return "There are too few steps in it, or before it, to compare."
    times = f"A step takes {duration(recent.step_s)}, against {duration(recent.before_step_s)} before"
    if recent.verdict == "inconclusive":
        return f"{times}, which is within the noise."
    ratio = max(recent.step_s / recent.before_step_s, recent.before_step_s / recent.step_s)
    return f"{times}: {ratio:.2f}× {recent.verdict}."


def trends(run: Run) -> Section:
    """For `watch`: the latest figure of each, after its course."""
    windows = [window for window in run.windows if window.steps and not (window.unfinished or window.set_aside)]
    times = [window.seconds("step") / window.steps for window in windows]
    series: list[tuple[str, list[float], Callable[[float], str]]] = [("step time", times, duration)]
    for name, counter in _MEMORIES:
        series.append((name, [window.counters[counter] for window in windows if counter in window.counters], size))
    lines = [Line(f"{name:<11}{_course(values)}", [label(values[-1])]) for name, values, label in series if values]
    return Section("Now", [Table(["", "now"], lines, Grid([11 + _MOST_BARS, 11], head="none"))])


def line(run: Run) -> str:
    """For `watch` without a terminal."""
    parts = [] if run.steps is None else [f"step {run.steps_before + run.steps:,}"]
    if steady := run.steady:
        ranked = sorted(steady.phases.items(), key=lambda item: -item[1])[:3]
        parts.append(f"{duration(steady.seconds / steady.steps)} a step")
        parts.append(", ".join(f"{phase} {percent(time / (steady.seconds or 1.0))}" for phase, time in ranked))
    counters = next((window.counters for window in reversed(run.windows) if window.counters), {})
    parts += [f"{name} {size(counters[counter])}" for name, counter in _MEMORIES if counter in counters]
    if run.ranks:
        late = f", {numbered(sorted(run.lateness.ranks))} late" if run.lateness and run.lateness.ranks else ""
        parts.append(f"rank {run.work[Work.RANK]} of {len(run.ranks):,}{late}")
    return " | ".join(parts)


def _course(values: Sequence[float]) -> str:
    values = values[-_MOST_BARS:]
    return "".join(_BARS[round((len(_BARS) - 1) * value / (max(values) or 1.0))] for value in values)
