"""Read a part of a process's file: its identity, its times alone, or what is new in it."""

from collections import defaultdict, deque
from pathlib import Path
from typing import Any

from ...model import Span, Window
from ...model.run import span_totals
from ...probe.schema import Scope, Section, SpanName
from .fields import Json, count
from .process import Process, last_windows
from .process_file import Lines, Reader, starts

# Warm-up is sought among the first.
_WINDOWS_KEPT_APART = 40
_WINDOWS_AS_ONE = 8


def read_identity(path: Path) -> Process:
    """Only which rank of which job it is, and whether it has ended."""
    return _IdentityReader(path).read()


def read_times(path: Path) -> Process:
    """Without samples, and with a phase's spans and later windows added up: much faster, for a job of many ranks."""
    return _TimesReader(path).read()


class GrowingFile(Reader):
    """That of a process which is still running. It holds only the last windows, so each look costs the same."""

    def latest(self, seconds: float) -> Process:
        process = self.read(is_growing=True)
        old = last_windows(self._process.windows, seconds).start
        if old > 1:
            self._fold(old)
            return self.read(is_growing=True)
        return process

    def _fold(self, windows: int) -> None:
        """The first so many become one, with their totals and no samples."""
        process, gone = self._process, windows - 1
        old = process.windows[:windows]
        steps, epochs = sum(one.steps for one in old), sum(one.epochs for one in old)
        process.windows[:windows] = [Window(steps, epochs, span_totals(old), (), old[-1].counters, set_aside=True)]
        process.failures = {max(0, window - gone): error for window, error in process.failures.items()}
        process.batches = [batch for batch in process.batches if batch[0] >= steps]
        process.stopwatches, process.operators = [], []
        self._folded += gone
        self._device.forget(gone, self._folded)


class _IdentityReader(Reader):
    def _worth_reading(self, lines: Lines) -> Lines:
        ours, wanted = starts(""), starts("header", Section.WORK, Section.OBSERVATIONS, "end")
        return (item for item in lines if item[1].startswith(wanted) or not item[1].startswith(ours))


class _TimesReader(Reader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._stand_ins: dict[tuple[str, str, str], Span] = {}
        # For each window in the file, the place of the one that it is a part of.
        self._places: list[int] = []
        self._held: Json = {}
        self._times: dict[int, float] = defaultdict(float)

    def _worth_reading(self, lines: Lines) -> Lines:
        tick, unwanted = starts("tick"), starts("frame", "stack", "slowest", "batch", "operators", "inspection")
        last_ticks: deque[tuple[int, bytes]] = deque(maxlen=2)  # The very last may have been cut short.
        for number, line in lines:
            if line.startswith(tick):
                last_ticks.append((number, line))
            elif not line.startswith(unwanted):
                before, found, rest = line.partition(b',"samples":[[')
                yield number, before + b',"samples":[]' + rest.partition(b"]]")[2] if found else line
        yield from last_ticks

    def _read_span(self, record: Json) -> None:
        super()._read_span(record)
        span = self._spans[record["id"]]
        name = span.name if span.waits_for or span.name == SpanName.EMPTY_CACHE or span.scope != Scope.STEP else ""
        self._spans[record["id"]] = self._stand_ins.setdefault((span.phase, span.scope, name), span)

    def _read_window(self, record: Json) -> None:
        held = self._held
        if held and not (record["steps"] and held["steps"] and record.get("set_aside") == held.get("set_aside")):
            self._add_held_window()
        self._places.append(len(self._process.windows))
        self._device.take(self._places[-1], record, ())
        for name in ("steps", "epochs"):
            record[name] = self._held.get(name, 0) + count(record.get(name, 0))
        record["waits"] = [*self._held.get("waits", ()), *record.get("waits", ())]
        self._held, times = record, self._times
        for number, _, seconds in record["spans"]:
            times[number] += seconds
        if len(self._places) <= _WINDOWS_KEPT_APART or len(self._places) % _WINDOWS_AS_ONE == 0:
            self._add_held_window()

    def _place_of_window(self, number: int) -> int:
        return self._places[number] if number < len(self._places) else len(self._process.windows)

    def _add_held_window(self) -> None:
        held, times, self._held, self._times = self._held, self._times, {}, defaultdict(float)
        spans: dict[Span, list[Any]] = {}
        for number, seconds in times.items():
            spans.setdefault(self._spans[number], [number, 0, 0.0])[2] += seconds
        if held:
            self._add_window({**held, "spans": spans.values()}, ())

    def _read_tick(self, record: Json) -> None:
        self._add_held_window()
        after = len(self._process.windows) if record["after"] == len(self._places) else -1
        super()._read_tick({**record, "after": after})

    def _read_stage(self, record: Json) -> None:
        self._add_held_window()
        super()._read_stage(record)

    def _read_end(self, record: Json) -> None:
        self._add_held_window()
        super()._read_end(record)
