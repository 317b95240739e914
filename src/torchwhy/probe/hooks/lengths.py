"""Learn a dataset's length without asking it, since its `__len__` is the script's own code."""

from __future__ import annotations

import sys
from typing import Any

from ..passive import ByIdentity, attribute, is_a, items_in, unseen
from .patching import RUNS_UNTIMED, Patcher

_PART = "its reading of datasets' lengths"


class DatasetLengths:
    """torch's samplers ask anyway. In their modules `len` is hooked, to see the answer."""

    def __init__(self, patcher: Patcher, torch: Any) -> None:
        self._torch = torch
        self._known = ByIdentity()
        # `len(loader)` comes here too, which many a loop calls in each step. That need not be timed.
        hooked = patcher.wrap(_PART, len, lambda args: args or None, self._remember, RUNS_UNTIMED)
        with patcher.feature(_PART):
            for sampler in (torch.utils.data.RandomSampler, torch.utils.data.DistributedSampler):
                patcher.replace(sys.modules[sampler.__module__], "len", hooked)

    def _remember(self, args: tuple[Any, ...], length: int | None, _error: object) -> None:
        self._known.set(args[0], length)

    def of(self, dataset: Any) -> int | None:
        """None for a class of the script's own that no sampler of torch's has asked."""
        data, kind = self._torch.utils.data, type(dataset)
        known: int | None = self._known.get(dataset)
        if known is not None:
            return known
        if kind in (list, tuple, range, dict, self._torch.Tensor, getattr(sys.modules.get("numpy"), "ndarray", None)):
            return unseen(len, dataset)
        if kind is data.Subset:
            return self.of(dataset.indices)
        if kind is data.TensorDataset:
            return self.of(dataset.tensors[0])
        sizes = items_in(attribute(dataset, "cumulative_sizes")) if is_a(dataset, data.ConcatDataset) else []
        return sizes[-1] if sizes and attribute(dataset, "__len__") is data.ConcatDataset.__len__ else None
