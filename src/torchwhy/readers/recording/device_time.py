"""Put windows on a GPU's clock: the work that it did, and the time for which the host kept it idle.

Events say how long the device took over each stretch of the host's. Polls say for how much of the host's time in each
span the device was idle. The rest of its time is work, and belongs to the phase that launched it.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from ...model import Sample, Span, Timing, Window
from ...model.run import DeviceTiming, summed
from ...model.units import counted
from ...probe.schema import Awaited, Phase, Scope, SpanName
from .device_notes import WindowNotes

# What a timed step or a window's polls count for in an estimate, against the next.
_FADING = 0.95
_MANY_STEPS_BEHIND = 0.1
_MOST_STEPS_BEHIND = 0.75
_OLDER = "An older torchwhy recorded this. It missed some GPU idle time, and billed queued work to later phases."
_UNKNOWN_WORK = Span(SpanName.ON_DEVICE, Phase.OTHER, Scope.STEP)


def on_device_clock(windows: list[Window], notes: Mapping[int, WindowNotes]) -> tuple[list[Window], list[str]]:
    """With any warning."""
    if not any(one.polls or one.older for one in notes.values()):
        return windows, []
    clock, result, behind = _Clock(), [], 0
    for place, window in enumerate(windows):
        note = notes.get(place)
        if note is None or not note.timed:
            result.append(window)
        elif not note.reached:
            result.append(clock.left_behind(window))
            behind += window.steps
        elif note.ended_untimed:
            result.append(clock.left_behind(window))
        else:
            result.append(clock.retimed(window, note))
    if any(one.older for one in notes.values()):
        return result, [_OLDER]
    if behind > _MOST_STEPS_BEHIND * sum(window.steps for window in windows):
        # It may be all that is left, and the timing began half-way through it.
        first = next(place for place, window in enumerate(result) if window.steps)
        result[first] = replace(result[first], set_aside=True)
    if behind <= _MANY_STEPS_BEHIND * sum(window.steps for window in windows) + 2:
        return result, []
    return result, [f"The GPU was {counted(behind, 'step')} behind when the recording ended. Those are not timed."]


def _key(span: Span) -> Hashable:
    """The probe puts no event between neighbouring spans of one phase, so only these can be told apart."""
    return span if span.waits_for or span.name == SpanName.EMPTY_CACHE else (span.phase, span.scope)


@dataclass
class _Part:
    """Some of a window's time, for which events give the device's time only as a whole."""

    host: dict[Span, float] = field(default_factory=dict)
    gained_s: float = 0.0
    worked_s: float = 0.0
    typical_s: float = 0.0
    """The part of the device's time that was in steps picked at random."""


def _parts(window: Window, note: WindowNotes) -> tuple[list[_Part], _Part]:
    """Those that were timed by themselves, and the steps that were not."""
    timed: dict[Hashable, _Part] = defaultdict(_Part)
    untimed = _Part()
    for span, host_s, gained_s, worked_s, typical in note.stretches:
        part = untimed if span is None else timed[_key(span)]
        part.gained_s += gained_s
        part.worked_s += worked_s
        part.typical_s += typical * (host_s + gained_s)
    timed_s = summed((_key(one.span), one.host_s) for one in note.stretches if one.span)
    all_s = summed((_key(span), timing.seconds) for span, timing in window.spans.items())
    for span, (_, seconds) in window.spans.items():
        key = _key(span)
        share = min(1.0, timed_s.get(key, 0.0) / (all_s[key] or 1.0))
        timed[key].host[span] = share * seconds
        if share < 1:
            untimed.host[span] = (1 - share) * seconds
    # A stretch of no length, as at a window's edge, may be of a span that the window lacks.
    untimed.gained_s += sum(part.gained_s for part in timed.values() if not part.host)
    return [part for part in timed.values() if part.host], untimed


