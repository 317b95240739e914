"""A cause, as its file declares it: its checks for a recording, a table and a gap, and when each has its turn."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from ..model import Run
from ..model.code import Code
from .claim import Alarm, Alarms, Charge, Charges, Claim, Claims
from .evidence.gap import Gap
from .evidence.recording import Evidence
from .evidence.table import Table

__all__ = [
    "Alarm",
    "Alarms",
    "Charge",
    "Charges",
    "Claim",
    "Claims",
    "Evidence",
    "Gap",
    "Rule",
    "Table",
    "TableTurn",
    "Turn",
]


class Turn(IntEnum):
    """Rules take turns, and each sees only the time that earlier ones left, so none is charged twice."""

    STALL = -2
    MEMORY = -1
    """These two raise alarms, and take no time."""
    COMPARISON = 0
    """What only two runs can show."""
    RANKS = 1
    """What one rank does and the others wait for."""
    COMMUNICATION = 2
    """Communication that every rank waits for."""
    SETTING = 3
    """A setting that slows whatever code runs under it."""
    PATTERN = 4
    """Code that is recognised by what it does."""
    TREND = 5
    """Time that grows, wherever it is."""
    NEEDLESS = 6
    """Arithmetic that need not be done at all."""
    WASTE = 7
    """Work that is done in a costly way, whatever the line."""
    PHASE = 8
    """A phase that is too long."""
    FALLBACK = 9
    SUSPICION = 10
    """A known setting that could explain what is left of a gap."""
    TOO_LITTLE_WORK = 11
    """A reason why a device finishes each kernel before the next is launched."""
    LAUNCHES = 12
    IDLE = 13
    """What is left of the time for which a device was kept waiting."""
    LAST_RESORT = 14


class TableTurn(IntEnum):
    """The turns in another profiler's report, where the most particular evidence goes first."""

    FUNCTION = 0
    """A function or operator that gives the cause away by its name."""
    WAIT = 1
    """One that waits for the device, which an earlier one may have called."""
    WORKERS = 2
    """One that starts a loader's workers."""
    CALLER = 3
    """One that may have such a wait inside it."""
    SAVE = 4
    """One that writes a checkpoint, perhaps for an earlier one such as a logger."""
    DEVICE = 5
    """What left an accelerator idle, which only a trace shows."""
    INPUT = 6
    PHASE = 7
    """Any other phase that is too long."""
    EVALUATION = 8
    """What is left of validation."""
    HOOK = 9
    ROW = 10
    """One of Lightning's rows holds most of the time, and nothing has said why."""
    LOG = 11
    """What the log around the table, or its version's defaults, point to. No table can price it."""


@dataclass(frozen=True, eq=False)
class Rule:
    cause: str
    turn: Turn
    check: Callable[[Evidence], Claims] | None = None
    """For a recording."""
    explain: Callable[[Gap], Claims] | None = None
    """For a gap. If it offers nothing, the growth of what `check` claims is the explanation."""
    tables: Mapping[TableTurn, Callable[[Table], Charges]] = field(default_factory=dict)
    """For another profiler's report, which has no stacks, no source and no warm-up to leave out."""
    alarm: Callable[[Run, Code], Alarms] | None = None
    """For a recording, whether or not it has steps."""
    warn: Callable[[Run, bool], Iterable[str]] | None = None
    """Warnings about the run's figures, given whether the cause was found."""
    least_share: float = 0.05
    """Of the steady training time. A smaller claim is no finding."""
    sampled: bool = True
    """Whether samples, rather than timers alone, pick out the claimed time."""
    one_off: bool = False
    """Whether the cost is judged against the whole run, rather than per steady step."""
    stalls_device: bool = False
    """Whether an accelerator is sure to sit idle during the claimed time."""
    between_steps: bool = False
    """Whether its time is apart from the step, and so explains no gap between steps."""
    crowds_cores: bool = False
    """Whether it makes training wait for a core, which would otherwise be put down to a busy machine."""
    describes: bool = False
    """Whether its finding is told what its line was seen to do, and given the cure from the table of remedies."""
    needs_timers: bool = True
    """Whether its evidence quotes counts or times a step, which `attach` may not have. A share then stands for it."""
    settings: Collection[str] = ()
    """The settings whose change only `explain` may blame, however much of the gap it leaves."""
