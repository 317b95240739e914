"""Time the waits for functional collectives, which DTensor and compiled graphs use.

Each is an operator that starts the collective and returns at once. `wait_tensor` waits for it, when its result is used.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..describe import size_in_bytes
from ..passive import items_in
from ..recorder import Recorder
from ..schema import Phase
from ..timeline import Span
from .patching import Enter, Hooks, Leave, Patcher
from .pytorch import keep_scriptable
from .rank_waits import RankWaits, asker, owner_of

_OPERATORS = {
    "all_reduce": "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_",
    "all_gather": "all_gather_into_tensor all_gather_into_tensor_out all_gather_into_tensor_coalesced",
    "reduce_scatter": "reduce_scatter_tensor reduce_scatter_tensor_out reduce_scatter_tensor_coalesced",
    "all_to_all": "all_to_all_single",
    "broadcast": "broadcast broadcast_",
}
_MOST_RESULTS = 1024
_AWAITED = ("", 0)


class _InOperator(functools.partial):  # type: ignore[type-arg]
    """Takes the place of the native function in an operator, which has its hash and its attributes from that."""

    native: Any

    def __hash__(self) -> int:
        return hash(self.native)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("native"), name)


class FunctionalHooks(Hooks):
    """They are inside the operators. torch.compile puts those in its graphs unread, and its code then calls them."""

    def __init__(self, recorder: Recorder, patcher: Patcher, waits: RankWaits) -> None:
        super().__init__(recorder, patcher)
        self._waits = waits
        # By the address of a result's storage, which its views share: the label and the size of its collective.
        self._results: dict[int, tuple[str, int]] = {}
        waits.when_there_are_ranks(self._install)

    def _install(self) -> None:
        operators = self._torch.ops._c10d_functional
        if not hasattr(operators, "wait_tensor"):  # Before torch 2.2.
            return
        with self._patcher.feature("its timing of functional collectives"):
            self._address, self._has_storage = self._torch._C._storage_address, self._torch._C._has_storage
            self._hook(operators, "wait_tensor", self._begin_wait, self._waits.end)
            for kind, names in _OPERATORS.items():
                for name in names.split():
                    self._hook(operators, name, functools.partial(self._label, kind), self._started)
            # On a GPU, DTensor moves shards with an operator that starts the collective and waits for it too.
            self._hook(self._torch.ops._dtensor, "shard_dim_alltoall", self._begin_all_to_all, self._waits.end)

    def _hook(self, operators: Any, name: str, enter: Enter, leave: Leave) -> None:
        packet = getattr(operators, name, None)
        for operator in () if packet is None else (packet, packet.default):
            native = vars(operator)["_op"]
            hook = _InOperator(self._patcher.wrap(f"its hook on {name}", native, enter, leave))
            hook.native = native
            self._patcher.assign(operator, "_op", hook)
            keep_scriptable(self._patcher, hook, native)

    def _label(self, kind: str, _args: object = None) -> str | None:
        """None while a graph is being traced, when nothing is sent."""
        if not self._waits.may_time() or self._loop.timeline.current.phase == Phase.COMPILE:
            return None
        return owner_of(asker(sys._getframe(1))) + kind

    def _storage_of(self, tensor: object) -> int | None:
        """A subclass hands the operator its plain tensors, and so comes here again."""
        plain = type(tensor) is self._torch.Tensor or type(tensor) is self._torch.nn.Parameter
        return self._address(tensor) if plain and self._has_storage(tensor) else None

    def _started(self, label: str, result: object, _error: object) -> None:
        results = self._results
        for tensor in items_in(result) or [result]:
            address = self._storage_of(tensor)
            if address is not None:
                results.pop(address, None)
                results[address] = label, size_in_bytes(self._torch, tensor) if self._waits.wants_size(label) else 0
                if len(results) > _MOST_RESULTS:
                    del results[next(iter(results))]

    def _begin_wait(self, args: tuple[Any, ...]) -> Span | None:
        address = self._storage_of(args[0]) if args else None
        if address is None:
            return None
        known = self._results.get(address)
        if known is None:  # Native code started it.
            label = self._label("wait")
            return self._waits.begin(label, sys._getframe(2), self._waits.largest_size()) if label else None
        # Each view of a result waits again, for nothing.
        self._results[address] = _AWAITED
        return None if known is _AWAITED else self._waits.begin(known[0], sys._getframe(2), known[1])

    def _begin_all_to_all(self, args: tuple[Any, ...]) -> Span | None:
        label = self._label("all_to_all") if args and self._storage_of(args[0]) else None
        return self._waits.begin(label, sys._getframe(2), size_in_bytes(self._torch, args[0])) if label else None
