"""Ask, with each sample of the stack, whether the GPU has anything left to do.

That gives its idle time, and the line that the host was on meanwhile. The training thread cannot ask while it waits.
"""

from __future__ import annotations

import _thread
import ctypes
import sys
import threading
from typing import Any, Callable

from .interrupts import ignoring
from .records import DEVICE_BUSY, DEVICE_IDLE
from .writer import block_signals

# These are the same in CUDA and HIP: success, "not ready", and the mode of capture that is called relaxed.
_ANSWERS = {0: DEVICE_IDLE, 600: DEVICE_BUSY}
_RELAXED = 2
# In several tries, since the thread that has the answer may only be waiting for the GIL.
_PATIENCE_S, _TRIES = 1e-3, 3


class _Runtime:
    """CUDA's or HIP's own functions, which torch has loaded. Unlike torch's query, they let go of the GIL."""

    def __init__(self, prefix: str) -> None:
        library = ctypes.CDLL(None)
        names = ("SetDevice", "ThreadExchangeStreamCaptureMode", "StreamIsCapturing", "StreamQuery")
        self._set_device, self._set_mode, self._is_capturing, self._query = (library[prefix + name] for name in names)

    def prepare_thread(self, index: int, _stream: Any) -> None:
        # In the usual mode, a question from this thread would spoil a graph that another library is capturing.
        if self._set_mode(ctypes.byref(ctypes.c_int(_RELAXED))) or self._set_device(index):
            raise RuntimeError("the GPU cannot be asked from another thread")

    def ask(self, stream: Any) -> str | None:
        handle, capturing = ctypes.c_void_p(stream.cuda_stream), ctypes.c_int()
        if self._is_capturing(handle, ctypes.byref(capturing)) or capturing.value:
            return None
        return _ANSWERS.get(self._query(handle))


class _ThroughTorch:
    """For a build of torch that has the runtime linked into it."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda

    def prepare_thread(self, index: int, stream: Any) -> None:
        self._cuda.set_device(index)
        self._cuda.set_stream(stream)

    def ask(self, stream: Any) -> str | None:
        with ignoring(RuntimeError):  # It raises while another library captures on a blocking stream.
            if not is_capturing(self._cuda):
                return DEVICE_IDLE if stream.query() else DEVICE_BUSY
        return None


def is_capturing(cuda: Any) -> bool:
    """On this thread's stream. torch cannot say before 1.12."""
    return bool(getattr(cuda, "is_current_stream_capturing", bool)())


class DevicePoll:
    def __init__(self, cuda: Any, guard: Callable[[Callable[[], Any]], Callable[[], Any]]) -> None:
        # The index of a device and its training stream, or None while there is nothing to ask.
        self.target: tuple[int, Any] | None = None
        self.captures = 0
        self._prepared_for: tuple[int, Any] | None = None
        self._device: _Runtime | _ThroughTorch = _ThroughTorch(cuda)
        self._ask_device = guard(self._ask_unless_capturing)
        self._in_question = threading.Lock()
        self._asked, self._answered = threading.Lock(), threading.Lock()
        self._answer: str | None = None
        self._has_thread = self._outstanding = False

    def start(self) -> None:
        """A driver may hold a question up for as long as the training thread waits, so a thread of its own asks."""
        with ignoring(OSError, AttributeError, TypeError):
            self._device = _Runtime("hip" if getattr(sys.modules["torch"].version, "hip", None) else "cuda")
            self._asked.acquire()
            self._answered.acquire()
            self._has_thread = True
            _thread.start_new_thread(self._serve, ())

    def stop(self) -> None:
        had_thread, self._has_thread, self.target = self._has_thread, False, None
        if had_thread and self._asked.locked():
            with ignoring(RuntimeError):  # The sampler has just asked.
                self._asked.release()

    def begin_capture(self) -> None:
        """A question from any thread would spoil the graph, so one that is under way has to end first."""
        with self._in_question:
            self.captures += 1

    def end_capture(self) -> None:
        self.captures = max(0, self.captures - 1)

    def ask(self) -> str | None:
        if self.target is None:
            return None
        if not self._has_thread:
            answer: str | None = self._ask_device()
            return answer
        if not self._outstanding or self._answered.acquire(False):  # A late answer is of no use.
            with ignoring(RuntimeError):  # It is being stopped.
                self._asked.release()
        self._outstanding = not any(self._answered.acquire(timeout=_PATIENCE_S) for _ in range(_TRIES))
        if self._outstanding:
            return DEVICE_BUSY if self._in_question.locked() else None
        return self._answer

    def _serve(self) -> None:
        block_signals()
        while self._asked.acquire() and self._has_thread:
            self._answer = self._ask_device()
            self._answered.release()

    def _ask_unless_capturing(self) -> str | None:
        with self._in_question:
            target = self.target
            if target is None or self.captures:
                return None
            if target != self._prepared_for:  # A new thread is on device 0, and would make a context there.
                self._device.prepare_thread(*target)
                self._prepared_for = target
            return self._device.ask(target[1])
