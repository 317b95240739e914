from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..analysis import device, ranks, warmup
from ..analysis.code import Code
from ..analysis.ledger import Slice, grouped, host_ledger, ledger, seconds
from ..analysis.rows import tables
from ..model import Finding, Run, Sample
from ..model.run import MODEL_PHASES
from . import imported
from .catalogue import all_rules
from .cautions import cautions
from .proven import with_proof
from .rule import Claim, Evidence, Rule, Turn
from .trainers import in_framework_terms

# Fewer samples than this could be chance.
FEWEST_HITS = 8
FEWEST_STEADY_STEPS = 5


def diagnose(run: Run) -> Run:
    """The run with its steady state, tables, findings and warnings filled in."""
    if run.imported:
        return imported.diagnose(run)
    run = device.with_device_times(ranks.merge(run))
    code, on_host, steady = Code(run.code), host_ledger(run), warmup.steady_state(run)
    enough = steady is not None and steady.steps >= FEWEST_STEADY_STEPS
    stacks = {
        period: tuple(Sample(piece.span, piece.stack, piece.state, piece.seconds, piece.hits) for piece in pieces)
        for period, pieces in grouped(on_host, lambda piece: piece.period).items()
    }
    run = replace(run, steady=steady, diagnosed=enough, stacks=stacks, rows=(*tables(run, on_host, code), *run.rows))
    slices = ledger(run)
    training_s = seconds(piece for piece in slices if piece.period != "outside") or 1.0
    staked = [
        (finding.share or claim.part * seconds(claim.slices) / training_s, _with_inner_cause(finding, claim, run, code))
        for _, claim, finding in claims(run, slices, code)
        if finding
    ]
    findings = [with_proof(finding, run.experiments) for _, finding in sorted(staked, key=lambda pair: -pair[0])]
    return replace(run, findings=tuple(findings), warnings=(*run.warnings, *cautions(run, findings)))


def _with_inner_cause(finding: Finding, claim: Claim, run: Run, code: Code) -> Finding:
    """What makes a rank late may be a known cause in its own right, with a better fix."""
    if finding.cause == "straggler" and run.lateness and run.lateness.ranks:
        for rule, _, inner in claims(replace(run, lateness=None), claim.slices, code):
            if inner and rule.turn in (Turn.PATTERN, Turn.PHASE) and (inner.share or 0) > (finding.share or 0) / 2:
                evidence = f"{finding.evidence} {inner.title} there."
                location = inner.location or finding.location
                return replace(finding, evidence=evidence, fix=inner.fix, location=location, changes=inner.changes)
    return finding


def claims(
    run: Run, slices: Sequence[Slice], code: Code, keep_small: bool = False
) -> Iterator[tuple[Rule, Claim, Finding | None]]:
    """Each rule's claims in turn. A claim too small to be a finding leaves its time to later rules, unless kept."""
    if run.steady is None or not run.diagnosed:
        return
    free = dict.fromkeys(slices)
    windows = warmup.split(run)[1]
    for rule in all_rules():
        kinds = grouped(free, _kind)
        training, outside, waits = (kinds.get(kind, []) for kind in ("training", "outside", "wait"))
        evidence = Evidence(run, run.steady, windows, code, training, outside, waits)
        for offered in rule.check(evidence) if rule.check else ():
            # One rule's claims could overlap too.
            claim = replace(offered, slices=[piece for piece in dict.fromkeys(offered.slices) if piece in free])
            finding = _judge(rule, claim, evidence)
            if finding is not None or keep_small:
                for piece in () if claim.unpriced else claim.slices:
                    del free[piece]
                yield rule, claim, finding and in_framework_terms(finding, run)


def _kind(piece: Slice) -> str:
    if piece.period == "outside":
        return "outside"
    # Evaluation keeps its waits: done less often, it has fewer.
    waits = piece.span.waits_for and piece.span.scope != "evaluation"
    return "wait" if waits or (piece.state == "device" and piece.span.phase not in MODEL_PHASES) else "training"


def is_certain(rule: Rule, claim: Claim, run: Run) -> bool:
    """On an accelerator the host's time may overlap the device's work, and removing it may then gain nothing."""
    if claim.upper_bound:
        return False
    if rule.stalls_device or not run.on_accelerator:
        return True
    # A timed device was idle for what is left of the host's time, except between the launches of the model's phases.
    among_launches = (p for p in claim.slices if p.span.phase in MODEL_PHASES and p.span.name != "empty_cache")
    return bool(run.device_phases) and seconds(among_launches) <= seconds(claim.slices) / 2


def _judge(rule: Rule, claim: Claim, evidence: Evidence) -> Finding | None:
    steady = evidence.steady
    counted = [piece for piece in claim.slices if rule.one_off or piece.period == "steady"]
    outside_s = seconds(piece for piece in counted if piece.period == "outside")
    whole_s = steady.seconds + (steady.warmup_s + outside_s if rule.one_off else 0.0)
    share = seconds(counted) / (whole_s or 1.0)
    if claim.unpriced:
        return claim.as_finding(rule.cause, "suspected") if share >= rule.least_share else None
    if claim.part * share < rule.least_share or (rule.sampled and sum(piece.hits for piece in counted) < FEWEST_HITS):
        return None
    return replace(
        claim.as_finding(rule.cause, "measured" if is_certain(rule, claim, evidence.run) else "suspected"),
        cost_s=claim.part * seconds(claim.slices),
        step_cost_s=None if rule.one_off else claim.part * seconds(counted) / steady.steps,
        share=claim.part * share,
    )
