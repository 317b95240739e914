"""Runs and comparisons as JSON. docs/formats.md lists the fields, which later releases only add to."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..model import Comparison, Experiment, Proof, Run
from ..model.bisection import Bisection, Culprit
from ..model.repair import Repair
from ..probe.masking import mask_command
from ..probe.schema import Counter

SCHEMA = 1


def render(subject: Sequence[Run] | Comparison | Proof | Repair | Bisection) -> str:
    if isinstance(subject, Comparison):
        fields = _comparison(subject)
    elif isinstance(subject, Proof):
        fields = _proof(subject)
    elif isinstance(subject, Repair):
        fields = _repair(subject)
    elif isinstance(subject, Bisection):
        fields = _bisection(subject)
    else:
        fields = {"runs": [_run(run) for run in subject]}
    return json.dumps({"schema": SCHEMA, **fields}, indent=2, default=_whole) + "\n"


def _whole(value: Any) -> dict[str, Any]:
    """Each of the model's smaller types is written with the fields that its repr shows."""
    shown = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    return {**shown, "disproven": value.disproven} if isinstance(value, Experiment) else shown


def _comparison(comparison: Comparison) -> dict[str, Any]:
    def side(run: Run, step_s: float) -> dict[str, Any]:
        origin = {"name": run.name, "source": run.source, "command": run.command, "commit": run.commit}
        return {**origin, "steps": run.steps, "step_s": step_s, "work": run.work}

    return {
        "ratio": comparison.ratio,
        "interval": comparison.interval,
        "verdict": comparison.verdict,
        "training": comparison.training,
        "training_reason": comparison.training_reason,
        "comparable": comparison.comparable,
        "findings": comparison.findings,
        "warnings": comparison.warnings,
        "base": side(comparison.base, comparison.base_step_s),
        "new": side(comparison.new, comparison.new_step_s),
        "slower": comparison.slower,
        "gap_s": comparison.gap_s,
        "unexplained_s": comparison.unexplained_s,
        "noise": comparison.noise,
        "pair_ratios": comparison.pair_ratios,
        "overall_ratio": comparison.overall_ratio,
        "per_sample": comparison.per_sample,
        "work": comparison.work,
        "settings": comparison.settings,
        "packages": comparison.packages,
        "phases": comparison.phases,
        "apart": comparison.apart,
        "scaling": comparison.scaling,
        "unit": comparison.unit,
        "rows": comparison.rows,
    }


def _proof(proof: Proof) -> dict[str, Any]:
    return {
        "name": proof.name,
        "experiments": proof.experiments,
        "together": proof.together,
        "untested": proof.untested,
        "warnings": proof.warnings,
    }


def _repair(repair: Repair) -> dict[str, Any]:
    whole = repair.whole if repair.has_changes else None
    return {
        "name": repair.name,
        "speedup": whole.speedup if whole else None,
        "interval": whole.interval if whole else None,
        "training": whole.training if whole else "unknown",
        "patch": repair.patch,
        "patch_is_masked": repair.is_masked,
        "command": repair.command and mask_command(repair.command),
        "directory": repair.directory if repair.patch else None,
        "patch_file": repair.patch_file,
        "applied": repair.applied,
        "experiments": repair.experiments,
        "whole": repair.whole,
        "untried": repair.untried,
        "untested": repair.untested,
        "warnings": repair.warnings,
    }


def _bisection(bisection: Bisection) -> dict[str, Any]:
    def named(one: Culprit) -> dict[str, Any]:
        if one.package is None:
            return {"commit": one.good if one.is_missing else one.bad, "good": one.good}
        return {"package": one.package, "good": one.good, "bad": one.bad}

    def whole(one: Culprit) -> dict[str, Any]:
        return {**_whole(one), **named(one), "diagnosis": one.diagnosis and _comparison(one.diagnosis)}

    first = next(iter(bisection.culprits), None)
    return {
        "culprit": first and named(first),
        "ratio": first.ratio if first else bisection.gap.median,
        "interval": first.interval if first else bisection.gap.interval,
        "findings": first.diagnosis.findings if first and first.diagnosis else (),
        "gap": {"ratio": bisection.gap.median, "interval": bisection.gap.interval, "verdict": bisection.verdict},
        "culprits": list(map(whole, bisection.culprits)),
        "tried": bisection.tried,
        "skipped": bisection.skipped,
        "runs": bisection.runs,
        "warnings": bisection.warnings,
    }


def _run(run: Run) -> dict[str, Any]:
    return {
        "name": run.name,
        "source": run.source,
        "format": run.format,
        "command": run.command,
        "exit_status": run.exit_status,
        "complete": run.complete,
        "failure": run.failure,
        "diagnosed": run.diagnosed,
        "wall_s": run.wall_s,
        "steps": run.steps,
        "findings": run.findings,
        "hottest": run.hottest,
        "opportunities": run.opportunities,
        "warnings": run.warnings,
        "phases": run.phases,
        "steady": run.steady,
        "stages": run.stages,
        "work": run.work,
        "settings": run.settings,
        "assumed": run.assumed,
        "profiled_s": run.profiled_s,
        "device_time": run.device_time,
        "device_phases": run.device_phases,
        "device_idle": run.device_idle,
        "device_busy": run.device_busy,
        "host_phases": run.host_phases,
        Counter.DEVICE_UTILISATION: run.device_utilisation,
        "limited_by": run.limited_by,
        "ranks": run.ranks,
        "late_ranks": run.lateness.ranks if run.lateness else (),
        "experiments": run.experiments,
        "stalls": run.stalls,
        "recent": run.recent,
        "attached": run.attached,
        "rows": run.rows,
        "series": list(_series(run)),
        "slowest_steps": run.slowest_steps,
    }


def _series(run: Run) -> Iterator[dict[str, Any]]:
    start_s, steps_before = run.recent.before_s if run.recent else 0.0, run.steps_before
    for window in run.windows:
        yield {
            "start_s": start_s,
            "steps_before": steps_before,
            "steps": window.steps,
            "phases": window.phases(),
            "counters": window.counters,
        }
        start_s += window.seconds()
        steps_before += window.steps
