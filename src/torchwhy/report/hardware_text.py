"""The parts of a text report that are about ranks and GPUs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from click import style

from ..model import Comparison, Location, Rank, Run
from ..model.rank import numbered
from ..model.units import duration, percent, size
from . import layout
from .layout import paragraph, printable

_RANKS_ON_A_SCREEN = 8
_PLACES_ON_A_SCREEN = 6
_WORTH_SAYING_S = 3.0


def render(run: Run, everything: bool) -> list[str]:
    return [*_device_table(run), *paragraph(limit(run)), "", *_rank_table(run, everything), *paragraph(whose(run))]


def unfinished(run: Run, everything: bool) -> list[str]:
    lines, places = [], list(last_places(run))
    for text, location in places if everything else places[:_PLACES_ON_A_SCREEN]:
        lines += paragraph(text, indent="   ")
        if location:
            quoted = f"   {layout.place(location)}   {printable(location.source)}".rstrip()
            lines.append(style(layout.shorten(quoted, layout.WIDTH), fg="cyan"))
    if places[_PLACES_ON_A_SCREEN:] and not everything:
        lines.append(f"and {len(places) - _PLACES_ON_A_SCREEN} more places, which --all lists")
    return [*lines, ""]


def _device_table(run: Run) -> Iterator[str]:
    if not run.device_phases or run.steady is None:
        return
    yield style(f"{'Each step':<14}{'host':>11}{'device':>11}{'caught up':>15}", bold=True)
    least_s = 0.01 * run.steady.seconds / run.steady.steps
    for phase, device_s in run.device_phases.items():
        host_s, idle_s = run.steady.phases.get(phase, 0.0) / run.steady.steps, run.device_idle.get(phase)
        if max(host_s, device_s) >= least_s:
            idle = "" if idle_s is None else duration(idle_s)
            yield f"{phase:<14}{duration(host_s):>11}{duration(device_s):>11}{idle:>15}"


def limit(run: Run) -> str:
    if run.limited_by is None or run.steady is None:
        return ""
    idle = percent(min(1.0, sum(run.device_idle.values()) / (run.steady.step_s or 1.0)))
    text = f"The {run.limited_by} limits the step. The device had caught up for {idle} of it."
    if run.device_utilisation is not None:
        text += f" Utilisation: {percent(run.device_utilisation)}."
    if peak := max((window.counters.get("device_peak_bytes", 0) for window in run.windows), default=0):
        text += f" Peak memory: {size(peak)}."
    return text


def _rank_table(run: Run, everything: bool) -> Iterator[str]:
    if not any(rank.step_s for rank in run.ranks):
        return
    shown: Sequence[Rank] = run.ranks
    if len(shown) > _RANKS_ON_A_SCREEN and not everything:
        ordered = sorted((rank for rank in run.ranks if rank.step_s), key=lambda rank: rank.busy_s, reverse=True)
        places = sorted({0, 1, 2, 3, len(ordered) // 2, len(ordered) - 1})
        shown = [ordered[place] for place in places if place < len(ordered)]
    columns = ("a step", "working", "on data", "waiting")
    yield style(f"{'rank':>5}  {'host':<21}{'steps':>8}" + "".join(f"{name:>11}" for name in columns), bold=True)
    for rank in shown:
        times = (rank.step_s, rank.step_s and rank.busy_s, rank.phases.get("data"), rank.waiting_s)
        cells = "".join(f"{'' if time is None else duration(time):>11}" for time in times)
        yield f"{rank.rank:>5}  {layout.shorten(printable(rank.host), 21):<21}{rank.steps:>8,}{cells}"
    if len(shown) < len(run.ranks):
        yield f"The busiest, the middle and the least busy of {len(run.ranks):,} ranks; --all lists all."


def whose(run: Run) -> str:
    if len(run.ranks) < 2 or run.steady is None:
        return ""
    late = ", the latest" if run.lateness and run.lateness.ranks else ""
    return f"Waiting is for other ranks. The rest of this report is of rank {run.work['rank']}{late}."


def last_places(run: Run) -> Iterator[tuple[str, Location | None]]:
    """Where each rank last was, if any did not finish. The rarest places come first, as the cause is likely there."""
    groups: dict[tuple[str | None, Location | None], list[Rank]] = defaultdict(list)
    for rank in run.ranks if not all(rank.complete for rank in run.ranks) else ():
        groups[rank.last_seen, rank.last_location].append(rank)
    # A rank that is waiting for one that has died gets a RuntimeError from its collective.
    for (seen, location), ranks in sorted(
        groups.items(), key=lambda item: (len(item[1]), bool(re.search("waiting|RuntimeError|Dist", str(item[0][0]))))
    ):
        who = numbered([rank.rank for rank in ranks]).capitalize()
        fewest, most = min(rank.steps for rank in ranks), max(rank.steps for rank in ranks)
        when = f"after {most:,} steps" if fewest == most else f"after {fewest:,} to {most:,} steps"
        when = when if most else "before training"
        if seen is None or seen.startswith("ended"):
            yield f"{who} {seen or 'finished'}, {when}.", location
            continue
        still_s = min(rank.still_s or 0.0 for rank in ranks)
        long = f", and had been for {duration(still_s)}" if still_s >= _WORTH_SAYING_S else ""
        yield f"{who} {'was' if len(ranks) == 1 else 'were'} last {seen}{long}, {when}.", location


def scaling(comparison: Comparison) -> str:
    found = comparison.scaling
    if found is None:
        return ""
    waiting = "" if found.waiting is None else f" They spend {percent(found.waiting)} of a step waiting for each other."
    return (
        f"Scaling efficiency is {percent(found.efficiency)}: {found.many_ranks:,} ranks get through "
        f"{found.speedup:.2f}× as many samples a second as {found.few_ranks:,}.{waiting}"
    )
