"""Small collectives run on every step, as for `sync_dist=True`, a barrier, or a loss that is averaged to be logged.

Each makes all ranks meet, however little it sends. The probe counts and times them by line. The rule takes those of at
most 4 kB that your code leads to, and prices them on the rank that waits least. One or two a step are common, and have
to be 25% of the time.
"""

from collections.abc import Iterator

from ...analysis.ledger import grouped
from ...model.units import counted
from ..rule import Claim, Evidence, Rule, Turn

_SMALL_BYTES = 4096
_COMMON_CALLS = 2.5
_SHARE_FOR_COMMON_CALLS = 0.25


def check(evidence: Evidence) -> Iterator[Claim]:
    run = evidence.run
    sites = grouped(evidence.waits, lambda piece: piece.span.name if piece.span.scope == "step" else None)
    small = {
        name: evidence.calls_per_step(name)
        for name in sites
        if name.startswith("[Collective]") and name in run.origins
        if run.signs.get(f"bytes.{name}", 0) <= _SMALL_BYTES
    }
    pieces = [piece for name in small for piece in sites[name]]
    calls, part = sum(small.values()), evidence.unavoidable(pieces)
    if calls < 0.5 or (calls < _COMMON_CALLS and part * evidence.share(pieces) < _SHARE_FOR_COMMON_CALLS):
        return
    line, at_line = next(iter(grouped(pieces, lambda piece: run.origins[piece.span.name]).items()))
    here = sorted({piece.span.name for piece in at_line})
    kinds = " and ".join(name.removeprefix("[Collective]").partition(" at ")[0] for name in here)
    if any(span.name == "self.log" for span in at_line[0].span.path()):
        fix = "Drop sync_dist=True from values logged on each step, or log them with on_step=False, on_epoch=True."
    elif at_line[0].passes_through("torchmetrics/"):
        fix = "Leave dist_sync_on_step off, and call compute() once an epoch."
    elif kinds.endswith("barrier") and len(here) == 1:
        fix = "Remove the barrier: reducing the gradients already keeps the ranks in step."
    else:
        fix = "Sum the values on each rank, and reduce them as one tensor, on the steps that you log."
    yield Claim(
        "Small collectives run on every step",
        f"A step makes {counted(max(1, calls), 'small collective')}, "
        f"{max(1, sum(small[name] for name in here)):,.0f} of them on this line ({kinds}).",
        fix,
        evidence.code.locate(line),
        pieces,
        part=part,
    )


RULE = Rule("extra-collectives", Turn.RANKS_AGREE, check, least_share=0.1, sampled=False, stalls_device=True)
