"""Check that two runs did the same work in a step."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from ..model import Change, Run, Tensors
from ..model.units import shapes
from ..probe.schema import Work
from . import stages

_CHECKED = (
    Work.BATCH_SIZE,
    Work.TRAINABLE_PARAMETERS,
    Work.OPTIMIZERS,
    Work.ACCUMULATION,
    Work.AUTOCAST,
    Work.PARAMETER_DTYPE,
    Work.WORLD_SIZE,
    Work.DEVICE,
)
_FROM_LOGS = (Work.ROUNDED_PARAMETERS, Work.STAGE)
# Shapes count as fixed if one holds for this share of batches: the last of an epoch may be short.
_FIXED_SHARE = 0.6
_VARYING_TOLERANCE = 0.1


def differences(base: Run, new: Run) -> tuple[list[Change], list[str]]:
    """What differs, and the names of what could not be checked."""
    known = [name for name in (*_CHECKED, *_FROM_LOGS) if name in base.work and name in new.work]
    changes = [Change(name, base.work[name], new.work[name]) for name in known if base.work[name] != new.work[name]]
    changes += stages.differences(base, new)
    unchecked = [name for name in _CHECKED if name not in known]
    # A late rank's batches may be unlike the other ranks', and so say nothing of the job's.
    has_late_rank = any(run.lateness and run.lateness.ranks for run in (base, new))
    # A loop with no loader shows only what the model is given, so that is compared on both sides.
    inputs = Change(Work.MODEL_INPUTS, base.work.get(Work.MODEL_INPUTS), new.work.get(Work.MODEL_INPUTS))
    if base.batches and new.batches and not has_late_rank:
        changes = [*_batch_changes(base.batches, new.batches), *changes]
    elif has_late_rank or not (inputs.base and inputs.new):
        unchecked.insert(0, "batch shapes")
    elif inputs.base != inputs.new:
        changes.insert(0, inputs)
    return changes, unchecked


def _batch_changes(base: Sequence[Tensors], new: Sequence[Tensors]) -> Iterator[Change]:
    """Of their shapes if those are fixed, and otherwise of their mean size."""
    (usual, base_is_fixed), (other, new_is_fixed) = _usual(base), _usual(new)
    if (base_is_fixed and new_is_fixed) or _kinds(usual) != _kinds(other):
        if usual != other:
            before = next(batch for batch in base if tuple(sorted(batch)) in (usual, other))
            after = next(batch for batch in new if tuple(sorted(batch)) in (usual, other))
            yield Change(Work.BATCH, shapes(before), shapes(after))
        return
    sizes = [[sum(math.prod(shape) for _, shape in batch) for batch in batches] for batches in (base, new)]
    base_mean, new_mean = map(statistics.fmean, sizes)
    error = math.sqrt(sum(statistics.pvariance(side) / len(side) for side in sizes))
    if abs(new_mean - base_mean) > max(_VARYING_TOLERANCE * min(base_mean, new_mean), 3 * error):
        yield Change("mean_batch_elements", round(base_mean), round(new_mean))


def _usual(batches: Sequence[Tensors]) -> tuple[Tensors, bool]:
    """The commonest shapes, sorted since one loader may give a tuple and the other a dict, and if they are fixed."""
    usual, times = Counter(tuple(sorted(batch)) for batch in batches).most_common(1)[0]
    return usual, times >= _FIXED_SHARE * len(batches)


def _kinds(batch: Tensors) -> list[tuple[str, int]]:
    return sorted((dtype, len(shape)) for dtype, shape in batch)
