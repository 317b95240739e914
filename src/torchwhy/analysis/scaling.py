"""How much of the added ranks' worth a larger job gets."""

from collections.abc import Sequence

from ..model import Change, Run
from ..model.comparison import Scaling

# With these alone changed, samples a second still compare. FSDP gives each rank a part of the parameters.
_PART_OF_SCALING = {"world_size", "batch_size", "batch", "model_inputs", "mean_batch_elements", "accumulation"}


def scaling(base: Run, new: Run, ratio: float, differences: Sequence[Change]) -> Scaling | None:
    """`ratio` is NEW's step time over BASE's."""
    ranks, batches = ([run.work.get(name) for run in (base, new)] for name in ("world_size", "batch_size"))
    sharded = any(name.startswith("[FSDP]") for run in (base, new) for rank in run.ranks[:1] for name in rank.waits)
    other = (
        {change.name for change in differences} - _PART_OF_SCALING - ({"trainable_parameters"} if sharded else set())
    )
    if not ranks[0] or not ranks[1] or ranks[0] == ranks[1] or other:
        return None
    same_batch = not any(
        change.name not in ("world_size", "accumulation", "trainable_parameters") for change in differences
    )
    if not same_batch and (not batches[0] or not batches[1] or batches[0] == batches[1]):
        return None  # The samples themselves differ, or cannot be counted.
    speedup = ranks[1] / ranks[0] / ratio * (batches[1] / batches[0] if batches[0] and batches[1] else 1.0)
    larger, gain = (new, speedup) if ranks[1] > ranks[0] else (base, 1 / speedup)
    waits = [rank.waiting_s / rank.step_s for rank in larger.ranks if rank.waiting_s is not None and rank.step_s]
    few, many = sorted(map(int, (ranks[0], ranks[1])))
    return Scaling(few, many, gain, gain * few / many, sum(waits) / len(waits) if waits else None)
