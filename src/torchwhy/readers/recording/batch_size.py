"""The samples in one step, where the loader, its batches and what the model is given leave no doubt."""

from collections import Counter
from collections.abc import Sequence

from ...model import Tensors, Window
from ...model.run import span_totals
from ...probe.schema import Phase, Scope, Setting, SpanName, Work
from .fields import Json

# The last batch of an epoch may be short.
_USUAL_SHARE = 0.5
# In epochs of two batches, that is every other one.
_LEAST_SHARE_FULL = 0.4
# Beyond this many batches to a step, or steps to a batch, a batch is not what a step trains on.
_MOST_OUT_OF_STEP = 1.5


def batch_size(
    work: Json, settings: Json, batches: Sequence[Tensors], inputs: Tensors, windows: Sequence[Window]
) -> int | None:
    # An older recording has only the inputs of the first module that was called.
    by_model: int | None = work.get(Work.MODEL_BATCH_SIZE, _leading(inputs) if inputs else None)
    by_loader: int | None = settings.get(Setting.LOADER_BATCH_SIZE)
    if not _one_batch_a_step(windows):
        return None
    if not batches:
        return by_loader or by_model
    usual, times = Counter(map(_leading, batches)).most_common(1)[0]
    if not by_loader:  # A batch sampler, or a dataset that gives whole batches or single samples.
        borne_out = by_model == usual or (by_model is None and sum(bool(shape) for _, shape in batches[0]) > 1)
        return usual if borne_out and times > _USUAL_SHARE * len(batches) else None
    if by_loader == 1:  # Each of the dataset's items may be a whole batch.
        return 1 if usual in (0, 1) and _leading(inputs) in (0, 1) else None
    return _borne_out(by_loader, usual, batches, work.get(Work.DATASET_LENGTH))


def _borne_out(by_loader: int, usual: int, batches: Sequence[Tensors], length: int | None) -> int | None:
    if length and length < by_loader:
        return usual if usual == length else None
    # Graphs and packed sequences have no dimension for the batch, but then their tensors differ in the first.
    in_shapes = sum(any(by_loader in shape[:2] for _, shape in batch) for batch in batches)
    return by_loader if in_shapes >= _LEAST_SHARE_FULL * len(batches) or not usual else None


def _leading(tensors: Tensors) -> int:
    """The first dimension, or 0 if the tensors differ in it."""
    sizes = {shape[0] for _, shape in tensors if shape}
    return sizes.pop() if len(sizes) == 1 else 0


def _one_batch_a_step(windows: Sequence[Window]) -> bool:
    """A plain loop may split a loader's batch over many updates, or use several in one."""
    fetching = (SpanName.FETCH_BATCH, Phase.DATA, Scope.STEP, None)
    totals = span_totals(windows).items()
    fetches = sum(time.calls for span, time in totals if (span.name, span.phase, span.scope, span.parent) == fetching)
    steps = sum(window.steps for window in windows)
    return not (fetches and steps) or 1 / _MOST_OUT_OF_STEP < fetches / steps < _MOST_OUT_OF_STEP
