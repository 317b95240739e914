"""Keep the facts of a run, and write each change of one with its step."""

from __future__ import annotations

from typing import Any

from .loop import Loop
from .passive import MISSING
from .writer import Writer

# A fact may change in every step, as where two loaders take turns. The file would then grow with the steps.
_MOST_CHANGES_IN_A_WINDOW = 8


class _Majority:
    """Finds the value that holds for over half of the steps, if one does, by Boyer and Moore's vote."""

    def __init__(self, step: int, value: Any) -> None:
        self.first_step = self._counted_to = step
        self.value, self._lead = value, 0

    def count(self, value: Any, until_step: int) -> None:
        steps, self._counted_to = until_step - self._counted_to, until_step
        self._lead += steps if value == self.value else -steps
        if self._lead < 0:
            self.value, self._lead = value, -self._lead


class FactLog:
    def __init__(self, loop: Loop, writer: Writer) -> None:
        self._loop, self._writer = loop, writer
        self._values: dict[tuple[str, str], Any] = {}
        self._changes: dict[tuple[str, str], int] = {}
        self._unwritten: dict[tuple[str, str], _Majority] = {}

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
            if majority := self._unwritten.get(key):
                majority.count(before, step)
            elif changes > _MOST_CHANGES_IN_A_WINDOW:
                self._unwritten[key] = _Majority(step, value)
            else:
                to_write[name] = value
        if to_write:
            self._writer.add(section, step=step, values=to_write)

    def end_window(self) -> None:
        """A reader wants the value that held for most steps, so that one stands for the changes left out."""
        unwritten, self._unwritten, self._changes = self._unwritten, {}, {}
        for (section, name), majority in unwritten.items():
            step, value = self._loop.steps, self.get(section, name)
            majority.count(value, step)
            self._writer.add(section, step=majority.first_step, values={name: majority.value})
            if value != majority.value:
                self._writer.add(section, step=step, values={name: value})
