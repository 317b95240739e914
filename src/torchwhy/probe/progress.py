"""Say, at each tick, for how long the training thread has shown no progress, and how long would be too long.

Whether the job has stalled is not decided here: this rank may only be waiting for another that is at work.
"""

from __future__ import annotations

import time
from typing import Any

from .code import CodeIndex
from .loop import Loop
from .machine import thread_cpu_s
from .schema import Awaited, Phase
from .stacks import RawStack, line_at
from .waiting import LEAST_LIMIT_S, awaited, chosen_limit_s

_TIMES_THE_LONGEST_PAUSE = 10
# A thread that computes on one line is more often slow than stuck.
_TIMES_LONGER_IF_BUSY = 5
# Time for which the process was suspended does not count.
_LONGEST_TICK_S = 2.0
_BUSY = 0.3
_OTHER_THREADS_BUSY = 0.1
_MOST_PLACES = 1000
_APART_FROM_STEPS = (Phase.COMPILE, Phase.CHECKPOINT, Phase.VALIDATION, Phase.TEST, Phase.PREDICT)
_DEBUGGERS = ("pdb.py", "bdb.py", "debugpy/", "_pydevd_bundle/", "pydevd.py")


class Progress:
    def __init__(self, loop: Loop, code: CodeIndex) -> None:
        self._loop, self._code = loop, code
        self._chosen_s = chosen_limit_s()
        self._mark = (0, 0.0)
        self._clocks = self._read_clocks()
        self._quiet_s = self._longest_s = 0.0
        self._places: set[object] = set()
        self._last_stack: RawStack = []
        self.is_busy = self.is_overdue = False

    def _read_clocks(self) -> tuple[float, float, float]:
        """The wall's, the training thread's, and that of the script's other threads."""
        own_s = thread_cpu_s(self._loop.native_thread)
        return time.monotonic(), own_s, time.process_time() - time.thread_time() - own_s

    def look(self, span: str, stack: RawStack, is_a_rank: bool) -> dict[str, Any] | None:
        """On the background thread. None where stalls are not watched for."""
        if self._chosen_s == 0 or not stack:
            return None
        before, self._clocks = self._clocks, self._read_clocks()
        wall_s, own_s, others_s = (now - then for now, then in zip(self._clocks, before))
        mark, waits_for = (self._loop.steps, self._loop.timeline.since), None
        if moved := mark != self._mark:
            self._places.clear()
        else:
            names = [(self._code.describe(code.co_filename)[1], code.co_name) for code, _ in stack]
            waits_for = awaited(span, names)
            if any(module.startswith(_DEBUGGERS) for module, _ in names):
                moved = True
            elif waits_for in (None, Awaited.OTHERS):
                # Off Linux a thread's clock cannot be read, and it is taken to have run.
                has_run = waits_for is None and (own_s > 0 or not self._clocks[1])
                is_helped = own_s < _BUSY * wall_s and others_s > _OTHER_THREADS_BUSY * wall_s
                moved = is_helped or (has_run and self._is_at_work(stack))
        if moved and self._mark[0]:  # A slow start says nothing of the steps.
            self._longest_s = max(self._longest_s, self._quiet_s)
        self._mark, self._last_stack = mark, stack
        self._quiet_s = 0.0 if moved else self._quiet_s + min(wall_s, _LONGEST_TICK_S)
        self.is_busy = waits_for is None and own_s > _BUSY * wall_s
        limit_s = self._chosen_s or max(LEAST_LIMIT_S, _TIMES_THE_LONGEST_PAUSE * self._longest_s)
        busy_limit_s = self._chosen_s or _TIMES_LONGER_IF_BUSY * limit_s
        # Workers may fill a buffer before they give their first batch.
        if self.is_busy or (waits_for == Awaited.WORKERS and not self._loop.steps):
            limit_s = busy_limit_s
        self.is_overdue = self._quiet_s >= limit_s / 2
        return {
            "for_s": round(self._quiet_s, 1),
            "limit_s": round(limit_s, 1),
            "busy_limit_s": round(busy_limit_s, 1),
            "waits_for": waits_for,
            "done": (done := self._loop.steps + self._loop.early_batches.count),
            "trains": bool(done or is_a_rank),
        }

    def _is_at_work(self, stack: RawStack) -> bool:
        """For a thread that has run. Among the steps, it has to come to a new line, or move on inside a model."""
        loop = self._loop
        evaluates = loop.plain.in_eval_mode or loop.plain.aside.left is not None
        if not loop.steps or evaluates or loop.timeline.current.phase in _APART_FROM_STEPS:
            return True
        place = tuple((id(code), line_at(code, at)) for code, at in stack if self._code.describe(code.co_filename)[2])
        if place not in self._places and len(self._places) < _MOST_PLACES:
            self._places.add(place)
            return len(self._places) > 1
        in_model = any(code.co_name == "_call_impl" for code, _ in stack)
        return in_model and stack[0][0] is not self._last_stack[0][0]
