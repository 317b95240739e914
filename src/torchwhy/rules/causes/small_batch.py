"""The batch is too small to keep the GPU at work.

The rule needs what `launch-bound` does, with counted operators. It also needs a batch of at most 64 samples, and a peak
of under a quarter of the GPU's memory. The cost is at most the GPU's idle time between launches, which a larger batch
would fill. A kernel that uses only a part of the GPU counts as work, so a small batch with long kernels is not found.
"""

from ...model.fix import SetOption
from ...model.units import counted, size
from ...probe.schema import Counter, Origin, Setting, Work
from ..evidence.launches import launches, warn_of_short_kernels
from ..rule import Claim, Claims, Evidence, Rule, Turn

_SMALL = 64
_ROOM_TO_GROW = 0.25
_WORDS = (
    "Raise $name, and tune the learning rate for it. To keep the batch, launch less: use "
    'torch.compile(mode="reduce-overhead") or a CUDA graph.'
)


def check(evidence: Evidence) -> Claims:
    run = evidence.run
    batch, memory = run.work.get(Work.BATCH_SIZE), run.settings.get(Setting.GPU_MEMORY_BYTES, 0)
    peak = max((window.counters.get(Counter.DEVICE_PEAK_BYTES, 0) for window in run.windows), default=0)
    has_room = isinstance(batch, int) and batch <= _SMALL and 0 < peak < _ROOM_TO_GROW * memory
    if has_room and (found := launches(evidence)) and found.certain:
        text = f"A batch of {counted(batch or 0, 'sample')} uses {size(peak)} of its {size(memory)}. {found.text}"
        line = evidence.code.argument(run.origins.get(Origin.LOADER), "batch_size")
        fix = SetOption("batch_size", None, _WORDS)
        yield Claim(
            "The batch is too small to fill the GPU",
            text,
            fix,
            line,
            found.slices,
            suspected=True,
            changes_results=True,
        )


RULE = Rule("small-batch", Turn.TOO_LITTLE_WORK, check, least_share=0.5, sampled=False, warn=warn_of_short_kernels)
