"""Put two diagnosed runs side by side."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import itemgetter

from ..analysis import breakdown, imported, likeness, packages, scaling, settings, verdict, warmup, work
from ..analysis.breakdown import Side
from ..errors import TorchwhyError
from ..model import Comparison, Finding, Part, Run, Window
from ..model.units import counted, duration, percent
from ..probe.schema import Inspected
from .catalogue import all_rules
from .engine import FEWEST_STEADY_STEPS
from .evidence.gap import Gap
from .pricing.gap import explain

# Where the time of a phase that a source cannot see is to be found.
_HOSTS = ("forward", "other")
_LOST_APART = 1.15


def compare(base: Run, new: Run, is_slower: bool = False) -> Comparison:
    """Two single runs: a breakdown, and no claim of significance. Other runs may have shown that NEW `is_slower`."""
    for label, run in (("BASE", base), ("NEW", new)):
        if not run.counts_steps:
            raise TorchwhyError(f"{label} ({run.name}) is from `attach`, which could not count its steps to compare.")
    if base.steps is None and new.steps is None:
        return _compare_whole(base, new)
    return _with_training(_compare(side("BASE", base), side("NEW", new), (), is_slower), base, new, ())


def _with_training(comparison: Comparison, base: Run, new: Run, repeats: Sequence[Run]) -> Comparison:
    judged = likeness.judge(base, new, repeats)
    return replace(comparison, training=judged.verdict, training_reason=judged.reason)


def _compare_whole(base: Run, new: Run) -> Comparison:
    sides = []
    for label, run in (("BASE", base), ("NEW", new)):
        if (whole := imported.as_one_step(run)) is None or whole.steady is None:
            raise TorchwhyError(f"{label} ({run.name}) gives no count of steps and no total, so it cannot be compared.")
        sides.append(Side(whole, whole.steady))
    if (base.wall_s is None) != (new.wall_s is None):
        raise TorchwhyError("One report gives wall time and the other CPU time over all threads, which do not compare.")
    comparison = _compare(sides[0], sides[1], ())
    caution = (
        "Neither report counts its steps, so whole runs are compared. That is fair only if they did the same work."
    )
    return replace(comparison, base=base, new=new, unit="run", warnings=(caution, *comparison.warnings))


def compare_pairs(pairs: Sequence[tuple[Run, Run]]) -> Comparison:
    """Repeated pairs of runs. The pairs with the highest and lowest ratio stay out of the breakdown."""
    ratios = [side("NEW", new).steady.step_s / side("BASE", base).steady.step_s for base, new in pairs]
    middle = [pairs[index] for index in sorted(range(len(pairs)), key=ratios.__getitem__)[1:-1]]
    middle.insert(0, middle.pop(len(middle) // 2))
    bases, news = zip(*middle, strict=True)
    comparison = _compare(side("BASE", _pooled(bases)), side("NEW", _pooled(news)), ratios)
    return _with_training(comparison, *pairs[0], [base for base, _ in pairs[1:]])


def side(label: str, run: Run) -> Side:
    if run.imported:  # However few its steps: they cannot be had again, and a warning says how many there are.
        if run.steady is None:
            lack = "count of training steps" if run.steps is None else "time for a whole step"
            raise TorchwhyError(f"{label} ({run.name}) gives no {lack}, so its steps cannot be compared.")
        return Side(run, run.steady)
    if run.steady is None or run.steady.steps < FEWEST_STEADY_STEPS or not run.steady.step_s:
        steps = "no count of steps" if run.steps is None else counted(run.steps, "training step")
        raise TorchwhyError(f"{label} ({run.name}) has {steps}, which is too few to compare: record 20 or more.")
    return Side(run, run.steady)


def _pooled(runs: Sequence[Run]) -> Run:
    """The first run, with the others' steady steps merged in by their place in the run, so that a trend survives."""
    placed = _by_step(runs[0].windows, -sum(window.steps for window in warmup.split(runs[0]).warm_up))
    for run in runs[1:]:
        # Each process counts from its own start, so only one run's counters can be subtracted from one another.
        placed += _by_step([replace(window, counters={}, borrowed=True) for window in warmup.split(run).steady], 0)
    pooled = replace(runs[0], windows=tuple(window for _, window in sorted(placed, key=itemgetter(0))))
    return replace(pooled, steady=warmup.steady_state(pooled))


