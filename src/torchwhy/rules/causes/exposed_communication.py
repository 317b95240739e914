"""Every rank's GPU waits for communication, with no computation to hide it.

The time is that for which the training stream waits in a collective, on the GPU's clock. Only as much of it counts as
the rank that waits least has too, since the rest is a wait for a late rank.
"""

from ...analysis.ledger import longest_group
from ...model.fix import Advice
from ...model.units import duration
from ...probe.schema import Awaited, Origin, Scope, SpanKind
from ..rule import Claim, Claims, Evidence, Rule, Turn

_MORE_WORK = "give each GPU a larger batch, or check with NCCL_DEBUG=INFO that the fast network is in use"
_FIXES = {
    SpanKind.DDP: "Send less, with DDP's bf16_compress_hook or by accumulating under no_sync(); or",
    SpanKind.FSDP: "Send less, with a 16-bit MixedPrecision policy or by sharding only within a host; or",
    SpanKind.DEEPSPEED: "Set overlap_comm in DeepSpeed's configuration, or use a lower ZeRO stage; or",
    SpanKind.DTENSOR: "Split tensors over fewer GPUs, and only within a host; or",
    SpanKind.COLLECTIVE: "Start it sooner with async_op=True, and wait only where its result is needed; or",
}


def check(evidence: Evidence) -> Claims:
    pieces = [one for one in evidence.waits if one.span.waits_for == Awaited.RANKS and one.span.scope == Scope.STEP]
    if not (evidence.run.device_phases and pieces):
        return
    part, name = evidence.unavoidable(pieces), longest_group(pieces, lambda piece: piece.span.name) or ""
    text = f"Even the rank that waits least has its GPU wait {duration(part * evidence.step_s(pieces))} a step, "
    text += f"mostly in {name.partition(' at ')[0]}."
    start = next((words for kind, words in _FIXES.items() if name.startswith(kind)), "Send less; or")
    line = evidence.code.locate(evidence.run.origins.get(name)) or evidence.own_line(pieces)
    line = line or evidence.code.locate(evidence.run.origins.get(Origin.DDP))
    yield Claim("Communication is not overlapped", text, Advice(f"{start} {_MORE_WORK}."), line, pieces, part=part)


RULE = Rule("exposed-communication", Turn.PHASE, check, least_share=0.15, sampled=False)
