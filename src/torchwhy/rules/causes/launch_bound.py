"""The GPU runs each kernel sooner than the host can launch the next.

The rule uses the GPU's idle time in the model's phases, where no wait of the host's explains it. The inspected step
has to have at least one operator for each 200 µs of that. Very short kernels are mostly missed and count as idle time,
so the cost is an upper bound, and the cause is suspected.
"""

from ...model.fix import Advice
from ..evidence.launches import launches, warn_of_short_kernels
from ..rule import Claim, Claims, Evidence, Rule, Turn

_FIX = Advice(
    'Launch less: use torch.compile(mode="reduce-overhead") or a CUDA graph, and a fused optimizer. '
    "Or give each launch more work, with a larger batch."
)


def check(evidence: Evidence) -> Claims:
    if found := launches(evidence):
        line = evidence.own_line([piece.at_its_maker() for piece in found.slices])
        yield Claim("The step is bound by kernel launches", found.text, _FIX, line, found.slices, suspected=True)


RULE = Rule("launch-bound", Turn.LAUNCHES, check, least_share=0.3, sampled=False, warn=warn_of_short_kernels)
