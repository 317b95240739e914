"""The GPU runs each kernel sooner than the host can launch the next.

The cost is the GPU's idle time in the model's phases, where no wait of the host's explains it. The inspected step has
to have at least one operator for each 200 µs of that. Where none were counted, as in a compiled model, the cause is
suspected.
"""

from ...model.fix import Advice
from ..evidence.launches import launches
from ..rule import Claim, Claims, Evidence, Rule, Turn

_FIX = Advice(
    'Launch less: use torch.compile(mode="reduce-overhead") or a CUDA graph, and a fused optimizer. '
    "Or give each launch more work, with a larger batch."
)


def check(evidence: Evidence) -> Claims:
    if found := launches(evidence):
        title, line = "The step is bound by kernel launches", evidence.own_line(found.slices)
        yield Claim(title, found.text, _FIX, line, found.slices, suspected=not found.counted)


RULE = Rule("launch-bound", Turn.LAUNCHES, check, least_share=0.3, sampled=False)
