"""What one process recorded, as it is read from its file."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...model import Location, Row, SlowStep, Tensors, Timing, Window
from ...model.inspection import Inspection
from ...model.memory import Census, Held, Reading
from ...probe.schema import Counter, Family, Section, Work


class LastSeen(NamedTuple):
    span: str
    phase: str
    for_s: float
    location: Location | None


class StageMark(NamedTuple):
    step: int
    kind: str
    optimizers: tuple[str, ...]
    parameters: int | None


@dataclass
class Process:
    folder: Path
    pid: int = 0
    host: str = ""
    parent: int | None = None
    last_seen: LastSeen | None = None
    failed_at: Location | None = None
    started: float = 0.0
    ended: float | None = None
    end_reason: str | None = None
    windows: list[Window] = field(default_factory=list)
    facts: dict[str, dict[str, list[tuple[int, Any]]]] = field(default_factory=dict)
    batches: list[tuple[int, Tensors]] = field(default_factory=list)
    stages: list[StageMark] = field(default_factory=list)
    model_starts: list[int] = field(default_factory=list)
    slowest: list[SlowStep] = field(default_factory=list)
    stopwatches: list[tuple[int, str, Timing]] = field(default_factory=list)
    operators: list[tuple[int, Row]] = field(default_factory=list)
    inspections: list[tuple[int, Inspection]] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    censuses: list[Census] = field(default_factory=list)
    long_lists: tuple[Held, ...] = ()
    memory: list[Reading] = field(default_factory=list)
    attached: bool = False

    @property
    def steps(self) -> int:
        return sum(window.steps for window in self.windows)

    @property
    def place(self) -> tuple[int, int]:
        """Its rank, and the world size."""
        return int(self.latest(Section.WORK, Work.RANK, 0)), int(self.latest(Section.WORK, Work.WORLD_SIZE, 1))

    def other_steps(self, windows: int) -> int:
        """The steps of threads that were not followed, by the end of so many windows."""
        return int(max((one.counters.get(Counter.OTHER_STEPS, 0) for one in self.windows[:windows]), default=0))

    def latest(self, kind: str, name: str, default: Any) -> Any:
        changes = self.facts.get(kind, {}).get(name)
        return changes[-1][1] if changes else default

    def prevailing(self, kind: str, steps: range) -> dict[str, Any]:
        """For each of the `settings`, `work` or `origins`, the value that held for most of these steps."""
        prevailing = {}
        for name, changes in self.facts.get(kind, {}).items():
            starts, values = zip(*changes, strict=True)
            # By the index at which a value first comes, since a list is no key.
            held: collections.Counter[int] = collections.Counter()
            for start, end, value in zip(starts, [*starts[1:], steps.stop], values, strict=True):
                if start <= steps.stop:
                    held[values.index(value)] += max(0, min(end, steps.stop) - max(start, steps.start))
            if name.startswith(Family.SUBNORMAL) and held.total():  # A share that creeps up holds no value for long.
                prevailing[name] = sum(values[index] * times for index, times in held.items()) / held.total()
            elif held:
                prevailing[name] = values[max(held, key=lambda index: (held[index], index))]
        return prevailing


def last_windows(windows: Sequence[Window], seconds: float) -> range:
    """The fewest that cover so long."""
    start = len(windows)
    while start and seconds > 0:
        start -= 1
        seconds -= windows[start].seconds()
    return range(start, len(windows))
