"""How much of the added ranks' worth a larger job gets."""

from collections.abc import Sequence

from ..model import Change, Run
from ..model.comparison import Scaling
from ..probe.schema import SpanKind, Work

_BATCH = {Work.BATCH_SIZE, Work.BATCH, Work.MODEL_INPUTS, "mean_batch_elements"}
# With these alone changed, samples a second still compare.
_PART_OF_SCALING = {Work.WORLD_SIZE, Work.ACCUMULATION, *_BATCH}


def scaling(base: Run, new: Run, ratio: float, differences: Sequence[Change]) -> Scaling | None:
    """`ratio` is NEW's step time over BASE's."""
    changed = {change.name for change in differences}
    if any(name.startswith(SpanKind.FSDP) for rank in (*base.ranks[:1], *new.ranks[:1]) for name in rank.waits):
        changed.discard(Work.TRAINABLE_PARAMETERS)  # FSDP gives each rank a part of them.
    rank_growth, batch_growth = _growth(Work.WORLD_SIZE, base, new), _growth(Work.BATCH_SIZE, base, new)
    if rank_growth == 1 or changed - _PART_OF_SCALING:
        return None
    if batch_growth == 1 and changed & _BATCH:
        return None  # The samples themselves differ, or cannot be counted.
    before, after = base.samples_per_step, new.samples_per_step
    speedup = (after / before if before and after else rank_growth) / ratio
    larger, gain = (new, speedup) if rank_growth > 1 else (base, 1 / speedup)
    waits = [rank.waiting_s / rank.step_s for rank in larger.ranks if rank.waiting_s is not None and rank.step_s]
    few, many = sorted(int(run.work[Work.WORLD_SIZE]) for run in (base, new))
    return Scaling(few, many, gain, gain * few / many, sum(waits) / len(waits) if waits else None)


def _growth(name: str, base: Run, new: Run) -> float:
    """NEW's count over BASE's, or 1 if either is unknown."""
    before, after = base.work.get(name), new.work.get(name)
    return after / before if before and after else 1.0
