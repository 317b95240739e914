"""Share out the time of untimed steps, so that nothing after the reader has to know of them.

Their usual time is split as that of the steps which were picked and timed meanwhile. Slow ones, and any that are unlike
those picks, are split by their samples, each of which goes to the span that such a stack had in timed steps. No
window's total changes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ...model import Frame, Sample, Span, Timing, Window
from ...model.run import by_phase, span_totals, summed
from ...probe.records import BLOCKED
from ...probe.schema import Phase, Scope, SpanName

# Neighbouring windows are pooled until they have so many.
_PICKED_STEPS = 24
_SLOW_SAMPLES = 8
# That of a share about which nothing is known.
_MOST_VARIANCE = 0.25
# Steps whose mean lengths differ by more than this factor, and by more than timers add to one, may do different work.
_UNLIKE = 1.3
_COST_OF_TIMERS_S = 0.0003
_STEPS_FOR_A_MEAN = 16

Shares = Mapping[Span, float]


class _Split(NamedTuple):
    shares: Shares
    variance: Mapping[str, float]
    """By phase, of the seconds that are shared out, for each of those seconds."""
    calls: Shares
    """In a step."""
    step_s: float | None = None
    """The mean length of the picked steps."""


def with_untimed_steps(windows: list[Window]) -> list[Window]:
    if not any(window.picked for window in windows):
        return windows
    places = _Places(windows)
    by_picks = list(_by_picks(windows))
    windows = list(map(_left_to_samples_if_unlike, windows, by_picks))
    splits = zip(windows, by_picks, _by_samples(windows, places), strict=True)
    return [_shared_out(window, usual, slow, places) if usual else window for window, usual, slow in splits]


def _is_usual(span: Span) -> bool:
    return span.name == SpanName.UNTIMED_STEPS


def _is_slow(span: Span) -> bool:
    return span.name == SpanName.SLOW_UNTIMED_STEPS and span.scope == Scope.STEP


def _seconds(windows: Sequence[Window], wanted: Callable[[Span], bool]) -> float:
    return sum(time.seconds for window in windows for span, time in window.spans.items() if wanted(span))


def _usual_step_s(*windows: Window) -> float | None:
    steps = sum(time.calls for window in windows for span, time in window.spans.items() if _is_usual(span))
    return _seconds(windows, _is_usual) / steps if steps >= _STEPS_FOR_A_MEAN else None


def _are_unlike(step_s: float | None, other_s: float | None) -> bool:
    if step_s is None or other_s is None:
        return False
    return max(step_s, other_s) > _UNLIKE * min(step_s, other_s) + _COST_OF_TIMERS_S


def _left_to_samples_if_unlike(window: Window, picks: _Split | None) -> Window:
    """The job may have changed since the picks, or they may have missed its longer steps."""
    if picks is None or not _are_unlike(_usual_step_s(window), picks.step_s):
        return window
    usual = next(filter(_is_usual, window.spans))
    parent = usual.parent or Span(SpanName.REST_OF_STEP, usual.phase, usual.scope)
    slow = Span(SpanName.SLOW_UNTIMED_STEPS, usual.phase, usual.scope, parent)
    time, before = window.spans[usual], window.spans.get(slow, Timing(0, 0.0))
    spans = {**window.spans, usual: Timing(time.calls, 0.0), slow: Timing(before.calls, before.seconds + time.seconds)}
    samples = tuple(one._replace(span=slow) if one.span == usual else one for one in window.samples)
    return replace(window, spans=spans, samples=samples)


class _Node:
    def __init__(self) -> None:
        self.hits: Counter[tuple[Span, bool]] = Counter()
        """By span, and by whether the thread was blocked. DDP waits with the same stack as it computes with."""
        self.callees: dict[Frame, _Node] = defaultdict(_Node)


class _Places:
    """Which span of a step a stack is in. Validation may have the same stacks, but is never in an untimed step."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self._root = _Node()
        # By id: a reader makes one object for each stack, and hashing its frames takes long.
        self._found: dict[tuple[int, bool], Span | None] = {}
        stacks, hits = {}, Counter[tuple[int, Span, bool]]()
        for sample in (sample for window in windows for sample in window.samples):
            if sample.span.name not in SpanName.UNTIMED and sample.span.scope == Scope.STEP:
                stacks[id(sample.stack)] = sample.stack
                hits[id(sample.stack), sample.span, sample.state == BLOCKED] += sample.hits
        for (stack, span, blocked), count in hits.items():
            node = self._root
            for frame in stacks[stack]:
                node = node.callees[frame]
                node.hits[span, blocked] += count

    def of(self, sample: Sample) -> Span | None:
        key = id(sample.stack), sample.state == BLOCKED
        if key not in self._found:
            self._found[key] = self._find(sample.stack, key[1])
        return self._found[key]

    def _find(self, stack: tuple[Frame, ...], blocked: bool) -> Span | None:
        """A new stack goes by the deepest of its callers that is known, if that was seen in one phase alone."""
        node = self._root
        for frame in stack:
            if frame not in node.callees:
                # A wait for other ranks has no Python under it.
                seen = summed((span, count) for (span, _), count in node.hits.items() if not span.waits_for)
                return max(seen, key=seen.__getitem__) if len({span.phase for span in seen}) == 1 else None
            node = node.callees[frame]
        return max(node.hits, key=lambda one: (one[1] == blocked, node.hits[one]))[0] if node.hits else None

    def placed(self, sample: Sample) -> Span | None:
        """For a sample in any span. One that is in a usual step and has no place is left out."""
        span = sample.span
        if _is_usual(span):
            return self.of(sample)
        if _is_slow(span):
            return self.of(sample) or span.parent
        return span.parent if span.name == SpanName.SLOW_UNTIMED_STEPS else span


