"""Look up what an inspection saw of a line, with the libraries' lines beneath it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ..model import Frame, Location, Run
from ..model.inspection import Callee, Inspection, Line, Looks, Operator, Value
from ..probe.schema import Inspected

_ALIKE = 1.4
_IN_ORDER = (Inspected.WORKER, Inspected.STEPS, Inspected.START_UP)

Callers = tuple["LineWork", ...] | None


class LineWork:
    """One statement, by all the paths that reach it but those from the callers in `left_out`."""

    def __init__(
        self, inside: "Inside", inspection: Inspection, own: Sequence[Line], left_out: Collection[Callers] = ()
    ) -> None:
        self._inside, self.inspection, self.own, self.left_out = inside, inspection, own, left_out
        self.main = max(own, key=lambda line: line.seconds + line.backward_s)
        self.frame = self.main.frame

    @cached_property
    def places(self) -> list[tuple[str, int]]:
        last = max(line.last_line for line in self.own)
        return [(self.frame.file, line) for line in range(self.frame.line, last + 1)]

    def callers_in(self, stack: Sequence[Frame]) -> Callers:
        """The statements by which a stack comes to this one, if it does."""
        depth = next((at for at, frame in enumerate(stack) if (frame.file, frame.line) in self.places), None)
        return None if depth is None else tuple(filter(None, map(self._inside.at, stack[:depth])))

    @cached_property
    def paths(self) -> dict[Callers, "LineWork"]:
        """This statement as each chain of callers has it. A layer's line can do quite different work for each."""
        found: dict[Callers, list[Line]] = defaultdict(list)
        for line in self.own:
            found[self.callers_in(line.stack)].append(line)
        return {callers: LineWork(self._inside, self.inspection, lines) for callers, lines in found.items()}

    def without(self, callers: Collection[Callers]) -> "LineWork | None":
        """None if it has no others."""
        if not callers:
            return self
        own = [line for line in self.own if self.callers_in(line.stack) not in callers]
        return LineWork(self._inside, self.inspection, own, {*self.left_out, *callers}) if own else None

    def unless(self, is_sound: Callable[["LineWork"], object]) -> "LineWork | None":
        """Without the callers for which it is sound, so that their time is not taken for another's waste."""
        return self.without({callers for callers, path in self.paths.items() if is_sound(path)})

    @property
    def runs(self) -> float:
        """A comprehension is a function of its own on the same line, whose runs are the ones that count."""
        by_function: dict[str, float] = defaultdict(float)
        for line in self.own:
            by_function[line.frame.function] += line.runs
        return max(by_function.values())

    @property
    def statement_runs(self) -> float:
        return sum(line.runs for line in self.own if line.frame.function == self.own[0].frame.function)

    @property
    def regular(self) -> bool:
        return self.inspection.whole and self.main.regular and self.inspection.of != Inspected.START_UP

    @cached_property
    def lines(self) -> list[Line]:
        """With the libraries' lines that it calls, down to the next of the user's."""
        return self._inside.beneath(self.own, lambda line: not line.frame.user)

    @cached_property
    def all_lines(self) -> list[Line]:
        return self._inside.beneath(self.own, lambda line: True)

    @property
    def holds_a_step(self) -> bool:
        return any(line.trains for line in self.all_lines)

    @cached_property
    def seconds(self) -> float:
        return sum(line.seconds + line.backward_s for line in self.lines)

    @cached_property
    def all_seconds(self) -> float:
        return sum(line.seconds + line.backward_s for line in self.all_lines)

    @cached_property
    def operators(self) -> list[Operator]:
        return merged(one for line in self.lines for one in line.operators)

    @cached_property
    def callees(self) -> list[Callee]:
        return sorted((one for line in self.own for one in line.callees), key=lambda one: -one.seconds)

    @cached_property
    def uses(self) -> set[str]:
        return {name for line in self.own for name in line.uses}

    @cached_property
    def looks(self) -> Looks:
        """Those of the statement, and not of a comprehension inside it."""
        outer = [line for line in self.own if line.looks.times and line.frame.function[-1:] != ">"]
        return max(outer or self.own, key=lambda line: (bool(line.looks.times), line.seconds + line.backward_s)).looks

    @cached_property
    def given(self) -> list[Value]:
        """What it reads, largest first."""
        return sorted({value for line in self.own for value in line.looks.given}, key=lambda one: (-one.size, one.name))

    @property
    def dtype(self) -> str:
        """Empty where the line has several kinds of float, since the operators' own are not known."""
        arrays = (value.dtype for value in (*self.looks.gives, *self.given) if value.is_array)
        found = list(filter(None, (*(line.dtype for line in self.lines), *arrays)))
        floats = {one for one in found if "float" in one or "complex" in one}
        return next(iter(floats or found), "") if len(floats) < 2 else ""


