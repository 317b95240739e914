"""Ask, with each sample of the stack, whether the GPU has anything left to do.

That gives its idle time, and the line that the host was on meanwhile. It runs on the sampler's thread, since the
training thread cannot ask while it waits.
"""

from __future__ import annotations

import ctypes
import os
import threading
from typing import Any

from .interrupts import ignoring
from .records import DEVICE_BUSY, DEVICE_IDLE

# CU_STREAM_CAPTURE_MODE_RELAXED
_RELAXED = 2


class DevicePoll:
    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        # The index of a device and its training stream, or None while there is nothing to ask.
        self.target: tuple[int, Any] | None = None
        self.captures = 0
        self._lock = threading.Lock()
        self._index: int | None = None

    def begin_capture(self) -> None:
        """A question from any thread would spoil the graph, so one that is under way has to end first."""
        with self._lock:
            self.captures += 1

    def end_capture(self) -> None:
        self.captures = max(0, self.captures - 1)

    def ask(self) -> str | None:
        with self._lock:
            target = self.target
            if target is None or self.captures:
                return None
            index, stream = target
            if index != self._index:
                # A new thread is on device 0, and would make a context there.
                self._cuda.set_device(index)
                _leave_other_captures_alone()
                self._index = index
            # While another library captures on a blocking stream, this raises. A query would spoil its graph.
            with ignoring(RuntimeError):
                if not self._cuda.is_current_stream_capturing():
                    return DEVICE_IDLE if stream.query() else DEVICE_BUSY
        return None


def _leave_other_captures_alone() -> None:
    """For graphs that are not torch's. In this mode, a thread's calls do not spoil what other threads capture."""
    with ignoring(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED)))
