"""Time torch.distributed's collectives, and set up the other hooks on waits for ranks. No collective is added."""

from __future__ import annotations

import os
import sys
from functools import partial
from typing import Any

from ..describe import size_in_bytes
from ..passive import ByIdentity, is_a, items_in
from ..recorder import Recorder
from ..schema import SpanKind
from ..timeline import Span
from .ddp import DdpHooks
from .functional_collectives import FunctionalHooks
from .patching import Hooks, Patcher
from .pytorch import TorchHooks
from .rank_waits import RankWaits, asker, module_of, owner_of
from .stream_waits import StreamHooks

_COLLECTIVES = (
    "all_reduce all_reduce_coalesced reduce broadcast barrier monitored_barrier all_gather all_gather_single "
    "all_gather_into_tensor gather scatter reduce_scatter reduce_scatter_single reduce_scatter_tensor all_to_all "
    "all_to_all_single all_gather_object gather_object broadcast_object_list scatter_object_list send recv"
)
_REDUCTIONS = ("reduce_scatter", "all_reduce")


class CollectiveHooks(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher, hooks: TorchHooks) -> None:
        super().__init__(recorder, patcher)
        waits = self.waits = RankWaits(recorder, patcher, hooks)
        self._handles_hooked = False
        self._label_of_handle = ByIdentity()
        if not self._torch.distributed.is_available():
            return
        self._ddp = DdpHooks(recorder, patcher, hooks, waits)
        self._streams = StreamHooks(recorder, patcher, waits)
        FunctionalHooks(recorder, patcher, waits)
        c10d = self._torch.distributed.distributed_c10d
        self._hook(c10d, "init_process_group", self._joining, lambda *_: waits.watch())
        for name in _COLLECTIVES.split():
            self._hook(c10d, name, partial(self._begin_collective, name), self._end_collective)
        waits.watch()

    def time_those_of(self, module: Any, *others: str) -> None:
        """For a library's functions that are named after torch's, and may send without them."""

        def hook() -> None:
            for name in (*_COLLECTIVES.split(), *others):
                self._hook(module, name, partial(self._begin_collective, name), self._end_collective)

        self.waits.when_there_are_ranks(hook)

    def _hook(self, module: Any, name: str, enter: Any, leave: Any) -> None:
        """Inside the function's decorator, where it has one: torch.compile knows these functions by their identity."""
        function = getattr(module, name, None)
        cell = _cell_of(function, "func")
        if cell is not None:
            # And inside `deprecated`, whose warning names the line that calls it.
            cell = _cell_of(cell.cell_contents, "arg") or cell
            original = cell.cell_contents
            cell.cell_contents = self._patcher.wrap(f"its hook on {name}", original, enter, leave)
            self._patcher.on_undo(partial(setattr, cell, "cell_contents", original))
        elif function is not None and getattr(self._torch.distributed, name, None) is function:
            self._patcher.around(module, name, enter, leave)
            self._patcher.alias(self._torch.distributed, module, name)

    def _joining(self, _args: object) -> bool:
        """The rank is noted beforehand too, since a job can hang here."""
        self._recorder.wake()
        rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        if rank.isdecimal() and world_size.isdecimal():
            self._recorder.note_rank(int(rank), int(world_size))
        return True

    def _begin_collective(self, name: str, args: tuple[Any, ...]) -> Span | None:
        caller = asker(sys._getframe(2))
        module, owner = module_of(caller), owner_of(caller)
        if module == "torch.nn.modules._functions":
            return self.waits.begin(SpanKind.DDP + "SyncBatchNorm")
        of_gradients = name.startswith(_REDUCTIONS) and module.endswith(("_runtime_utils", "_fsdp_collectives"))
        if owner == SpanKind.FSDP and of_gradients:
            self._ddp.count_reduction()
            self._streams.last_reduction = next(filter(name.startswith, _REDUCTIONS))
        size = None
        if self.waits.wants_size(owner) and self.waits.may_time():
            tensors = (one for arg in args for one in (items_in(arg, 1) or [arg]))
            size = min((size_in_bytes(self._torch, one) for one in tensors if is_a(one, self._torch.Tensor)), default=0)
        return self.waits.begin(owner + name, caller, size)

    def _end_collective(self, span: Span, work: Any, _error: object) -> None:
        self.waits.end(span)
        # An asynchronous call gives a handle, and the wait comes later. Its class is hooked only for such a script.
        kind = type(work)
        if kind is not getattr(self._torch.distributed.distributed_c10d, "Work", None):
            return
        if span.name.startswith((SpanKind.FSDP, SpanKind.DEEPSPEED)):
            self._label_of_handle.set(work, span.name)
        # Another library's subclass could be called back in place of the original.
        if not self._handles_hooked and all(one.__module__.startswith("torch.") for one in kind.__subclasses__()):
            timed = self._patcher.wrap("its hook on Work.wait", kind.wait, self._begin_wait, self.waits.end)
            self._patcher.replace(kind, "wait", timed)
        self._handles_hooked = True

    def _begin_wait(self, args: tuple[Any, ...]) -> Span | None:
        if label := self._label_of_handle.get(args[0]):
            return self.waits.begin(label)
        caller = asker(sys._getframe(2))
        if module_of(caller).startswith("torch."):
            return None
        # It may be for any of the collectives.
        return self.waits.begin(owner_of(caller) + "wait", caller, self.waits.largest_size())


def _cell_of(function: Any, variable: str) -> Any:
    names = getattr(getattr(function, "__code__", None), "co_freevars", ())
    return function.__closure__[names.index(variable)] if variable in names else None
