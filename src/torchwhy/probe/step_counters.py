"""Count untimed steps and keep their length: at each backward pass of a plain loop, or as a Trainer announces them."""

from __future__ import annotations

import sys
from threading import get_ident

from .loop import Loop
from .schema import Phase, Scope, SpanName
from .timeline import Span
from .untimed import UntimedSteps


class PlainCounter:
    """A step runs from one backward pass to the next, in a provisional span."""

    def __init__(self, loop: Loop, untimed: UntimedSteps) -> None:
        self._loop, self._untimed = loop, untimed
        self.span = loop.timeline.provisional(SpanName.UNTIMED_STEPS)
        self._site: object = None

    def begin(self) -> None:
        timeline = self._loop.timeline
        self.span = timeline.provisional(SpanName.UNTIMED_STEPS)
        self.usual = timeline.root(SpanName.UNTIMED_STEPS, Phase.OTHER, Scope.STEP)
        if self._untimed.is_first_stretch:
            self._site = None
        timeline.switch(self.span)
        self._untimed.begin(self)

    def count_step(self) -> bool:
        """A backward pass begins. Gives whether its step is untimed too."""
        loop, untimed, span = self._loop, self._untimed, self.span
        timeline = loop.timeline
        if loop.thread != get_ident():
            return False
        if timeline.current is not span:  # A Trainer's steps are counted elsewhere.
            return True
        now, usual = timeline.clock(), self.usual
        length = now - timeline.since
        if length > untimed.slow_s:
            self._end_step(now, 0.0, loop.plain.rest_of_step)
            untimed.windows.offer_untimed_step([(usual, length)])
        else:
            usual.seconds[usual.id] += length
            timeline.since = now
            if span.samples:
                span.move_into(usual)
        untimed.left -= 1
        caller = sys._getframe(2)  # Most often `Tensor.backward`.
        caller = caller.f_back or caller
        site = id(caller.f_code), caller.f_lasti
        if (site != self._site and self._is_another_line(site)) or (untimed.left <= 0 and untimed.is_time_to_pick()):
            untimed.resume(to_pick=site == self._site)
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

    def cut_short(self) -> None:
        # Only a later event shows whether this is still the step, or the end of the epoch or of the script.
        self._end_step(self._loop.timeline.clock(), self._untimed.typical_s, self._loop.plain.loose)

    def _end_step(self, now: float, usual_s: float, parent: Span) -> None:
        """What it took beyond `usual_s` goes to a span of its own, with its samples."""
        timeline, usual, span = self._loop.timeline, self.usual, self.span
        length, timeline.since = now - timeline.since, now
        beyond_s = max(0.0, length - usual_s)
        usual.seconds[usual.id] += length - beyond_s
        span.seconds[0] += beyond_s
        span.calls = int(beyond_s > 0)
        span.move_into(parent.child(SpanName.SLOW_UNTIMED_STEPS) if beyond_s else usual)

    def end(self, steps: int) -> None:
        self._loop.plain.resume_after(steps)
        self.span.move_into(self.usual)


class TrainerCounter:
    """A step runs in the same span as a timed one, so callbacks and rare calls are timed inside it as ever.

    What that span gains itself is taken out as the step ends.
    """

    def __init__(self, loop: Loop, untimed: UntimedSteps) -> None:
        self._loop, self._untimed = loop, untimed
        self._before: list[float] = []

    def begin(self, step: Span) -> None:
        """A timed step has just ended."""
        self.span, self.usual = step, step.child(SpanName.UNTIMED_STEPS)
        self._before = []
        self._untimed.windows.weigh_step()
        self._untimed.begin(self)

    def begin_step(self) -> None:
        timeline, step = self._loop.timeline, self.span
        self._timed_samples, step.samples = step.samples, {}
        self._began, self._before = timeline.since, timeline.seconds[:]

    def end_step(self) -> None:
        untimed, timeline, before = self._untimed, self._loop.timeline, self._before
        if not before:  # It is another thread's, or was cut short.
            return
        self._take_own_time()
        if timeline.since - self._began > untimed.slow_s:
            untimed.windows.offer_untimed_step(untimed.windows.spent_since(before))
        untimed.left -= 1
        if untimed.left <= 0 and untimed.is_time_to_pick():
            untimed.resume(to_pick=True)

    def _take_own_time(self) -> None:
        step, before, self._before = self.span, self._before, []
        seconds, at = step.seconds, step.id
        own_s = seconds[at] - before[at]
        target = step.child(SpanName.SLOW_UNTIMED_STEPS) if own_s > self._untimed.slow_s else self.usual
        seconds[at], seconds[target.id] = before[at], seconds[target.id] + own_s
        samples, step.samples = step.samples, self._timed_samples
        if samples:
            target.add_samples(samples)

    def cut_short(self) -> None:
        """The rest of this step is timed."""
        if self._before:
            self._loop.timeline.switch(self._loop.timeline.current)
            self._take_own_time()

    def end(self, steps: int) -> None:
        pass
