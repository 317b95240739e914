"""Gather what the records of a process's windows say of its GPU."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...model import Sample, Span
from ...probe.records import DEVICE_BUSY, DEVICE_IDLE
from ...probe.schema import Awaited
from .fields import Json, amount, count


class Stretch(NamedTuple):
    """The time between two events."""

    span: Span | None
    """None for steps that were not timed phase by phase."""
    host_s: float
    gained_s: float
    """What the device's lag behind the host grew by."""
    worked_s: float
    """The least that the device worked: what it had yet to do when the host moved on."""
    typical: bool
    """Whether it is of a step that was picked at random."""


@dataclass
class WindowNotes:
    polls: list[tuple[Span, float, float]] = field(default_factory=list)
    """The sampled seconds in a span with the device idle, and with it busy."""
    idle_samples: list[Sample] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    older: list[tuple[Span, float, float, float]] = field(default_factory=list)
    """A recording with no polls has the host's, the device's and its idle seconds, for some steps before this one."""
    waits: list[tuple[int, float]] = field(default_factory=list)
    timed_steps: int = 0
    timed: bool = False
    ended_untimed: bool = False
    """Whether its last step runs on into what follows training, with no event between them."""
    reached: bool = True
    """Whether the device had done this window's work by the end of the recording."""


class DeviceNotes:
    def __init__(self, spans: Mapping[int, Span]) -> None:
        self._spans = spans
        self._windows: dict[int, WindowNotes] = defaultdict(WindowNotes)
        # By a window's number in the file.
        self._stretches: list[tuple[int, Stretch]] = []
        self._waits: list[tuple[int, tuple[int, float]]] = []
        self._reached = 0
        self.lines: dict[int, dict[str, float]] = {}
        """For an inspected line's number, the device's seconds by phase."""

    def take(self, place: int, record: Json, samples: tuple[Sample, ...]) -> tuple[Sample, ...]:
        """Gives the samples back without what they say of the device."""
        if record.keys().isdisjoint(("polls", "on_device", "device")):
            return samples
        notes, spans = self._windows[place], self._spans
        notes.polls += [(spans[span], amount(idle), amount(busy)) for span, idle, busy in record.get("polls", ())]
        for span, host_s, device_s, idle_s in record.get("device", ()):
            notes.older.append((spans[span], amount(host_s), amount(device_s), amount(idle_s)))
        notes.timed_steps += count(record.get("on_device", record).get("timed_steps", 0))
        notes.timed = notes.timed or "on_device" in record or "device" in record
        if "on_device" in record:
            self._take_events(record["on_device"])
            notes.ended_untimed = bool(record["on_device"]["ended_untimed"])
        plain = [one._replace(state=one.state.removesuffix(DEVICE_IDLE).removesuffix(DEVICE_BUSY)) for one in samples]
        notes.idle_samples += [new for new, old in zip(plain, samples, strict=True) if old.state.endswith(DEVICE_IDLE)]
        return tuple(plain)

    def _take_events(self, record: Json) -> None:
        for window, span, typical, host_s, gained_s, worked_s in record["stretches"]:
            amount(abs(gained_s))
            times = amount(host_s), gained_s, amount(worked_s)
            stretch = Stretch(None if span is None else self._spans[span], *times, bool(typical))
            self._stretches.append((count(window), stretch))
        self._waits += [(count(window), (count(step), amount(time))) for window, step, time in record["waits"]]
        for line, span, seconds in record["lines"]:
            if self._spans[span].waits_for != Awaited.RANKS:
                phases, phase = self.lines.setdefault(count(line), {}), self._spans[span].phase
                phases[phase] = phases.get(phase, 0.0) + amount(seconds)
        self._reached = count(record["reached"])

    def forget(self, places: int, last_window: int) -> None:
        """So many places have gone from the start, with the file's windows up to this one."""
        kept = {place - places: notes for place, notes in self._windows.items() if place > places}
        self._windows = defaultdict(WindowNotes, kept)
        self._stretches = [one for one in self._stretches if one[0] > last_window]
        self._waits = [one for one in self._waits if one[0] > last_window]

    def by_place(self, place_of: Callable[[int], int]) -> dict[int, WindowNotes]:
        copies = {place: replace(notes, stretches=[], waits=[]) for place, notes in self._windows.items()}
        windows = defaultdict(WindowNotes, copies)
        for window, stretch in self._stretches:
            windows[place_of(window)].stretches.append(stretch)
        for window, wait in self._waits:
            windows[place_of(window)].waits.append(wait)
        for place, notes in windows.items():
            notes.reached = not self._reached or place < place_of(self._reached)
        return dict(windows)
