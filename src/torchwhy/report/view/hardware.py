"""The sections on GPUs and ranks."""

from collections import defaultdict
from collections.abc import Sequence

from ...model import PHASES, Location, Rank, Run
from ...model.rank import numbered
from ...model.units import counted, duration, percent, size
from ...probe.schema import Counter, Work
from ..blocks import Card, Grid, Line, Piece, Section, Table
from .cards import quote
from .detail import Detail

_RANKS_ON_A_SCREEN = 8
_PLACES_ON_A_SCREEN = 6
_RANKS_ON_A_PAGE = 64
_SMALLEST_PHASE = 0.002
_PHASES_IN_COLUMNS = 4
_WORTH_SAYING_S = 3.0
_MUCH_WAITING = 0.2


def traced_device(run: Run) -> Section:
    if (device := run.device_time) is None:
        return Section("")
    times = [("busy", 0, device.busy_s)]
    if device.copy_s:
        times.append(("copying", 1, device.copy_s))
    if device.communication_s:
        times.append(("communicating", 1, device.communication_s))
        times.append(("with no computation to hide it", 2, device.exposed_communication_s))
    times.append(("idle", 0, device.idle_s))
    if device.sync_s:
        calls = f" ({counted(device.sync_calls, 'call')} in all)" if device.sync_calls else ""
        times.append((f"the host waits for it{calls}", 0, device.sync_s))
    lines = []
    for name, depth, time in times:
        share = time / (device.busy_s + device.idle_s or 1.0)
        lines.append(Line(name, [duration(time / (run.steps or 1)), percent(share)], [Piece("level", 0, share)], depth))
    table = Table(["", "a step" if run.steps else "in all", "share"], lines, Grid([43, 8, 5], indent=2, head="title"))
    return Section("The GPU, in each step" if run.steps else "The GPU", [table])


def timed_device(run: Run, detail: Detail) -> Section:
    step_s = sum(run.device_phases.values())
    if not step_s:
        return Section("")
    lines = []
    for phase, work_s in run.device_work.items():
        times = work_s, run.device_idle.get(phase, 0.0), run.host_phases.get(phase, 0.0)
        if detail.page or max(times) >= 0.01 * step_s:
            bar = Piece(phase, 0, work_s / max(run.device_phases.values()))
            lines.append(Line(phase, list(map(duration, times)), [bar]))
    table = Table(["Each step", "GPU busy", "GPU idle", "host"], lines, Grid([14, 11, 11, 11], "Each step"))
    return Section("The GPU", [table], _limit(run, sum(run.device_idle.values()) / step_s), tight=True)


def _limit(run: Run, idle: float) -> str:
    busy = run.device_busy or 0.0
    waiting = 1 - busy - idle
    limit = "Waiting for other ranks" if waiting > max(idle, _MUCH_WAITING) else f"The {run.limited_by}"
    text = f"{limit} limits the step. The GPU is busy {percent(busy)} of the time"
    text += f", and waits for other ranks {percent(waiting)}." if waiting >= 0.01 else "."
    if run.device_utilisation is not None:
        text += f" Utilisation: {percent(run.device_utilisation)}."
    if peak := max((window.counters.get(Counter.DEVICE_PEAK_BYTES, 0) for window in run.windows), default=0):
        text += f" Peak memory: {size(peak)}."
    return text


def ranks(run: Run, detail: Detail) -> Section:
    if not any(rank.step_s for rank in run.ranks):
        return Section("")
    shown, omitted = _chosen_ranks(run.ranks, detail)
    totals = {phase: sum(rank.phases.get(phase, 0.0) for rank in shown) for phase in PHASES}
    phases = [phase for phase, seconds in totals.items() if seconds > _SMALLEST_PHASE * sum(totals.values())]
    longest = max(sum(rank.phases.values()) for rank in shown) or 1.0
    # With its bar, a page has room on a phone for two figures.
    columns = ["a step", "waiting"] if detail.page else ["steps", "a step", "working", "on data", "waiting"]
    lines = [_rank_line(run, rank, columns, _stacked(rank, phases, longest), detail) for rank in shown]
    legend = [*phases, "waiting"] if any(rank.waiting_s for rank in shown) else phases
    tables = [Table(["Rank", *columns], lines, Grid([28, 8, 11, 11, 11, 11], " rank  host"), omitted, legend=legend)]
    note = _whose(run)
    if detail.page:
        largest = sorted(phases, key=lambda phase: -totals[phase])[:_PHASES_IN_COLUMNS]
        by_phase = [
            Line(f"rank {rank.rank}", [_known(rank.phases.get(one), "unknown") for one in largest]) for rank in shown
        ]
        tables.append(Table(["Each step", *largest], by_phase))
        note = f"A rank's waiting is a part of its phases. {note}"
    return Section("Ranks side by side", tables, note, tight=True)


