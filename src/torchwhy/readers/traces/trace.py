"""A Kineto trace as a run: the phases of the thread that trains, and what the device did meanwhile."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ...model import DeviceTime, Row, Run, Span, Timing, Window
from ...model.run import EVALUATION_PHASES, by_phase
from ...model.units import counted
from ...probe.schema import Phase, Work
from ..limits import Refused
from .intervals import Intervals
from .json_stream import JsonStream
from .trace_events import TraceEvents, Tracks

_US = 1e-6
_MOST_ROWS = 300
_Steps = list[tuple[float, float]]


def read_trace(text: Iterator[str]) -> Run:
    events = TraceEvents()
    header: dict[str, Any] = {"distributedInfo": None, "Framework": None}
    for event in JsonStream(text).events(header):
        events.add(event)
    if not events.threads and not events.devices:
        raise Refused("is JSON with none of the operator or kernel events of a torch trace")
    thread = _training_thread(events)
    main, steps = events.threads.get(thread, defaultdict(Intervals)), _steps(events, thread)
    whole = Intervals(steps) if steps else _extent(events)
    if not whole:
        raise Refused("is a trace in which no event took any time")
    phases = _share_out(whole, _phase_claims(events, main, steps or list(whole)))
    seconds = {phase: stretch.length() * _US for phase, stretch in phases.items()}
    scopes = dict.fromkeys(EVALUATION_PHASES, "evaluation") if "forward" in phases else {}
    spans = {Span(phase, phase, scopes.get(phase, "step")): Timing(len(steps), time) for phase, time in seconds.items()}
    return Run(
        name="",
        wall_s=whole.length() * _US,
        steps=len(steps) or None,
        phases=by_phase(seconds.items()),
        rows=tuple(_rows(events)),
        work=_work(events, header),
        warnings=tuple(_blind_spots(events, steps, phases, main)),
        windows=(Window(len(steps), 0, spans),),
        format="trace",
        device_time=_device_time(events, whole, phases) if events.devices else None,
    )


def _training_thread(events: TraceEvents) -> tuple[str, str]:
    def likelihood(thread: tuple[str, str]) -> tuple[bool, float]:
        # Autograd's own thread can be the busiest, but only with autograd's nodes.
        tracks = events.threads[thread]
        return bool(tracks["update"]), tracks["operator"].length() - tracks["autograd"].length()

    if events.steps:
        return max(events.steps, key=lambda thread: len(events.steps[thread]))
    return max(events.threads, key=likelihood, default=("", ""))


def _steps(events: TraceEvents, thread: tuple[str, str]) -> _Steps:
    """Stopping the profiler just after `step()` leaves a last one with nothing in it, which is no step."""
    steps = sorted({step for step in events.steps[thread] if step[1] > step[0]})
    tracks = [track for name, track in events.threads.get(thread, {}).items() if name not in ("step", "sync")]
    if len(steps) > 1 and not any(track.touches(*steps[-1]) for track in tracks):
        earlier_start, earlier_end = steps[-2]
        if steps[-1][1] - steps[-1][0] < (earlier_end - earlier_start) / 2:
            steps.pop()
    return steps


def _extent(events: TraceEvents) -> Intervals:
    tracks = [track for owner in (*events.threads.values(), *events.devices.values()) for track in owner.values()]
    start = min((start for track in tracks for start, _ in track), default=0.0)
    return Intervals([(start, max((end for track in tracks for _, end in track), default=0.0))])


def _phase_claims(events: TraceEvents, main: Tracks, steps: _Steps) -> list[tuple[str, Intervals]]:
    """What says which phase a moment is in. Where two overlap, the one inside the other comes first."""
    fetches, updates = main["fetch"] | main["data"], main["update"] | main["optimizer"]
    edges = sorted(itertools.chain(*steps, *fetches, *updates))
    backward = main["backward"] | _backward_passes(events, main, edges)
    uploads = events.calls_that("upload")
    lead_ups = _lead_ups(backward, sorted([*edges, *(end for _, end in backward)]))
    if main["forward"]:  # A mark is often around the model alone, and the loss comes after it.
        from_marks = ((mark, end) for start, end in lead_ups for mark, _ in main["forward"].within(start, end))
        lead_ups = Intervals(from_marks) - updates
    return [
        # Lightning's fetch for validation holds the loader's own annotation.
        *((phase, main[phase]) for phase in (Phase.CHECKPOINT, Phase.LOGGING, Phase.CALLBACKS, *EVALUATION_PHASES)),
        ("data", fetches),
        ("transfer", main["transfer"]),
        ("optimizer", main["zero grad"]),
        ("backward", backward),
        ("optimizer", _updates_without_closure(updates, backward, main["forward"])),
        ("forward", main["forward"]),
        ("transfer", Intervals(copy for copy in main["copy"] if uploads.touches(*copy)) - updates),
        ("forward", lead_ups),
        ("optimizer", updates),
    ]


def _updates_without_closure(updates: Intervals, backward: Intervals, forward: Intervals) -> Intervals:
    """These can be inside forward, whereas the others have forward inside them."""
    return Intervals(
        (start, end)
        for start, end in updates
        if not backward.touches(start, end) and all(begun == start for begun, _ in forward.within(start, end))
    )


def _backward_passes(events: TraceEvents, main: Tracks, edges: Sequence[float]) -> Intervals:
    """Autograd's nodes, on whichever thread, and the gaps between them in which the loop did nothing else."""
    nodes = events.on_any_thread("autograd")
    wrapped = bool(nodes)  # In old traces, what the engine does between nodes looks like the loop's own work.
    nodes = nodes or events.on_any_thread("autograd node")
    gaps = (
        (start, end)
        for (_, start), (end, _) in itertools.pairwise(nodes)
        if bisect_left(edges, start) == bisect_right(edges, end)
        and not (wrapped and main["operator"].touches(start, end))
    )
    return nodes | Intervals(gaps)


