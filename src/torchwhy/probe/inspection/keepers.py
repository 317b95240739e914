"""While memory grows, take a census now and then, and record what has grown since the last."""

from __future__ import annotations

from typing import Any, Iterable, Tuple

from ..code import CodeIndex
from ..writer import Writer
from .census import Census, Held, Holder

Roots = Iterable[Tuple[Holder, Any]]

_LEAST_GROWTH_BYTES = 16e6
_FEWEST_RISES = 3
_MOST_RECORDED = 12
_LONG_LIST = 10_000


class Keepers:
    def __init__(self, writer: Writer, code: CodeIndex) -> None:
        self._writer, self._code = writer, code
        self._first: float | None = None
        self._due = self._highest = 0.0
        self._rises = 0
        self._last: tuple[int, float, dict[Holder, int]] | None = None

    def is_due(self, used: float) -> bool:
        """Each census waits for half as much growth again, so that even a long run has few."""
        if self._first is None:
            self._first, self._highest, self._due = used, used, used + _LEAST_GROWTH_BYTES
        self._rises += used > self._highest
        self._highest = max(self._highest, used)
        if used < self._due or self._rises < _FEWEST_RISES:
            return False
        self._rises, self._due = 0, used + max(_LEAST_GROWTH_BYTES, (used - self._first) / 2)
        return True

    def count(self, roots: Roots, step: int, used: float) -> None:
        found = Census(self._code).take(roots)
        last, self._last = self._last, (step, used, {holder: held.length for holder, held in found.items()})
        if last is None:
            return
        grown = [(now, last[2][key]) for key, now in found.items() if now.length > last[2].get(key, now.length)]
        grown.sort(key=lambda pair: (not pair[0].with_graph, (pair[1] - pair[0].length) * pair[0].item_bytes))
        rows = [self._row(now, before) for now, before in grown[:_MOST_RECORDED]]
        self._writer.add("kept", step=step, steps=step - last[0], grown_bytes=max(0, used - last[1]), held=rows)

    def note_long_lists(self, roots: Roots) -> None:
        """A forked worker copies the page of each Python object that it touches."""
        found = Census(self._code).take(roots).values()
        lists = [one for one in found if one.length >= _LONG_LIST and one.item not in ("", "byte")]
        lists.sort(key=lambda one: -one.length * one.item_bytes)
        self._writer.add("lists", held=[self._row(one, 0) for one in lists[:_MOST_RECORDED]])

    def _row(self, held: Held, before: int) -> dict[str, Any]:
        if held.holder.file and self._code.describe(held.holder.file)[2]:
            self._code.keep_source(held.holder.file)
        fields = held._asdict()
        return {**fields.pop("holder")._asdict(), **fields, "before": before}