def _by_step(windows: Sequence[Window], first_step: int) -> list[tuple[int, Window]]:
    return list(zip(accumulate((window.steps for window in windows), initial=first_step), windows, strict=False))


def _compare(base: Side, new: Side, pair_ratios: Sequence[float], is_slower: bool = False) -> Comparison:
    noise = interval = None
    if len({any(one.of == Inspected.STEPS for one in side.run.inspections) for side in (base, new)}) > 1:
        # A cause that only one side could show would seem to have come from nothing.
        base, new = (Side(replace(side.run, inspections=()), side.steady) for side in (base, new))
    if pair_ratios:
        ratio, interval = verdict.median_interval(pair_ratios)
        judged = verdict.judge_interval(interval)
    else:
        ratio, noise = new.steady.step_s / base.steady.step_s, verdict.noise_factor(base.windows, new.windows)
        judged = "slower" if is_slower else verdict.judge_single(ratio, noise)
    differences, unchecked = work.differences(base.run, new.run)
    phases = breakdown.by_phase(base, new)
    slow, fast, sign = (new, base, 1) if new.steady.step_s >= base.steady.step_s else (base, new, -1)
    changes = settings.changes(base.run, new.run)
    gap = Gap(slow, fast, judged in ("slower", "faster"), _growth(phases, sign), differences, changes)
    overall_ratio = (new.steady.seconds / new.steady.steps) / (base.steady.seconds / base.steady.steps)
    apart = _only_in_new(base.run, new.run) if overall_ratio / ratio > _LOST_APART else []
    # A cause that crowds the cores slows every part of the step, and those parts are then no causes themselves.
    is_crowded = any(rule.crowds_cores and rule.cause == one.cause for rule in all_rules() for one in apart)
    findings, blamed = explain(gap, only={one.cause for one in apart} if is_crowded else None)
    changes = [replace(change, blamed=change.name in blamed) for change in changes]
    explained = sum(finding.step_cost_s or 0.0 for finding in findings)
    findings = _with_those_apart(findings, apart)
    return Comparison(
        base=base.run,
        new=new.run,
        base_step_s=base.steady.step_s,
        new_step_s=new.steady.step_s,
        ratio=ratio,
        verdict=judged,
        noise=noise,
        interval=interval,
        pair_ratios=tuple(pair_ratios),
        overall_ratio=overall_ratio,
        per_sample=_per_sample(base, new),
        work=tuple(differences),
        phases=phases,
        apart=tuple(breakdown.apart(base, new)),
        settings=tuple(settings.by_relevance(changes, gap.growth, slow.run)),
        findings=tuple(findings),
        unexplained_s=max(0.0, gap.seconds - explained) if gap.real else None,
        warnings=(*_drift(gap, may_be_the_machine=not is_slower), *_warnings(base.run, new.run, phases, unchecked)),
        rows=tuple(imported.changed_rows(base.run, new.run)),
        scaling=scaling.scaling(base.run, new.run, ratio, differences),
        packages=tuple(packages.changes(base, new)),
    )


def _only_in_new(base: Run, new: Run) -> list[Finding]:
    known = {finding.cause for finding in base.findings}
    return [one for one in new.findings if one.cause not in known and one.step_cost_s]


