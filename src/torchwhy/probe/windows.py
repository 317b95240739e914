"""Cut the timeline into windows of whole steps, which lengthen with the run while the totals stay exact."""

from __future__ import annotations

import heapq
from itertools import chain, compress, repeat, zip_longest
from typing import Any, Callable, Iterable

from . import machine
from .loop import Loop
from .records import DEVICE_BUSY, DEVICE_IDLE, LONGEST_WINDOW_S, WINDOW_SHARE_OF_RUN
from .schema import Phase, Scope, SpanName
from .timeline import Span
from .writer import Writer

_WHOLE_STEPS = 32
_WHOLE_STEPS_OF_A_LATE_STAGE = 2
_SHORTEST_WINDOW_S = 0.05
_SLOWEST_KEPT = 10
_EVERY_STEPS_WAIT = 128


def keeps_wait_of(step: int) -> bool:
    """The same steps on every rank and on both clocks, and ever fewer."""
    # An odd stride does not fall in with what a script does on every 2nd or 16th step.
    return step % (step // _EVERY_STEPS_WAIT | 1) == 0


class Windows:
    def __init__(self, loop: Loop, writer: Writer) -> None:
        self.written = 0
        # The first step to begin after this time opens a new window.
        self.cut_due = 0.0
        self.can_cut: Callable[[], bool] = lambda: True
        # Each gives more fields for the window's record.
        self.on_cut: list[Callable[[], dict[str, Any] | None]] = []
        self.more_counters: list[Callable[[], dict[str, float] | None]] = []
        self.counters: dict[str, float] = {}  # Those of the last window.
        self._loop = loop
        self._timeline = loop.timeline
        self._writer = writer
        self._spans_written = 0
        self._seconds_at_cut: list[float] = []
        self._steps_at_cut = self._epochs_at_cut = self._batches_at_cut = 0
        self.training_started = self._batches_started = self._batch_cut_due = 0.0
        self._whole_until = _WHOLE_STEPS
        self._seconds_at_step: list[float] = []
        self._step_time_so_far = 0.0
        self._slowest: list[tuple[float, int, dict[str, Any]]] = []
        self._slowest_changed = False

    def cut_before_step(self) -> None:
        now = self._timeline.since
        self.cut()
        self.training_started = self.training_started or now
        if self._loop.steps >= self._whole_until:
            self.cut_due = _next_cut(now, self.training_started)

    def cut_before_early_batch(self) -> None:
        now, batches = self._timeline.since, self._loop.early_batches
        if batches.new_model:
            self._writer.add("model", batch=batches.count)
        if now >= self._batch_cut_due or batches.new_model:
            self.cut()
            self._batches_started = self._batches_started or now
            if batches.count >= _WHOLE_STEPS:
                self._batch_cut_due = _next_cut(now, self._batches_started)

    def begin_again(self, in_detail: bool) -> None:
        """A new stage has its own warm-up, and needs short windows to show it."""
        self.cut_due = 0.0
        self._whole_until = self._loop.steps + (_WHOLE_STEPS if in_detail else _WHOLE_STEPS_OF_A_LATE_STAGE)
        if in_detail:
            self.training_started = 0.0

    def end_training(self) -> None:
        self.weigh_step()
        self.cut()

    def weigh_step(self) -> None:
        """Keep the step that has just ended, if it is among the slowest."""
        timeline = self._timeline
        now = list(compress(timeline.seconds, timeline.in_step))
        so_far = sum(now)
        seconds = so_far - self._step_time_so_far
        if self._is_among_slowest(seconds):
            grown = (after - before for after, before in zip_longest(now, self._seconds_at_step, fillvalue=0.0))
            self._keep_step(seconds, list(zip(compress(timeline.spans, timeline.in_step), grown)))
        self._step_time_so_far = so_far
        self._seconds_at_step = now

    def offer_untimed_step(self, spent: list[tuple[Span, float]]) -> None:
        spent = [one for one in spent if one[0].scope == Scope.STEP]
        seconds = sum(time for _, time in spent)
        if self._is_among_slowest(seconds):
            self._keep_step(seconds, spent)

    def skip_untimed_steps(self) -> None:
        self._seconds_at_step = list(compress(self._timeline.seconds, self._timeline.in_step))
        self._step_time_so_far = sum(self._seconds_at_step)

    def _is_among_slowest(self, seconds: float) -> bool:
        to_beat = self._slowest[0][0] if len(self._slowest) == _SLOWEST_KEPT else 0
        return seconds > to_beat and self._loop.steps > 0 and self._loop.timed

    def _keep_step(self, seconds: float, spent: list[tuple[Span, float]]) -> None:
        record = {"step": self._loop.steps, "phases": _by_phase(spent)}
        if untimed_s := _untimed_s(spent):
            record["untimed_s"] = untimed_s
        keep = heapq.heapreplace if len(self._slowest) == _SLOWEST_KEPT else heapq.heappush
        keep(self._slowest, (seconds, self._loop.steps, record))
        self._slowest_changed = True

    def mean_step_s(self) -> float:
        return self._step_time_so_far / max(1, self._loop.steps)

    def spent_since(self, seconds: list[float]) -> list[tuple[Span, float]]:
        before = chain(seconds, repeat(0.0))
        return [(span, now - then) for span, now, then in zip(self._timeline.spans, self._timeline.seconds[:], before)]

    def cut(self) -> None:
        timeline, writer = self._timeline, self._writer
        for span in timeline.spans[self._spans_written :]:
            parent = span.parent.id if span.parent else None
            writer.add("span", id=span.id, parent=parent, name=span.name, phase=span.phase, scope=span.scope)
        self._spans_written = len(timeline.spans)
        spans, samples = [], []
        for span, seconds in self.spent_since(self._seconds_at_cut):
            if seconds or span.calls:
                spans.append((span.id, span.calls, round(seconds, 9)))
                span.calls = 0
            if span.samples:
                samples += span.take_samples()
        steps, epochs = self._loop.steps - self._steps_at_cut, self._loop.epochs - self._epochs_at_cut
        counters = self.counters = machine.counters(self._loop.native_thread)
        for read in self.more_counters:
            counters.update(read() or {})
        extra: dict[str, Any] = {"counters": counters}
        if polls := _polls(samples):
            extra["polls"] = polls
        if not self._loop.timed:
            extra["set_aside"] = True
        if self._loop.inspected:
            extra["inspected"] = True
        batches = self._loop.early_batches.count
        if batches > self._batches_at_cut:
            extra["batches"], self._batches_at_cut = batches - self._batches_at_cut, batches
        for fields in self.on_cut:
            extra.update(fields() or {})
        writer.add("window", steps=steps, epochs=epochs, spans=spans, samples=samples, **extra)
        if self._slowest_changed:
            writer.add("slowest", steps=[step for _, _, step in self._slowest])
        self.written += 1
        self._slowest_changed = False
        self.cut_due = 0.0
        self._seconds_at_cut = timeline.seconds[:]
        self._steps_at_cut, self._epochs_at_cut = self._loop.steps, self._loop.epochs

    def tick(self, line: dict[str, Any] | None, quiet: dict[str, Any] | None) -> None:
        """Say what has happened since the last cut, in case the process is killed before the next.

        This runs on the background thread, so it only reads.
        """
        timeline, written = self._timeline, self.written
        current, open_s = timeline.current, timeline.clock() - timeline.since
        spent = self.spent_since(self._seconds_at_cut)
        phases = _by_phase([*spent, (current, open_s)])
        elapsed, steps = timeline.clock() - timeline.started, self._loop.steps - self._steps_at_cut
        phase = current.phase if current.seconds is timeline.seconds else None  # A provisional span has none yet.
        where = {"span": current.name, "phase": phase, "for_s": round(max(0.0, open_s), 3), "at": line}
        since_cut = {"after": written, "elapsed": round(elapsed, 6), "steps": steps, "phases": phases}
        if untimed_s := _untimed_s(one for one in spent if one[0].name == SpanName.UNTIMED_STEPS):
            since_cut["untimed_s"] = untimed_s
        self._writer.add("tick", **since_cut, where=where, quiet=quiet)


def _polls(samples: list[tuple[int, int, str, float, float]]) -> list[list[float]]:
    """For each span, the sampled seconds with a device idle and busy. A reader of many ranks skips the samples."""
    found: dict[int, list[float]] = {}
    for span, _, state, seconds, _ in samples:
        if state.endswith((DEVICE_IDLE, DEVICE_BUSY)):
            found.setdefault(span, [0.0, 0.0])[state.endswith(DEVICE_BUSY)] += seconds
    return [[span, round(idle_s, 6), round(busy_s, 6)] for span, (idle_s, busy_s) in found.items()]


def _next_cut(now: float, started: float) -> float:
    return now + min(LONGEST_WINDOW_S, max(_SHORTEST_WINDOW_S, WINDOW_SHARE_OF_RUN * (now - started)))


def _untimed_s(spent: Iterable[tuple[Span, float]]) -> float:
    """A part of `other`."""
    untimed = (time for span, time in spent if span.name in SpanName.UNTIMED and span.phase == Phase.OTHER)
    return round(sum(untimed), 6)


def _by_phase(spent: Iterable[tuple[Span, float]]) -> dict[str, float]:
    phases: dict[str, float] = {}
    for span, seconds in spent:
        if seconds > 0:
            phases[span.phase] = phases.get(span.phase, 0.0) + seconds
    return {phase: round(seconds, 6) for phase, seconds in phases.items()}
