"""The calls in which the host waits for a GPU that was timed, and the idle time that follows from them."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from ...analysis.doing import named
from ...analysis.ledger import Slice, grouped, longest_group, share_out
from ...model import Frame, Location
from ...model.run import MODEL_PHASES, span_totals, summed
from ...model.units import duration
from ...probe.schema import Awaited, Observation, Phase, Scope, SpanKind
from .recording import Evidence

_SCALER = "torch/amp/grad_scaler.py", "torch/cuda/amp/grad_scaler.py"
_WAITING = ("nonzero", "masked_select", "unique", "bincount")
_WORTH_A_WORD = 0.1
_NEARLY_ALL = 0.8


class Wait(NamedTuple):
    """One kind of call at one line. Its figures are for a step."""

    name: str
    calls: float
    waited_s: float
    line: Location | None
    """The user's, if it is not only the one that runs a library's loop."""
    caller: Frame | None
    """The line that makes the call, if that is a library's or GradScaler's."""
    operator: str = ""
    """For a wait that has no timer, and is known by the samples at its line."""

    @property
    def is_copy(self) -> bool:
        return self.name.startswith(SpanKind.COPY)

    @property
    def in_scaler(self) -> bool:
        return self.caller is not None and self.caller.module in _SCALER

    def __str__(self) -> str:
        what = "the copy to the GPU" if self.is_copy else "the read from the GPU"
        what = self.operator or what
        if self.in_scaler:
            return "GradScaler's check for infinite gradients"
        if self.caller:
            return f"{what} in {named(self.caller)}"
        return f"{what} at {PurePath(self.line.file).name}:{self.line.line}" if self.line else what


def device_waits(evidence: Evidence) -> list[Wait]:
    """Longest first."""
    if not evidence.run.device_phases:
        return []
    return sorted((*_timed(evidence), *_sampled(evidence)), key=lambda wait: -wait.waited_s)


def _timed(evidence: Evidence) -> Iterator[Wait]:
    timings = span_totals(window.on_host() for window in evidence.steady_windows)
    spans = [span for span in timings if span.waits_for == Awaited.DEVICE and span.scope == Scope.STEP]
    for name, seconds in summed((span.name, timings[span].seconds) for span in spans).items():
        line = evidence.code.locate(evidence.run.origins.get(name))
        line = None if evidence.framework.library_at(line) else line
        caller = longest_group((piece for piece in evidence.host if piece.span.name == name), _caller)
        yield Wait(name, evidence.calls_per_step(name), seconds / evidence.steady.steps, line, caller)


def _sampled(evidence: Evidence) -> Iterator[Wait]:
    """An operator whose result's size depends on values has to wait. So does a read once torch.compile has run."""
    run, steps = evidence.run, evidence.inside.steps
    seen = run.observations.get(Observation.READBACKS, ()) if Phase.COMPILE in run.phases else ()
    places = {(file, line): ("the read from the GPU", calls) for file, line, device, calls in seen if device != "cpu"}
    for line in steps.lines if steps else ():
        for one in line.operators:
            if name := next((name for name in (one.name, one.kernel) if name.lstrip("_").startswith(_WAITING)), ""):
                places[line.frame.file, line.frame.line] = name, one.calls

    def place(piece: Slice) -> tuple[str, int] | None:
        """Only the innermost line, since one that calls a model spends its time on much else."""
        frame = next((one for one in reversed(piece.stack) if one.user or one.in_library), None)
        return (frame.file, frame.line) if frame and not piece.span.waits_for and not piece.runs_module else None

    unhidden = grouped(share_out(evidence.steady_windows, "steady"), place) if places else {}
    for at, pieces in grouped(evidence.host, place).items():
        if at in places:
            name, calls = places[at]
            waited_s = evidence.step_s(pieces) - evidence.step_s(unhidden.get(at, ()))
            where = evidence.own_line(pieces), longest_group(pieces, _caller)
            yield Wait(SpanKind.READBACK, calls, max(0.0, waited_s), *where, name)


def _caller(piece: Slice) -> Frame | None:
    return next((one for one in reversed(piece.called_frames) if one.in_library or one.module in _SCALER), None)


def waited_s(waits: Sequence[Wait]) -> float:
    return sum(wait.waited_s for wait in waits)


def idle(evidence: Evidence) -> list[Slice]:
    """The unclaimed time in steps for which the host kept the GPU waiting, other than for data."""
    pieces = (*evidence.slices, *(piece for piece in evidence.waits if piece.span.waits_for == Awaited.DEVICE))
    in_steps = (piece for piece in pieces if piece.span.scope == Scope.STEP and not piece.span.on_device)
    return [piece for piece in in_steps if piece.span.phase != Phase.DATA or piece.span.waits_for]


def among_launches(evidence: Evidence) -> list[Slice]:
    return [piece for piece in idle(evidence) if piece.span.phase in MODEL_PHASES]


def uncovered(evidence: Evidence) -> list[Slice]:
    """The host's work that would overlap the GPU's but for a wait, where that wait is the thing to mend.

    That is work which follows the model's. A copy is so easily kept from waiting that any work counts.
    """
    waits = device_waits(evidence)
    pieces = [one for one in idle(evidence) if waits and (waits[0].is_copy or one.span.phase not in MODEL_PHASES)]
    alike = [wait for wait in waits if wait.is_copy == waits[0].is_copy]
    return pieces if waited_s(alike) >= _NEARLY_ALL * evidence.step_s(pieces) else []


def why_idle(evidence: Evidence, pieces: Sequence[Slice]) -> str:
    """A sentence for a finding on the host's own work, if that could overlap the GPU's."""
    waits = device_waits(evidence)
    could_overlap_s = min(waited_s(waits), evidence.step_s(pieces))
    if could_overlap_s < _WORTH_A_WORD * evidence.steady.step_s:
        return ""
    return f" The GPU is idle meanwhile, and {duration(could_overlap_s)} could overlap its work but for {waits[0]}."
