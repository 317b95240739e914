"""Split the gap between two runs into parts that add up to it: by phase, then callback, function and line."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..model import PHASES, Frame, Part, Run, Steady, Window
from ..model.run import EVALUATION_PHASES
from . import warmup
from .code import Code
from .ledger import Slice, grouped, hottest_line, ledger, seconds

# A plain loop calls these from a line of its own, and a Trainer from none. It is the same work, so neither owns it.
_MACHINERY = re.compile(r"torch/(_tensor|autograd/|optim/|_compile|utils/data/dataloader)|(pytorch_)?lightning|tqdm/")
_MACHINERY_PHASES = ("data", "transfer", "backward", "optimizer")
REST = "outside your code"


@dataclass(frozen=True)
class Side:
    run: Run
    steady: Steady

    @cached_property
    def code(self) -> Code:
        return Code(self.run.code)

    @cached_property
    def slices(self) -> list[Slice]:
        return ledger(self.run)

    @cached_property
    def windows(self) -> list[Window]:
        return warmup.split(self.run)[1]

    @cached_property
    def in_step(self) -> list[Slice]:
        return [piece for piece in self.slices if is_in_step(piece)]

    def per_step(self, slices: Sequence[Slice]) -> float:
        return seconds(filter(is_in_step, slices)) / self.steady.steps

    def phase_s(self, phase: str) -> float | None:
        """None where the run never showed the phase. A run that saved only at its end is known to spend none."""
        pieces = [piece for piece in self.in_step if piece.span.phase == phase]
        # Another profiler's table may just have lost the row.
        if phase not in self.run.phases or (self.run.imported and not pieces):
            return None
        return self.per_step(pieces)


def is_in_step(piece: Slice) -> bool:
    return piece.period == "steady" and piece.span.scope == "step"


def owner(piece: Slice) -> Frame | None:
    called = piece.called_frames
    if called and piece.span.phase in _MACHINERY_PHASES and _MACHINERY.match(called[0].module):
        return None
    return piece.own_frame


def by_phase(base: Side, new: Side) -> dict[str, Part]:
    phases = {}
    for phase in PHASES:
        ours, theirs = ([piece for piece in side.in_step if piece.span.phase == phase] for side in (base, new))
        if ours or theirs:
            times = base.phase_s(phase), new.phase_s(phase)
            parts = _Splitter(base, new, ours, theirs).parts()
            if base.run.imported or new.run.imported:  # It has no stacks, and may not list every callback.
                parts = [
                    replace(part, parts=()) for part in parts if part.kind == "callback" and part.base_s and part.new_s
                ]
            phases[phase] = Part(phase, *times, "phase", tuple(_as_recorded(parts, times)))
    return phases


def _as_recorded(parts: Sequence[Part], times: tuple[float | None, float | None]) -> Iterator[Part]:
    """Below a phase that a side did not record, that side's times are unknown too."""
    for part in parts:
        base_s, new_s = (
            None if whole is None else own for whole, own in zip(times, (part.base_s, part.new_s), strict=True)
        )
        yield Part(part.name, base_s, new_s, part.kind, tuple(_as_recorded(part.parts, times)), part.location)


