"""Keep the facts of a run, and write each change of one with its step."""

from __future__ import annotations

from typing import Any

from .loop import Loop
from .passive import MISSING
from .writer import Writer

# A fact may change in every step, as where two loaders take turns. The file would then grow with the steps.
_MOST_CHANGES_IN_A_WINDOW = 8
_MOST_VALUES_COUNTED = 32


class _Tally:
    """The steps for which each value of a fact has held. It has lists, since a value may be no key."""

    def __init__(self, step: int) -> None:
        self.first_step = self._counted_to = step
        self._values: list[Any] = []
        self._steps: list[int] = []

    def count(self, value: Any, until_step: int) -> None:
        steps, self._counted_to = until_step - self._counted_to, until_step
        if value in self._values:
            self._steps[self._values.index(value)] += steps
            return
        if len(self._values) == _MOST_VALUES_COUNTED:
            least = self._steps.index(min(self._steps))
            del self._values[least], self._steps[least]
        self._steps.append(steps)
        self._values.append(value)

    def longest_held(self) -> Any:
        return max(zip(self._steps, self._values), key=lambda pair: pair[0])[1]


class FactLog:
    def __init__(self, loop: Loop, writer: Writer) -> None:
        self._loop, self._writer = loop, writer
        self._values: dict[tuple[str, str], Any] = {}
        self._changes: dict[tuple[str, str], int] = {}
        self._unwritten: dict[tuple[str, str], _Tally] = {}

    def get(self, section: str, name: str) -> Any:
        return self._values.get((section, name))

    def note(self, section: str, values: dict[str, Any]) -> None:
        step, to_write = self._loop.steps, {}
        for name, value in values.items():
            key = (section, name)
            before = self._values.get(key, MISSING)
            if before == value:
                continue
            self._values[key] = value
            changes = self._changes[key] = self._changes.get(key, 0) + 1
            if tally := self._unwritten.get(key):
                tally.count(before, step)
            elif changes > _MOST_CHANGES_IN_A_WINDOW:
                self._unwritten[key] = _Tally(step)
            else:
                to_write[name] = value
        if to_write:
            self._writer.add(section, step=step, values=to_write)

    def end_window(self) -> None:
        """A reader wants the value that held for most steps, so that one stands for the changes left out."""
        unwritten, self._unwritten, self._changes = self._unwritten, {}, {}
        for (section, name), tally in unwritten.items():
            step, last = self._loop.steps, self.get(section, name)
            tally.count(last, step)
            usual = tally.longest_held()
            self._writer.add(section, step=tally.first_step, values={name: usual})
            if last != usual:
                self._writer.add(section, step=step, values={name: last})