def _lead_ups(backward: Intervals, edges: Sequence[float]) -> Intervals:
    """With no annotation, forward is what leads up to a backward pass."""
    return Intervals((edges[index - 1], start) for start, _ in backward if (index := bisect_right(edges, start)))


def _share_out(whole: Intervals, claims: Sequence[tuple[str, Intervals]]) -> dict[str, Intervals]:
    """Each moment goes to the first phase that claims it."""
    phases: dict[str, Intervals] = {}
    free = whole
    for phase, stretches in (*claims, ("other", whole)):
        if taken := free & stretches:
            phases[phase] = phases.get(phase, Intervals()) | taken
            free -= taken
    return phases


def _device_time(events: TraceEvents, whole: Intervals, phases: dict[str, Intervals]) -> DeviceTime:
    device = max(events.devices.values(), key=lambda tracks: sum(track.length() for track in tracks.values()))
    copies, communication = device["device copy"] & whole, device["communication"] & whole
    idle = whole - device["compute"] - copies - communication
    waits = (events.on_any_thread("sync", "blocking copy call") | events.calls_that("download")) & whole
    data, transfer = (phases.get(phase, Intervals()) for phase in (Phase.DATA, Phase.TRANSFER))
    # A wait that found no computation under way drained nothing: the host was behind anyway.
    ends = [end for start, end in waits - transfer if device["compute"].touches(start, end)]
    drained = Intervals(
        (ends[index], end)
        for start, end in idle
        if (index := bisect_left(ends, start)) < len(ends) and ends[index] < end
    )
    return DeviceTime(
        busy_s=max(0.0, whole.length() - idle.length()) * _US,
        idle_s=idle.length() * _US,
        copy_s=copies.length() * _US,
        communication_s=communication.length() * _US,
        exposed_communication_s=(communication - device["compute"]).length() * _US,
        sync_calls=sum(whole.touches(start, start + 1) for start in events.sync_starts),
        sync_s=waits.length() * _US,
        idle_for_data_s=(idle & data).length() * _US,
        idle_after_sync_s=(drained - data).length() * _US,
    )


def _rows(events: TraceEvents) -> Iterator[Row]:
    ranked = sorted(events.totals.items(), key=lambda item: -item[1][1])
    on_host = [(name, figures) for (kind, name), figures in ranked if kind != "kernel"]
    kernels = [(name, figures) for (kind, name), figures in ranked if kind == "kernel"]
    for name, (calls, length) in on_host[:_MOST_ROWS]:
        yield Row("module" if name.startswith("[pl][module]") else "operator", name, int(calls), length * _US, None)
    for name, (calls, length) in kernels[:_MOST_ROWS]:
        yield Row("kernel", name, int(calls), length * _US, None, device_s=length * _US)


def _work(events: TraceEvents, header: dict[str, Any]) -> dict[str, Any]:
    work: dict[str, Any] = {}
    if events.devices:  # With no kernel it may still have run on a device that the profiler was not watching.
        work[Work.DEVICE] = "cuda"  # As torch calls ROCm too.
    if header["Framework"] == "pytorch-lightning":
        work[Work.FRAMEWORK] = "lightning"
    if isinstance(group := header["distributedInfo"], dict):
        work.update({name: group[name] for name in ("rank", "world_size") if type(group.get(name)) is int})
    return work


def _works_on_after(compute: Intervals, steps: _Steps) -> bool:
    (first, _), (_, last) = steps[0], steps[-1]
    return Intervals(compute.within(last, math.inf)).length() > (last - first) / 2


def _blind_spots(events: TraceEvents, steps: _Steps, phases: dict[str, Intervals], main: Tracks) -> Iterator[str]:
    if not steps:
        yield "The trace marks no steps, so these figures are for the whole of it. Call step() on the profiler."
    if "forward" in phases and not main["forward"]:
        yield "Forward is not marked, so it is taken to be whatever leads up to each backward pass."
    if "forward" not in phases and phases.keys() & EVALUATION_PHASES:
        yield "These are steps of evaluation, not of training."
    elif "data" not in phases:
        yield "Data time is unknown: no DataLoader ran in the training thread."
    if steps and any(_works_on_after(device["compute"], steps) for device in events.devices.values()):
        yield "The GPU worked on well after the last step, so the host ran ahead and a real step takes longer."
    if events.unread:
        yield f"{counted(events.unread, 'event')} had no name, start or duration, and could not be used."
    if len(events.devices) > 1:
        yield f"The trace has {counted(len(events.devices), 'device')}. The figures are for the busiest."
    yield "Tracing slows the host, so its times and any idle time of a device are larger than without it."
