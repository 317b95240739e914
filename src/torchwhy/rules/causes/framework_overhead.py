"""The step is so small that Lightning's own work on each step shows.

The cost is the Trainer's loop, its calls to hooks and its bookkeeping for `self.log`, without any code of yours or
of another library's module or callback.
"""

from ...analysis.ledger import Slice, seconds
from ...frameworks import is_save
from ...model.fix import Advice
from ...model.units import duration
from ...probe.schema import Origin, Phase, Scope, SpanKind, SpanName
from ..rule import Claim, Claims, Evidence, Rule, Turn

_TITLE = "The step is small enough for Lightning's own work to show"
_LARGER_OR_PLAIN = "Use larger batches, or a plain loop."
_LIGHTNINGS = ("lightning", "pytorch_lightning", "torchmetrics")


def _is_in_a_hook(piece: Slice) -> bool:
    """One of the user's, or of a library that is built on Lightning."""
    others = (frame for frame in piece.called_frames if frame.in_library and not frame.module.startswith(_LIGHTNINGS))
    return piece.own_frame is not None or any(map(piece.is_hook, others))


def _is_lightnings(piece: Slice) -> bool:
    span = piece.span
    if span.scope != Scope.STEP or any(map(is_save, span.path())) or span.name.startswith(SpanKind.LOGGER):
        return False
    if span.name == SpanName.SELF_LOG:
        return True
    if span.phase in (Phase.OTHER, Phase.CALLBACKS, Phase.LOGGING, Phase.TRANSFER, Phase.CHECKPOINT):
        return not _is_in_a_hook(piece)
    return bool(piece.stack) and piece.own_frame is None and piece.stack[-1].module.startswith(_LIGHTNINGS[:2])


def check(evidence: Evidence) -> Claims:
    if evidence.lightning:
        pieces = evidence.on_host(evidence.where(_is_lightnings))
        model_s = evidence.step_s(piece for piece in evidence.arithmetic() if not _is_lightnings(piece))
        trainer_s = evidence.step_s(pieces)
        text = f"The Trainer takes {duration(trainer_s)} a step, beside {duration(model_s)} for the model."
        fix = Advice(_advice(evidence, pieces))
        yield Claim(_TITLE, text, fix, evidence.framework.trainer_argument(), pieces, changes_results=True)


def _advice(evidence: Evidence, pieces: list[Slice]) -> str:
    """Only what the user has to give up. A library that makes the Trainer leaves them the batch size alone."""
    logs = any(piece.span.name == SpanName.SELF_LOG and piece.own_frame for piece in pieces)
    in_callbacks = seconds(piece for piece in pieces if piece.span.callback) > seconds(pieces) / 10
    if (library := evidence.driven_by(evidence.run.origins.get(Origin.TRAINER))) and library not in _LIGHTNINGS:
        return "Use larger batches."
    fewer = " and ".join(name for name, has in (("callbacks", in_callbacks), ("self.log calls", logs)) if has)
    return f"Use larger batches; or do with fewer {fewer}, or a plain loop." if fewer else _LARGER_OR_PLAIN


RULE = Rule("framework-overhead", Turn.FALLBACK, check, least_share=0.3, sampled=False)
