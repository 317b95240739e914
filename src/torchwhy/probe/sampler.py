"""Sample the training thread's stack, to share out the time that the timers measure inside each span."""

from __future__ import annotations

import gc
import random
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import count
from operator import methodcaller
from types import CodeType
from typing import Any, Callable

from . import records
from .gil import OtherThreads
from .machine import cpu_clock, is_runnable, thread_cpu_s
from .stacks import StackTable, read_stack
from .timeline import Timeline
from .writer import block_signals

if sys.platform == "linux":
    from resource import RUSAGE_THREAD, getrusage

# At the default of 5 ms, a burst of Python between two torch calls ends before the sampler gets the GIL.
_SHORT_SWITCH_S = 2e-5
# The pause between samples: 100 a second at first, 15 after 10 s of training, and 5 from 30 s on.
_FASTEST_S = 0.01
_SLOWEST_S = 0.2
_SAMPLES_TO_SLOW_DOWN = 300
# A sample during imports costs several times as much, as its stack is deep and new.
_BEFORE_TRAINING_S = 0.08
# Another thread counts as busy once it has moved between this share of recent samples. A loader's helper threads,
# which stir once a batch, stay below it.
_BUSY_SHARE = 0.7
_BUSY_CPU = 0.2
# So does one that runs Python in bursts, for this share of the time.
_BUSY_IN_BURSTS = 0.08


