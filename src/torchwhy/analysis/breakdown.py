"""Split the gap between two runs into parts that add up to it: by phase, then callback, function and line."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..model import PHASES, Frame, Location, Part, Run, Span, Steady, Timing, Window
from ..model.code import Code
from ..model.run import EVALUATION_PHASES
from ..probe.schema import Observation, Scope, SpanName
from . import warmup
from .ledger import Slice, grouped, hottest_line, ledger, seconds

# A plain loop calls these from a line of its own, and a Trainer from none. It is the same work, so neither owns it.
_MACHINERY = re.compile(r"torch/(_tensor|autograd/|optim/|_compile|utils/data/dataloader)|(pytorch_)?lightning|tqdm/")
_MACHINERY_PHASES = ("data", "transfer", "backward", "optimizer")
_REST = "outside your code"
_HITS_TO_MISS_NOTHING = 20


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
        return warmup.split(self.run).steady

    @cached_property
    def in_step(self) -> list[Slice]:
        return [piece for piece in self.slices if is_in_step(piece)]

    @cached_property
    def phases_seen(self) -> set[str]:
        """A plain loop's line may have a phase, and be too quick to be sampled."""
        is_sampled = sum(piece.hits for piece in self.in_step) >= _HITS_TO_MISS_NOTHING
        roles = self.run.observations.get(Observation.LINE_ROLES, ()) if is_sampled else ()
        return {*self.run.phases, *(role for *_, role in roles)}

    def per_step(self, slices: Sequence[Slice]) -> float:
        return seconds(filter(is_in_step, slices)) / self.steady.steps

    def in_phase(self, phase: str) -> list[Slice]:
        return [piece for piece in self.in_step if piece.span.phase == phase]

    def phase_s(self, phase: str) -> float | None:
        """None where the run never showed the phase. A run that saved only at its end is known to spend none."""
        pieces = self.in_phase(phase)
        # Another profiler's table may just have lost the row.
        if phase not in self.phases_seen or (self.run.imported and not pieces):
            return None
        return self.per_step(pieces)


def is_in_step(piece: Slice) -> bool:
    return piece.period == "steady" and piece.span.scope == Scope.STEP


def owner(piece: Slice) -> Frame | None:
    called = piece.called_frames
    if called and piece.span.phase in _MACHINERY_PHASES and _MACHINERY.match(called[0].module):
        return None
    return piece.own_frame


def by_phase(base: Side, new: Side) -> dict[str, Part]:
    phases = {}
    for phase in PHASES:
        gap = _Gap(base, new, base.in_phase(phase), new.in_phase(phase))
        if gap.before or gap.after:
            parts = _by_callback(gap)
            if base.run.imported or new.run.imported:  # It has no stacks, and may not list every callback.
                in_both = [part for part in parts if part.kind == "callback" and part.base_s and part.new_s]
                parts = [replace(part, parts=()) for part in in_both]
            phases[phase] = _as_recorded(Part(phase, base.phase_s(phase), new.phase_s(phase), "phase", tuple(parts)))
    return phases


def _as_recorded(whole: Part) -> Part:
    """Below a phase that a side did not record, that side's times are unknown too."""
    parts = list(whole.parts)
    if whole.base_s is None:
        parts = [replace(part, base_s=None) for part in parts]
    if whole.new_s is None:
        parts = [replace(part, new_s=None) for part in parts]
    return replace(whole, parts=tuple(map(_as_recorded, parts)))


class _Gap(NamedTuple):
    """The slices that one thing, such as a phase or a line, has in BASE and in NEW."""

    base: Side
    new: Side
    before: list[Slice]
    after: list[Slice]

    def split(self, key: Callable[[Side, Slice], str]) -> Iterator[tuple[str, "_Gap"]]:
        before = grouped(self.before, lambda piece: key(self.base, piece))
        after = grouped(self.after, lambda piece: key(self.new, piece))
        for name in {**after, **before}:
            yield name, self._replace(before=before.get(name, []), after=after.get(name, []))

    def as_part(self, name: str, kind: str, parts: Sequence[Part] = (), location: Location | None = None) -> Part:
        return Part(name, self.base.per_step(self.before), self.new.per_step(self.after), kind, tuple(parts), location)


