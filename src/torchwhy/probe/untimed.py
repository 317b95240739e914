"""Leave most of a plain loop's fast steps untimed: count each and keep its length, but take the hooks out.

A few steps in a row, picked at random, are timed up to four times a second, and a reader shares out the others' time as
those show. Any hook that is still in place, as on a save or on `eval()`, has timing resume before it runs.
"""

from __future__ import annotations

import random
import sys
import threading
from threading import get_ident
from typing import Callable

from .loop import Loop
from .picks import SLOW, Picks
from .records import WINDOW_SHARE_OF_RUN
from .schema import Phase, Scope, SpanName
from .timeline import Span
from .windows import Windows

# Timing a step costs about 0.1 ms, which is under 1% of a longer one.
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


class UntimedSteps:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._random = random.Random()
        self.on = self.is_ruled_out = False
        self.hooks: list[tuple[Callable[[], None], Callable[[], None]]] = []
        """How to take each out, and to put it back. Either may be done twice."""
        self.may_pass: set[str] = set()
        """The names of the spans whose hooks do nothing but time them."""
        self.needs_every_step: list[Callable[[], object]] = []
        self.on_resume: list[Callable[[], None]] = []

    def reset(self, windows: Windows) -> None:
        self._windows, self._timeline = windows, self._loop.timeline
        self._picks = Picks(self._timeline)
        windows.on_cut += [self._picks.take, self._take_stretches]
        self._current = self._timeline.provisional(SpanName.UNTIMED_STEPS)
        self.due = False
        """Whether a stretch of untimed steps begins once this backward pass has ended."""
        self.look_at = _REGULAR_STEPS
        """The next step at which `look` has to be called."""
        self._time_all_until = 0.0
        self._wanted = self._left = self._wait = self._stretches = 0
        self._has_picks = self._awaits_sample = False
        self._site: object = None
        self._last_look = (-1, -1)

    def _take_stretches(self) -> dict[str, int] | None:
        stretches, self._stretches = self._stretches, 0
        return {"stretches": stretches} if stretches else None

    def _is_allowed(self) -> bool:
        loop = self._loop
        is_regular = loop.stage is None and loop.plain.regular_steps >= _REGULAR_STEPS
        is_free = loop.timed and not loop.step_limit and loop.thread == threading.main_thread().ident
        return is_regular and is_free and not (self.is_ruled_out or any(needs() for needs in self.needs_every_step))

    def look(self) -> None:
        """A timed step begins."""
        loop, picks, now = self._loop, self._picks, self._timeline.since
        last, self._last_look = self._last_look, (loop.steps, self._windows.written)
        self.due = False
        if not self._wanted:
            self._time_all_until = self._time_all_until or self._windows.training_started + _FIRST_S
            if now < self._time_all_until or not self._is_allowed():
                self._has_picks, self.look_at = False, loop.steps + _STEPS_BETWEEN_LOOKS
                return
            if self._has_picks:
                self.due = True
                return
            self._wanted, self._site = _FIRST_BURST, None
        # Cutting a window takes a while, and so does the first step after the hooks are put back.
        is_ordinary = last == (loop.steps - 1, self._windows.written) and loop.steps > self.look_at + 1
        picks.begin_step(keep_the_last=is_ordinary)
        if len(picks) < self._wanted:
            return
        if not self._has_picks:  # So that a run which is killed has some on file.
            self._windows.cut_due = 0.0
        picks.end_burst(not self._has_picks, self.may_pass)
        self._wanted, self._has_picks = 0, 0 < picks.typical_s < _LONGEST_STEP_S
        if self._has_picks:
            gap_s = max(_SHORTEST_GAP_S, WINDOW_SHARE_OF_RUN * (now - self._windows.training_started))
            self._left = self._random.randint(1, round(2 * min(gap_s, _LONGEST_GAP_S) / picks.typical_s))
            self._awaits_sample, self.due = False, self._is_allowed()
        else:
            self._time_all_until, self.look_at = now + 10 * _FIRST_S, loop.steps + _STEPS_BETWEEN_LOOKS

    def begin(self) -> None:
        timeline = self._timeline
        self.due = False
        self._usual = timeline.root(SpanName.UNTIMED_STEPS, Phase.OTHER, Scope.STEP)
        self._slow_s, self._began_at = SLOW * self._picks.typical_s, self._loop.steps
        self._stretches += 1
        timeline.switch(self._current)
        self.on = True
        for lift, _ in self.hooks:
            lift()

    def count_step(self) -> bool:
        """A backward pass begins. Gives whether its step is untimed too."""
        loop, timeline, usual = self._loop, self._timeline, self._usual
        if loop.thread != get_ident():
            return False
        now = timeline.clock()
        length = now - timeline.since
        if length > self._slow_s:
            self._end_step(now, 0.0, loop.plain.rest_of_step)
            self._windows.offer_untimed_step(usual, length)
        else:
            usual.seconds[usual.id] += length
            timeline.since = now
            if self._current.samples:
                self._current.move_into(usual)
        self._left -= 1
        caller = sys._getframe(2)  # Most often `Tensor.backward`.
        caller = caller.f_back or caller
        site = id(caller.f_code), caller.f_lasti
        if (site != self._site and self._is_another_line(site)) or (self._left <= 0 and self._is_time_to_pick(now)):
            self._resume(to_pick=site == self._site)
            return False
        loop.steps += 1
        return True

    def _is_another_line(self, site: object) -> bool:
        """Then a step may no longer have one backward pass."""
        if self._site is None:
            self._site = site
            return False
        self._loop.plain.regular_steps = 0
        return True

    def _is_time_to_pick(self, now: float) -> bool:
        """The wait for a sample is counted in steps. By the clock, it would end more often just after a long step."""
        if not self._awaits_sample:
            self._awaits_sample = True
            self._left = round((self._timeline.sample_due - now) / self._picks.typical_s) - _LEAD_STEPS
        return self._left <= 0

    def _end_step(self, now: float, usual_s: float, parent: Span) -> None:
        """What it took beyond `usual_s` goes to a span of its own, with its samples."""
        timeline, usual, current = self._timeline, self._usual, self._current
        length, timeline.since = now - timeline.since, now
        beyond_s = max(0.0, length - usual_s)
        usual.seconds[usual.id] += length - beyond_s
        current.seconds[0] += beyond_s
        current.calls = int(beyond_s > 0)
        current.move_into(parent.child(SpanName.SLOW_UNTIMED_STEPS) if beyond_s else usual)

    def passes(self, name: str, phase: str | None) -> bool:
        """Whether a call that would be a span is a part of the untimed step. If not, timing resumes."""
        return phase == Phase.OPTIMIZER or name in self._picks.in_each_step or self.interrupt()

    def interrupt(self) -> bool:
        """Something is about to happen that has to be timed. Gives False, for a hook that is not to be passed over."""
        if self.on and self._loop.thread == get_ident():
            self.stop()
        return False

    def stop(self) -> None:
        if self.on:
            try:
                # Only a later event shows whether this is still the step, or the end of the epoch or of the script.
                self._end_step(self._timeline.clock(), self._picks.typical_s, self._loop.plain.loose)
            finally:
                self._resume(to_pick=False)

    def put_back(self) -> None:
        self.on = False
        for _, put_back in self.hooks:
            put_back()

    def _resume(self, to_pick: bool) -> None:
        loop, steps = self._loop, self._loop.steps - self._began_at
        self.put_back()
        self._usual.calls += steps
        loop.plain.resume_after(steps)
        self._current.move_into(self._usual)
        self._windows.skip_untimed_steps()
        for callback in self.on_resume:
            callback()
        is_vain = not to_pick and steps < _SHORTEST_STRETCH
        self._wait = min(2 * self._wait + 1, _LONGEST_WAIT_STEPS) if is_vain else 0
        self.look_at = loop.steps + self._wait
        self._wanted = _BURST if to_pick else 0
