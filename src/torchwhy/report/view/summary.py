"""The top of a run's report: what ran, the verdict, and the findings."""

from dataclasses import replace

from ...model import Finding, Run, Steady
from ...model.run import EVALUATION_PHASES, MODEL_PHASES
from ...model.units import counted, duration, percent
from ...probe.schema import Phase, Setting, Work
from ..blocks import Block, Verdict
from .cards import card
from .detail import Detail

FORMATS = {
    "simple": "a SimpleProfiler report",
    "advanced": "an AdvancedProfiler report",
    "cprofile": "cProfile's figures",
    "operators": "an operator table",
    "trace": "a Kineto trace",
}
_FINDINGS_ON_A_SCREEN = 3
_MOST_OUTSIDE_THE_MODEL = 0.35


def facts(run: Run) -> str:
    world_size = run.work.get(Work.WORLD_SIZE, 1)
    parts = [counted(run.steps, "step")] if run.steps else []
    if len(run.stages) > 1:
        parts.append(counted(len(run.stages), "stage"))
    elif run.steady and run.steady.seconds:
        step_s = run.steady.seconds / run.steady.steps
        parts.append(f"{duration(step_s)} a step")
        if samples := run.samples_per_step:
            rate = samples / step_s
            parts.append(f"{rate:,.{0 if rate >= 10 else 2}f} samples/s")
    parts += [counted(world_size, "rank") if run.ranks else "", str(run.work.get(Work.DEVICE, ""))]
    return " · ".join(filter(None, parts))


def origin(run: Run) -> str:
    if not run.imported:
        return ""
    parts = [f"Read as {FORMATS[run.format]}", str(run.work.get(Work.STAGE, ""))]
    if release := run.settings.get(Setting.LIGHTNING_RELEASE):
        parts.append(f"Lightning {release}")
    if (rank := run.work.get(Work.RANK)) is not None:
        parts.append(f"rank {rank}")
    return " · ".join(filter(None, parts))


def answer(run: Run, detail: Detail) -> list[Block]:
    verdict = "" if run.findings else _no_finding(run)
    if run.slowdowns and not run.findings[0].is_alarm:
        verdict = _cost_of_findings(run.slowdowns)
    blocks: list[Block] = [Verdict([[verdict]])] if verdict else []
    shown = run.findings if detail.page or detail.tables else run.findings[:_FINDINGS_ON_A_SCREEN]
    blocks += [card(_with_total(one), number, _price(one), run.code) for number, one in enumerate(shown, start=1)]
    if rest := run.findings[len(shown) :]:
        blocks.append("Also: " + "; ".join(f"{one.title} ({_price(one) or one.grade})" for one in rest))
    return blocks


def _cost_of_findings(findings: tuple[Finding, ...]) -> str:
    measured = [finding for finding in findings if finding.grade != "suspected"]
    if not measured:
        subject = "This cause is" if len(findings) == 1 else "These causes are"
        return f"{subject} suspected: what a fix would gain was not measured."
    if not all(finding.step_cost_s for finding in measured):
        cost = sum(finding.cost_s or 0 for finding in measured)
        return f"About {duration(cost)} of the run goes to what is measured below."
    cost = sum(finding.step_cost_s or 0 for finding in measured)
    share = sum(finding.share or 0 for finding in measured)
    causes = "this cause" if len(measured) == 1 else f"{len(measured)} causes"
    return f"About {duration(cost)} of each step ({percent(share)}) goes to {causes}."


def _no_finding(run: Run) -> str:
    if run.imported:
        limit = "" if run.diagnosed else ", which has too little in it to rule one out"
        return f"No known cause was found in this report{limit}."
    if not run.diagnosed or run.steady is None:
        return "No known cause was found." if run.diagnosed else ""
    return f"No known cause was found{_reservation(run, run.steady)}." + _lead_in(run, run.steady)


def _reservation(run: Run, steady: Steady) -> str:
    if not all(rank.complete for rank in run.ranks):
        return ", but not every rank finished"
    waiting = min((rank.waiting_s / rank.step_s for rank in run.ranks if rank.waiting_s and rank.step_s), default=0.0)
    if waiting > _MOST_OUTSIDE_THE_MODEL:
        return f", but communication takes every rank at least {percent(waiting)} of the time"
    if (outside := _share_outside_the_model(run, steady)) > _MOST_OUTSIDE_THE_MODEL:
        return f", but {percent(outside)} of the time is spent outside the model"
    if run.limited_by == "host":
        idle = sum(run.device_idle.values()) / sum(run.device_phases.values())
        return f", but the GPU is idle for {percent(idle)} of the time"
    return ""


def _lead_in(run: Run, steady: Steady) -> str:
    return f" This is where a step's {duration(steady.seconds / steady.steps)} goes:" if run.hottest else ""


def _share_outside_the_model(run: Run, steady: Steady) -> float:
    # A GPU's work may be the model's, whichever phase launched it.
    phases = {phase: time * steady.steps for phase, time in run.device_idle.items()} or steady.phases
    outside_s = 0.0
    for phase in phases.keys() - {*MODEL_PHASES, *EVALUATION_PHASES}:
        # A model may be called in any phase. A module that loads data is a transform.
        samples = [one for one in run.stacks.get("steady", ()) if one.span.phase == phase != Phase.DATA]
        in_model_s = sum(one.seconds for one in samples if any(frame.calls_module for frame in one.stack))
        outside_s += phases[phase] * (1 - in_model_s / (sum(one.seconds for one in samples) or 1.0))
    return outside_s / (steady.seconds or 1.0)


def _with_total(finding: Finding) -> Finding:
    if finding.cost_s is None or finding.step_cost_s is None or finding.grade == "suspected":
        return finding
    return replace(finding, evidence=f"{finding.evidence} Over the run: {duration(finding.cost_s)}.")


def _price(finding: Finding) -> str:
    bound = "up to " if finding.grade == "suspected" else ""
    if finding.step_cost_s is None:
        return f"{bound}{duration(finding.cost_s)}" if finding.cost_s else ""
    return f"{bound}{duration(finding.step_cost_s)} a step"
