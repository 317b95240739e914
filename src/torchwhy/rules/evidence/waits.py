"""The calls in which the host waits for a GPU that was timed, and the idle time that follows from them."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from ...analysis.doing import named
from ...analysis.ledger import Slice, longest_group
from ...model import Frame, Location
from ...model.run import MODEL_PHASES, span_totals, summed
from ...model.units import duration
from ...probe.schema import Phase, Scope, SpanKind
from .recording import Evidence

_SCALER = "torch/amp/grad_scaler.py", "torch/cuda/amp/grad_scaler.py"
_WORTH_A_WORD = 0.1


class Wait(NamedTuple):
    """One kind of call at one line. Its figures are for a step."""

    name: str
    calls: float
    waited_s: float
    line: Location | None
    """The user's, if it is not only the one that runs a library's loop."""
    caller: Frame | None
    """The line that makes the call, if that is a library's or GradScaler's."""

    @property
    def is_copy(self) -> bool:
        return self.name.startswith(SpanKind.COPY)

    @property
    def in_scaler(self) -> bool:
        return self.caller is not None and self.caller.module in _SCALER

    def __str__(self) -> str:
        what = "the copy to the GPU" if self.is_copy else "the read from the GPU"
        if self.in_scaler:
            return "GradScaler's check for infinite gradients"
        if self.caller:
            return f"{what} in {named(self.caller)}"
        return f"{what} at {PurePath(self.line.file).name}:{self.line.line}" if self.line else what


def device_waits(evidence: Evidence) -> list[Wait]:
    """Longest first."""
    timings = span_totals(window.on_host() for window in evidence.steady_windows)
    spans = [span for span in timings if span.waits_for == "device" and span.scope == Scope.STEP]
    steps, waits = evidence.steady.steps, []
    for name, seconds in summed((span.name, timings[span].seconds) for span in spans).items():
        line = evidence.code.locate(evidence.run.origins.get(name))
        line = None if evidence.framework.library_at(line) else line
        caller = longest_group((piece for piece in evidence.host if piece.span.name == name), _caller)
        waits.append(Wait(name, evidence.calls_per_step(name), seconds / steps, line, caller))
    return sorted(waits, key=lambda wait: -wait.waited_s) if evidence.run.device_phases else []


def _caller(piece: Slice) -> Frame | None:
    return next((one for one in reversed(piece.called_frames) if one.in_library or one.module in _SCALER), None)


def waited_s(waits: Sequence[Wait]) -> float:
    return sum(wait.waited_s for wait in waits)


def idle(evidence: Evidence) -> list[Slice]:
    """The unclaimed time in steps for which the host kept the GPU waiting, other than for data."""
    pieces = (*evidence.slices, *(piece for piece in evidence.waits if piece.span.waits_for == "device"))
    in_steps = (piece for piece in pieces if piece.span.scope == Scope.STEP and not piece.span.on_device)
    return [piece for piece in in_steps if piece.span.phase != Phase.DATA or piece.span.waits_for]


def among_launches(evidence: Evidence) -> list[Slice]:
    return [piece for piece in idle(evidence) if piece.span.phase in MODEL_PHASES]


def uncovered_by_a_library(evidence: Evidence) -> list[Slice]:
    """The host's work after a step, if it would overlap the GPU's but for a wait that the script does not show."""
    waits = device_waits(evidence)
    after = [piece for piece in idle(evidence) if piece.span.phase not in MODEL_PHASES]
    return after if waits and waits[0].caller and waited_s(waits) >= evidence.step_s(after) else []


def why_idle(evidence: Evidence, pieces: Sequence[Slice]) -> str:
    """A sentence for a finding on the host's own work, if that could overlap the GPU's."""
    waits = device_waits(evidence)
    could_overlap_s = min(waited_s(waits), evidence.step_s(pieces))
    if could_overlap_s < _WORTH_A_WORD * evidence.steady.step_s:
        return ""
    return f" The GPU is idle meanwhile, and {duration(could_overlap_s)} could overlap its work but for {waits[0]}."
