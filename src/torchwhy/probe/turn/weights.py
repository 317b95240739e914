"""Notice that the trained weights have changed, whoever changes them."""

from __future__ import annotations

from functools import partial
from itertools import islice
from math import isfinite
from typing import Any

from ..describe import arrays_in, graph_nodes
from ..interrupts import ignoring
from ..passive import unseen

_MOST_NODES = 1000
_MOST_WEIGHTS = 12
_VALUES_READ = 8
# They are held for a few steps, which must not keep much of a discarded model alive.
_LARGEST = 1 << 22


class Weights:
    """Some of the tensors that a backward pass gives gradients to."""

    def __init__(self, torch: Any, losses: object) -> None:
        self._torch = torch
        self._watched: list[tuple[Any, int, Any]] = []
        unseen(self._choose, losses)
        self._state = unseen(self._read)

    def __bool__(self) -> bool:
        return bool(self._watched)

    def keep_smallest(self) -> None:
        """The rest could hold much of a model that the script discards while an update is waited for."""
        self._watched = unseen(partial(sorted, key=lambda one: one[0].numel()), self._watched)[:1]
        self._state = unseen(self._read)

    def changed(self) -> bool:
        """Since this was last asked."""
        before, self._state = self._state, unseen(self._read)
        return before != self._state

    def expect_update(self) -> None:
        """An optimizer's step is taken to change those on a GPU, where a fused one leaves no sign of it."""
        if all(values is None for _, _, values in self._watched):
            self._state = []

    def hold(self, tensor: Any) -> bool:
        """Whether it is one of them under any name, such as its `data`."""
        plain = type(tensor) in (self._torch.Tensor, self._torch.nn.Parameter)
        return plain and unseen(_address, tensor) in [address for _, address, _ in self._watched]

    def _choose(self, losses: object) -> None:
        torch = self._torch
        nodes = islice(graph_nodes(torch, arrays_in(torch, losses)), _MOST_NODES)
        leaves = [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]
        plain = (torch.Tensor, torch.nn.Parameter)
        leaves = [leaf for leaf in leaves if type(leaf) in plain and _address(leaf) and leaf.numel() <= _LARGEST]
        for leaf in leaves[:: len(leaves) // _MOST_WEIGHTS + 1]:
            # A change made through `data` leaves the version as it was. Reading a GPU's values would wait for it.
            values = None
            if leaf.device.type == "cpu" and leaf.is_contiguous() and leaf.is_floating_point():
                with ignoring(RuntimeError):
                    values = leaf.detach().view(-1)[:: leaf.numel() // _VALUES_READ + 1]
            self._watched.append((leaf, _address(leaf), values))

    def _read(self) -> list[tuple[int, int, list[float]]]:
        state = []
        for weight, first_address, values in self._watched:
            address = weight.data_ptr()  # Storage that has been freed or replaced is not read.
            read = values.tolist() if values is not None and address == first_address else []
            state.append((weight._version, address, list(filter(isfinite, read))))
        return state


def _address(tensor: Any) -> int:
    try:
        return int(tensor.data_ptr())
    except RuntimeError:  # It has no storage, as when it is sparse.
        return 0