def _by_callback(phase: _Gap) -> list[Part]:
    renamed = _renamed_functions(phase)
    parts = []
    for name, gap in phase.split(lambda _, piece: piece.span.callback or ""):
        functions = _by_function(gap, renamed)
        parts += [gap.as_part(name, "callback", functions)] if name else functions
    return largest_first(parts)


def _by_function(whole: _Gap, renamed: Mapping[str, str]) -> list[Part]:
    def function(side: Side, piece: Slice) -> str:
        frame = owner(piece)
        name = _REST if frame is None else side.code.function_at(frame)
        return renamed.get(name, name) if side is whole.base else name

    return largest_first(
        gap.as_part(name, "rest") if name == _REST else gap.as_part(name, "function", _by_line(gap))
        for name, gap in whole.split(function)
    )


def _by_line(function: _Gap) -> list[Part]:
    parts = []
    for _, gap in function.split(lambda side, piece: side.code.line_key(piece.stack[piece.own_depth or 0])):
        code = gap.new.code if gap.after else gap.base.code
        location = code.locate(hottest_line(gap.after or gap.before))
        assert location is not None
        parts.append(gap.as_part(location.source or f"{location.file}:{location.line}", "line", location=location))
    return largest_first(parts)


def largest_first(parts: Iterable[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: -abs(part.gap_s or 0.0))


def _lines_by_function(side: Side, slices: Sequence[Slice]) -> dict[str, set[str]]:
    lines: dict[str, set[str]] = defaultdict(set)
    for frame in {frame for piece in slices if (frame := owner(piece))}:
        lines[side.code.function_at(frame)].add(side.code.line_key(frame))
    return lines


def _renamed_functions(gap: _Gap) -> dict[str, str]:
    """A function that only BASE ran is the same as one that only NEW ran, if they share the most lines."""
    before, after = _lines_by_function(gap.base, gap.before), _lines_by_function(gap.new, gap.after)
    renamed = {}
    for name in before.keys() - after.keys():
        shared = {other: len(before[name] & after[other]) for other in sorted(after.keys() - before.keys())}
        if any(shared.values()):
            renamed[name] = max(shared, key=shared.__getitem__)
    return renamed


def apart(base: Side, new: Side) -> list[Part]:
    """The costs that do not recur with each step, each in the unit that it does recur in."""
    before, after = dict(_costs_apart(base)), dict(_costs_apart(new))
    return [Part(name, before.get(name), after.get(name), "apart") for name in {**before, **after}]


def _costs_apart(side: Side) -> Iterator[tuple[str, float]]:
    run = side.run
    timings = [item for window in run.windows for item in window.spans.items()]
    if not run.imported:
        if "startup" in run.phases:
            warm_up_s = sum(window.seconds("step") for window in warmup.split(run).warm_up)
            slow_start_s = max(0.0, warm_up_s - side.steady.warmup_steps * side.steady.step_s)
            yield "start-up and warm-up", sum(window.seconds("startup") for window in run.windows) + slow_start_s
        yield from _costs_of_a_pass(timings)
    elif evaluation_s := sum(window.seconds("evaluation") for window in side.windows):
        yield "validation, for each training step", evaluation_s / side.steady.steps
    epochs = run.epochs
    between_epochs = [timing.seconds for span, timing in timings if span.scope == Scope.EPOCH]
    if epochs and (between_epochs or not run.imported):
        yield "between epochs, each", sum(between_epochs) / epochs


def _costs_of_a_pass(timings: Iterable[tuple[Span, Timing]]) -> Iterator[tuple[str, float]]:
    """A pass of evaluation is the outermost span of that scope, with all those inside it."""
    passes: Counter[str] = Counter()
    total: dict[str, float] = defaultdict(float)
    for span, timing in timings:
        around = [outer for outer in span.path() if outer.scope == Scope.EVALUATION]
        if span.scope == Scope.EVALUATION and around[-1].name != SpanName.SANITY_CHECK:
            passes[around[-1].phase] += timing.calls if span is around[-1] else 0
            total[around[-1].phase] += timing.seconds
    return ((f"{phase}, each pass", total[phase] / passes[phase]) for phase in EVALUATION_PHASES if passes[phase])