def _with_those_apart(in_step: Sequence[Finding], only_in_new: Sequence[Finding]) -> list[Finding]:
    """For time that NEW lost in validation or between epochs. One that costs more than any in the step comes first."""
    named, most_s = {one.cause for one in in_step}, max((one.step_cost_s or math.inf for one in in_step), default=0.0)
    apart = [
        replace(one, share=None, evidence=f"This is in NEW, apart from the step. {one.evidence}")
        for one in only_in_new
        if one.cause not in named
    ]
    larger = [one for one in apart if (one.step_cost_s or 0.0) > most_s]
    return [*larger, *in_step, *(one for one in apart if one not in larger)]


def _drift(gap: Gap, may_be_the_machine: bool) -> Iterator[str]:
    more_work_s = sum(gap.slow.run.device_work.values()) - sum(gap.fast.run.device_work.values())
    if gap.real and gap.fast.run.device_work and more_work_s > gap.seconds / 2:
        yield f"In the slower run the GPU itself is busy for {duration(more_work_s)} more in a step."
    elif (
        may_be_the_machine and gap.real and not gap.work and (gap.drift - 1) * gap.fast.steady.step_s > gap.seconds / 2
    ):
        yield (
            f"Every phase takes at least {percent(gap.drift - 1)} longer in the slower run, "
            "as it would on a slower or busier machine."
        )


def _growth(phases: Mapping[str, Part], sign: int) -> dict[str, float]:
    """By how much each phase is longer on the slower side."""
    growth = {name: sign * part.gap_s for name, part in phases.items() if part.gap_s is not None}
    # The faster side may have spent an unseen phase's time in another. Only what exceeds that is known to be growth.
    hidden = sum(max(0.0, -growth.get(host, 0.0)) for host in _HOSTS)
    for name, part in phases.items():
        slow_s = part.new_s if sign > 0 else part.base_s
        if part.gap_s is None and slow_s is not None:
            growth[name] = max(0.0, slow_s - hidden)
    # And the other way round: time that the slower side could not show apart is not growth of the phase that holds it.
    unseen = sum((part.base_s if sign > 0 else part.new_s) or 0.0 for part in phases.values() if part.gap_s is None)
    for host in _HOSTS:
        if growth.get(host, 0.0) > 0:
            growth[host] = max(0.0, growth[host] - unseen)
    return growth


def _per_sample(base: Side, new: Side) -> Part | None:
    ours, theirs = base.run.samples_per_step, new.run.samples_per_step
    return Part("sample", base.steady.step_s / ours, new.steady.step_s / theirs, "apart") if ours and theirs else None


def _not_recorded(label: str, phases: Sequence[str]) -> Iterator[str]:
    if phases:
        yield f"{label} did not record {', '.join(phases)}. Any such time is inside its other phases."


def _warnings(base: Run, new: Run, phases: Mapping[str, Part], unchecked: Sequence[str]) -> Iterator[str]:
    for label, run, other in (("BASE", base, new), ("NEW", new, base)):
        yield from (f"{label}: {warning}" for warning in run.warnings if warning not in other.warnings)
    yield from (f"Both: {warning}" for warning in base.warnings if warning in new.warnings)
    yield from _not_recorded("BASE", [name for name, part in phases.items() if part.base_s is None])
    yield from _not_recorded("NEW", [name for name, part in phases.items() if part.new_s is None])
    if base.device_phases or new.device_phases:
        yield "On a GPU, a wait is charged here to the phase whose work it waits for."
    if max(len(base.stages), len(new.stages)) > 1:
        yield "Where a run has several stages, its times are means over all their steps, and so no one model's."
    if base.format != new.format:
        yield "The two come from different profilers, which slow a run and treat its first steps differently."
    for label, run in (("BASE", base), ("NEW", new)):
        if run.format in ("trace", "operators") and run.steps and run.steps < FEWEST_STEADY_STEPS:
            yield f"{label} has only {counted(run.steps, 'step')}, so one odd step could make the whole difference."
    if unchecked:
        yield f"Equal work could not be checked for: {', '.join(name.replace('_', ' ') for name in unchecked)}."