def _chosen_ranks(ranks: Sequence[Rank], detail: Detail) -> tuple[Sequence[Rank], str]:
    """With a sentence on the choice, if there was one."""
    most = detail.most("actions", _RANKS_ON_A_SCREEN, _RANKS_ON_A_PAGE)
    if most is None or len(ranks) <= most:
        return ranks, ""
    timed = [rank for rank in ranks if rank.step_s]
    if detail.page:
        # Those that wait least are those that hold the others up.
        shown = sorted(sorted(timed, key=lambda rank: rank.waiting_s or 0.0)[:most], key=lambda rank: rank.rank)
        return shown, f"These are the {len(shown)} of {len(ranks):,} ranks that wait least."
    timed.sort(key=lambda rank: rank.busy_s, reverse=True)
    places = sorted({0, 1, 2, 3, len(timed) // 2, len(timed) - 1})
    shown = [timed[place] for place in places if place < len(timed)]
    return shown, f"The busiest, the middle and the least busy of {len(ranks):,} ranks; --all lists all."


def _rank_line(run: Run, rank: Rank, columns: Sequence[str], bar: Sequence[Piece], detail: Detail) -> Line:
    busy_s = None if rank.step_s is None else rank.busy_s
    times = {"a step": rank.step_s, "working": busy_s, "on data": rank.phases.get("data"), "waiting": rank.waiting_s}
    unknown = "unknown" if detail.page else ""
    cells = [f"{rank.steps:,}" if column == "steps" else _known(times[column], unknown) for column in columns]
    if not detail.page:
        return Line(f"{rank.rank:>5}  {rank.host}", cells)
    host = f" on {rank.host}" if any(other.host != rank.host for other in run.ranks) else ""
    return Line(f"rank {rank.rank}{host}", cells, bar, bold=bool(run.lateness and rank.rank in run.lateness.ranks))


def _stacked(rank: Rank, phases: Sequence[str], longest: float) -> list[Piece]:
    bar, start_s = [], 0.0
    for phase in phases:
        if time := rank.phases.get(phase):
            bar.append(Piece(phase, start_s / longest, time / longest, f"{phase} {duration(time)}"))
            start_s += time
    return [*bar, Piece("waiting", 0, rank.waiting_s / longest, "waiting")] if rank.waiting_s else bar


def _whose(run: Run) -> str:
    if len(run.ranks) < 2 or run.steady is None:
        return ""
    late = ", the latest" if run.lateness and run.lateness.ranks else ""
    return f"Waiting is for other ranks. The rest of this report is of rank {run.work[Work.RANK]}{late}."


def _known(seconds: float | None, otherwise: str = "") -> str:
    return otherwise if seconds is None else duration(seconds)


def last_places(run: Run, detail: Detail) -> Section:
    """Where each rank last was, if any did not finish."""
    if all(rank.complete for rank in run.ranks) or any(not stall.went_on for stall in run.stalls):
        return Section("")
    groups: dict[tuple[str | None, Location | None], list[Rank]] = defaultdict(list)
    for rank in run.ranks:
        groups[rank.last_seen, rank.last_location].append(rank)
    # The rarest places come first, as the cause is likely there.
    ranked = sorted(groups.values(), key=lambda ranks: (len(ranks), ranks[0].held_up))
    shown = ranked[: detail.most("actions", _PLACES_ON_A_SCREEN, _RANKS_ON_A_PAGE)]
    cards = [Card(_last_seen(ranks), quote(ranks[0].last_location, run.code)) for ranks in shown]
    hidden = len(groups) - len(shown)
    more = detail.more(hidden, f"{hidden} more places", "--all")
    return Section("Where each rank last was", [*cards, more], tight=True)


def _last_seen(ranks: Sequence[Rank]) -> str:
    who, seen = numbered([rank.rank for rank in ranks]).capitalize(), ranks[0].last_seen
    fewest, most = min(rank.steps for rank in ranks), max(rank.steps for rank in ranks)
    steps = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    when = f"after {steps} steps" if most else "before training"
    if seen is None or seen.startswith("ended"):
        return f"{who} {seen or 'finished'}, {when}."
    still_s = min(rank.still_s or 0.0 for rank in ranks)
    long = f", and had been for {duration(still_s)}" if still_s >= _WORTH_SAYING_S else ""
    return f"{who} {'was' if len(ranks) == 1 else 'were'} last {seen}{long}, {when}."
