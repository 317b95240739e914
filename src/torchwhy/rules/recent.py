"""Set the last part of a run beside what came before it."""

from collections.abc import Iterator
from dataclasses import replace

from ..errors import TorchwhyError
from ..model import Comparison, Location, Part, Run
from ..model.recent import Recent, Shift
from ..model.units import setting
from .compare import compare

_LEAST_SHIFT = 0.1
_ROUGH = 0.05


def with_change(run: Run, earlier: Run) -> Run:
    """Both are diagnosed."""
    try:
        comparison = compare(earlier, run)
    except TorchwhyError:  # One has too few steps.
        return replace(run, recent=Recent(earlier.wall_s or 0.0))
    known = {finding.cause for finding in earlier.findings}
    changes = (*comparison.work, *comparison.settings)
    shifts = sorted(_shifts(run, earlier, comparison), key=lambda one: -abs(one.step_s - one.before_s))
    # A rough estimate can take a share past a rule's threshold by chance.
    is_chance = not shifts and sum(one.steady.margin for one in (run, earlier) if one.steady) > _ROUGH
    new = [one.cause for one in run.findings if one.cause not in known and not (is_chance and one.share)]
    recent = Recent(
        earlier.wall_s or 0.0,
        comparison.base_step_s,
        comparison.new_step_s,
        comparison.verdict,
        tuple(shifts),
        tuple(new),
        tuple(f"{one.name} went from {setting(one.base)} to {setting(one.new)}" for one in changes),
    )
    return replace(run, recent=recent)


def _shifts(run: Run, earlier: Run, comparison: Comparison) -> Iterator[Shift]:
    """With validation and the work between epochs, spread over the steps."""
    assert run.steady and earlier.steady
    now, before = ({k: v / one.steps for k, v in one.phases.items()} for one in (run.steady, earlier.steady))
    margin_s = sum(one.margin * one.seconds / one.steps for one in (run.steady, earlier.steady))
    # The step's length is exact. Where that has not moved, an estimate that has is most likely chance.
    margin_s *= 2 if comparison.verdict == "inconclusive" else 1
    parts = dict(comparison.phases)
    estimated = {span.phase for one in (run, earlier) for window in one.windows for span in window.estimated}
    for phase in now.keys() | before.keys():
        gap_s = now.get(phase, 0.0) - before.get(phase, 0.0)
        doubt_s = margin_s if phase in estimated else 0.0
        if abs(gap_s) >= max(doubt_s, _LEAST_SHIFT * sum(now.values()), _LEAST_SHIFT * sum(before.values())):
            yield Shift(phase, before.get(phase, 0.0), now.get(phase, 0.0), _line(parts.get(phase), gap_s))


def _line(part: Part | None, gap_s: float) -> Location | None:
    if part is None or part.location:
        return part.location if part else None
    return _line(next((one for one in part.parts if (one.gap_s or 0.0) / gap_s > 0.5), None), gap_s)
