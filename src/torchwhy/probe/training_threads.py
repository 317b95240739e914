"""Several threads may train. The timeline follows one at a time, and of the others only the steps are counted."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Callable, Hashable

from .loop import Loop
from .schema import Counter

# A call from inside one of these is part of a backward pass or an update: checkpointing, a closure, a wrapper.
_ENCLOSING = {
    "apply": os.path.join("torch", "autograd", "function.py"),
    "backward": os.path.join("torch", "autograd", "__init__.py"),
    "wrapper": os.path.join("torch", "optim", "optimizer.py"),
}
# A thread that tried the model for a step or two, and then left the training to others, is followed no longer.
_TRIAL_STEPS = 2
_STEPS_TO_TAKE_OVER = 20
_IDLE_S = 0.5
_FOREIGN = ("NoneType", "_DummyThread")


class _Progress(threading.local):
    """By thread, and not by its id, which the next thread to start may be given."""

    counted = False
    steps = 0
    actions: frozenset[Hashable] = frozenset()


class TrainingThreads:
    def __init__(self, loop: Loop, claim: Callable[[], bool]) -> None:
        self._loop = loop
        self._claim = claim
        self._own = _Progress()
        self._choosing = threading.Lock()
        self._chosen = False
        self._threads = self._other_steps = 0

    def claim(self, action: Callable[[], Hashable], updating: bool = False) -> bool:
        """A thread that is not followed begins a backward pass or an update. Follow it from here, or count its step.

        A step begins where one of the last step's actions comes round again.
        """
        if not self._loop.thread:
            return self._claim()
        if _enclosing_calls() > updating:  # An update's hook is called from inside that update.
            return False
        own, this = self._own, action()
        if own.actions and this not in own.actions:
            own.actions |= {this}
            return False
        if self._take_over():
            own.actions = frozenset()
            return True
        # Autograd's threads run the hooks of a backward pass, and `threading` did not start them.
        if type(getattr(threading, "_active", {}).get(threading.get_ident())).__name__ not in _FOREIGN:
            own.actions = frozenset([this])
            own.steps += 1
            self._other_steps += 1
            self._count_thread()
        return False

    def _take_over(self) -> bool:
        loop = self._loop
        if not self._choosing.acquire(blocking=False):
            return False
        try:
            if self._chosen and not loop.has_run:  # The chosen thread is about to count its first step.
                return False
            timeline = loop.timeline
            idle = timeline.current.in_script and timeline.clock() - timeline.since > _IDLE_S
            if idle and loop.steps <= _TRIAL_STEPS and self._own.steps >= _STEPS_TO_TAKE_OVER:
                loop.follow_this_thread()
            followed = self._claim()
            self._chosen = self._chosen or followed
            return followed
        finally:
            self._choosing.release()

    def note_step(self) -> None:
        """On the thread that is followed."""
        if not self._own.counted:
            self._count_thread()
            self._loop.follow_this_thread()  # It may have the id of one that has ended, but has another native id.

    def _count_thread(self) -> None:
        self._threads += not self._own.counted
        self._own.counted = True

    def counters(self) -> dict[str, float] | None:
        counts: dict[str, float] = {Counter.TRAINING_THREADS: self._threads, Counter.OTHER_STEPS: self._other_steps}
        return counts if self._threads > 1 else None


def _enclosing_calls() -> int:
    calls = 0
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        calls += code.co_name in _ENCLOSING and code.co_filename.endswith(_ENCLOSING[code.co_name])
        frame = frame.f_back
    return calls
