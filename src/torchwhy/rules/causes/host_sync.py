"""The loop reads values back from an accelerator, which runs dry while the host catches up.

On a GPU the probe times `.item()`, `.tolist()`, `.cpu()`, `synchronize()` and tests or conversions of a tensor, by
line. The wait in such a call is for work that has to be done anyway, and costs nothing. The cost is the time for which
the GPU is then kept waiting, apart from the wait for data, and at most the head start that the host gave up. Within the
model's phases the GPU also works between launches, so idle time there is an upper bound, and the cause suspected. On
another accelerator, or with `torch.compile`, the rule only counts: it needs eight reads in one early step.
"""

from collections.abc import Iterator

from ...analysis.ledger import Slice
from ...model import Location
from ...model.run import MODEL_PHASES
from ...model.units import counted, duration
from ..rule import Claim, Evidence, Rule, Turn

_MANY_READS = 8
_LEAST_SHARE = 0.1
_TITLE = "The loop keeps reading values back from the device"
_FIX = "Keep the values on the device, and read them together, on the steps that you log."


def check(evidence: Evidence) -> Iterator[Claim]:
    run = evidence.run
    if run.device_phases and any(span.waits_for == "device" for window in run.windows for span in window.spans):
        yield from _timed(evidence)
    elif run.limited_by != "device":
        yield from _counted(evidence)


def _timed(evidence: Evidence) -> Iterator[Claim]:
    steps = evidence.steady.steps
    waited: dict[str, float] = {}
    for window in evidence.steady_windows:
        for span, timing in window.spans.items():
            if span.waits_for == "device" and span.scope == "step":
                waited[span.name] = waited.get(span.name, 0.0) + timing.seconds
    calls = {name: evidence.calls_per_step(name) for name in waited}
    if sum(calls.values()) < 0.5:
        return

    def is_idle(piece: Slice) -> bool:
        return piece.state != "device" and piece.span.scope == "step" and piece.span.phase != "data"

    in_reads = [piece for piece in evidence.waits if piece.span.waits_for == "device" and is_idle(piece)]
    after = evidence.where(is_idle)
    surely = [*in_reads, *(piece for piece in after if piece.span.phase not in MODEL_PHASES)]
    waited_s = sum(waited.values()) / steps
    certain = min(evidence.step_s(surely), waited_s) >= _LEAST_SHARE * evidence.steady.seconds / steps
    pieces = surely if certain else [*in_reads, *after]
    idle_s = evidence.step_s(pieces)
    if not idle_s:
        return
    busiest = max(waited, key=lambda name: (round(calls[name]), waited[name]))
    location, fix = evidence.code.locate(evidence.run.origins.get(busiest)), _FIX
    if location is None and evidence.lightning:
        location = evidence.code.only_line_with(r"prog_bar\s*=\s*True")
        fix = "Lightning reads each prog_bar=True value on every step: show fewer, or log them with on_step=False."
    yield Claim(
        "The GPU runs dry after the loop reads values back",
        f"A step makes {counted(max(1, sum(calls.values())), 'read')} and waits {duration(waited_s)} in them. "
        f"The GPU is then kept waiting for {'' if certain else 'up to '}{duration(idle_s)}.",
        fix,
        location,
        pieces,
        part=min(1.0, waited_s / idle_s),
        upper_bound=not certain,
    )


def _counted(evidence: Evidence) -> Iterator[Claim]:
    reads = {
        (file, line): calls for file, line, device, calls in evidence.run.signs.get("readbacks", ()) if device != "cpu"
    }
    if sum(reads.values()) >= _MANY_READS:
        busiest = max(reads, key=reads.__getitem__)
        yield Claim(
            _TITLE,
            f"One step made {counted(sum(reads.values()), 'read')}, {reads[busiest]:,} of them on this line.",
            _FIX,
            evidence.code.locate(Location(*busiest)),
            evidence.where(lambda piece: (frame := piece.own_frame) and (frame.file, frame.line) in reads),
            part=0.5,
            unpriced=True,
        )


RULE = Rule("host-sync", Turn.IDLE, check, least_share=_LEAST_SHARE, sampled=False, stalls_device=True)
