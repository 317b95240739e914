"""Write one thread's samples as the file that the probe would have written."""

import json
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path

from ..probe import records, schema
from ..probe.schema import Section, Work
from ..readers.recording.fields import Json
from . import inferring
from .inferring import Activity, Stack

_SLICES = 50
# Fewer samples do not show whether a stack is one that waits.
_FEWEST_FOR_A_STATE = 5
_FEWEST_FOR_A_WAIT = 50
_MOSTLY_WAITING = 0.3


@dataclass(eq=False)
class SampledThread:
    pid: int
    parent: int
    stacks: Sequence[Stack]
    running: Mapping[Stack, float]
    """How many of each stack's samples had the thread running."""
    memory: Sequence[tuple[float, int, int, int]] = ()
    """The seconds since the start, the resident bytes, those not shared or a file's, and the machine's free."""
    facts: dict[str, Json] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def write(folder: Path, pattern: str, thread: SampledThread, header: Json, sample_s: float) -> None:
    lines = (json.dumps(record, separators=(",", ":")) + "\n" for record in _records(thread, header, sample_s))
    (folder / pattern.replace("*", str(thread.pid))).write_text("".join(lines))


def _records(thread: SampledThread, header: Json, sample_s: float) -> Iterator[Json]:
    yield {"type": "header", "format": records.FORMAT, "pid": thread.pid, "parent": thread.parent, **header}
    hits = Counter(thread.stacks)
    stacks = {stack: number for number, stack in enumerate(hits)}
    frames = {frame: number for number, frame in enumerate({frame: 0 for stack in stacks for frame in stack})}
    kinds = {stack: inferring.activity(stack) for stack in stacks}
    activities = list(_with_waits_for_ranks(thread, kinds, hits))
    spans = {activity: number for number, activity in enumerate(dict.fromkeys(activities))}
    starts = inferring.step_starts(thread.stacks, activities)
    work = {**thread.facts.get(Section.WORK, {}), **({} if starts else {Work.COUNTS_STEPS: False})}
    facts = {**thread.facts, Section.WORK: work}
    yield from ({"type": section, "step": 0, "values": values} for section, values in facts.items())
    yield from ({"type": "source", "file": file, "text": text} for file, text in thread.sources.items())
    yield from ({"type": "frame", "id": number, **frame._asdict()} for frame, number in frames.items())
    yield from ({"type": "stack", "id": at, "frames": [frames[one] for one in stack]} for stack, at in stacks.items())
    yield from ({"type": "span", "id": at, "parent": None, **activity._asdict()} for activity, at in spans.items())
    total = len(thread.stacks)
    cuts = sorted({0, total, *(starts or (total * part // _SLICES for part in range(_SLICES)))})
    for start, end in pairwise(cuts):
        samples = [
            [spans[activity], stacks[stack], _state(thread, stack, hits[stack]), count * sample_s, count]
            for (stack, activity), count in Counter(
                zip(thread.stacks[start:end], activities[start:end], strict=True)
            ).items()
        ]
        times = [[spans[one], calls, count * sample_s] for one, calls, count in _runs(activities[start:end])]
        steps = int(bool(starts) and starts[0] <= start < starts[-1])
        counters = _memory(thread.memory, end * sample_s)
        yield {"type": "window", "steps": steps, "epochs": 0, "spans": times, "samples": samples, "counters": counters}
    yield from ({"type": "warning", "text": text} for text in thread.warnings)
    yield {"type": "end", "reason": "detached", "ended": header["started"] + total * sample_s}


def _with_waits_for_ranks(
    thread: SampledThread, kinds: Mapping[Stack, Activity], hits: Mapping[Stack, int]
) -> Iterator[Activity]:
    """On a CPU the backward pass runs on the caller's thread. So as far as a rank sleeps in it, it waits for DDP."""
    work, owed = thread.facts.get(Section.WORK, {}), 0.0
    for stack in thread.stacks:
        activity = kinds[stack]
        if Work.RANK in work and Work.DEVICE not in work and inferring.is_in_autograd(stack):
            asleep = 1 - thread.running.get(stack, 0) / hits[stack]
            owed += asleep if asleep >= _MOSTLY_WAITING and hits[stack] >= _FEWEST_FOR_A_WAIT else 0.0
            if owed >= 1:
                activity, owed = activity._replace(name=schema.SpanName.DDP_REDUCE_GRADIENTS), owed - 1
        yield activity


def _state(thread: SampledThread, stack: Stack, hits: int) -> str:
    waits = hits >= _FEWEST_FOR_A_STATE and thread.running.get(stack, 0) < _MOSTLY_WAITING * hits
    return records.BLOCKED if waits else records.UNKNOWN


def _runs(activities: Sequence[Activity]) -> Iterator[tuple[Activity, int, int]]:
    """How often each was seen to begin, and its samples."""
    calls = Counter(activity for activity, _ in groupby(activities))
    return ((activity, calls[activity], count) for activity, count in Counter(activities).items())


def _memory(readings: Sequence[tuple[float, int, int, int]], moment_s: float) -> Json:
    at = bisect(readings, (moment_s, 0, 0, 0))
    names = schema.Counter.MEMORY_BYTES, schema.Counter.HELD_BYTES, schema.Counter.MEMORY_LEFT_BYTES
    return dict(zip(names, readings[at - 1][1:], strict=True)) if at else {}
