"""Keep out of the capture of a CUDA graph, and count each replay of one that trains as a step."""

from __future__ import annotations

from threading import get_ident
from typing import Any, Callable

from ..device_poll import DevicePoll
from ..passive import ByIdentity
from ..recorder import Recorder
from ..timeline import Span
from .patching import Hooks, Leave, Patcher


class GraphHooks(Hooks):
    def __init__(
        self, recorder: Recorder, patcher: Patcher, poll: DevicePoll, begin: Callable[[int], Span | None], end: Leave
    ) -> None:
        """`begin` and `end` are for a replay that trains."""
        super().__init__(recorder, patcher)
        self._poll, self._begin, self._end = poll, begin, end
        self._training = ByIdentity()
        self.saw_backward = False

    def install(self) -> None:
        graph = getattr(self._torch.cuda, "CUDAGraph", None)
        self._patcher.around(graph, "capture_begin", self._begin_capture, self._end_if_failed)
        self._patcher.around(graph, "capture_end", lambda args: args[0], self._end_capture)
        self._patcher.around(graph, "replay", self._replay, self._end)

    def _begin_capture(self, _args: object) -> bool:
        self._poll.begin_capture()
        self.saw_backward = False
        return True

    def _end_if_failed(self, _token: object, _result: object, error: BaseException | None) -> None:
        if error is not None:
            self._poll.end_capture()

    def _end_capture(self, graph: object, _result: object, _error: object) -> None:
        self._poll.end_capture()
        self._training.set(graph, self.saw_backward)

    def _replay(self, args: tuple[Any, ...]) -> Span | None:
        trains = self._loop.thread == get_ident() and self._training.get(args[0])
        return self._begin(id(args[0])) if trains else None
