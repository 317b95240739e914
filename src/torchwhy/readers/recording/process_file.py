"""Read the JSON Lines file that one process wrote."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from ...errors import TorchwhyError
from ...model import PHASES, Frame, Location, Row, Sample, SlowStep, Span, Tensors, Timing, Window
from ...model.course import Course, Look
from ...model.memory import Reading
from ...model.package import Package
from ...model.run import UNTIMED
from ...probe import records
from ...probe.schema import (
    NUMBERS,
    WORD_LISTS,
    Counter,
    Family,
    Inspected,
    Observation,
    Phase,
    Scope,
    Section,
    SpanName,
)
from .device_notes import DeviceNotes
from .device_time import on_device_clock
from .fields import Json, amount, as_frame, count
from .inspections import as_inspection
from .memory import as_census, as_held
from .process import LastSeen, Process, StageMark
from .untimed import with_untimed_steps

Lines = Iterable[tuple[int, bytes]]


def read_process(path: Path) -> Process:
    return Reader(path).read()


def check_format(version: object) -> None:
    if not isinstance(version, int):
        raise ValueError(version)
    if version > records.FORMAT:
        raise TorchwhyError(f"This recording is in format {version}, from a newer torchwhy: upgrade to read it.")


def _phase(value: Any) -> str:
    return PHASES[PHASES.index(value)]  # Any other is a ValueError.


def _phases(values: Json) -> dict[str, float]:
    return {_phase(phase): amount(seconds) for phase, seconds in values.items()}


def _phases_of_step(step: Json) -> dict[str, float]:
    phases = _phases(step["phases"])
    if untimed_s := amount(step.get("untimed_s", 0)):
        phases.update({Phase.OTHER: phases[Phase.OTHER] - untimed_s, UNTIMED: untimed_s})
        return {phase: seconds for phase, seconds in phases.items() if seconds > 0}
    return phases


def _location(at: Json | None) -> Location | None:
    return None if at is None else Location(str(at["file"]), count(at["line"]), str(at["function"]))


def _course(record: Json) -> Course:
    looks = (
        Look(count(optimizer), count(updates), count(graded), tuple(tuple(map(float, one)) for one in values))
        for optimizer, updates, graded, values in record["weights"]
    )
    losses = tuple(float(loss) if loss else None for loss in record["losses"])
    return Course(
        losses, tuple(map(count, record["updates"])), tuple(looks), tuple(map(count, record.get("draws", ())))
    )


class Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._process = path, Process(path.parent)
        self._batch: Tensors = ()
        self._spans: dict[int, Span] = {}
        self._frames: dict[int, Frame] = {}
        self._stacks: dict[int, tuple[Frame, ...]] = {}
        self._open_window: tuple[float, int, dict[str, float], float] | None = None
        self._has_header = False
        # How far the file has been read, and how many of its first windows have been folded into another.
        self._bytes_read = self._lines_read = self._folded = 0
        self._device = DeviceNotes(self._spans)
        self._inspection_of_steps: tuple[int, Json] | None = None
        self._counted_aside = dict.fromkeys((Counter.FULL_COLLECTIONS, Counter.WAITED_FOR_CORE_S), 0.0)

    def read(self, is_growing: bool = False) -> Process:
        """It may be called again, and then reads only what has been added."""
        try:
            with self._path.open("rb") as file:
                for number, line in self._worth_reading(self._new_lines(file, is_growing)):
                    try:
                        self._take(line)
                    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
                        if line.endswith(b"\n"):  # A last line without its end is a write that was cut short.
                            raise TorchwhyError(f"The recording is damaged at line {number} of {self._path}.") from None
        except OSError as error:
            raise TorchwhyError(f"Cannot read {self._path}: {error.strerror}.") from None
        process = replace(self._process, windows=list(self._process.windows))
        if process.ended is None and self._open_window:
            process.windows.append(_unfinished_window(process, *self._open_window))
        process.windows = with_untimed_steps(process.windows)
        return self._with_device_times(process)

    def _new_lines(self, file: IO[bytes], is_growing: bool) -> Lines:
        file.seek(self._bytes_read)
        for line in file:
            if is_growing and not line.endswith(b"\n"):
                return
            self._bytes_read, self._lines_read = self._bytes_read + len(line), self._lines_read + 1
            yield self._lines_read, line

    def _with_device_times(self, process: Process) -> Process:
        """A GPU runs behind the host, so its times come in later records than those that they belong to."""
        process.windows, notes = on_device_clock(process.windows, self._device.by_place(self._place_of_window))
        process.warnings = [*process.warnings, *notes]
        if self._inspection_of_steps and self._device.lines:
            at, record = self._inspection_of_steps
            process.inspections[at] = process.inspections[at][0], as_inspection(record, self._device.lines)
        return process

    def _place_of_window(self, number: int) -> int:
        return max(0, number - self._folded)

    def _worth_reading(self, lines: Lines) -> Lines:
        """Each tick replaces the one before, and a day's recording has 86,400 of them."""
        tick = starts("tick")
        for are_whole_ticks, group in groupby(lines, lambda item: item[1].startswith(tick) and item[1].endswith(b"\n")):
            if are_whole_ticks:
                yield from deque(group, maxlen=1)
            else:
                yield from group

    def _take(self, line: bytes) -> None:
        if not line.strip():
            return
        record = json.loads(line)
        kind = record["type"]
        if (kind == "header") == self._has_header:
            raise ValueError("a file has one header, in its first line")
        if kind in (Section.SETTINGS, Section.WORK, Section.ORIGINS, Section.OBSERVATIONS):
            for name, value in record["values"].items():
                if name in NUMBERS or name.startswith((Family.BYTES, Family.SUBNORMAL)):
                    if value is None:
                        continue
                    amount(value)
                elif name in WORD_LISTS:
                    value = [str(word) for word in value]
                elif name == Observation.READBACKS:
                    value = [(str(file), count(at), str(device), count(calls)) for file, at, device, calls in value]
                elif name == Observation.EVALUATIONS:
                    value = [(count(step), amount(seconds)) for step, seconds in value]
                elif name == Observation.COURSE:
                    value = _course(value)
                elif name == Observation.PACKAGES:
                    value = {
                        key: Package(str(at), tuple(map(str, tops)), bool(is_release))
                        for key, (at, tops, is_release) in value.items()
                    }
                elif name == Observation.LINE_ROLES:
                    value = [(str(a), count(b), str(c), str(d), count(e), str(role)) for a, b, c, d, e, role in value]
                self._process.facts.setdefault(kind, {}).setdefault(name, []).append((count(record["step"]), value))
        elif handler := getattr(self, f"_read_{kind}", None):  # Later releases may add kinds to this format.
            handler(record)

    def _read_header(self, record: Json) -> None:
        check_format(record["format"])
        self._has_header = True
        self._process.pid, self._process.started = record["pid"], amount(record["started"])
        self._process.host, self._process.parent = str(record.get("host", "")), record.get("parent")
        self._process.attached = bool(record.get("attached"))

    def _read_span(self, record: Json) -> None:
        parent = None if record["parent"] is None else self._spans[record["parent"]]
        self._spans[record["id"]] = Span(str(record["name"]), _phase(record["phase"]), str(record["scope"]), parent)

    def _read_frame(self, record: Json) -> None:
        self._frames[record["id"]] = as_frame(record)

    def _read_stack(self, record: Json) -> None:
        self._stacks[record["id"]] = tuple(self._frames[frame] for frame in record["frames"])

    def _read_window(self, record: Json) -> None:
        samples = tuple(
            Sample(self._spans[span], self._stacks[stack], str(state), amount(seconds), count(hits))
            for span, stack, state, seconds, hits in record["samples"]
        )
        self._add_window(record, self._device.take(len(self._process.windows), record, samples))

    def _add_window(self, record: Json, samples: tuple[Sample, ...]) -> None:
        spans, picked = self._timings(record), record.get("picked")
        picked = picked and Window(max(1, count(picked["steps"])), 0, self._timings(picked))
        counters = {name: amount(value) for name, value in record.get("counters", {}).items()}
        steps, epochs, set_aside = count(record["steps"]), count(record["epochs"]), bool(record.get("set_aside"))
        self._discount_set_aside(counters, set_aside)
        waits = tuple((count(step), amount(time)) for step, time in record.get("waits", ()))
        window = Window(steps, epochs, spans, samples, counters, set_aside=set_aside, waits=waits, batch=self._batch)
        batches, inspected = count(record.get("batches", 0)), bool(record.get("inspected"))
        window = replace(window, picked=picked, stretches=count(record.get("stretches", 0)))
        self._process.windows.append(replace(window, batches=batches, inspected=inspected))
        self._batch, self._open_window = (), None

    def _timings(self, record: Json) -> dict[Span, Timing]:
        return {self._spans[span]: Timing(count(calls), amount(time)) for span, calls, time in record["spans"]}

    def _discount_set_aside(self, counters: dict[str, float], set_aside: bool) -> None:
        """The counts stand still in windows that are set aside, or the steady ones around them would be charged."""
        before = self._process.windows[-1].counters if self._process.windows else {}
        for name in self._counted_aside.keys() & counters.keys():
            if set_aside and name in before:
                self._counted_aside[name] = counters[name] - before[name]
            counters[name] -= self._counted_aside[name]

    def _read_model(self, record: Json) -> None:
        self._process.model_starts.append(count(record["batch"]))

    def _read_tick(self, record: Json) -> None:
        if where := record.get("where"):
            span, phase = str(where["span"]), str(where["phase"] or "")
            self._process.last_seen = LastSeen(span, phase, amount(where["for_s"]), _location(where["at"]))
        if record["after"] == len(self._process.windows) + self._folded:
            times = _phases(record["phases"]), amount(record.get("untimed_s", 0))
            self._open_window = amount(record["elapsed"]), count(record["steps"]), *times

    def _read_stage(self, record: Json) -> None:
        step, parameters, stages = count(record["step"]), record["parameters"], self._process.stages
        while stages and stages[-1].step >= step:  # It is withdrawn, or described anew.
            stages.pop()
        optimizers = tuple(map(str, record["optimizers"]))
        stages.append(StageMark(step, str(record["of"]), optimizers, parameters and count(parameters)))

    def _read_slowest(self, record: Json) -> None:
        steps = [SlowStep(count(step["step"]), _phases_of_step(step)) for step in record["steps"]]
        self._process.slowest = sorted(steps, key=lambda step: -sum(step.phases.values()))

    def _read_batch(self, record: Json) -> None:
        self._process.batches.append((count(record["step"]), as_tensors(record["tensors"])))
        self._batch = self._batch or self._process.batches[-1][1]

    def _read_stopwatches(self, record: Json) -> None:
        for name, (calls, seconds) in record["values"].items():
            self._process.stopwatches.append((count(record["window"]), name, Timing(count(calls), amount(seconds))))

    def _read_operators(self, record: Json) -> None:
        for kind, name, phase, depth, calls, total_s, self_s, device_s in record["rows"]:
            figures = count(calls), amount(total_s), amount(self_s)
            phase = _phase(phase) if phase else phase
            device_s = None if device_s is None else amount(device_s)
            row = Row(str(kind), str(name), *figures, phase, count(depth), device_s=device_s)
            self._process.operators.append((count(record["window"]), row))

    def _read_inspection(self, record: Json) -> None:
        if record["of"] == Inspected.STEPS:
            self._inspection_of_steps = len(self._process.inspections), record
        self._process.inspections.append((count(record.get("window", 0)), as_inspection(record, {})))

    def _read_kept(self, record: Json) -> None:
        self._process.censuses.append(as_census(record))

    def _read_lists(self, record: Json) -> None:
        self._process.long_lists = tuple(map(as_held, record["held"]))

    def _read_memory(self, record: Json) -> None:
        self._process.memory.append(Reading(*(amount(record[name]) for name in ("elapsed", "used", "private"))))

    def _read_failure(self, record: Json) -> None:
        self._process.failures[max(0, count(record["window"]) - self._folded)] = str(record["error"])
        self._process.failed_at = _location(record.get("at"))

    def _read_source(self, record: Json) -> None:
        self._process.code[str(record["file"])] = str(record["text"])

    def _read_warning(self, record: Json) -> None:
        self._process.warnings.append(str(record["text"]))

    def _read_end(self, record: Json) -> None:
        self._process.ended, self._process.end_reason = amount(record["ended"]), str(record["reason"])


def _unfinished_window(
    process: Process, elapsed: float, steps: int, phases: dict[str, float], untimed_s: float
) -> Window:
    unplaced = elapsed - sum(window.seconds() for window in process.windows) - sum(phases.values())
    phases = {**phases, "other": phases.get("other", 0.0) + max(0.0, unplaced)}
    phases["other"] = max(0.0, phases["other"] - untimed_s)
    if not process.steps and not steps:
        phases["startup"] = phases.get("startup", 0.0) + phases.pop("other")
    spans = {Span("unfinished", phase, "step"): Timing(0, seconds) for phase, seconds in phases.items()}
    if untimed_s:
        spans[Span(SpanName.UNTIMED_STEPS, Phase.OTHER, Scope.STEP)] = Timing(0, untimed_s)
    return Window(steps, 0, spans, unfinished=True)


def as_tensors(value: Any) -> Tensors:
    return tuple((str(dtype), tuple(map(count, shape))) for dtype, shape in value)


def starts(*kinds: str) -> tuple[bytes, ...]:
    """How the probe begins these records. One that is spelled otherwise is read, and only takes longer."""
    return tuple(b'{"type":"%s' % kind.encode() for kind in kinds)
