"""The GPU runs each kernel sooner than the host can launch the next.

The cost is the GPU's idle time in the model's phases, where no wait of the host's explains it. The inspected step has
to have at least one operator for each 200 µs of that. The cause is only suspected where none were counted, as in a
compiled model, or where the GPU works for longer than it idles, since a wait that was not seen could then be behind it.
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
        line = evidence.own_line([piece.at_its_maker() for piece in found.slices])
        yield Claim(
            "The step is bound by kernel launches", found.text, _FIX, line, found.slices, suspected=not found.certain
        )


RULE = Rule("launch-bound", Turn.LAUNCHES, check, least_share=0.3, sampled=False)
