"""In a recording, a claim takes whole slices of the run's time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...analysis.ledger import Slice, grouped, seconds
from ...model import Finding, Run, Steady
from ...model.callers import from_outside
from ...model.code import Code
from ...model.fix import Advice, EditSource
from ..catalogue import all_rules
from ..describing import described
from ..rule import Claim, Evidence, Rule, Turn

# Fewer samples than this could be chance.
FEWEST_HITS = 8
_NOTABLE_ONE_OFF = 0.1


def findings(run: Run, slices: Sequence[Slice], code: Code) -> tuple[list[Finding], set[Slice]]:
    """Most time at stake first, and the time that they take whole."""
    training_s = seconds(piece for piece in slices if piece.period != "outside") or 1.0
    staked = []
    claimed: set[Slice] = set()
    for _, claim, finding in claims(run, slices, code):
        if finding:
            claimed.update(() if claim.unpriced or claim.part < 0.5 else claim.slices)
            stake = finding.share or claim.part * seconds(claim.slices) / training_s
            staked.append((stake, _with_inner_cause(finding, claim, run, code) if claim.may_hold_a_cause else finding))
    return [finding for _, finding in sorted(staked, key=lambda pair: -pair[0])], claimed


def _with_inner_cause(finding: Finding, claim: Claim, run: Run, code: Code) -> Finding:
    """What makes a rank late may be a known cause in its own right, with a better fix."""
    for rule, _, inner in claims(replace(run, lateness=None), claim.slices, code):
        if inner and rule.turn in (Turn.PATTERN, Turn.PHASE) and (inner.share or 0) > (finding.share or 0) / 2:
            evidence, location = f"{finding.evidence} {inner.title} there.", inner.location or finding.location
            finding = replace(finding, evidence=evidence, location=location, changes_results=inner.changes_results)
            return replace(finding, fix=inner.fix, changes=inner.changes, remedy=inner.remedy)
    return finding


def claims(
    run: Run, slices: Sequence[Slice], code: Code, keep_small: bool = False
) -> Iterator[tuple[Rule, Claim, Finding | None]]:
    """Each rule's claims in turn. A claim too small to be a finding leaves its time to later rules, unless kept."""
    if run.steady is None or not run.diagnosed:
        return
    free = dict.fromkeys(slices)
    evidence = Evidence.of(run, run.steady, code)
    for rule in all_rules():
        if rule.check is None or (rule.turn == Turn.TREND and not run.counts_steps):
            continue
        for offered in rule.check(evidence.with_slices(free)):
            # One rule's claims could overlap too.
            claim = replace(offered, slices=[piece for piece in dict.fromkeys(offered.slices) if piece in free])
            claim = _not_at_a_driver(claim, replace(evidence, slices=claim.slices))
            if run.attached and rule.needs_timers:
                claim = replace(claim, evidence=f"It has {evidence.percent(claim.slices)} of the samples.")
            finding = _priced(rule, claim, run.steady, evidence)
            if finding is None and not keep_small:
                continue
            if rule.describes:
                claim = described(claim, evidence, start_up=rule.one_off)
                finding = _priced(rule, claim, run.steady, evidence)
            if not claim.unpriced:
                for piece in claim.slices:
                    del free[piece]
            yield rule, claim, finding


def _not_at_a_driver(claim: Claim, evidence: Evidence) -> Claim:
    """There is nothing to edit in a line that only hands the loop to a library, unless it also makes a Trainer."""
    library = isinstance(claim.fix, EditSource) and not evidence.lightning and evidence.driven_by(claim.location)
    if not library:
        return claim
    text, location = f"{claim.evidence} That is inside {library}.", evidence.spending_line(claim.slices)
    return replace(claim, evidence=text, fix=Advice(from_outside(library), trials=claim.fix.trials), location=location)


def is_certain(rule: Rule, claim: Claim, run: Run) -> bool:
    """On an accelerator the host's time may overlap the device's work, and removing it may then gain nothing."""
    if claim.suspected:
        return False
    # A timed device was idle for what is left of the host's time.
    return rule.stalls_device or not run.on_accelerator or bool(run.device_phases)


def _priced(rule: Rule, claim: Claim, steady: Steady, evidence: Evidence) -> Finding | None:
    counted = [piece for piece in claim.slices if rule.one_off or piece.period == "steady"]
    outside_s = seconds(piece for piece in counted if piece.period == "outside")
    whole_s = steady.seconds + (steady.warmup_s + outside_s if rule.one_off else 0.0)
    share = seconds(counted) / (whole_s or 1.0)
    if claim.unpriced:
        return claim.as_finding(rule.cause, "suspected", evidence.framework) if share >= rule.least_share else None
    if claim.part * share < rule.least_share or (rule.sampled and sum(piece.hits for piece in counted) < FEWEST_HITS):
        return None
    if share < steady.margin and _is_estimated(counted, evidence.run):  # It may be none at all.
        return None
    certain = is_certain(rule, claim, evidence.run)
    return replace(
        claim.as_finding(rule.cause, "measured" if certain else "suspected", evidence.framework),
        cost_s=claim.part * (seconds(claim.slices) if rule.one_off else _recurring_s(claim.slices, steady)),
        step_cost_s=None if rule.one_off else claim.part * seconds(counted) / steady.steps,
        share=claim.part * share,
    )


def _is_estimated(slices: Sequence[Slice], run: Run) -> bool:
    spans = {piece.span for piece in slices}
    return any(not spans.isdisjoint(window.estimated) for window in run.windows)


def _recurring_s(slices: Sequence[Slice], steady: Steady) -> float:
    """Without what came once in warm-up, such as an import. First steps that are only a little slower count whole."""
    periods = grouped(slices, lambda piece: piece.period)
    usual_s = seconds(periods.get("steady", ())) / steady.steps * steady.warmup_steps
    once_s = seconds(periods.get("warm-up", ())) - usual_s
    return seconds(slices) - (once_s if once_s > _NOTABLE_ONE_OFF * seconds(slices) else 0.0)
