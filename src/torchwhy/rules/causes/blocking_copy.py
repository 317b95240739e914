"""Copies to the GPU make the host wait, and the GPU then runs dry.

A copy without `non_blocking=True` returns only when the GPU has done all that was queued before it. One from pageable
memory goes through a buffer of the driver's, so a large one is slow and waits too. The probe times `Tensor.to` and
`Tensor.cuda`, by line. The cost is the GPU's idle time after the copies, at most the time that the host waited in
them, and the time of the copies themselves if they are pageable. Pinned ones take some of that too, so where it is
most of the cost, the cause is suspected.
"""

from ...analysis.ledger import seconds
from ...model.fix import Fix, SetOption
from ...model.units import counted, duration, size
from ...probe.schema import Family, Setting, SpanName
from ..evidence.waits import Wait, device_waits, idle, waited_s
from ..rule import Claim, Claims, Evidence, Rule, Turn

_NON_BLOCKING = "Pass non_blocking=True to this copy."
_LARGE_BYTES = 1e5


def check(evidence: Evidence) -> Claims:
    waits = device_waits(evidence)
    copies = [wait for wait in waits if wait.is_copy]
    if not copies:
        return
    longest = copies[0]
    sizes = {wait.name: evidence.run.observations.get(Family.BYTES + wait.name, 0) for wait in copies}
    pageable = {name for name in sizes if sizes[name] >= _LARGE_BYTES and not name.startswith(SpanName.PINNED_COPY)}
    own = [one for one in (*evidence.waits, *evidence.slices) if any(span.name in pageable for span in one.span.path())]
    # Where a read waits longer, it is the one that empties the queue.
    after = [piece for piece in idle(evidence) if piece not in own] if longest is waits[0] else []
    own_s = evidence.step_s(own)
    after_s = min(evidence.step_s(after), max(0.0, waited_s(waits) - own_s))
    after = after if after_s > own_s / 10 else []
    if not seconds([*own, *after]):
        return
    text = f"A step makes {counted(max(1, sum(one.calls for one in copies)), 'copy', 'copies')} to the GPU"
    text += f" and waits {duration(waited_s(copies))}."
    if own_s > after_s / 10:
        text += f" Those from pageable memory take {duration(own_s)}. One was of {size(max(sizes.values()))}."
    if after:
        text += f" The GPU is then kept waiting for {duration(after_s)}."
    is_pageable = longest.name in pageable
    title = "Copies from pageable memory stall the GPU" if is_pageable else "The GPU runs dry after blocking copies"
    part = min(1.0, (own_s + after_s) / (evidence.step_s([*own, *after]) or 1.0))
    line = longest.line or evidence.code.locate(longest.caller)
    fix = _fix(evidence, longest)
    yield Claim(title, text, fix, line, [*own, *after], part=part, suspected=own_s > after_s)


def _fix(evidence: Evidence, copy: Wait) -> Fix:
    if copy.name.startswith(SpanName.PINNED_COPY):
        return SetOption("non_blocking", True, _NON_BLOCKING)
    pin = "Pin its source once with pin_memory(), or keep it on the GPU"
    if evidence.run.settings.get(Setting.LOADER_PIN_MEMORY) is False:
        pin = "If it is a batch, pass pin_memory=True to the DataLoader; otherwise pin it once, or keep it on the GPU"
    if copy.name.startswith(SpanName.NON_BLOCKING_COPY):
        words = f"{pin}. non_blocking=True needs pinned memory."
        return SetOption.provable("pin_memory", True, words, is_set_elsewhere=True)
    return SetOption("non_blocking", True, f"{_NON_BLOCKING} {pin}.")


RULE = Rule("blocking-copy", Turn.IDLE, check, least_share=0.1, sampled=False, stalls_device=True)
