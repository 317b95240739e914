"""Validation takes far more of the run than people usually mean it to.

The rule uses the timed `validation` phase, and needs three rounds after warm-up. Evaluations with no step between them
are one round. Python code of your own inside validation is left to `hot-code`, since the fix for that is not to
validate less.
"""

from itertools import pairwise
from statistics import fmean, median

from ...analysis.ledger import Slice, grouped, longest_group, state_share
from ...model import Frame, Location
from ...model.fix import LessOften, SetOption
from ...model.units import counted, duration
from ...probe.schema import Observation, Phase, Scope
from ..evidence.table import MOST, largest, short
from ..loader_advice import loader_advice
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_SANITY_BATCHES = 2
_A_CAUSE_OF_ITS_OWN = 0.15
# Rounds that differ by this much in length are different evaluations.
_UNLIKE = 4


def _outermost_own_line(evidence: Evidence, pieces: list[Slice]) -> Location | None:
    """The training loop's line that starts the evaluation: where its stacks part from those of backward."""
    host = evidence.host if evidence.run.device_phases else evidence.slices
    pieces = [piece for piece in host if piece.span.phase == Phase.VALIDATION] if evidence.run.device_phases else pieces
    training = next((piece.stack for piece in host if piece.span.phase == Phase.BACKWARD and piece.stack), ())

    def branch(piece: Slice) -> Frame | None:
        return next((frame for frame in piece.stack if frame.user and frame not in training), None)

    return evidence.code.locate(longest_group(pieces, branch))


def _schedule_in_words(evidence: Evidence, passes: int) -> str:
    """A plain loop may have several evaluations, each at an interval of its own. A trainer has one."""
    steps, pass_s = evidence.steady.steps, evidence.steady.phases["validation"] / passes
    rounds = [one for one in evidence.run.observations.get(Observation.EVALUATIONS, ()) if one[0]]
    if len(rounds) < 3:
        return f"It runs every {counted(steps / passes, 'step')}, for {duration(pass_s)}."
    second_longest_s = sorted(seconds for _, seconds in rounds)[-2]  # The very longest may have met a stall.
    long = [(step, seconds) for step, seconds in rounds if seconds * _UNLIKE >= second_longest_s]
    if len(long) < len(rounds) and (interval := _interval(long)):
        long_s, others = fmean(seconds for _, seconds in long), "Shorter rounds come in between."
        return f"Its longest kind runs every {counted(interval, 'step')}, for {duration(long_s)}. {others}"
    if interval := _interval(rounds):
        return f"It runs every {counted(interval, 'step')}, for {duration(pass_s)}."
    return (
        f"It ran {passes:,} times in {counted(steps, 'step')}, at uneven intervals, for {duration(pass_s)} on average."
    )


def _interval(rounds: list[tuple[int, float]]) -> float | None:
    """The steps from one to the next, if they are regular. The last may only mark the end of the training."""
    gaps = [after - before for (before, _), (after, _) in pairwise(rounds)]
    gaps = gaps[:-1] or gaps
    return median(gaps) if gaps and max(gaps) <= 1.2 * min(gaps) else None


def check(evidence: Evidence) -> Claims:
    passes = evidence.calls(lambda span: span.scope == Scope.EVALUATION and span.phase == Phase.VALIDATION)
    if passes < 3:
        return
    pieces = evidence.in_phase("validation")
    own = [piece for piece in pieces if piece.own_frame and not piece.called_frames]
    if state_share(own, "python") > 0.7:
        pieces = [piece for piece in pieces if piece.called_frames or not piece.own_frame]
    lines = grouped(own, lambda piece: piece.own_frame).values()
    by_element = {piece for line in lines if evidence.scores_by_element(line) for piece in line}
    if evidence.share(by_element) >= _A_CAUSE_OF_ITS_OWN:
        pieces = [piece for piece in pieces if piece not in by_element]
    steady = evidence.steady
    epochs = sum(window.epochs for window in evidence.steady_windows)
    interval = steady.steps / passes
    schedule = LessOften(evidence.times_less_often(pieces), interval, "step" if passes > epochs + 1 else "epoch")
    fix = SetOption("validation_interval", schedule, "Evaluate less often, or on a part of the set.")
    title = f"Validation takes {evidence.percent(pieces)} of the time"
    text = _schedule_in_words(evidence, passes)
    # Early stopping and the choice of the best checkpoint depend on how often it runs.
    yield Claim(title, text, fix, _outermost_own_line(evidence, pieces), pieces, changes_results=True)


def check_phase(table: Table) -> Charges:
    batches = table.evaluation_batches()
    if table.evaluation or not table.whole_s or batches <= _SANITY_BATCHES:
        return
    # A hook that takes most of the time is a cause of its own, which validating less often would only hide.
    costs = {
        name: seconds
        for name, seconds in table.free(lambda span: span.phase == Phase.VALIDATION).items()
        if seconds <= MOST * table.whole_s or table.role(name) != "evaluation hook"
    }
    if not costs:
        return
    name = largest(costs)
    exact = any(table.role(span.name) in ("evaluation", "outer evaluation") for span in table.spans)
    beside = f" beside {counted(table.run.steps, 'training step')}" if table.run.steps else ""
    text = (
        f"It ran {'' if exact else 'about '}{counted(batches, 'batch', 'batches')}{beside}. "
        f"The largest part, {duration(costs[name])}, is in {short(name)}."
    )
    less = "raise check_val_every_n_epoch or val_check_interval"
    if table.role(name) in ("evaluation fetch", "inner evaluation fetch"):
        fix = f"{loader_advice('validation')} Or validate less: {less}."
    else:
        fix = f"If that is more than you meant, {less}, or set limit_val_batches."
    yield Charge("Validation takes much of the run", text, fix, "measured", costs, 0.4, changes_results=True)


_TABLES = {TableTurn.EVALUATION: check_phase}
RULE = Rule(
    "frequent-validation",
    Turn.PHASE,
    check,
    least_share=0.33,
    sampled=False,
    stalls_device=True,
    between_steps=True,
    tables=_TABLES,
)
