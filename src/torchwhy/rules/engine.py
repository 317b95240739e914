import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module

from ..analysis import warmup
from ..analysis.code import Code
from ..analysis.ledger import Slice, ledger, seconds
from ..analysis.rows import tables
from ..model import Finding, Run
from . import causes, imported
from .cautions import cautions
from .rule import Claim, Evidence, Rule

# Fewer samples than this could be chance.
FEWEST_HITS = 8
FEWEST_STEADY_STEPS = 5


@cache
def all_rules() -> tuple[Rule, ...]:
    modules = (import_module(f"{causes.__name__}.{found.name}") for found in pkgutil.iter_modules(causes.__path__))
    return tuple(sorted((module.RULE for module in modules), key=lambda rule: (rule.turn, rule.cause)))


def diagnose(run: Run) -> Run:
    """The run with its steady state, tables, findings and warnings filled in."""
    if run.imported:
        return imported.diagnose(run)
    code, slices, steady = Code(run.code), ledger(run), warmup.steady_state(run)
    enough = steady is not None and steady.steps >= FEWEST_STEADY_STEPS
    run = replace(run, steady=steady, diagnosed=enough, rows=(*tables(run, slices, code), *run.rows))
    findings = [finding for _, _, finding in claims(run, slices, code) if finding]
    findings.sort(key=lambda finding: -(finding.share or 0))
    return replace(run, findings=tuple(findings), warnings=(*run.warnings, *cautions(run, findings)))


def claims(
    run: Run, slices: Sequence[Slice], code: Code, keep_small: bool = False
) -> Iterator[tuple[Rule, Claim, Finding | None]]:
    """Each rule's claims in turn. A claim too small to be a finding leaves its time to later rules, unless kept."""
    if run.steady is None or not run.diagnosed:
        return
    free = [piece for piece in slices if piece.period != "outside"]
    windows = warmup.split(run)[1]
    for rule in all_rules():
        evidence = Evidence(run, run.steady, windows, code, free)
        for offered in rule.check(evidence) if rule.check else ():
            unclaimed = set(free)  # One rule's claims could overlap too.
            claim = replace(offered, slices=[piece for piece in offered.slices if piece in unclaimed])
            finding = _judge(rule, claim, evidence)
            if finding is not None or keep_small:
                taken = set(claim.slices)
                free = [piece for piece in free if piece not in taken]
                yield rule, claim, finding


def _judge(rule: Rule, claim: Claim, evidence: Evidence) -> Finding | None:
    if claim.unpriced:
        return claim.as_finding(rule.cause, "suspected")
    steady = [piece for piece in claim.slices if piece.period == "steady"]
    share = evidence.share(steady)
    if share < rule.least_share or (rule.sampled and sum(piece.hits for piece in steady) < FEWEST_HITS):
        return None
    # On an accelerator the host's time may overlap the device's work, and removing it may then gain nothing.
    certain = rule.stalls_device or not evidence.run.on_accelerator
    finding = claim.as_finding(rule.cause, "measured" if certain else "suspected")
    step_cost_s = seconds(steady) / evidence.steady.steps
    return replace(finding, cost_s=seconds(claim.slices), step_cost_s=step_cost_s, share=share)