def merged(operators: Iterable[Operator]) -> list[Operator]:
    """One for each name, longest first."""
    found: dict[tuple[str, bool], Operator] = {}
    for one in sorted(operators, key=lambda one: -one.seconds):
        if (first := found.setdefault((one.name, one.backward), one)) is not one:
            names = ("calls", "seconds", "values", "flops", "product_s", "moved", "moving_s")
            sums = {name: getattr(first, name) + getattr(one, name) for name in names}
            differ = first.shapes_differ or one.shapes_differ or first.shapes != one.shapes
            sparse = first.sparse or one.sparse
            found[one.name, one.backward] = first._replace(**sums, shapes_differ=differ, sparse=sparse)
    return sorted(found.values(), key=lambda one: -one.seconds)


class Inside:
    def __init__(self, run: Run) -> None:
        self.steps = next((one for one in run.inspections if one.of == Inspected.STEPS), None)
        self._children: dict[Line, list[Line]] = defaultdict(list)
        self._works: list[LineWork] = []
        for inspection in run.inspections:
            by_place: dict[tuple[str, int], list[Line]] = defaultdict(list)
            for line in inspection.lines:
                by_place[line.frame.file, line.frame.line].append(line)
                if line.parent is not None:
                    self._children[inspection.lines[line.parent]].append(line)
            # A lambda may be on the line of a call that was under way all along, and so did not run.
            ran = ([line for line in lines if line.runs] or lines for lines in by_place.values())
            self._works += [LineWork(self, inspection, lines) for lines in ran]
        self._at = {(work.inspection.of, *place): work for work in self._works if work.runs for place in work.places}

    def beneath(self, lines: Sequence[Line], wanted: Callable[[Line], bool]) -> list[Line]:
        found, seen = list(lines), set(lines)
        for line in found:
            children = [child for child in self._children.get(line, ()) if child not in seen and wanted(child)]
            found += children
            seen.update(children)
        return found

    def at(self, place: Frame | Location | None, start_up: bool = False) -> LineWork | None:
        kinds = (Inspected.START_UP,) if start_up else _IN_ORDER
        found = (self._at.get((of, place.file, place.line)) for of in kinds) if place else ()
        return next(filter(None, found), None)

    def _counts_most(self, work: LineWork) -> bool:
        """A line that ran before training is known by that only if it was seen nowhere else."""
        return work.inspection.of != Inspected.START_UP or self.at(work.frame) is work

    def users_lines(self) -> Iterator[LineWork]:
        """Those that do not hold a step, each before those that it calls."""
        for work in sorted(self._works, key=lambda work: len(work.main.stack)):
            if work.frame.user and work.runs and self._counts_most(work) and not work.holds_a_step:
                yield work


def with_typical_inspections(run: Run) -> Run:
    """The inspected steps are of one stage, and say nothing of a run whose other stages are unlike it."""
    stage = next((window.stage for window in run.windows if window.inspected), 0)
    step_s = run.stages[stage].step_s if 1 < len(run.stages) > stage else None
    if len(run.stages) < 2 or (step_s and run.steady and 1 / _ALIKE < step_s / (run.steady.step_s or 1.0) < _ALIKE):
        return run
    return replace(run, inspections=tuple(one for one in run.inspections if one.of != Inspected.STEPS))
