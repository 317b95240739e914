"""Leave most fast steps untimed: count each and keep its length, but take the hooks out.

A few steps in a row, picked at random, are timed every so often, and a reader shares out the others' time as
those show. Any hook that is still in place, as on a save or on `eval()`, has timing resume before it runs.
"""

from __future__ import annotations

import random
import threading
from threading import get_ident
from typing import Callable, Protocol

from .loop import Loop
from .picks import SLOW, Picks, shared_pick_after
from .records import WINDOW_SHARE_OF_RUN
from .timeline import Span
from .windows import Windows

# Timing a step costs 0.1 to 0.3 ms. Longer ones give too few picks to follow a change in the job, so they pay that.
_LONGEST_STEP_S = 0.012
# Every step is timed until so many in a row have had one backward pass each, and for so long.
_REGULAR_STEPS = 300
_FIRST_S = 1.0
_STEPS_BETWEEN_LOOKS = 64
_FIRST_BURST = 16
_BURST = 3
# The mean time between bursts grows with the run, as the windows do.
_SHORTEST_GAP_S, _LONGEST_GAP_S = 0.25, 1.0
# A burst begins this many steps before a sample is due, so that the samples show which lines are in which span.
_LEAD_STEPS = 2
# A stretch that a hook ends sooner than this has saved nothing.
_SHORTEST_STRETCH = 16
_LONGEST_WAIT_STEPS = 2000
# A stretch is counted in steps, which could all turn slow.
_LONGEST_STRETCH_S = 5.0


class StepCounter(Protocol):
    span: Span
    """The one that is current in an untimed step."""
    usual: Span
    """The one that is given the time of such steps, unless they are slow."""

    def cut_short(self) -> None: ...

    def end(self, steps: int) -> None: ...


