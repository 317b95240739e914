"""Exclusive time by span. Exactly one span is current at any moment, so the spans add up to the wall time."""

from __future__ import annotations

import time
from typing import Any, Callable, Dict, List, Tuple

from .schema import Phase, Scope

# Seconds and count for each stack and thread state.
Samples = Dict[Tuple[int, str], List[float]]

_TRAINING_PHASES = {Phase.ROLLOUT, Phase.DATA, Phase.TRANSFER, Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER}
_EVALUATION_PHASES = {Phase.VALIDATION, Phase.TEST, Phase.PREDICT}
# A callback, a logger, a checkpoint or an evaluation pass keeps the time of any model or loader that it runs.
_KEEPS_ITS_OWN = {*_EVALUATION_PHASES, Phase.CALLBACKS, Phase.LOGGING, Phase.CHECKPOINT, Phase.COMPILE}
_MOST_SPANS = 4096

# Tests replace this.
clock = time.perf_counter


class Span:
    """A named activity, reached by one path from a root. It is its own context manager, so timing allocates nothing.

    The phase says what kind of work it is, and the scope how often that recurs.
    """

    __slots__ = (
        "actions",
        "asked",
        "calls",
        "children",
        "id",
        "in_script",
        "name",
        "parent",
        "phase",
        "samples",
        "scope",
        "seconds",
        "timeline",
    )

    def __init__(self, timeline: Timeline, name: str, phase: str, scope: str, parent: Span | None, kept: bool) -> None:
        self.timeline = timeline
        self.name = name
        self.phase = phase
        self.scope = scope
        self.parent = parent
        self.asked: tuple[str | None, str | None] = (phase, scope)
        self.children: dict[str, Span] = {}
        # Those of the children that Lightning announced, so that a user's span of the same name is not taken for one.
        self.actions: dict[str, Span] = {}
        self.samples: Samples = {}
        self.calls = 0
        # Whether this is the script's own loop, where a plain loop's events count, rather than some timed call.
        self.in_script = not name
        # Kept spans share one list, so that a snapshot of them all is one copy.
        self.seconds = timeline.seconds if kept else []
        self.id = len(self.seconds)
        self.seconds.append(0.0)
        if kept:
            timeline.spans.append(self)
            timeline.in_step.append(scope == Scope.STEP)

    def child(self, name: str, phase: str | None = None, scope: str | None = None) -> Span:
        """The span for `name` inside this one. A phase or scope of None is inherited."""
        span = self.children.get(name)
        if span is not None:
            return span
        if len(self.timeline.spans) >= _MOST_SPANS and not name.startswith("(more "):
            return self.child(f"(more {phase or self.phase})", phase, scope)
        own_phase, own_scope = phase or self.phase, scope or self.scope
        if self.phase == Phase.CHECKPOINT or (self.phase in _KEEPS_ITS_OWN and own_phase in _TRAINING_PHASES):
            own_phase, own_scope = self.phase, self.scope
        elif self.phase == Phase.DATA and own_phase in (Phase.CHECKPOINT, Phase.LOGGING):
            own_phase = Phase.DATA  # A dataset that writes a cache.
        elif own_phase == Phase.CHECKPOINT and self.scope == Scope.EVALUATION:
            own_scope = self._scope_around_evaluation()
        kept = self.seconds is self.timeline.seconds
        span = self.children[name] = Span(self.timeline, name, own_phase, own_scope, self, kept)
        span.asked = (phase, scope)
        return span

    def root(self) -> Span:
        return self if self.parent is None else self.parent.root()

    def _scope_around_evaluation(self) -> str:
        span = self
        while span.scope == Scope.EVALUATION and span.parent is not None:
            span = span.parent
        return Scope.EPOCH if span.scope == Scope.EVALUATION else span.scope

    def __enter__(self) -> str:
        # Timeline.switch, written out: this runs dozens of times in a Lightning step.
        timeline = self.timeline
        now = timeline.clock()
        last = timeline.current
        last.seconds[last.id] += now - timeline.since
        timeline.since = now
        timeline.current = self
        self.calls += 1
        return self.name

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        timeline = self.timeline
        now = timeline.clock()
        last = timeline.current
        last.seconds[last.id] += now - timeline.since
        timeline.since = now
        timeline.current = self.parent or self

    def __call__(self, function: Any) -> Any:
        """What Lightning's `profile()` returns also works as a decorator."""
        return function

    def move_into(self, target: Span) -> None:
        """Hand what a provisional span has gathered to the span that it turned out to be."""
        target.seconds[target.id] += self.seconds[0]
        target.calls += self.calls
        self.seconds[0] = 0.0
        self.calls = 0
        if self.timeline.on_move is not None:
            self.timeline.on_move(self, target)
        if self.samples:
            samples, self.samples = self.samples, {}
            target.add_samples(samples)
        for name in self.children:
            child = self.children[name]
            if child.calls:
                child.move_into(target.children.get(name) or target.child(name, *child.asked))

    def add_sample(self, key: tuple[int, str], seconds: float, count: float = 1) -> None:
        totals = self.samples.setdefault(key, [0.0, 0])
        totals[0] += seconds
        totals[1] += count

    def add_samples(self, samples: Samples) -> None:
        for key, (seconds, count) in list(samples.items()):
            self.add_sample(key, seconds, count)

    def take_samples(self) -> list[tuple[int, int, str, float, float]]:
        """As a window's rows: span, stack, thread state, seconds and count."""
        taken, self.samples = self.samples, {}
        return [(self.id, *key, round(seconds, 6), count) for key, (seconds, count) in list(taken.items())]


class Timeline:
    def __init__(self, started: float | None = None) -> None:
        self.clock = clock
        self.started = self.since = clock() if started is None else started
        self.sample_due = 0.0
        self.spans: list[Span] = []
        self.seconds: list[float] = []
        self.in_step: list[bool] = []
        self._roots: dict[tuple[str, str, str], Span] = {}
        self.on_move: Callable[[Span, Span], None] | None = None
        self.current = self.provisional()

    def watch(self, on_switch: Callable[[Span], None], on_move: Callable[[Span, Span], None]) -> None:
        """Report each change of span from now on. It takes a subclass, so that a run with no watcher pays nothing."""

        def switched(timeline: Timeline, span: Span) -> None:
            timeline.__dict__["current"] = span
            on_switch(span)

        current = property(lambda timeline: timeline.__dict__["current"], switched)
        self.on_move = on_move
        self.__class__ = type("WatchedTimeline", (Timeline,), {"current": current})

    def root(self, name: str, phase: str, scope: str) -> Span:
        key = (name, phase, scope)
        if key not in self._roots:
            self._roots[key] = Span(self, name, phase, scope, None, kept=True)
        return self._roots[key]

    def provisional(self, name: str = "") -> Span:
        """A root for time whose meaning only a later event will tell. It is in no total until it is moved."""
        return Span(self, name, Phase.OTHER, Scope.STEP, None, kept=False)

    def switch(self, span: Span) -> None:
        now = self.clock()
        last = self.current
        last.seconds[last.id] += now - self.since
        self.since = now
        self.current = span
