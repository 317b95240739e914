"""Time the calls in which the host waits for a GPU: reads of a tensor's values, and copies to the device."""

from __future__ import annotations

import sys
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any

from ..describe import size_in_bytes
from ..passive import attribute
from ..recorder import Recorder
from ..schema import Family, Section, SpanKind, SpanName
from ..timeline import Span
from .patching import HiddenHook, Hooks, Patcher, close_span
from .sites import open_wait

_READBACKS = ("item", "tolist", "cpu", "__bool__", "__float__", "__int__")
# CUDA takes a copy of so little pageable memory at once, without waiting for the device.
_TAKEN_AT_ONCE = 65536


class CudaWaits(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher) -> None:
        super().__init__(recorder, patcher)
        self._own = Patcher(recorder.fail, patcher.interrupted)
        self._wanted = True
        self._largest: dict[str, int] = {}

    def install(self) -> None:
        if not self._wanted:
            return
        self._wanted = False
        tensor, cuda, patcher = self._torch.Tensor, self._torch.cuda, self._own
        self._patcher.on_undo(patcher.undo)
        reads = {name: partial(self._read, SpanKind.READBACK + name.strip("_")) for name in _READBACKS}
        for name, enter in {**reads, "to": partial(self._move, None), "cuda": partial(self._move, "cuda")}.items():
            original = getattr(tensor, name)
            timed = patcher.wrap(f"its hook on Tensor.{name}", original, enter, close_span)
            # torch hands a tensor subclass the method from this class, which it looks up in a table of originals.
            patcher.replace(tensor, name, HiddenHook.of(timed, original))
        for owner in (cuda, cuda.Stream, cuda.Event):
            patcher.around(owner, "synchronize", self._synchronize, close_span)

    def remove(self) -> None:
        """torch.compile knows these functions by identity, and fails on anything in their place."""
        self._wanted = False
        self._own.undo()

    def _read(self, label: str, args: tuple[Any, ...]) -> Span | None:
        if self._loop.thread != get_ident():
            return None
        with self._torch._C.DisableTorchFunction():
            on_gpu = args[0].is_cuda if type(args[0]) is self._torch.Tensor else attribute(args[0], "is_cuda")
        return open_wait(self._recorder, label, sys._getframe(2)) if on_gpu is True else None

    def _synchronize(self, _args: object) -> Span | None:
        if self._loop.thread != get_ident():
            return None
        return open_wait(self._recorder, SpanKind.READBACK + "synchronize", sys._getframe(2))

    def _move(self, to: str | None, args: tuple[Any, ...]) -> Span | None:
        """Most calls of `to` only change the dtype, or nothing."""
        to = to or self._destination(args)
        if to is None or type(args[0]) is not self._torch.Tensor or self._loop.thread != get_ident():
            return None
        with self._torch._C.DisableTorchFunction():
            if args[0].is_cuda == (to == "cuda"):
                return None
            blocking = not any(one is True for one in args)
            if to == "cuda":
                return self._copy(args[0], blocking, sys._getframe(2))
        return open_wait(self._recorder, SpanKind.READBACK + "to", sys._getframe(2)) if blocking else None

    def _destination(self, args: tuple[Any, ...]) -> str | None:
        for one in args:
            kind = type(one)
            if kind is self._torch.device or kind is str or kind is int:
                name = "cuda" if kind is int else one.partition(":")[0] if kind is str else one.type
                return name if name in ("cuda", "cpu") else None
        return None

    def _copy(self, tensor: Any, blocking: bool, caller: FrameType) -> Span | None:
        if tensor.layout is not self._torch.strided or tensor.is_nested or tensor.device.type != "cpu":
            return None
        size = size_in_bytes(self._torch, tensor)
        if not blocking and size <= _TAKEN_AT_ONCE:
            return None
        pinned = tensor.is_pinned()
        if pinned and not blocking:
            return None
        label = SpanName.PINNED_COPY if pinned else SpanName.PAGEABLE_COPY if blocking else SpanName.NON_BLOCKING_COPY
        span = open_wait(self._recorder, label, caller)
        # Doubled, so that batches of many sizes are not each written down.
        if span is not None and size > 2 * self._largest.get(span.name, 0):
            self._largest[span.name] = size
            self._recorder.note(Section.OBSERVATIONS, {Family.BYTES + span.name: size})
        return span
