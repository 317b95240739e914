"""Sum up a run that is on a GPU's clock: how busy the GPU was, what limits the step, and which lines it worked for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from ..model import Run, Window
from ..model.inspection import Inspection, Line
from ..model.run import by_phase, span_totals
from ..probe.schema import Awaited, Counter, Inspected, Phase, Scope
from . import warmup
from .ledger import Slice, grouped, seconds

_KEPT_WAITING = 0.2
# NVML counts from the start of a kernel to its end, and the polls from its launch.
_NVML_AGREES = 0.25
# The lines' times are the least that they can be, so they may fall this far short of their phase's.
_NEARLY_ALL = 0.75


def is_timed(windows: Sequence[Window]) -> bool:
    timed = sum(window.steps for window in windows if window.host_spans is not None)
    return timed > sum(window.steps for window in windows) / 2


def with_device_times(run: Run) -> Run:
    windows = warmup.split(run).steady
    if not is_timed(windows):
        return run
    steps = sum(window.steps for window in windows)
    times = {span: timing.seconds / steps for span, timing in span_totals(windows).items()}
    idle = {span: time for span, time in times.items() if not span.on_device and span.waits_for != Awaited.RANKS}
    step_s = sum(times.values()) or 1.0
    idle_share, used = sum(idle.values()) / step_s, nvml_figure(windows)
    return replace(
        run,
        device_phases=by_phase((span.phase, time) for span, time in times.items()),
        device_idle=by_phase((span.phase, idle.get(span, 0.0)) for span in times),
        host_phases=by_phase((name, s / steps) for one in windows for name, s in one.on_host().phases().items()),
        device_busy=sum(time for span, time in times.items() if span.on_device) / step_s,
        # To NVML, a kernel that waits for other ranks is at work.
        device_utilisation=used if used is not None and abs(1 - idle_share - used) <= _NVML_AGREES else None,
        limited_by="host" if idle_share >= _KEPT_WAITING else "device",
    )


def nvml_figure(windows: Sequence[Window]) -> float | None:
    name = Counter.DEVICE_UTILISATION
    # The first reading looks back to before these steps.
    readings = [window.counters[name] for window in windows if name in window.counters][1:]
    return fmean(readings) if readings else None


def by_line(slices: Sequence[Slice], run: Run) -> Iterator[Slice]:
    """The slices, with the device's work in each phase shared out among the inspected lines that launched it."""
    lines = [line for one in run.inspections if one.of == Inspected.STEPS and one.whole for line in _in_a_step(one)]
    work = grouped(slices, lambda one: one.span.phase if _is_steady_work(one) else None)
    yield from (piece for piece in slices if not _is_steady_work(piece))
    for phase, pieces in work.items():
        times = [(line, time) for line in lines for name, time in line.on_device if name == phase and time]
        seen_s, step_s = sum(time for _, time in times), seconds(pieces) / (run.steady.steps if run.steady else 1)
        whole_s = seen_s if seen_s >= _NEARLY_ALL * step_s else step_s
        for line, time in times:
            made_by = line if phase == Phase.BACKWARD else None
            yield replace(pieces[0], stack=line.stack, seconds=seconds(pieces) * time / whole_s, made_by=made_by)
        if seen_s < whole_s:
            yield replace(pieces[0], seconds=seconds(pieces) * (1 - seen_s / whole_s))


def _in_a_step(inspection: Inspection) -> list[Line]:
    """Not a line that runs whole steps, such as a call of a trainer."""
    around = set()
    for line in reversed(inspection.lines):
        if line.parent is not None and (line.trains or line in around):
            around.add(inspection.lines[line.parent])
    return [line for line in inspection.lines if line not in around]


def _is_steady_work(piece: Slice) -> bool:
    return piece.span.on_device and piece.period == "steady" and piece.span.scope == Scope.STEP
