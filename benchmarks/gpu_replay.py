"""Replay CUDA traces from torch.profiler through the probe's device clock, and set its figures against the kernels'.

    python benchmarks/gpu_replay.py TRACE.json[.gz]...

The host's fetches, backward passes, updates and synchronising calls become spans. An event completes when the last
kernel that was launched before it on the busiest stream ends, which is all that a real event would show. A poll, about
every 10 ms, finds the stream busy if that kernel has yet to end. The polls' moments are drawn 20 times.
"""

import bisect
import gzip
import itertools
import json
import random
import statistics
import sys
from collections import Counter
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

from torchwhy.model import Span, Timing, Window
from torchwhy.probe.device_clock import DeviceClock
from torchwhy.probe.timeline import Timeline
from torchwhy.readers.recording.device_notes import DeviceNotes
from torchwhy.readers.recording.device_time import on_device_clock
from torchwhy.readers.traces.intervals import Intervals

KERNELS = {"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"}
POLL_S = 0.01
CALLS = {"cuda_runtime", "cuda_driver", "runtime"}


@cache
def read(path):
    raw = path.read_bytes()
    events = json.loads(gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw, strict=False)["traceEvents"]
    events = [event for event in events if event.get("ph") == "X"]
    origin = min(float(event["ts"]) for event in events)
    for event in events:
        start = (float(event["ts"]) - origin) / 1e6
        event.update(cat=event.get("cat", "").lower(), times=(start, start + float(event["dur"]) / 1e6))
    return sorted((event for event in events if event["cat"] != "gpu_user_annotation"), key=lambda one: one["times"])


def as_read(timeline, steps, record):
    """The one window that a reader would make of it."""
    spans = {span.id: Span(span.name, span.phase, span.scope) for span in timeline.spans}
    notes = DeviceNotes(spans)
    notes.take(0, record, ())
    on_host = Window(steps, 0, {span: Timing(1, timeline.seconds[number]) for number, span in spans.items()})
    return on_device_clock([on_host], notes.by_place(int))[0][0]


def replay(path, seed=0):
    events = read(path)
    steps = [event for event in events if event["name"].startswith("ProfilerStep#")]
    launched = {one["args"].get("correlation"): one["times"][0] for one in events if one["cat"] in CALLS}
    kernels = [one for one in events if one["cat"] in KERNELS and one["args"].get("correlation") in launched]
    if not steps or not kernels:
        return None
    stream = Counter(one["tid"] for one in kernels).most_common(1)[0][0]
    queue = sorted((launched[one["args"]["correlation"]], one["times"]) for one in kernels if one["tid"] == stream)
    ends = list(itertools.accumulate((end for _, (_, end) in queue), max))
    first, last = steps[0]["times"][0], steps[-1]["times"][1]
    now = first

    class Event:
        def record(self, _stream):
            before = bisect.bisect_left(queue, (now,))
            self.at = max(now, ends[before - 1]) if before else now

        def query(self):
            return self.at <= now

        def elapsed_time(self, other):
            return (other.at - self.at) * 1000

    def is_busy():
        launched_before = bisect.bisect_left(queue, (now,))
        return bool(launched_before) and ends[launched_before - 1] > now

    timeline = Timeline(first)
    timeline.clock = lambda: now
    model, data = timeline.root("model", "forward", "step"), timeline.root("fetch", "data", "step")
    timeline.current = model
    loop = SimpleNamespace(timeline=timeline, steps=0, inspected=False)
    clock = DeviceClock(loop, SimpleNamespace(written=0), Event)
    training_stream = SimpleNamespace(query=lambda: not is_busy())
    inside = [one for one in events if first <= one["times"][0] < last and one["tid"] == steps[0]["tid"]]
    fetches = [one["times"] for one in inside if one["name"].startswith("enumerate(DataLoader)")]
    waits = [one["times"] for one in inside if one["cat"] in CALLS and "Synchronize" in one["name"]]
    moves = [(one["times"][0], 0, None) for one in steps]
    updates = [one["times"] for one in inside if one["name"].startswith("Optimizer.step")]
    nodes = [one["times"] for one in events if "Backward" in one["name"] and one["cat"] not in KERNELS]
    passes = [[node for node in nodes if step["times"][0] <= node[0] < step["times"][1]] for step in steps]
    for span, stretches in (
        (data, fetches),
        (model.child("[Readback]synchronize"), waits),
        (model.child("update", "optimizer"), updates),
        (model.child("backward", "backward"), [(one[0][0], one[-1][1]) for one in passes if one]),
    ):
        moves += [move for start, end in stretches for move in ((start, 2, span), (end, 1, model))]
    pauses = iter(partial(random.Random(seed).uniform, POLL_S / 2, 3 * POLL_S / 2), None)
    moments = itertools.takewhile(lambda moment: moment < last, itertools.accumulate(pauses, initial=first))
    moves += [*((moment, 3, "poll") for moment in moments), (last, 4, model)]
    polls = []
    for now, _, span in sorted(moves, key=lambda move: move[:2]):  # noqa: B007
        if span == "poll":
            polls.append([timeline.current.id, *((0, POLL_S) if is_busy() else (POLL_S, 0))])
            continue
        timeline.switch(span or timeline.current)
        clock.begin_step(training_stream) if span is None else clock.switch(span, None)
    now = max(last, ends[-1])
    clock.end_window()
    window = as_read(timeline, len(steps), {"polls": polls, "on_device": clock.take()})
    polled_idle = {span.name: timing.seconds for span, timing in window.spans.items() if not span.on_device}
    idle = Intervals([(first, last)]) - Intervals(times for _, times in queue)
    return {
        "steps_s": last - first,
        "fetching_s": timeline.seconds[data.id],
        "idle_for_data_s": polled_idle["fetch"],
        "true_idle_for_data_s": (idle & Intervals(fetches)).length(),
        "idle_s": sum(polled_idle.values()),
        "true_idle_s": idle.length(),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        draws = [replay(Path(name), seed) for seed in range(20)]
        print(f"{Path(name).name}:{'' if draws[0] else ' no steps or kernels'}")
        for key in draws[0] or ():
            values = [draw[key] for draw in draws]
            print(f"  {key:<22} {statistics.fmean(values):.4f} ({min(values):.4f} to {max(values):.4f})")
