"""Validation takes far more of the run than people usually mean it to.

The rule uses the timed `validation` phase, and needs three passes after warm-up. Python code of your own inside
validation is left to `hot-code`, since the fix for that is not to validate less.
"""

from collections.abc import Iterator

from ...analysis.ledger import Slice, grouped, state_share
from ...model import Frame, Location
from ...model.units import counted, duration
from ..rule import Claim, Evidence, Rule, Turn


def _outermost_own_line(evidence: Evidence, pieces: list[Slice]) -> Location | None:
    """The training loop's line that starts the evaluation: where its stacks part from those of backward."""
    training = next((piece.stack for piece in evidence.slices if piece.span.phase == "backward" and piece.stack), ())

    def branch(piece: Slice) -> Frame | None:
        return next((frame for frame in piece.stack if frame.user and frame not in training), None)

    return evidence.code.locate(next(iter(grouped(pieces, branch)), None))


def _less_often(evidence: Evidence, within_epoch: bool, interval: float, times: int) -> str:
    if not within_epoch:
        every = evidence.run.settings.get("trainer.check_val_every_n_epoch")
        return f"check_val_every_n_epoch={times * (every if isinstance(every, int) else 1)}"
    # Lightning refuses an interval that is longer than an epoch.
    windows = evidence.run.windows
    epoch = sum(window.steps for window in windows) / max(1, sum(window.epochs for window in windows))
    steps = times * round(interval)
    return f"val_check_interval={steps if steps < epoch else 1.0}"


def check(evidence: Evidence) -> Iterator[Claim]:
    passes = evidence.calls(lambda span: span.scope == "evaluation" and span.phase == "validation")
    if passes < 3:
        return
    pieces = evidence.where(lambda piece: piece.span.phase == "validation")
    own = [piece for piece in pieces if piece.own_frame and not piece.called_frames]
    if state_share(own, "python") > 0.7:
        pieces = [piece for piece in pieces if piece.called_frames or not piece.own_frame]
    steady = evidence.steady
    pass_s = steady.phases["validation"] / passes
    if evidence.lightning:
        location = evidence.trainer_argument("val_check_interval", "check_val_every_n_epoch", "limit_val_batches")
        within_epoch = evidence.run.settings.get("trainer.val_check_interval") not in (None, 1.0) or passes > 1 + sum(
            window.epochs for window in evidence.steady_windows
        )
        fix = f"Raise {'val_check_interval' if within_epoch else 'check_val_every_n_epoch'}, or set limit_val_batches."
        changes: tuple[str, ...] = (_less_often(evidence, within_epoch, steady.steps / passes, evidence.rarer(pieces)),)
    else:
        changes = ()
        location, fix = _outermost_own_line(evidence, pieces), "Evaluate less often, or on a part of the set."
    yield Claim(
        f"Validation takes {evidence.percent(pieces)} of the time",
        f"It runs every {counted(steady.steps / passes, 'step')}, for {duration(pass_s)}.",
        fix,
        location,
        pieces,
        changes_results=True,  # Early stopping and the choice of the best checkpoint depend on it.
        changes=changes,
    )


RULE = Rule("frequent-validation", Turn.PHASE, check, least_share=0.33, sampled=False, stalls_device=True)
