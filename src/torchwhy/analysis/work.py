"""Check that two runs did the same work in a step."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from ..model import Change, Run, Tensors
from ..model.units import shapes

_CHECKED = (
    "batch_size", "trainable_parameters", "optimizers", "accumulation", "autocast", "parameter_dtype", "world_size",
    "device",
)  # fmt: skip
_FROM_LOGS = ("rounded_parameters", "stage")
# Shapes count as fixed if one holds for this share of batches: the last of an epoch may be short.
_FIXED_SHARE = 0.6
_VARYING_TOLERANCE = 0.1


def differences(base: Run, new: Run) -> tuple[list[Change], list[str]]:
    """What differs, and the names of what could not be checked."""
    known = [name for name in (*_CHECKED, *_FROM_LOGS) if name in base.work and name in new.work]
    changes = [Change(name, base.work[name], new.work[name]) for name in known if base.work[name] != new.work[name]]
    unchecked = [name for name in _CHECKED if name not in known]
    if any(run.lateness and run.lateness.ranks for run in (base, new)):
        # A late rank's batches may be unlike the other ranks', and so say nothing of the job's.
        batch = None
        unchecked.insert(0, "batch shapes")
    elif base.batches and new.batches:
        batch = _batch_change(base.batches, new.batches)
    elif (inputs := base.work.get("model_inputs")) and (others := new.work.get("model_inputs")):
        # A loop with no loader shows only what the model is given, so that is compared on both sides.
        batch = None if inputs == others else Change("model_inputs", inputs, others)
    else:
        batch = None
        unchecked.insert(0, "batch shapes")
    return [batch, *changes] if batch else changes, unchecked


def _batch_change(base: Sequence[Tensors], new: Sequence[Tensors]) -> Change | None:
    # Sorted, as one loader may give a tuple and the other a dict.
    (usual, times), (other, other_times) = (
        Counter(tuple(sorted(batch)) for batch in batches).most_common(1)[0] for batches in (base, new)
    )
    fixed = times >= _FIXED_SHARE * len(base) and other_times >= _FIXED_SHARE * len(new)
    if fixed or _kinds(usual) != _kinds(other):
        ours, theirs = (next(b for b in side if tuple(sorted(b)) in (usual, other)) for side in (base, new))
        return None if usual == other else Change("batch", shapes(ours), shapes(theirs))
    sizes = [[sum(math.prod(shape) for _, shape in batch) for batch in batches] for batches in (base, new)]
    means = [statistics.fmean(side) for side in sizes]
    error = math.sqrt(sum(statistics.pvariance(side) / len(side) for side in sizes))
    if abs(means[1] - means[0]) > max(_VARYING_TOLERANCE * min(means), 3 * error):
        return Change("mean_batch_elements", round(means[0]), round(means[1]))
    return None


def _kinds(batch: Tensors) -> list[tuple[str, int]]:
    return sorted((dtype, len(shape)) for dtype, shape in batch)


def samples_per_step(run: Run) -> int | None:
    batch_size = run.work.get("batch_size")
    return batch_size * int(run.work.get("world_size", 1)) if isinstance(batch_size, int) and batch_size else None