class UntimedSteps:
    def __init__(self, loop: Loop, is_a_rank: Callable[[], bool]) -> None:
        self._loop, self._is_a_rank = loop, is_a_rank
        self._random = random.Random()
        self.on = self.is_ruled_out = False
        self.hooks: list[tuple[Callable[[], None], Callable[[], None]]] = []
        """How to take each out, and to put it back. Either may be done twice."""
        self.may_pass: set[str] = set()
        """The names of the spans whose hooks do nothing but time them."""
        self.unseen: set[str] = set()
        """The names of the spans that no untimed step has, however seldom they come."""
        self.frameworks: set[str] = set()
        """Those that count their untimed steps."""
        self.needs_every_step: list[Callable[[], object]] = []
        self.on_resume: list[Callable[[], None]] = []
        loop.on_training.append(self._forget_picks)
        loop.on_training_end += [self.stop, self._forget_picks]

    def reset(self, windows: Windows) -> None:
        self.windows, self._timeline = windows, self._loop.timeline
        self._picks = Picks(self._timeline, self.unseen)
        windows.on_cut += [self._picks.take, self._take_stretches]
        self.look_at = _REGULAR_STEPS
        """The next step at which `look` has to be called."""
        self.left = 0
        """The untimed steps before the next pick."""
        self._time_all_until = self.slow_s = 0.0
        self._wait = self._stretches = 0
        self._awaits_sample = self.is_first_stretch = False
        self._last_look = (-1, -1)
        self._forget_picks()

    def _forget_picks(self) -> None:
        self.due = False
        """Whether a stretch of untimed steps begins after this backward pass, or after a Trainer's step."""
        self._has_picks, self._wanted = False, 0
        self._picks.drop_burst()

    @property
    def typical_s(self) -> float:
        return self._picks.typical_s

    @property
    def is_picking(self) -> bool:
        return self._has_picks and self._wanted > 0

    def _take_stretches(self) -> dict[str, int] | None:
        stretches, self._stretches = self._stretches, 0
        return {"stretches": stretches} if stretches else None

    def _is_allowed(self) -> bool:
        loop = self._loop
        is_regular = loop.framework in self.frameworks if loop.stage else loop.plain.regular_steps >= _REGULAR_STEPS
        is_free = loop.timed and not loop.step_limit and loop.thread == threading.main_thread().ident
        return is_regular and is_free and not (self.is_ruled_out or any(needs() for needs in self.needs_every_step))

    def look(self) -> None:
        """A timed step begins."""
        loop, picks, now = self._loop, self._picks, self._timeline.since
        last, self._last_look = self._last_look, (loop.steps, self.windows.written)
        self.due = False
        if not self._wanted:
            self._time_all_until = self._time_all_until or self.windows.training_started + _FIRST_S
            if now < self._time_all_until or not self._is_allowed():
                self._has_picks, self.look_at = False, loop.steps + _STEPS_BETWEEN_LOOKS
                return
            if self._has_picks:
                self.due = True
                return
            self._wanted, self.is_first_stretch = _FIRST_BURST, True
        # Cutting a window takes a while, and so does the first step after the hooks are put back.
        is_ordinary = last == (loop.steps - 1, self.windows.written) and loop.steps > self.look_at + 1
        picks.begin_step(keep_the_last=is_ordinary)
        if len(picks) < self._wanted:
            return
        if not self._has_picks:  # So that a run which is killed has some on file.
            self.windows.cut_due = 0.0
        picks.end_burst(not self._has_picks, self.may_pass)
        self._wanted, self._has_picks = 0, 0 < picks.typical_s < _LONGEST_STEP_S
        if self._has_picks:
            gap_s = max(_SHORTEST_GAP_S, WINDOW_SHARE_OF_RUN * (now - self.windows.training_started))
            self.left = self._random.randint(1, round(2 * min(gap_s, _LONGEST_GAP_S) / picks.typical_s))
            self._awaits_sample, self.due = False, self._is_allowed()
        else:
            self._time_all_until, self.look_at = now + 10 * _FIRST_S, loop.steps + _STEPS_BETWEEN_LOOKS

    def may_begin(self) -> bool:
        """Once it is due. The step may have changed things since, as by compiling."""
        self.due = self._is_allowed()
        return self.due

    def begin(self, counter: StepCounter) -> None:
        self._counter, self._began_at = counter, self._loop.steps
        self._ends_by = self._timeline.since + _LONGEST_STRETCH_S
        self.due = self.is_first_stretch = False
        self.slow_s = SLOW * self._picks.typical_s
        if self._is_a_rank():  # Ranks wait for one another, so they are timed in the same steps.
            self.left, self._awaits_sample = shared_pick_after(self._loop.steps) - self._loop.steps, True
        self._stretches += 1
        self.on = True
        for lift, _ in self.hooks:
            lift()

    def note_slow_step(self, spent: list[tuple[Span, float]]) -> None:
        self.windows.offer_untimed_step(spent)
        if self._timeline.since > self._ends_by:
            self.left, self._awaits_sample = 0, True

    def is_time_to_pick(self) -> bool:
        """The wait for a sample is counted in steps. By the clock, it would end more often just after a long step."""
        if not self._awaits_sample:
            self._awaits_sample, timeline = True, self._timeline
            self.left = round((timeline.sample_due - timeline.since) / self._picks.typical_s) - _LEAD_STEPS
        return self.left <= 0

    def passes(self, name: str, phase: str | None) -> bool:
        """Whether a call that would be a span is a part of the untimed step. If not, it is timed."""
        if self._timeline.current is not self._counter.span:  # As in a Trainer's callback.
            return False
        return self._picks.stands_for(name, phase) or (self._loop.stage is None and self.interrupt())

    def interrupt(self) -> bool:
        """Something is about to happen that has to be timed. Gives False, for a hook that is not to be passed over."""
        if self.on and self._loop.thread == get_ident():
            self.stop()
        return False

    def stop(self) -> None:
        if self.on:
            try:
                self._counter.cut_short()
            finally:
                self.resume(to_pick=False)

    def put_back(self) -> None:
        self.on = False
        for _, put_back in self.hooks:
            put_back()

    def resume(self, to_pick: bool) -> None:
        loop, steps = self._loop, self._loop.steps - self._began_at
        self.put_back()
        self._counter.usual.calls += steps
        self._counter.end(steps)
        self.windows.skip_untimed_steps()
        for callback in self.on_resume:
            callback()
        is_vain = not to_pick and steps < _SHORTEST_STRETCH
        self._wait = min(2 * self._wait + 1, _LONGEST_WAIT_STEPS) if is_vain else 0
        self.look_at = loop.steps + self._wait
        self._wanted = _BURST if to_pick else 0
