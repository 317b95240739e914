"""`CUDA_LAUNCH_BLOCKING` is set, so the host waits for each kernel and nothing overlaps.

It is a setting for debugging. The time at stake is the GPU's idle time in the steps, and at most its busy time, which
is all that the host's work could hide behind. What turning it off gains takes an experiment.
"""

from ...model.fix import Advice
from ...model.units import duration
from ...probe.schema import Scope, Setting
from ..rule import Claim, Claims, Evidence, Rule, Turn


def check(evidence: Evidence) -> Claims:
    run = evidence.run
    if run.settings.get(Setting.CUDA_LAUNCH_BLOCKING) != "1" or not run.device_busy:
        return
    pieces = evidence.where(lambda piece: piece.span.scope == Scope.STEP and not piece.span.on_device)
    text = f"The host waits for each kernel, and the GPU is idle for {duration(evidence.step_s(pieces))} a step."
    fix = Advice("Unset CUDA_LAUNCH_BLOCKING: it is only for finding the line of a CUDA error.")
    part = min(1.0, run.device_busy / (evidence.share(pieces) or 1.0))
    yield Claim("CUDA_LAUNCH_BLOCKING is on", text, fix, None, pieces, part=part, unpriced=True)


RULE = Rule("launch-blocking", Turn.SETTING, check)
