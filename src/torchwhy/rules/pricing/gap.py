"""In a comparison, a claim takes part of the growth from the faster run to the slower."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ...analysis.breakdown import Side, is_in_step
from ...analysis.ledger import Slice, grouped, seconds
from ...frameworks import framework_of
from ...model import Finding, Frame, Location
from ...model.fix import Advice
from ...probe.schema import Phase
from ..catalogue import all_rules
from ..rule import Claim, Claims, Gap, Rule, Turn
from .recording import FEWEST_HITS, claims, is_certain

# Of the gap.
_LEAST_SHARE = 0.1


def explain(gap: Gap, only: Collection[str] | None = None) -> tuple[list[Finding], set[str]]:
    """The findings, and the names of the settings that they blame. `only` limits the causes.

    Each phase's growth is a budget that explanations draw on in the rules' order, so none is explained twice.
    """
    budget = dict(gap.growth)
    findings: list[Finding] = []
    blamed: set[str] = set()
    taken: set[Slice] = set()
    judged = {name for rule in all_rules() for name in rule.settings}
    for rule, offer in _offers(replace(gap, growth=budget, judged_settings=judged)):
        if only is not None and rule.cause not in only:
            continue
        if seconds(taken.intersection(offer.slices)) > seconds(offer.slices) / 2:
            continue  # The same time under a vaguer name.
        drawn = {phase: max(0.0, min(time, budget[phase])) for phase, time in offer.growth.items() if phase in budget}
        cost = min(sum(drawn.values()), gap.seconds - sum(one.step_cost_s or 0.0 for one in findings))
        if offer.growth and cost < _LEAST_SHARE * gap.seconds:
            continue
        budget.update({phase: budget[phase] - time for phase, time in drawn.items()})
        blamed.update(offer.blames)
        taken.update(offer.slices)
        findings.append(_finding(rule, offer, gap, cost if offer.growth else None))
    # One that has no share is about the comparison as a whole, and so comes first.
    findings.sort(key=lambda finding: (finding.share is not None, -(finding.share or 0.0)))
    return findings, blamed


def _offers(gap: Gap) -> Iterator[tuple[Rule, Claim]]:
    """Lazily, so that each rule sees the growth that the earlier ones left."""
    slow, fast = _claims_by_rule(gap.slow), _claims_by_rule(gap.fast)
    if gap.slow.run.imported and gap.real:
        yield from _grown_findings(gap)
    for rule in all_rules():
        offers = list(rule.explain(gap)) if rule.explain else []
        yield from ((rule, offer) for offer in offers or _grown_claims(rule, gap, slow[rule], fast[rule]))


def _grown_findings(gap: Gap) -> Iterator[tuple[Rule, Claim]]:
    """Another profiler's report has no slices to claim, so its findings are what can have grown."""
    before = {finding.cause: finding.step_cost_s or 0.0 for finding in gap.fast.run.findings}
    rules = {rule.cause: rule for rule in all_rules()}
    for found in gap.slow.run.findings:
        rule = rules.get(found.cause) or Rule(found.cause, Turn.PATTERN)  # A caller may have added its own.
        if found.step_cost_s and found.phase and not rule.between_steps:
            claim = Claim(found.title, found.evidence, Advice(found.fix), found.location)
            claim = replace(claim, changes_results=found.changes_results)
            growth = {found.phase: found.step_cost_s - before.get(found.cause, 0.0)}
            yield rule, replace(claim, growth=growth, suspected=found.grade == "suspected")


def _claims_by_rule(side: Side) -> dict[Rule, list[Claim]]:
    """Every claim, however small: what is no finding in one run can still be most of a small gap."""
    found: dict[Rule, list[Claim]] = defaultdict(list)
    if side.run.imported:
        return found
    for rule, claim, finding in claims(side.run, side.slices, side.code, keep_small=True):
        if finding or not claim.unpriced:
            found[rule].append(claim)
    return found


def _grown_claims(rule: Rule, gap: Gap, slow: Sequence[Claim], fast: Sequence[Claim]) -> Claims:
    """A cause of the slower run explains as much as it costs there beyond what it costs in the faster."""
    if not gap.real:
        return
    for claim in slow:
        pieces = [piece for piece in claim.slices if is_in_step(piece)]
        if not pieces or (rule.sampled and sum(piece.hits for piece in pieces) < FEWEST_HITS):
            continue
        # With more work in a step, everything grows. Only what is a fault in its own right is then named.
        if gap.work and gap.slow.per_step(pieces) < rule.least_share * gap.slow.steady.step_s:
            continue
        same = [other for other in fast if other.key == claim.key]
        if claim.unpriced:
            # It has no cost of its own to have grown, so it explains something only if the faster run is free of it.
            if not same and not gap.work:
                yield replace(claim, slices=(), growth=_by_phase(gap.slow, pieces), suspected=True)
            continue
        earlier = [piece for other in same for piece in other.slices]
        before = _by_phase(gap.fast, earlier, gap.drift * (same[0].part if same else 1.0))
        after = _by_phase(gap.slow, pieces, claim.part)
        growth = {phase: time - before.get(phase, 0.0) for phase, time in after.items()}
        yield replace(claim, slices=pieces, location=_line_that_grew(gap, claim, earlier), growth=growth)


def _line_that_grew(gap: Gap, claim: Claim, earlier: Sequence[Slice]) -> Location | None:
    """A claim that points at its hottest line should, for a gap, point at the one that grew most."""
    lines = grouped(claim.slices, lambda piece: piece.own_frame)
    if claim.location not in map(gap.slow.code.locate, lines):
        return claim.location
    before = grouped(earlier, lambda piece: piece.own_frame and gap.fast.code.line_key(piece.own_frame))

    def growth(frame: Frame) -> float:
        return gap.slow.per_step(lines[frame]) - gap.fast.per_step(before.get(gap.slow.code.line_key(frame), []))

    return gap.slow.code.locate(max(lines, key=growth))


def _by_phase(side: Side, slices: Sequence[Slice], part: float = 1.0) -> dict[str, float]:
    phases = grouped(slices, lambda piece: piece.span.phase)
    return {phase: part * side.per_step(pieces) for phase, pieces in phases.items()}


def _finding(rule: Rule, offer: Claim, gap: Gap, cost: float | None) -> Finding:
    certain = not offer.suspected
    if cost is not None and not gap.slow.run.imported:  # Another profiler's findings have been graded already.
        certain = certain and is_certain(rule, offer, gap.slow.run)
    for phase in offer.growth.keys() - gap.fast.phases_seen:
        # The faster run may have had the same cost inside another phase, if it has room for it there.
        room = sum(
            gap.fast.phase_s(host) or 0.0 for host in (("forward", "other") if phase == Phase.DATA else ("other",))
        )
        certain = certain and room < (cost or 0.0) / 2
    framework = framework_of(gap.slow.run, gap.slow.code)
    finding = offer.as_finding(rule.cause, "measured" if certain else "suspected", framework)
    if cost is None:
        return finding
    return replace(finding, step_cost_s=cost, cost_s=cost * (gap.slow.run.steps or 1), share=cost / gap.seconds)