def _pools(windows: Sequence[Window], count: Callable[[Window], int], enough: int) -> Iterator[list[Window]]:
    """A window in which every step was timed ends a pool, since another model may follow.

    One in which the pace changed stands alone, since its picks may be from before that.
    """
    pool: list[Window] = []
    so_far, pace_s = 0, None
    for window in windows:
        step_s = _usual_step_s(window)
        has_changed, pace_s = _are_unlike(step_s, pace_s), step_s or pace_s
        if pool and has_changed:
            yield pool
            pool, so_far = [], 0
        pool.append(window)
        so_far += count(window)
        if has_changed or so_far >= enough or not (window.picked or any(map(_is_usual, window.spans))):
            yield pool
            pool, so_far = [], 0
    if pool:
        yield pool


def _by_picks(windows: Sequence[Window]) -> Iterator[_Split | None]:
    pools = list(_pools(windows, lambda window: window.picked.steps if window.picked else 0, _PICKED_STEPS))
    picks = [[window.picked for window in pool if window.picked] for pool in pools]
    totals = [span_totals(picked) for picked in picks]
    shares = [_as_shares({span: time.seconds for span, time in one.items()}) for one in totals]
    steps = [sum(one.steps for one in picked) for picked in picks]
    spread = _spread([(_usual_step_s(*pool), one) for pool, one in zip(pools, shares, strict=True) if one])
    latest = next((at for at, one in enumerate(shares) if one), None)
    for at, pool in enumerate(pools):
        latest = at if shares[at] else latest
        split = None
        if latest is not None:
            variance = spread or _variance_of_shares(shares[latest], steps[latest])
            seconds, calls = _seconds(pool, _is_usual), totals[latest].items()
            variance = {phase: value * seconds for phase, value in variance.items()}
            in_a_step = {span: time.calls / steps[latest] for span, time in calls}
            split = _Split(shares[latest], variance, in_a_step, sum(time.seconds for _, time in calls) / steps[latest])
        yield from [split] * len(pool)


def _spread(pools: Sequence[tuple[float | None, Shares]]) -> dict[str, float]:
    """How much the shares differ from one pool to the next, at the same pace, shows how far each may be out."""
    phases = [(step_s, by_phase((span.phase, share) for span, share in one.items())) for step_s, one in pools]
    pairs = [(old, new) for (old_s, old), (new_s, new) in pairwise(phases) if not _are_unlike(old_s, new_s)]
    changes = summed((name, (new.get(name, 0) - old[name]) ** 2) for old, new in pairs for name in old)
    return {name: total / 2 / len(pairs) for name, total in changes.items()}


def _by_samples(windows: Sequence[Window], places: _Places) -> Iterator[_Split]:
    def slow(window: Window) -> list[Sample]:
        return [sample for sample in window.samples if _is_slow(sample.span)]

    for pool in _pools(windows, lambda window: sum(sample.hits for sample in slow(window)), _SLOW_SAMPLES):
        samples = [sample for window in pool for sample in slow(window)]
        shares = _as_shares(summed((places.placed(one) or one.span, one.seconds) for one in samples))
        variance = _variance_of_shares(shares, sum(one.hits for one in samples)) or {Phase.OTHER: _MOST_VARIANCE}
        seconds = _seconds(pool, _is_slow)
        yield from [_Split(shares, {phase: value * seconds for phase, value in variance.items()}, {})] * len(pool)


def _as_shares(seconds: Shares) -> Shares:
    total = sum(seconds.values())
    return {span: time / total for span, time in seconds.items()} if total else {}


def _variance_of_shares(shares: Shares, draws: int) -> dict[str, float]:
    """With a draw added for and against each phase, or a few that agree would pass for certainty."""
    phases = by_phase((span.phase, share) for span, share in shares.items())
    likely = {phase: (share * draws + 1) / (draws + 2) for phase, share in phases.items()}
    return {phase: share * (1 - share) / max(1, draws) for phase, share in likely.items()}


def _shared_out(window: Window, usual: _Split, slow: _Split, places: _Places) -> Window:
    if not any(span.name in SpanName.UNTIMED for span in window.spans):
        return window
    seconds: list[tuple[Span, float]] = []
    variance: list[tuple[str, float]] = []
    estimated: set[Span] = set()
    for span, time in window.spans.items():
        if split := usual if _is_usual(span) else slow if _is_slow(span) else None:
            shares = split.shares or usual.shares
            seconds += [(target, share * time.seconds) for target, share in shares.items()]
            estimated.update(shares)
            variance += [(phase, value * time.seconds) for phase, value in split.variance.items()]
        else:  # What a slow step took may have turned out to come between epochs, or after the last.
            seconds.append(((span.name == SpanName.SLOW_UNTIMED_STEPS and span.parent) or span, time.seconds))

    def calls(span: Span) -> int:
        counted = window.spans.get(span, Timing(0, 0.0)).calls
        return 0 if window.unfinished else max(counted, round(usual.calls.get(span, 0) * window.steps))

    placed = ((places.placed(sample), sample) for sample in window.samples)
    return replace(
        window,
        spans={span: Timing(calls(span), time) for span, time in summed(seconds).items()},
        samples=tuple(one if span is one.span else one._replace(span=span) for span, one in placed if span),
        untimed_steps=sum(time.calls for span, time in window.spans.items() if _is_usual(span)),
        variance=summed(variance),
        estimated=frozenset(estimated),
    )
