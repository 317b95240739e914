"""Set the last part of a run beside what came before it."""

from collections.abc import Iterator
from dataclasses import replace

from ..errors import TorchwhyError
from ..model import Location, Part, Run
from ..model.recent import Recent, Shift
from ..model.units import setting
from .compare import compare

_LEAST_SHIFT = 0.1


def with_change(run: Run, earlier: Run) -> Run:
    """Both are diagnosed."""
    try:
        comparison = compare(earlier, run)
    except TorchwhyError:  # One has too few steps.
        return replace(run, recent=Recent(earlier.wall_s or 0.0))
    known = {finding.cause for finding in earlier.findings}
    changes = (*comparison.work, *comparison.settings)
    recent = Recent(
        earlier.wall_s or 0.0,
        comparison.base_step_s,
        comparison.new_step_s,
        comparison.verdict,
        tuple(sorted(_shifts(run, earlier, dict(comparison.phases)), key=lambda one: -abs(one.step_s - one.before_s))),
        tuple(finding.cause for finding in run.findings if finding.cause not in known),
        tuple(f"{one.name} went from {setting(one.base)} to {setting(one.new)}" for one in changes),
    )
    return replace(run, recent=recent)


def _shifts(run: Run, earlier: Run, parts: dict[str, Part]) -> Iterator[Shift]:
    """With validation and the work between epochs, spread over the steps."""
    assert run.steady and earlier.steady
    now, before = ({k: v / one.steps for k, v in one.phases.items()} for one in (run.steady, earlier.steady))
    for phase in now.keys() | before.keys():
        gap_s = now.get(phase, 0.0) - before.get(phase, 0.0)
        if abs(gap_s) >= _LEAST_SHIFT * max(sum(now.values()), sum(before.values())):
            yield Shift(phase, before.get(phase, 0.0), now.get(phase, 0.0), _line(parts.get(phase), gap_s))


def _line(part: Part | None, gap_s: float) -> Location | None:
    if part is None or part.location:
        return part.location if part else None
    return _line(next((one for one in part.parts if (one.gap_s or 0.0) / gap_s > 0.5), None), gap_s)
