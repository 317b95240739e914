"""Take out of a diagnosis all that was reckoned by the step, where slices of time only stood in for the steps."""

from dataclasses import replace

from ..model import Hot, Run
from ..probe.schema import Work


def without_steps(run: Run) -> Run:
    def by_share(entries: tuple[Hot, ...]) -> tuple[Hot, ...]:
        return tuple(replace(one, step_s=None, calls=None) for one in entries)

    whose = [f"The lines and phases are those of rank {run.work[Work.RANK]}."] if run.ranks[1:] else []
    return replace(
        run,
        warnings=(*run.warnings, *whose),
        steps=None,
        steady=None,
        stages=(),
        opportunities=(),
        findings=tuple(replace(one, step_cost_s=None) for one in run.findings),
        hottest=by_share(run.hottest),
        other_hottest=by_share(run.other_hottest),
        windows=tuple(replace(window, steps=0) for window in run.windows),
        rows=tuple(replace(row, early_s=None, late_s=None) for row in run.rows),
        ranks=tuple(replace(rank, step_s=None, phases={}, waiting_s=None, waits={}) for rank in run.ranks),
    )
