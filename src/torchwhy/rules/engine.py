"""Diagnose one run, of any source."""

from collections.abc import Sequence
from dataclasses import replace

from ..analysis import device, hottest, ranks, stages, warmup
from ..analysis.drivers import with_drivers_marked
from ..analysis.inside import Inside, with_typical_inspections
from ..analysis.ledger import grouped, host_ledger, ledger
from ..analysis.opportunities import opportunities
from ..analysis.rows import tables
from ..analysis.stalls import with_places
from ..analysis.uncounted import without_steps
from ..model import Experiment, Finding, Run, Sample
from ..model.code import Code
from ..model.units import gain
from .catalogue import all_rules
from .cautions import cautions
from .describing import known_cures
from .evidence.table import Table
from .pricing import recording, table

FEWEST_STEADY_STEPS = 5


def diagnose(run: Run) -> Run:
    """The run with its steady state, tables, findings and warnings filled in."""
    run = ranks.merge(run)
    code = Code(run.code)
    if run.imported:
        run = _described_report(run)
        run = replace(run, findings=tuple(table.findings(run)), hottest=hottest.of_report(run))
    else:
        run = with_typical_inspections(_described_recording(with_drivers_marked(run), code))
        slices = ledger(run)
        findings, claimed = recording.findings(run, slices, code)
        inside = Inside(run)
        run = hottest.with_hottest(replace(run, findings=tuple(findings)), slices, claimed, code, inside)
        found = (*opportunities(run, slices, inside), *known_cures(run, code))
        run = replace(run, opportunities=tuple(sorted(found, key=lambda one: -one.at_stake_s)))
        run = with_alarms(run)
    run = replace(run, findings=tuple(with_proof(finding, run.experiments) for finding in run.findings))
    run = replace(run, warnings=(*run.warnings, *cautions(run)))
    return run if run.counts_steps else without_steps(run)


def with_alarms(run: Run) -> Run:
    code = Code(run.code)
    run = replace(run, stalls=tuple(with_places(stall, code) for stall in run.stalls))
    alarms = [(rule.cause, alarm) for rule in all_rules() if rule.alarm for alarm in rule.alarm(run, code)]
    urgent, others = ([one.as_finding(cause) for cause, one in alarms if one.urgent == now] for now in (True, False))
    return replace(run, findings=(*urgent, *run.findings, *others))


def _described_recording(run: Run, code: Code) -> Run:
    run = device.with_device_times(run)
    run = replace(run, stages=stages.timed(run))
    on_host, steady = host_ledger(run), warmup.steady_state(run)
    enough = steady is not None and steady.steps >= FEWEST_STEADY_STEPS
    stacks = {
        period: tuple(Sample(piece.span, piece.stack, piece.state, piece.seconds, piece.hits) for piece in pieces)
        for period, pieces in grouped(on_host, lambda piece: piece.period).items()
    }
    return replace(run, steady=steady, diagnosed=enough, stacks=stacks, rows=(*tables(run, on_host, code), *run.rows))


def _described_report(run: Run) -> Run:
    steady = warmup.steady_state(run)
    run = replace(run, steady=steady if steady and steady.step_s else None)
    trained = run.steady is not None and "forward" in run.phases
    evaluated = {Table(run).evaluation, "data"} <= run.phases.keys()
    return replace(run, diagnosed=trained or evaluated)


def with_proof(finding: Finding, experiments: Sequence[Experiment]) -> Finding:
    """Add what `prove` measured. The user's own value for a fix's setting counts too, and of repeats, the latest."""
    usable = [one for one in experiments if one.interval and not one.unlike]
    latest = {one.change: one for one in usable if any(map(one.tries, finding.changes))}
    best = max(latest.values(), key=lambda one: (one.verdict == "faster", one.speedup), default=None)
    if best is None or best.speedup is None or best.interval is None:
        return finding
    result = f"with {best.change} it ran {gain(best.speedup, best.interval)}. {best.limit}".strip()
    if best.verdict == "faster":
        return replace(finding, grade="proven", proof=f"Proven: {result}")
    if not latest.keys() & set(finding.changes):
        return finding
    verdict = "That fix is disproven" if all(one.disproven for one in latest.values()) else "Inconclusive"
    return replace(finding, proof=f"{verdict}: {result}")
