"""What is gathered of each line, and the form in which it is written."""

from __future__ import annotations

from collections import defaultdict
from math import prod
from typing import Any

from ..stacks import RawStack
from .events import Parts
from .values import Value

_MOST_CALLEES = 4


class Looks:
    """Some runs of a line or a callee, in each of which the values were looked at."""

    def __init__(self) -> None:
        self.count = 0
        self.inputs: list[int | None] = []
        self.results: list[int | None] = []
        self.given: list[Value] = []
        self.gives: list[Value] = []
        self.given_text = False

    def as_record(self) -> dict[str, Any]:
        # The inspection may end during the last run. Of two runs, that leaves one result and nothing to compare.
        fewest = self.count - 1 if self.count > 2 else max(1, self.count)

        def distinct(checksums: list[int | None]) -> int | None:
            """A comprehension gives its result in only the last of its runs."""
            return None if len(checksums) < fewest or None in checksums else len(set(checksums))

        counts = {"looks": self.count, "inputs": distinct(self.inputs), "results": distinct(self.results)}
        return {**counts, "given": self.given, "gives": self.gives, "text": self.given_text} if self.count else {}


class Callee:
    def __init__(self, builds: bool) -> None:
        self.builds = builds
        self.calls = self.nanoseconds = 0
        self.values = 0
        """In the objects that it was a method of, over its looks."""
        self.looks = Looks()

    def as_record(self) -> dict[str, Any]:
        seconds = round(self.nanoseconds / 1e9, 7)
        values = round(self.values * self.calls / max(1, self.looks.count))
        return {
            "builds": self.builds,
            "calls": self.calls,
            "seconds": seconds,
            "values": values,
            **self.looks.as_record(),
        }


class Operator:
    """The outermost operators of one name, or the backward pass's nodes of one name."""

    def __init__(self) -> None:
        self.calls = self.values = self.moved = self.flops = 0
        self.seconds = self.moving_s = self.product_s = self.longest_s = 0.0
        self.shapes: list[list[int]] = []
        self.shapes_differ = self.sparse = False
        self.largest: list[int] = []
        self.inside: dict[str, float] = defaultdict(float)
        self.last_short: Parts | None = None

    def add(self, parts: Parts, seconds: float) -> None:
        self.calls += 1
        self.seconds += seconds
        self.values += prod(parts.largest)
        self.flops += parts.flops
        self.moved += parts.moved
        self.sparse |= parts.has_sparse_product
        self.product_s += parts.in_products * seconds
        self.moving_s += parts.in_moves * seconds
        self.largest = max(parts.largest, self.largest, key=prod)
        for name, share in parts.kernels.items():
            self.inside[name] += share * seconds

    def note_shapes(self, shapes: list[list[int]], seconds: float) -> None:
        self.shapes_differ |= bool(self.shapes) and shapes != self.shapes
        if seconds > self.longest_s:
            self.longest_s, self.shapes = seconds, shapes

    def as_record(self) -> dict[str, Any]:
        names = ("calls", "values", "moved", "flops", "shapes", "shapes_differ", "sparse", "largest")
        counts = {name: getattr(self, name) for name in names}
        times = {name: round(getattr(self, name), 7) for name in ("seconds", "moving_s", "product_s")}
        return {**counts, **times, "kernel": max(self.inside, key=self.inside.__getitem__, default="")}


class Site:
    """A statement, as reached through one path of statements."""

    def __init__(self, parent: Site | None, stack: RawStack, line: int, last_line: int, user: bool) -> None:
        self.parent, self.stack, self.line, self.last_line, self.user = parent, stack, line, last_line, user
        self.number = self.timed_as = 0
        """Its own place among the sites, and that of the one which is given its time on a GPU."""
        self.runs = [0, 0]
        """In each of the two turns."""
        self.entries = [0]
        """How often its function was called by this path. The sites of one call share the list."""
        self.nanoseconds = 0
        self.trains = False
        self.callees: dict[str, Callee] = {}
        self.uses: set[str] = set()
        self.looks = Looks()
        self.sizes: dict[str, list[Value]] = {}
        """Each array or container that it reads, at each look."""
        self.operators: dict[tuple[str, bool], Operator] = {}
        self.facts: dict[str, Any] = {}

    def add_fact(self, name: str, amount: float) -> None:
        self.facts[name] = self.facts.get(name, 0) + amount

    def callee(self, name: str, builds: bool) -> Callee:
        """Count a call of it."""
        callee = self.callees.get(name) or self.callees.setdefault(name, Callee(builds))
        callee.calls += 1
        return callee

    def operator(self, name: str, backward: bool) -> Operator:
        return self.operators.get((name, backward)) or self.operators.setdefault((name, backward), Operator())

    @property
    def seconds(self) -> float:
        """Its own, with its part of the backward pass."""
        return self.nanoseconds / 1e9 + sum(one.seconds for (_, backward), one in self.operators.items() if backward)

    def as_record(self) -> dict[str, Any]:
        callees = sorted(self.callees.items(), key=lambda item: -item[1].nanoseconds)[:_MOST_CALLEES]
        grown = [[seen[0], seen[-1]] for seen in self.sizes.values() if _grows(seen)]
        record = {
            "lines": [self.line, self.last_line],
            "number": self.number,
            "runs": self.runs,
            "entries": self.entries[0],
            "seconds": round(self.nanoseconds / 1e9, 7),
            "trains": self.trains,
            "operators": [
                {"name": name, "backward": backward, **one.as_record()}
                for (name, backward), one in sorted(self.operators.items(), key=lambda item: -item[1].seconds)
            ],
            "callees": [{"name": name, **one.as_record()} for name, one in callees],
            "uses": sorted(self.uses),
            "grown": grown,
            **self.looks.as_record(),
            **self.facts,
        }
        return {name: value for name, value in record.items() if value}


def _grows(seen: list[Value]) -> bool:
    """Whether one dimension alone has changed, and has never shrunk."""
    shapes = [value.shape or [] for value in seen]
    if len(shapes) < 2 or len(set(map(len, shapes))) > 1:
        return False
    changing = [sizes for sizes in zip(*shapes) if len(set(sizes)) > 1]
    return len(changing) == 1 and list(changing[0]) == sorted(changing[0])
