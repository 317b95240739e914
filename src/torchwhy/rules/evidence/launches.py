"""The time for which a GPU waits between the launches of a model's operators."""

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.ledger import Slice
from ...model import Run
from ...model.run import MODEL_PHASES
from ...model.units import counted, duration
from ...probe.schema import Phase
from .recording import Evidence
from .waits import among_launches, device_waits, waited_s

# It takes the host 5 to 50 µs to launch an operator, and a few times that on a slow core.
_MOST_FOR_AN_OPERATOR_S = 2e-4


class Launches(NamedTuple):
    slices: list[Slice]
    text: str
    certain: bool
    """Whether an inspection counted the operators, and the GPU worked too little for an unseen wait to explain it."""


def launches(evidence: Evidence) -> Launches | None:
    """None if the idle time follows from a wait, or is too long to be that of launching."""
    run, pieces = evidence.run, among_launches(evidence)
    idle_s = evidence.step_s(pieces)
    if not run.device_phases or waited_s(device_waits(evidence)) >= idle_s / 2:
        return None
    busy_s = sum(run.device_work.get(phase, 0.0) for phase in MODEL_PHASES)
    text = f"In the model's phases the GPU has next to nothing queued for {duration(idle_s)} a step"
    steps = evidence.inside.steps
    if steps is None or Phase.COMPILE in run.phases:
        # A run that is still compiling has its first runs of new graphs in that time.
        return None if Phase.COMPILE in evidence.steady.phases else Launches(pieces, f"{text}.", certain=False)
    operators = sum(one.calls for line in steps.lines for one in line.operators)
    if steps.whole and idle_s > _MOST_FOR_AN_OPERATOR_S * operators:
        return None
    many = ("" if steps.whole else "more than ") + counted(operators, "operator")
    return Launches(pieces, f"{text} while the host launches {many}.", certain=idle_s >= busy_s)


def warn_of_short_kernels(run: Run, found: bool) -> Iterator[str]:
    if found and run.device_busy is not None:
        yield "Kernels of under about 0.1 ms are mostly missed, so the GPU is busier than these figures say."