class _Splitter:
    def __init__(self, base: Side, new: Side, ours: list[Slice], theirs: list[Slice]) -> None:
        self._base, self._new = base, new
        self._ours, self._theirs = ours, theirs
        self._renamed = _renamed_functions(_lines_by_function(base, ours), _lines_by_function(new, theirs))

    def parts(self) -> list[Part]:
        parts = []
        for name, ours, theirs in self._paired(self._ours, self._theirs, lambda _, piece: piece.span.callback or ""):
            functions = self._functions(ours, theirs)
            parts += [self._part(name, "callback", ours, theirs, functions)] if name else functions
        return _largest_first(parts)

    def _functions(self, ours: list[Slice], theirs: list[Slice]) -> list[Part]:
        def function(side: Side, piece: Slice) -> str:
            frame = owner(piece)
            name = REST if frame is None else side.code.function_at(frame)
            return self._renamed.get(name, name) if side is self._base else name

        parts = []
        for name, before, after in self._paired(ours, theirs, function):
            kind, lines = ("rest", []) if name == REST else ("function", self._lines(before, after))
            parts.append(self._part(name, kind, before, after, lines))
        return _largest_first(parts)

    def _lines(self, ours: list[Slice], theirs: list[Slice]) -> list[Part]:
        parts = []
        for _, before, after in self._paired(
            ours, theirs, lambda side, piece: side.code.line_key(piece.stack[piece.own_depth or 0])
        ):
            side, pieces = (self._new, after) if after else (self._base, before)
            location = side.code.locate(hottest_line(pieces))
            assert location is not None
            name = location.source or f"{location.file}:{location.line}"
            parts.append(Part(name, self._base.per_step(before), self._new.per_step(after), "line", (), location))
        return _largest_first(parts)

    def _paired(
        self, ours: list[Slice], theirs: list[Slice], key: Callable[[Side, Slice], str]
    ) -> list[tuple[str, list[Slice], list[Slice]]]:
        before = grouped(ours, lambda piece: key(self._base, piece))
        after = grouped(theirs, lambda piece: key(self._new, piece))
        return [(name, before.get(name, []), after.get(name, [])) for name in {**after, **before}]

    def _part(self, name: str, kind: str, ours: list[Slice], theirs: list[Slice], parts: list[Part]) -> Part:
        return Part(name, self._base.per_step(ours), self._new.per_step(theirs), kind, tuple(parts))


def _largest_first(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: -abs(part.gap_s or 0.0))


def _lines_by_function(side: Side, slices: Sequence[Slice]) -> dict[str, set[str]]:
    lines: dict[str, set[str]] = defaultdict(set)
    for frame in {frame for piece in slices if (frame := owner(piece))}:
        lines[side.code.function_at(frame)].add(side.code.line_key(frame))
    return lines


def _renamed_functions(before: dict[str, set[str]], after: dict[str, set[str]]) -> dict[str, str]:
    """A function that only BASE ran is the same as one that only NEW ran, if they share the most lines."""
    renamed = {}
    for name in before.keys() - after.keys():
        shared = {other: len(before[name] & after[other]) for other in sorted(after.keys() - before.keys())}
        if any(shared.values()):
            renamed[name] = max(shared, key=shared.__getitem__)
    return renamed


def apart(base: Side, new: Side) -> list[Part]:
    """The costs that do not recur with each step, each in the unit that it does recur in."""
    ours, theirs = _apart(base), _apart(new)
    return [Part(name, ours.get(name), theirs.get(name), "apart") for name in {**ours, **theirs}]


def _apart(side: Side) -> dict[str, float]:
    run, steady = side.run, side.steady
    costs = {}
    if "startup" in run.phases and not run.imported:
        slow_start = max(
            0.0, sum(w.seconds("step") for w in warmup.split(run)[0]) - steady.warmup_steps * steady.step_s
        )
        costs["start-up and warm-up"] = sum(window.seconds("startup") for window in run.windows) + slow_start
    spans = [(span, timing) for window in run.windows for span, timing in window.spans.items()]
    if run.imported and (evaluation_s := sum(window.seconds("evaluation") for window in side.windows)):
        costs["validation, for each training step"] = evaluation_s / steady.steps
    for phase in () if run.imported else EVALUATION_PHASES:
        passes, total = 0, 0.0
        for span, timing in spans:
            outermost = next((s for s in reversed(list(span.path())) if s.scope == "evaluation"), None)
            if (
                span.scope == "evaluation"
                and outermost
                and outermost.phase == phase
                and outermost.name != "sanity check"
            ):
                passes += timing.calls * (span is outermost)
                total += timing.seconds
        if passes:
            costs[f"{phase}, each pass"] = total / passes
    epochs = sum(window.epochs for window in run.windows)
    if epochs and (not run.imported or any(span.scope == "epoch" for span, _ in spans)):
        costs["between epochs, each"] = sum(timing.seconds for span, timing in spans if span.scope == "epoch") / epochs
    return costs