class _Clock:
    """Goes through the windows in order, and keeps what the recent ones have shown."""

    def __init__(self) -> None:
        # For a span or a key, the polled seconds with the device idle, and in all.
        self._polls: dict[Hashable, tuple[float, float]] = {}
        self._work_spans: dict[Hashable, Span] = {}
        # The work in the steps that were timed, which stands for that in the others.
        self._typical: dict[Span, float] = defaultdict(float)
        # Idle time that polls gave by chance, beyond what events allowed. Dropping it would invent work over a run.
        self._owed: dict[Hashable, float] = defaultdict(float)
        self._lag_s = 0.0

    def retimed(self, window: Window, note: WindowNotes) -> Window:
        self._lag_s += sum(one.gained_s for one in note.stretches)
        for span in self._typical:
            self._typical[span] *= _FADING**note.timed_steps
        shares = self._idle_shares(window, note)
        times = dict.fromkeys(window.spans, 0.0)
        timed, untimed = _parts(window, note)
        timings = {}
        for part in timed:
            first = next(iter(part.host))
            timing = timings[first] = self._split(_key(first), part, shares, times)
            if work_s := timing.device_s - timing.idle_s:
                span = self._work_span(first)
                times[span] = times.get(span, 0.0) + work_s
                if span.scope == Scope.STEP:
                    self._typical[span] += work_s * min(1.0, max(0.0, part.typical_s) / timing.device_s)
        rest = self._split(None, untimed, shares, times)
        typical = {span: time for span, time in self._typical.items() if time} or {_UNKNOWN_WORK: 1.0}
        for span, time in typical.items() if rest.device_s > rest.idle_s else ():
            times[span] = times.get(span, 0.0) + (rest.device_s - rest.idle_s) * time / sum(typical.values())
        return replace(
            window,
            spans={span: Timing(window.spans.get(span, Timing(0, 0.0)).calls, time) for span, time in times.items()},
            samples=_samples(window, note, times),
            timed_steps=note.timed_steps,
            device={span: timing for span, timing in timings.items() if timing.host_s},
            waits=tuple(summed(note.waits).items()),
            host_spans=window.spans,
            host_samples=window.samples,
        )

    def _idle_shares(self, window: Window, note: WindowNotes) -> dict[Span, float]:
        """Of the host's time in each span that has been polled, in this window if possible."""
        polls: list[tuple[Hashable, float, float]] = [(span, idle, idle + busy) for span, idle, busy in note.polls]
        for span, host_s, device_s, idle_s in note.older:
            polls.append((_key(span), min(idle_s, host_s), host_s))
            self._typical[self._work_span(span)] += max(0.0, device_s - idle_s) * (span.scope == Scope.STEP)
        idle, whole = summed((key, s) for key, s, _ in polls), summed((key, s) for key, _, s in polls)
        for key in idle:
            idle_s, all_s = self._polls.get(key, (0.0, 0.0))
            self._polls[key] = _FADING * idle_s + idle[key], _FADING * all_s + whole[key]
        shares = {}
        for span in window.spans:
            earlier = self._polls.get(span) or self._polls.get(_key(span)) or (0.0, 0.0)
            idle_s, all_s = (idle[span], whole[span]) if span in idle else earlier
            if all_s:
                shares[span] = idle_s / all_s
        return shares

    def _split(
        self, key: Hashable, part: _Part, shares: Mapping[Span, float], times: dict[Span, float]
    ) -> DeviceTiming:
        """Adds the idle time to `times`. A span too short to have been polled is idle as far as the events allow."""
        host_s = sum(part.host.values())
        device_s = max(0.0, host_s + part.gained_s)
        polled = {
            span: time * shares.get(span, 0.0 if key is None and span.waits_for else 1.0)
            for span, time in part.host.items()
        }
        polled_s = sum(polled.values())
        idle_s = min(polled_s + self._owed[key], host_s, max(0.0, device_s - part.worked_s))
        if host_s and not shares.keys().isdisjoint(polled):
            self._owed[key] = min(polled_s + self._owed[key] - idle_s, host_s)
        for span, time in (polled if polled_s else part.host).items() if idle_s else ():
            times[span] = times.get(span, 0.0) + idle_s * time / (polled_s or host_s)
        return DeviceTiming(host_s, device_s, idle_s)

    def _work_span(self, span: Span) -> Span:
        """What the device does in a wait for other ranks is that wait."""
        if span.waits_for == Awaited.RANKS:
            return span
        parent = span if span.waits_for else None
        return self._work_spans.setdefault(_key(span), Span(SpanName.ON_DEVICE, span.phase, span.scope, parent))

    def left_behind(self, window: Window) -> Window:
        """The device spent some of its time on earlier windows' work, and those have that time already."""
        spent_s = min(max(0.0, self._lag_s), window.seconds())
        self._lag_s -= spent_s
        left = 1 - spent_s / (window.seconds() or 1.0)
        spans = {span: Timing(calls, left * seconds) for span, (calls, seconds) in window.spans.items()}
        return replace(
            window, spans=spans, set_aside=bool(window.steps), host_spans=window.spans, host_samples=window.samples
        )


def _samples(window: Window, note: WindowNotes, times: Mapping[Span, float]) -> tuple[Sample, ...]:
    """Those of the time that is left to the host, and one for each span of the device's."""
    idle = [one for one in note.idle_samples if one.span.waits_for != Awaited.RANKS]
    kept = [one for one in window.samples if one.span.waits_for == Awaited.RANKS or not note.polls]
    return (*idle, *kept, *(Sample(span, (), "device", time, 0) for span, time in times.items() if span.on_device))
