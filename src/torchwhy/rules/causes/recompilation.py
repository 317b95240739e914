"""`torch.compile` keeps compiling.

A compilation or two is normal: for the first call, for evaluation, or on first seeing a second shape. The rule needs
four steps that compiled, and uses the timed `compile` phase of all but the first step. It quotes the guard that failed.
"""

from ...analysis.ledger import seconds
from ...model import Span
from ...model.fix import EditSource
from ...model.run import span_totals
from ...model.units import counted
from ...probe.schema import Observation, Origin, Phase
from ..rule import Claim, Claims, Evidence, Rule, Turn

_FEWEST_COMPILING_STEPS = 4


def _is_compilation(span: Span) -> bool:
    """And not a call that is timed inside one."""
    return span.phase == Phase.COMPILE and not (span.parent and span.parent.phase == Phase.COMPILE)


def check(evidence: Evidence) -> Claims:
    run, code = evidence.run, evidence.code
    windows = [window for window in run.windows if window.steps and "compile" in window.phases()]
    pieces = evidence.in_phase("compile")
    reason = str(run.observations.get(Observation.RECOMPILE_REASON, ""))
    if len(windows) < _FEWEST_COMPILING_STEPS or not seconds(pieces):
        return
    if "size mismatch" in reason:
        is_dynamic = code.settings_of("dynamic", unless=False)
        fix = f"Pad batches to a few fixed shapes{'' if is_dynamic else ', or compile with dynamic=True'}."
    elif reason:
        fix = "Keep what the guard tests the same in each step. If it is a Python number, pass it as a tensor."
    else:
        fix = "Run with TORCH_LOGS=recompiles to see why. If torch.compile is called in the loop, call it once before."
    again = sum(time.calls for span, time in span_totals(windows[1:]).items() if _is_compilation(span))
    text = f"It compiled {counted(again, 'more time')} after the first step"
    text += f", last because this guard failed: {reason}" if reason else "."
    line = code.only_use_of("torch.compile") or code.locate(run.origins.get(Origin.RECOMPILED))
    part = max(0.0, 1 - windows[0].phases()["compile"] / seconds(pieces))
    yield Claim("torch.compile keeps compiling", text, EditSource(fix), line, pieces, part=part)


RULE = Rule("recompilation", Turn.SETTING, check, least_share=0.1, sampled=False, one_off=True, stalls_device=True)
