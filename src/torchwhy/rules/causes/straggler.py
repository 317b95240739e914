"""One rank is late, and the others wait for it.

A rank is late if it works 30% longer in a step than the median rank, by 15% of the step or more, and the median rank
waits for it. Both limits are lower on a busy machine. A rank's worst stall, and extra waits for a CPU core, are not
counted. The cost is the difference, and the line is where the late rank spends most of it. On a CPU, the rule also
reports a different rank being late in each step, if that costs 20%.
"""

from statistics import fmean, pvariance

from ...analysis.ledger import Slice, grouped, hottest_line, seconds
from ...model import Frame, Rank
from ...model.fix import Advice
from ...model.rank import Lateness, numbered
from ...model.run import MODEL_PHASES
from ...model.units import duration, setting
from ...probe.schema import Phase, Work
from ..rule import Claim, Claims, Evidence, Rule, Turn

_BALANCE = "Give every rank the same amount of work in a step: deal batches out in turn, or group them by length."
_FIXES = {
    "data": "Make this rank's samples as cheap to load as the others', or shuffle them across ranks.",
    "validation": "Share the evaluation out over all ranks, or run it less often.",
    "checkpoint": "Save less often, or in the background.",
}
_ALONE = "Do this less often, or in the background: while one rank does it, all of them stand still."


def check(evidence: Evidence) -> Claims:
    lateness = evidence.run.lateness
    pieces = [piece for piece in (*evidence.slices, *evidence.waits) if piece.late]
    if lateness is not None and pieces:
        yield _one_is_late(evidence, lateness, pieces) if lateness.ranks else _in_turn(evidence, lateness, pieces)


def _one_is_late(evidence: Evidence, lateness: Lateness, pieces: list[Slice]) -> Claim:
    run = evidence.run
    ranks = {rank.rank: rank for rank in run.ranks}
    late, typical = ranks[lateness.ranks[0]], ranks[lateness.typical or 0]
    phases = grouped(pieces, lambda piece: piece.span.phase)
    main = [phase for phase, same in phases.items() if seconds(same) >= 0.25 * seconds(pieces)] or list(phases)[:1]
    text = (
        f"Rank {late.rank}{_on_host(lateness, ranks)} works {duration(late.busy_s)} a step and rank {typical.rank} "
        f"{duration(typical.busy_s)}. "
        f"The extra time is in the {' and '.join(main)} phase{'s' * (len(main) > 1)}."
    )
    shapes = next((name for name in (Work.BATCH, Work.MODEL_INPUTS) if name in run.work), "")
    theirs = lateness.typical_work.get(shapes)
    fix = _FIXES.get(main[0], _ALONE)
    if {"forward", "backward"} <= {phase for phase, same in phases.items() if seconds(same) >= 0.15 * seconds(pieces)}:
        fix = f"{_BALANCE} If the work is equal, look at this rank's hardware."
        if theirs and theirs != run.work[shapes]:
            text += f" Its input was {setting(run.work[shapes][:1])}, against {setting(theirs[:1])}."
            fix = _BALANCE
    elif main[0] in MODEL_PHASES:
        fix = "Take what this rank alone does here out of the step, or share it out over all ranks."
    who = numbered(sorted(lateness.ranks))
    title = f"{who.capitalize()} {'is' if len(lateness.ranks) == 1 else 'are'} late, and the others wait"
    line = evidence.code.locate(_telling_line(pieces, main))
    return Claim(title, text, Advice(fix), line, pieces, may_hold_a_cause=True)


def _telling_line(pieces: list[Slice], phases: list[str]) -> Frame | None:
    """A backward pass has one line, whatever makes it long. Its forward pass says more."""
    telling = [piece for piece in pieces if piece.own_frame and piece.span.phase in phases] or pieces
    return hottest_line(piece for piece in telling if piece.span.phase != Phase.BACKWARD) or hottest_line(telling)


def _on_host(lateness: Lateness, ranks: dict[int, Rank]) -> str:
    hosts = {ranks[number].host for number in lateness.ranks}
    if len({rank.host for rank in ranks.values()}) == 1:
        return ""
    alike = ", like all the late ones" if len(hosts) == 1 < len(lateness.ranks) else ""
    return f" (on {ranks[lateness.ranks[0]].host}{alike})"


def _in_turn(evidence: Evidence, lateness: Lateness, pieces: list[Slice]) -> Claim:
    def spread(phase: str) -> float:
        times = [
            sum(time.seconds for span, time in window.spans.items() if span.phase == phase and not span.waits_for)
            / window.steps
            for window in evidence.steady_windows
        ]
        return pvariance(times, fmean(times))

    phase = max(evidence.steady.phases, key=spread)
    shown = "forward" if phase == Phase.BACKWARD else phase
    return Claim(
        "The ranks are late in turn, and wait for each other",
        f"In each step a rank waits {duration(lateness.seconds)} on average for whichever is slowest. "
        f"The {phase} phase varies most.",
        Advice("Even out the cost of loading, or add workers to absorb it." if phase == Phase.DATA else _BALANCE),
        evidence.code.locate(hottest_line(evidence.in_phase(shown))),
        pieces,
    )


RULE = Rule("straggler", Turn.RANKS, check, least_share=0.12, sampled=False, stalls_device=True)
