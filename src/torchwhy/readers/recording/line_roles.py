"""Give a plain loop the phases that have no timer, from its samples and the roles that the probe found for its lines.

Only the two spans that hold whatever came between timed events give up time, so a window's total stays as it was.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ...model import Frame, Sample, SlowStep, Span, Timing, Window
from ...model.run import UNTIMED, by_phase, summed
from ...probe.schema import Observation, Phase, Scope, Section, SpanName
from .process import Process

_LOOSE = (SpanName.FORWARD, SpanName.REST_OF_STEP)
_NAMES = {
    Phase.ROLLOUT: Phase.ROLLOUT,
    Phase.DATA: SpanName.MAKE_BATCH,
    Phase.OPTIMIZER: SpanName.UPDATE,
    Phase.OTHER: SpanName.REST_OF_STEP,
}
# Fewer samples than this could be chance.
_FEWEST_HITS = 5

# For each span that gives up time, the share that goes to each span, itself included.
Shares = Mapping[Span, Mapping[Span, float]]


def with_roles(process: Process) -> Process:
    """On a GPU's clock, the idle time is split so. The work that it did stays in the span that launched it."""
    if all(window.host_spans is None for window in process.windows):
        return _with_roles(process)
    on_host = _with_roles(replace(process, windows=[window.on_host() for window in process.windows]))
    windows = [
        host if window.host_spans is None else replace(window, host_spans=host.spans, host_samples=host.samples)
        for window, host in zip(_with_roles(process).windows, on_host.windows, strict=True)
    ]
    return replace(on_host, windows=windows)


def _with_roles(process: Process) -> Process:
    noted = process.facts.get(Section.OBSERVATIONS, {}).get(Observation.LINE_ROLES, ())
    roles = {tuple(place): role for _, rows in noted for *place, role in rows if role in _NAMES}
    targets = _targets(process.windows, roles) if roles else {}
    if not targets:
        return process
    overall = _shares([sample for window in process.windows for sample in window.samples], targets)
    windows: list[Window] = []
    slowest, first = {step.step: step for step in process.slowest}, 1
    for window in process.windows:
        shares = {**overall, **_shares(list(window.samples), targets)}
        windows.append(_moved(window, shares, targets))
        for number in slowest.keys() & range(first, first + window.steps):
            slowest[number] = _split(slowest[number], window, shares)
        first += window.steps
    return replace(process, windows=windows, slowest=list(slowest.values()))


def _role(stack: tuple[Frame, ...], roles: Mapping[tuple[object, ...], str]) -> str | None:
    """That of the outermost frame that has one."""
    caller = ("", 0)
    for depth, frame in enumerate(stack):
        for called_from, line in (("", 0), frame.line), (caller, 0), (caller, frame.line):
            if role := roles.get((*called_from, frame.file, frame.function, line)):
                # A line that did nothing in the watched turn may run the model in others.
                runs_module = any(one.calls_module for one in stack[depth:])
                return None if runs_module and role not in (Phase.DATA, Phase.ROLLOUT) else role
        caller = (frame.file, frame.line)
    return None


def _targets(windows: list[Window], roles: Mapping[tuple[object, ...], str]) -> dict[tuple[Span, int], Span]:
    """Where samples go, by their span and the id of their stack: a reader makes one object for each stack."""
    known = {(span.name, span.phase): span for window in windows for span in window.spans if _is_loose(span)}
    spans = {phase: known.get((name, phase)) or Span(name, phase, Scope.STEP) for phase, name in _NAMES.items()}
    found: dict[tuple[Span, int], str | None] = {}
    hits: Counter[str | None] = Counter()
    for sample in (sample for window in windows for sample in window.samples if _is_loose(sample.span)):
        key = sample.span, id(sample.stack)
        if key not in found:
            role = _role(sample.stack, roles)
            found[key] = None if role == sample.span.phase else role
        hits[found[key]] += sample.hits
    return {key: spans[role] for key, role in found.items() if role and hits[role] >= _FEWEST_HITS}


def _is_loose(span: Span) -> bool:
    return span.name in _LOOSE and span.parent is None and span.scope == Scope.STEP


def _shares(samples: list[Sample], targets: Mapping[tuple[Span, int], Span]) -> Shares:
    loose = [sample for sample in samples if _is_loose(sample.span) and sample.seconds]
    totals = summed((sample.span, sample.seconds) for sample in loose)
    return {
        span: summed(
            (targets.get((span, id(one.stack)), span), one.seconds / total) for one in loose if one.span is span
        )
        for span, total in totals.items()
    }


def _moved(window: Window, shares: Shares, targets: Mapping[tuple[Span, int], Span]) -> Window:
    seconds = summed(
        (target, share * timing.seconds)
        for span, timing in window.spans.items()
        for target, share in shares.get(span, {span: 1.0}).items()
    )
    calls = {span: timing.calls for span, timing in window.spans.items()}
    spans = {span: Timing(calls.get(span, 0), seconds.get(span, 0.0)) for span in (*calls, *seconds)}
    samples = tuple(one._replace(span=targets.get((one.span, id(one.stack)), one.span)) for one in window.samples)
    return replace(window, spans=spans, samples=samples)


def _split(step: SlowStep, window: Window, shares: Shares) -> SlowStep:
    """A single step has no samples of its own, so each of its phases is split as its window's is."""
    if UNTIMED in step.phases:
        return step
    totals, phases = window.phases(Scope.STEP), dict(step.phases)
    for span in shares.keys() & window.spans.keys():
        if totals[span.phase] and span.phase in phases:
            seconds = step.phases.get(span.phase, 0.0) * window.spans[span].seconds / totals[span.phase]
            for target, share in shares[span].items():
                phases[span.phase] -= share * seconds
                phases[target.phase] = phases.get(target.phase, 0.0) + share * seconds
    return SlowStep(step.step, by_phase((phase, time) for phase, time in phases.items() if time > 1e-9))
