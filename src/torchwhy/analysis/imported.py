"""What differs when a side of a comparison is another profiler's report."""

from collections import defaultdict
from dataclasses import replace

from ..model import Part, Run, Span, Timing, Window
from . import warmup

_MOST_ROWS = 50


def as_one_step(run: Run) -> Run | None:
    """A run with no count of steps, as if the whole of it were one. None if its length is unknown too."""
    whole_s = run.wall_s or run.profiled_s
    if not whole_s:
        return None
    phases = {phase: seconds for phase, seconds in run.phases.items() if phase != "other"}
    phases["other"] = max(0.0, whole_s - sum(phases.values()))
    spans = {Span(phase, phase, "step"): Timing(1, seconds) for phase, seconds in phases.items()}
    findings = tuple(replace(finding, step_cost_s=finding.cost_s) for finding in run.findings)
    whole = replace(run, phases=phases, windows=(Window(1, 0, spans),), findings=findings)
    return replace(whole, steady=warmup.steady_state(whole))


def changed_rows(base: Run, new: Run) -> list[Part]:
    """A table lists only its largest rows, so one that a side lacks is left out, and not taken as zero."""
    if base.format != new.format or not base.imported:
        return []
    before, after = _own_times(base), _own_times(new)
    parts = [Part(name, before[kind, name], after[kind, name], kind) for kind, name in after if (kind, name) in before]
    return sorted(parts, key=lambda part: -abs(part.gap_s or 0.0))[:_MOST_ROWS]


def _own_times(run: Run) -> dict[tuple[str, str], float]:
    times: dict[tuple[str, str], float] = defaultdict(float)
    for row in run.rows:
        seconds = row.total_s if row.kind in ("kernel", "span") else row.self_s
        if row.kind != "action" and seconds is not None and run.steady:
            times[row.kind, row.name] += seconds / run.steady.steps
    return times
