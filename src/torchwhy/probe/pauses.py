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
        self._stamps: deque[tuple[int, float]] = deque(maxlen=4096)
        ticks = map(bool, map(self._stamps.append, zip(count(), iter(clock, None))))
        self._callback = partial(max, key=partial(next, ticks))
        gc.callbacks.append(self._callback)

    def share_of(self, start: float, end: float) -> float:
        """How much of this stretch was spent collecting. One long call can hold many collections."""
        if not self._stamps or (self._stamps[-1][1] < start and self._stamps[-1][0] % 4 == 3):
            return 0.0
        collecting, stopped = 0.0, end  # With no stop yet, a finalizer has let go of the GIL in mid-collection.
        # Not `tuple`: it allocates after it has begun to iterate, which can start a collection and add stamps.
        for number, moment in reversed(list(self._stamps)):
            if number % 4 == 3:
                stopped = min(moment, end)
            elif number % 4 == 0:
                collecting += max(0.0, stopped - max(moment, start))
                if moment < start:
                    break
        return min(1.0, collecting / (end - start)) if end > start else 0.0

    def close(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)