def can_sample() -> bool:
    """Without a GIL, nothing keeps a thread's frames still while they are read."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


class Sampler:
    def __init__(self, timeline: Timeline, stacks: StackTable, followed: Callable[[], int] | None = None) -> None:
        """`followed` gives the thread that trains now. Waits for the GIL are sought only where there is one."""
        self._followed = followed
        self._timeline = timeline
        self._stacks = stacks
        self._random = random.Random()
        self._last = timeline.clock()
        self._taken_in_training = 0
        self._switching = _SwitchInterval()
        self._collector = CollectorPauses(time.perf_counter)
        self._others: dict[int, tuple[CodeType, int]] = {}
        self._others_busy = 0.0
        self._is_alone, self._is_importing = True, False
        self._threads = OtherThreads()
        # Gives what a sample's state ends with: whether a device had work to do, or nothing where that is not known.
        self.poll_device: Callable[[], str | None] = str

    @staticmethod
    def prepare_thread() -> None:
        block_signals()
        # Linux lets a thread's timers run 50 µs late, which would hide the last tenth of a 1 ms burst.
        with suppress(OSError, AttributeError), open(f"/proc/{threading.get_native_id()}/timerslack_ns", "r+") as file:
            file.write("1")

    def wait_and_sample(self, thread: int, native_thread: int, training: bool) -> None:
        """The rate starts high, for short runs, and falls as samples pile up, for long ones."""
        self._switching.shorten(self._is_alone and not self._is_importing)
        # If this thread was held up elsewhere, as by a stalled write, one sample cannot speak for all that time.
        self._last = max(self._last, self._timeline.clock() - _SLOWEST_S)
        if training:
            self._taken_in_training += 1
        pause = _FASTEST_S * (1 + (self._taken_in_training / _SAMPLES_TO_SLOW_DOWN) ** 4)
        pause = (min(pause, _SLOWEST_S) if training else _BEFORE_TRAINING_S) * self._random.uniform(0.5, 1.5)
        self._timeline.sample_due = self._timeline.clock() + pause
        due, waits = time.perf_counter() + pause, _waits()
        calls: list[Callable[[], Any]] = [partial(time.sleep, pause), partial(getattr, self._timeline, "current")]
        if waits and thread_cpu_s(native_thread):
            # Unlike a read from /proc, a look at its CPU clock does not pass the GIL back and forth.
            calls += [partial(getrusage, RUSAGE_THREAD), *[partial(time.clock_gettime, cpu_clock(native_thread))] * 2]
        seen: list[Any] = []
        try:
            # No bytecode runs from the sleep to the walk. The other thread would take the GIL back there, and move on.
            stack, positions = read_stack(thread, map(seen.append, map(methodcaller("__call__"), calls)))
        except OSError:  # It has ended.
            return
        if self._followed and self._followed() != thread:  # Another has taken over, and the span is that one's.
            self._last = self._timeline.clock()
            return
        if not training:  # The inside of an import is deep and never comes again, so it is slow to number.
            del stack[: self._stacks.depth_of_import(stack)]
        span, state = seen[1], _state(waits, *seen[2:]) if seen[2:] else None
        device = self.poll_device() or ""
        if self._timeline.current is not span:  # The answer may be of a later moment.
            device = ""
        collecting = self._collector.share_of(due, time.perf_counter())
        positions.pop(thread, None)
        watched = native_thread if training and self._followed else 0
        hold = self._threads.look(positions, watched, was_held=state == records.PYTHON)
        if hold:  # That the sampler had to wait says nothing of the training thread.
            state = records.NATIVE if seen[3] < seen[4] else records.BLOCKED if hold.asleep else records.UNKNOWN
        state = state or _scheduler_state(native_thread)
        now = self._timeline.clock()
        elapsed, self._last = now - self._last, now
        waited_s = elapsed * min(hold.share, 1 - collecting) if hold else 0.0
        parts = [
            (stack, state, elapsed * (1 - collecting) - waited_s),
            (stack, records.COLLECTING, elapsed * collecting),
        ]
        for frames, kind, seconds in [*parts, (hold.stack, records.WAITING_FOR_GIL, waited_s)] if hold else parts:
            if stack and seconds > 0:
                span.add_sample((self._stacks.number(frames), kind + device), seconds)
        self._adapt_to(positions)

    def _adapt_to(self, others: dict[int, tuple[CodeType, int]]) -> None:
        """A short switch interval would change how busy Python threads are scheduled, so it yields to them."""
        moved = any(self._others.get(thread, position) != position for thread, position in others.items())
        # A tight loop is found at the same place each time, where it lets go of the GIL.
        busy = 1.0 if moved or self._threads.cores > _BUSY_CPU else 0.0
        self._others = others
        self._others_busy += (busy - self._others_busy) / 8
        self._is_alone = self._others_busy < _BUSY_SHARE and self._threads.cores_with_gil < _BUSY_IN_BURSTS

    def note_import(self, under_way: bool) -> None:
        """An import holds the GIL in long calls, during which this thread would wake at each interval for nothing.

        The importing thread has to say when it ends. At the usual interval, code that lets go of the GIL only for
        moments can keep this thread out for seconds, and the next line would get that time.
        """
        self._is_importing = under_way
        self._switching.shorten(self._is_alone and not under_way)

    def close(self) -> None:
        self._switching.release()
        self._collector.close()


class CollectorPauses:
    """Knows when the garbage collector last ran, so that a sample which it held up can be put down to it."""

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


class _SwitchInterval:
    def __init__(self) -> None:
        self._original = self._ours = sys.getswitchinterval()
        self._short = False
        self._released = False

    def shorten(self, short: bool) -> None:
        # A script that sets its own interval keeps it.
        if short != self._short and not self._released and sys.getswitchinterval() == self._ours:
            self._short = short
            # The interpreter truncates to microseconds, so the original needs a nudge to come back exactly.
            sys.setswitchinterval(_SHORT_SWITCH_S if short else self._original + 1e-7)
            self._ours = sys.getswitchinterval()

    def release(self) -> None:
        self.shorten(False)
        self._released = True


def _waits() -> int:
    return getrusage(RUSAGE_THREAD).ru_nvcsw if sys.platform == "linux" else 0


def _state(waits_before: int, usage: Any, cpu_s: float, cpu_s_later: float) -> str | None:
    # One wait is the sleep. Any more were for the GIL, so the training thread was holding it.
    if usage.ru_nvcsw - waits_before > 1:
        return records.PYTHON
    return records.NATIVE if cpu_s < cpu_s_later else None


def _scheduler_state(native_thread: int) -> str:
    # Off Linux, or in a sandbox that keeps no counts, a held GIL would pass for native code.
    running = is_runnable(native_thread) if _waits() else None
    return records.UNKNOWN if running is None else records.NATIVE if running else records.BLOCKED
