"""Know when the garbage collector last ran, so that a sample which it held up can be put down to it."""

from __future__ import annotations

import gc
from collections import deque
from functools import partial
from itertools import count
from typing import Callable


class CollectorPauses:
    def __init__(self, clock: Callable[[], float]) -> None:
        # The callback is built from C functions alone. In one written in Python, a Ctrl-C that came during the
        # collection would be raised there, and the interpreter would discard it.
        # `max` calls its key on both of the collector's arguments, so a start and a stop leave two stamps each.
        self._stamps: deque[tuple[int, float]] = deque(maxlen=4)
        ticks = map(bool, map(self._stamps.append, zip(count(), iter(clock, None))))
        self._callback = partial(max, key=partial(next, ticks))
        gc.callbacks.append(self._callback)

    def covers(self, moment: float) -> bool:
        stamps = tuple(self._stamps)
        if stamps and stamps[-1][0] % 4 == 1:  # Still collecting: a finalizer let go of the GIL.
            return stamps[-1][1] <= moment
        return len(stamps) == 4 and stamps[0][1] <= moment <= stamps[-1][1]

    def close(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)
