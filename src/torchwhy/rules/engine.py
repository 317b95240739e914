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
from . import causes
from .cautions import cautions
from .rule import Claim, Evidence, Rule

# Fewer samples than this could be chance.
_FEWEST_HITS = 8
_FEWEST_STEADY_STEPS = 5


@cache
def all_rules() -> tuple[Rule, ...]:
    modules = (import_module(f"{causes.__name__}.{found.name}") for found in pkgutil.iter_modules(causes.__path__))
    return tuple(sorted((module.RULE for module in modules), key=lambda rule: (rule.turn, rule.cause)))


def diagnose(run: Run) -> Run:
    """The run with its steady state, tables, findings and warnings filled in."""
    code, slices = Code(run.code), ledger(run)
    run = replace(run, steady=warmup.steady_state(run), rows=(*tables(run, slices, code), *run.rows))
    run = replace(run, diagnosed=run.steady is not None and run.steady.steps >= _FEWEST_STEADY_STEPS)
    findings = [finding for finding, _ in findings_with_slices(run, slices, code)]
    findings.sort(key=lambda finding: -(finding.share or 0))
    return replace(run, findings=tuple(findings), warnings=(*run.warnings, *cautions(run, findings)))


def findings_with_slices(run: Run, slices: Sequence[Slice], code: Code) -> Iterator[tuple[Finding, Sequence[Slice]]]:
    if run.steady is None or not run.diagnosed:
        return
    free = [piece for piece in slices if piece.period != "outside"]
    windows = warmup.split(run)[1]
    for rule in all_rules():
        evidence = Evidence(run, run.steady, windows, code, free)
        for claim in rule.check(evidence):
            # One rule's claims could overlap too.
            unclaimed = set(free)
            claim = replace(claim, slices=[piece for piece in claim.slices if piece in unclaimed])
            finding = _judge(rule, claim, evidence)
            if finding is not None:
                taken = set(claim.slices)
                free = [piece for piece in free if piece not in taken]
                yield finding, claim.slices


def _judge(rule: Rule, claim: Claim, evidence: Evidence) -> Finding | None:
    finding = Finding(
        rule.cause, "suspected", claim.title, claim.evidence, claim.fix, claim.location,
        changes_results=claim.changes_results,
    )  # fmt: skip
    if claim.unpriced:
        return finding
    steady = [piece for piece in claim.slices if piece.period == "steady"]
    share = evidence.share(steady)
    if share < rule.least_share or (rule.sampled and sum(piece.hits for piece in steady) < _FEWEST_HITS):
        return None
    # On an accelerator the host's time may overlap the device's work, and removing it may then gain nothing.
    certain = rule.stalls_device or not evidence.run.on_accelerator
    return replace(
        finding,
        grade="measured" if certain else "suspected",
        cost_s=seconds(claim.slices),
        step_cost_s=seconds(steady) / evidence.steady.steps,
        share=share,
    )
