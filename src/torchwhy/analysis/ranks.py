"""Make one run of a job's ranks.

Ranks keep in step, so a step takes them all equally long. What differs is how much of it each spends waiting, and the
rank that waits least sets the pace. If one clearly does, the run is told from its side; otherwise from that of one
whose memory grows far more than the lowest's, or else from the lowest's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ..model import Rank, Run, Window
from ..model.code import Code
from ..model.rank import Lateness
from ..model.run import by_phase, span_totals, summed
from ..model.units import size
from ..probe.schema import Awaited, Counter, Observation, Work
from . import device, growth, warmup
from .drivers import with_drivers_marked
from .ledger import grouped, ledger, place_of, seconds
from .trend import counter_per_step

# A rank is late if it works this much longer than a typical one: as a share of the step, and as a ratio.
_LATE_SHARE = 0.15
_LATE_RATIO = 1.3
_FEWEST_STEPS = 10
_FEWEST_STEPS_IN_TURN = 20
_IN_TURN_SHARE = 0.2
_MEMORIES = (Counter.HELD_BYTES, Counter.DEVICE_MEMORY_BYTES)


@dataclass(frozen=True)
class _Summary:
    """Times are per steady step."""

    rank: Rank
    steps: int = 0
    usual_busy_s: float = 0.0
    """Its time apart from waits, without the one worst stall."""
    without_core_s: float = 0.0
    waits_by_step: Mapping[int, float] | None = None
    has_unused_parameters: bool = False
    grown_bytes: float = 0.0


def merge(run: Run) -> Run:
    if not run.rank_readers:
        return run
    summaries = [_summary_of(read(False)) for read in run.rank_readers]
    readers = {one.rank.rank: read for one, read in zip(summaries, run.rank_readers, strict=True)}
    timed = sorted((one for one in summaries if one.steps >= _FEWEST_STEPS), key=lambda one: one.usual_busy_s)
    lateness = None
    if len(timed) > 1:
        typical = timed[(len(timed) - 1) // 2]
        if late := _late_ranks(timed, typical):
            if late[0].rank.rank != run.work.get(Work.RANK):
                run = readers[late[0].rank.rank](True)
            lateness = _lateness(late, typical, with_drivers_marked(readers[typical.rank.rank](True)))
        else:
            lateness = _lateness_in_turn(timed)
    leaking = max(summaries, key=lambda one: one.grown_bytes)
    own = next((one.grown_bytes for one in summaries if one.rank.rank == run.work.get(Work.RANK)), 0.0)
    if leaking.grown_bytes > 2 * own and lateness and lateness.ranks:
        warning = f"The memory of rank {leaking.rank.rank} grew steadily, by {size(leaking.grown_bytes)}."
        run = replace(run, warnings=(*run.warnings, warning))
    elif leaking.grown_bytes > 2 * own:
        run = readers[leaking.rank.rank](True)
    ranks = tuple(one.rank for one in summaries)
    complete = run.complete and all(rank.complete or rank.still_s is None for rank in ranks)
    seen = {**run.observations, Observation.HAS_UNUSED_PARAMETERS: any(one.has_unused_parameters for one in summaries)}
    return replace(run, rank_readers=(), ranks=ranks, lateness=lateness, complete=complete, signs=seen)


def _summary_of(run: Run) -> _Summary:
    rank = replace(run.ranks[0], last_location=Code(run.code).locate(run.ranks[0].last_location))
    warm_up, windows = warmup.split(run)
    steps = sum(window.steps for window in windows)
    if not steps:
        return _Summary(rank)
    times = [(span, timing.seconds / steps) for span, timing in span_totals(windows).items()]
    waits = summed((span.name, time) for span, time in times if span.waits_for == Awaited.RANKS)
    step_s, waiting_s = sum(time for _, time in times), sum(waits.values())
    phases = by_phase((span.phase, time) for span, time in times)
    first = sum(window.steps for window in warm_up)
    by_step = summed((step, time) for window in windows for step, time in window.waits if step > first + 1)
    return _Summary(
        replace(rank, step_s=step_s, phases=phases, waiting_s=waiting_s, waits=waits),
        steps,
        step_s - waiting_s - _worst_stall_s(windows) / steps,
        counter_per_step(windows, Counter.WAITED_FOR_CORE_S),
        # On an accelerator that was not timed, the host does not do the waiting.
        None if run.on_accelerator and not device.is_timed(windows) else by_step,
        bool(run.observations.get(Observation.UNUSED_PARAMETER_BYTES)),
        sum(one.gained for name in _MEMORIES if (one := growth.of_windows(windows[:-1], name, growth.LEAST_BYTES))),
    )


def _worst_stall_s(windows: Sequence[Window]) -> float:
    busy = [sum(time.seconds for span, time in one.spans.items() if span.waits_for != Awaited.RANKS) for one in windows]
    mean_s = sum(busy) / sum(window.steps for window in windows)
    return max(time - mean_s * window.steps for time, window in zip(busy, windows, strict=True))


def _late_ranks(timed: Sequence[_Summary], typical: _Summary) -> list[_Summary]:
    """The latest first."""

    def excess_s(one: _Summary) -> float:
        # Time without a core is the machine's doing. And a rank is late only as far as the others wait for it.
        worked_s = one.usual_busy_s - typical.usual_busy_s - max(0.0, one.without_core_s - typical.without_core_s)
        return min(worked_s, (typical.rank.waiting_s or 0.0) - (one.rank.waiting_s or 0.0))

    ranked = sorted(timed, key=excess_s, reverse=True)
    most_s = excess_s(ranked[0])
    least_s = max(_LATE_SHARE * (typical.rank.step_s or 0.0), (_LATE_RATIO - 1) * typical.usual_busy_s)
    # On a machine that is busy for every rank, the excess without that is smaller in proportion.
    least_s *= max(0.4, 1 - min(one.without_core_s / (one.rank.busy_s or 1.0) for one in (typical, ranked[0])))
    return [one for one in ranked if excess_s(one) >= max(least_s, most_s / 2) and excess_s(one) > 0]


def _lateness(late: Sequence[_Summary], typical: _Summary, typical_run: Run) -> Lateness:
    working = (
        piece for piece in ledger(typical_run) if piece.period == "steady" and piece.span.waits_for != Awaited.RANKS
    )
    waited_s = (typical.rank.waiting_s or 0.0) - (late[0].rank.waiting_s or 0.0)
    return Lateness(
        tuple(one.rank.rank for one in late),
        min(late[0].rank.busy_s - typical.rank.busy_s, waited_s),
        typical.rank.rank,
        {place: seconds(pieces) / typical.steps for place, pieces in grouped(working, place_of).items()},
        typical_run.work,
    )


def _lateness_in_turn(timed: Sequence[_Summary]) -> Lateness | None:
    """In each step, whatever a rank waits beyond the least that any waits is a wait for that one."""
    series = [one.waits_by_step or {} for one in timed]
    steps = set(series[0]).intersection(*series)
    step_s = timed[0].rank.step_s or 0.0
    if len(steps) < _FEWEST_STEPS_IN_TURN:
        return None
    lost = sorted(fmean(one[step] for one in series) - min(one[step] for one in series) for step in steps)
    usual_s = fmean(lost[: len(lost) * 9 // 10])  # A few stalls are no habit.
    by_machine_s = fmean(one.without_core_s for one in timed)
    return Lateness((), fmean(lost)) if usual_s - by_machine_s >= _IN_TURN_SHARE * step_s else None
