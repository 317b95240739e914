"""The sections on ranks and GPUs."""

from collections.abc import Sequence
from itertools import accumulate

from ...model import PHASES, Rank, Run
from ...model.units import duration, percent
from .. import hardware_text, imported_text
from .blocks import Card, Line, Piece, Section, Table, excerpt

_MOST_RANKS = 64
_SMALLEST_PHASE = 0.002
_PHASES_IN_COLUMNS = 4


def device(run: Run) -> Section:
    if times := run.device_time:
        whole_s = times.busy_s + times.idle_s or 1.0
        lines = [
            Line(name, [duration(time / (run.steps or 1)), percent(share)], [Piece("level", 0, share)], depth)
            for name, depth, time in imported_text.device_times(times)
            for share in [time / whole_s]
        ]
        return Section("The GPU", [Table(["", "a step" if run.steps else "in all", "share"], lines)])
    if run.steady is None:
        return Section("")
    longest = max(run.device_phases.values(), default=0.0) or 1.0
    lines = [
        Line(
            phase,
            [duration(time), _known(run.device_idle.get(phase), ""), duration(host_s / run.steady.steps)],
            [Piece(phase, 0, time / longest)],
        )
        for phase, time in run.device_phases.items()
        for host_s in [run.steady.phases.get(phase, 0.0)]
    ]
    return Section("The GPU", [Table(["Each step", "device", "kept waiting", "host"], lines)], hardware_text.limit(run))


def last_places(run: Run) -> Section:
    places = list(hardware_text.last_places(run))[:_MOST_RANKS]
    cards = [Card(text, "", "", "", location=at, excerpt=excerpt(at, run.code)) for text, at in places]
    return Section("Where each rank last was", cards=cards)


def ranks(run: Run) -> Section:
    timed = [rank for rank in run.ranks if rank.step_s]
    # Those that wait least are those that hold the others up.
    shown = sorted(sorted(timed, key=lambda rank: rank.waiting_s or 0.0)[:_MOST_RANKS], key=lambda rank: rank.rank)
    totals = {phase: sum(rank.phases.get(phase, 0.0) for rank in shown) for phase in PHASES}
    phases = [phase for phase, seconds in totals.items() if seconds > _SMALLEST_PHASE * sum(totals.values())]
    longest = max((sum(rank.phases.values()) for rank in shown), default=0.0) or 1.0
    several_hosts = len({rank.host for rank in run.ranks}) > 1
    lines = [
        Line(
            f"rank {rank.rank}" + f" on {rank.host}" * several_hosts,
            [_known(rank.step_s), _known(rank.waiting_s)],
            _stacked(rank, phases, longest),
            total=bool(run.lateness and rank.rank in run.lateness.ranks),
        )
        for rank in shown
    ]
    largest = sorted(phases, key=lambda phase: -totals[phase])[:_PHASES_IN_COLUMNS]
    by_phase = [Line(f"rank {rank.rank}", [_known(rank.phases.get(phase)) for phase in largest]) for rank in shown]
    notes = ["A rank's waiting is a part of its phases.", hardware_text.whose(run)]
    notes += [f"These are the {len(shown)} of {len(timed):,} ranks that wait least."] * (len(shown) < len(timed))
    legend = [*phases, *["waiting"] * any(rank.waiting_s for rank in shown)]
    tables = [Table(["Rank", "a step", "waiting"], lines, legend=legend), Table(["Each step", *largest], by_phase)]
    return Section("Ranks side by side", tables, " ".join(notes))


def _stacked(rank: Rank, phases: Sequence[str], longest: float) -> list[Piece]:
    times = [rank.phases.get(phase, 0.0) for phase in phases]
    bar = [
        Piece(phase, (end - time) / longest, time / longest, f"{phase} {duration(time)}")
        for phase, time, end in zip(phases, times, accumulate(times), strict=True)
        if time
    ]
    return [*bar, Piece("waiting", 0, rank.waiting_s / longest, "waiting")] if rank.waiting_s else bar


def _known(seconds: float | None, otherwise: str = "unknown") -> str:
    return otherwise if seconds is None else duration(seconds)
