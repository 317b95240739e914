"""Small collectives run on every step, as for `sync_dist=True`, a barrier, or a loss that is averaged to be logged.

Each makes all ranks meet, however little it sends. The probe counts and times them by line. The rule takes those of at
most 4 kB that your code leads to, and prices them on the rank that waits least. One or two a step are normal, and are
named only if they take 25% of the time, and more than all other waits together. What DDP, FSDP, DeepSpeed
and compiled graphs send is left out. DTensor's collectives count only outside the model and its update.
"""

from ...analysis.ledger import Slice, grouped
from ...model.callers import left_to
from ...model.fix import EditSource
from ...model.rank import call_of
from ...model.units import counted
from ...probe.schema import Family, Phase, Scope, SpanKind, SpanName
from ..rule import Claim, Claims, Evidence, Rule, Turn

_SMALL_BYTES = 4096
_COMMON_CALLS = 2.5
_SHARE_FOR_COMMON_CALLS = 0.25
_BESIDE_THE_MODEL = (Phase.OTHER, Phase.LOGGING, Phase.CALLBACKS)


def _is_optional(pieces: list[Slice]) -> bool:
    """A model that is split over the ranks cannot run without its collectives, however small they are."""
    if pieces[0].span.name.startswith(SpanKind.DTENSOR):
        in_model = any(frame.calls_module for piece in pieces for frame in piece.stack)
        return not in_model and all(piece.span.phase in _BESIDE_THE_MODEL for piece in pieces)
    return pieces[0].span.name.startswith(SpanKind.COLLECTIVE)


def _fix(piece: Slice, kinds: list[str]) -> str:
    if any(span.name == SpanName.SELF_LOG for span in piece.span.path()):
        return "Drop sync_dist=True from values logged on each step, or log them with on_step=False, on_epoch=True."
    if piece.passes_through("torchmetrics/"):
        return "Leave dist_sync_on_step off, and call compute() once an epoch."
    if piece.span.name.startswith(SpanKind.DTENSOR):
        return "Make a DTensor whole only on the steps that you log, or stack the values and call full_tensor() once."
    if len(kinds) == 1 and kinds[0].endswith("barrier"):
        return "Remove the barrier: reducing the gradients already keeps the ranks in step."
    return "Sum the values on each rank, and reduce them as one tensor, on the steps that you log."


def check(evidence: Evidence) -> Claims:
    run = evidence.run
    sites = grouped(evidence.waits, lambda piece: piece.span.name if piece.span.scope == Scope.STEP else None)
    small = {
        name: evidence.calls_per_step(name)
        for name in sites
        if name in run.origins and _is_optional(sites[name])
        if run.observations.get(Family.BYTES + name, 0) <= _SMALL_BYTES
    }
    pieces = [piece for name in small for piece in sites[name]]
    calls, part = sum(small.values()), evidence.unavoidable(pieces)
    others = evidence.share(piece for name in sites.keys() - small.keys() for piece in sites[name])
    if calls < 0.5 or (calls < _COMMON_CALLS and part * evidence.share(pieces) < max(_SHARE_FOR_COMMON_CALLS, others)):
        return
    line, at_line = next(iter(grouped(pieces, lambda piece: run.origins[piece.span.name]).items()))
    here = sorted({piece.span.name for piece in at_line})
    kinds = list(map(call_of, here))
    which = "all" if len(here) == len(small) else f"{max(1, sum(small[name] for name in here)):,.0f} of them"
    text = f"A step makes {counted(max(1, calls), 'small collective')}, {which} on this line ({' and '.join(kinds)})."
    fix = left_to(evidence.framework.library_at(line), "sync values less often", EditSource(_fix(at_line[0], kinds)))
    yield Claim("Small collectives run on every step", text, fix, evidence.code.locate(line), pieces, part=part)


RULE = Rule("extra-collectives", Turn.COMMUNICATION, check, least_share=0.1, sampled=False, stalls_device=True)
