"""Count untimed steps and keep their length: at each backward pass of a plain loop, or as a Trainer announces them."""

from __future__ import annotations

import functools
import sys
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from .interrupts import is_the_scripts, leave_out_this_frame
from .loop import Loop
from .schema import Phase, Scope, SpanName
from .timeline import Span
from .untimed import UntimedSteps


class PlainCounter:
    """A step runs from one backward pass to the next, in a provisional span."""

    def __init__(self, loop: Loop, untimed: UntimedSteps) -> None:
        self._loop, self._untimed = loop, untimed
        self.span = loop.timeline.provisional(SpanName.UNTIMED_STEPS)
        self._quick_code: CodeType | None = None
        self._code: CodeType | None = None
        self._offset, self._depth = 0, 1

    def begin(self) -> None:
        timeline = self._loop.timeline
        self.span = timeline.provisional(SpanName.UNTIMED_STEPS)
        self.usual = timeline.root(SpanName.UNTIMED_STEPS, Phase.OTHER, Scope.STEP)
        if self._untimed.is_first_stretch:
            self._code = None
        timeline.switch(self.span)
        self._untimed.begin(self)

    def quick_hook(self, hooked: Any) -> Any:
        """Stands in for the hook on `backward`, and leaves all but the usual case of `count_step` to that one.

        It runs with cold caches, where one more call or a few more lines show on a step of 1 ms.
        """
        loop, untimed, original = self._loop, self._untimed, hooked.__wrapped__

        def backward(*args: Any, **kwargs: Any) -> Any:
            timeline, call = loop.timeline, hooked
            try:
                caller = sys._getframe(self._depth)
                if caller.f_lasti == self._offset and caller.f_code is self._code and loop.thread == get_ident():
                    now = timeline.clock()
                    length = now - timeline.since
                    span = timeline.current
                    if length < untimed.slow_s and untimed.left > 1 and span is self.span and not span.samples:
                        timeline.seconds[self.usual.id] += length
                        timeline.since, call = now, original
                        untimed.left -= 1
                        loop.steps += 1
            except ValueError as error:  # It has moved to the top of the script.
                if is_the_scripts(error):
                    raise
            try:
                return call(*args, **kwargs)
            except BaseException as error:
                leave_out_this_frame(error)
                raise

        self._quick_code = backward.__code__
        return functools.update_wrapper(backward, original)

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
            untimed.note_slow_step([(usual, length)])
        else:
            usual.seconds[usual.id] += length
            timeline.since = now
            if span.samples:
                span.move_into(usual)
        untimed.left -= 1
        moved = self._has_moved(sys._getframe(2))
        if moved or (untimed.left <= 0 and untimed.is_time_to_pick()):
            untimed.resume(to_pick=not moved)
            return False
        loop.steps += 1
        return True

    def _has_moved(self, caller: FrameType) -> bool:
        """Whether the backward pass is on another line. Then a step may no longer have just one."""
        if caller.f_code is self._quick_code:
            caller = caller.f_back or caller
        depth, caller = (2, caller.f_back) if caller.f_back else (1, caller)  # Past `Tensor.backward`, most often.
        if self._code is None:
            self._code, self._offset, self._depth = caller.f_code, caller.f_lasti, depth
        elif caller.f_code is not self._code or caller.f_lasti != self._offset:
            self._loop.plain.regular_steps = 0
            return True
        return False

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
        self._untimed.windows.weigh_step()
        self._untimed.begin(self)

    def begin_step(self) -> None:
        timeline, step = self._loop.timeline, self.span
        self._timed_samples, step.samples = step.samples, {}
        self._began, self._window, self._before = timeline.since, self._untimed.windows.written, timeline.seconds[:]

    def end_step(self) -> None:
        """Of any step, timed or not."""
        untimed, before = self._untimed, self._before
        if not before:
            return
        self._take_own_time()
        if not untimed.on:
            return
        if self._loop.timeline.since - self._began > untimed.slow_s:
            untimed.note_slow_step(untimed.windows.spent_since(before))
        untimed.left -= 1
        if untimed.left <= 0 and untimed.is_time_to_pick():
            untimed.resume(to_pick=True)

    def _take_own_time(self) -> None:
        step, before, self._before = self.span, self._before, []
        seconds, at = step.seconds, step.id
        own_s = seconds[at] - before[at] if self._window == self._untimed.windows.written else 0.0
        target = step.child(SpanName.SLOW_UNTIMED_STEPS) if own_s > self._untimed.slow_s else self.usual
        seconds[at], seconds[target.id] = seconds[at] - own_s, seconds[target.id] + own_s
        samples, step.samples = step.samples, self._timed_samples
        if samples:
            target.add_samples(samples)

    def cut_short(self) -> None:
        timeline = self._loop.timeline
        if not self._before:
            return
        timeline.switch(timeline.current)
        self._take_own_time()
        if timeline.current is self.span:
            # This is inside an action that has no span, such as `training_step`. The rest of that is left to the
            # samples, and whatever came here has to find its action timed from now on.
            self.begin_step()
            self._untimed.frameworks.discard(self._loop.framework or "")

    def end(self, steps: int) -> None:
        pass
