"""The GPU's memory is nearly full or in pieces, and torch's allocator keeps having to start afresh.

When it cannot get memory, it waits for the GPU, hands back all that it has cached, and tries again. The rule reads
torch's count of those retries, and needs one in every ten steps after warm-up. The time at stake is the GPU's idle time
in the model's phases. If that is small, there is only a warning.
"""

from collections.abc import Iterator, Sequence

from ...analysis import warmup
from ...analysis.trend import counter_growth
from ...model import Run, Window
from ...model.fix import Advice
from ...model.units import counted
from ...probe.schema import Counter, Setting
from ..evidence.waits import among_launches
from ..rule import Claim, Claims, Evidence, Rule, Turn

_FEWEST = 3
_FEWEST_A_STEP = 0.1
_LESS = "a smaller batch with accumulation, mixed precision or activation checkpointing"


def _retries(steady: Sequence[Window]) -> str:
    retries, steps = counter_growth(steady, Counter.DEVICE_RETRIES) or 0, sum(window.steps for window in steady)
    if retries < max(_FEWEST, _FEWEST_A_STEP * steps):
        return ""
    return f"torch's allocator found no room and retried {counted(retries, 'time')} in {counted(steps, 'step')}."


def _fix(run: Run) -> str:
    configured = (run.settings.get(name, "") for name in (Setting.CUDA_ALLOC_CONF, Setting.ALLOC_CONF))
    if any("expandable_segments:True" in str(value) for value in configured):
        return f"Use less memory: {_LESS}."
    return f"Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or use less memory: {_LESS}."


def check(evidence: Evidence) -> Claims:
    if evidence.run.device_phases and (retries := _retries(evidence.steady_windows)):
        text, pieces = f"{retries} Each time it waits for the GPU and empties its cache.", among_launches(evidence)
        yield Claim("The GPU's allocator keeps retrying", text, Advice(_fix(evidence.run)), None, pieces, unpriced=True)


def warn(run: Run, found: bool) -> Iterator[str]:
    if not found and not run.imported and (retries := _retries(warmup.split(run).steady)):
        yield f"{retries} {_fix(run)}"


RULE = Rule("allocator-retries", Turn.WASTE, check, warn=warn, sampled=False)
