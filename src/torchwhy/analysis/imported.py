"""What differs in figures that come from another profiler: its report, or a recording's operators."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..model import Part, Row, Run, Span, Timing, Window
from ..probe.schema import Phase
from . import warmup
from .breakdown import largest_first

_MOST_ROWS = 50


def as_one_step(run: Run) -> Run | None:
    """A run with no count of steps, as if the whole of it were one. None if its length is unknown too."""
    whole_s = run.wall_s or run.profiled_s
    if not whole_s:
        return None
    phases = {phase: seconds for phase, seconds in run.phases.items() if phase != Phase.OTHER}
    phases["other"] = max(0.0, whole_s - sum(phases.values()))
    spans = {Span(phase, phase, "step"): Timing(1, seconds) for phase, seconds in phases.items()}
    findings = tuple(replace(finding, step_cost_s=finding.cost_s) for finding in run.findings)
    whole = replace(run, phases=phases, windows=(Window(1, 0, spans),), findings=findings)
    return replace(whole, steady=warmup.steady_state(whole))


def changed_rows(base: Run, new: Run) -> list[Part]:
    """A table lists only its largest rows, so one that a side lacks is left out, and not taken as zero."""
    if base.format != new.format:
        return []
    if not base.imported:
        return [*_changed_in_profile(base, new, "operator"), *_changed_in_profile(base, new, "module")]
    before, after = _own_times(base), _own_times(new)
    parts = [Part(name, before[kind, name], after[kind, name], kind) for kind, name in after if (kind, name) in before]
    return largest_first(parts)[:_MOST_ROWS]


def _changed_in_profile(base: Run, new: Run, kind: str) -> list[Part]:
    """A recording lists every operator and module, a step at a time, so one that a side lacks took no time there."""
    profiles = [[row for row in run.rows if row.kind == kind] for run in (base, new)]
    if not all(profiles):
        return []
    on_device = all(row.device_s is not None for rows in profiles for row in rows)
    before, after = (_times_by_name(rows, on_device) for rows in profiles)
    parts = [Part(name, before.get(name, 0.0), after.get(name, 0.0), kind) for name in {**before, **after}]
    return largest_first(parts)[:_MOST_ROWS]


def _times_by_name(rows: Sequence[Row], on_device: bool) -> dict[str, float]:
    """Own times. Where there is a device, the host's would show only how long the launches took."""
    times: dict[str, float] = defaultdict(float)
    latest: dict[tuple[int, str | None], str] = {}
    for row in rows:
        name = latest[row.depth, row.phase] = f"{row.name}, {row.phase}"
        times[name] += (row.device_s if on_device else row.self_s) or 0.0
        if on_device and (outer := latest.get((row.depth - 1, row.phase))):  # A module's includes those inside.
            times[outer] = max(0.0, times[outer] - (row.device_s or 0.0))
    return times


def _own_times(run: Run) -> dict[tuple[str, str], float]:
    times: dict[tuple[str, str], float] = defaultdict(float)
    for row in run.rows:
        seconds = row.total_s if row.kind in ("kernel", "span") else row.self_s
        if row.kind != "action" and seconds is not None and run.steady:
            times[row.kind, row.name] += seconds / run.steady.steps
    return times
