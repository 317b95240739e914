import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ...analysis import warmup
from ...analysis.doing import SMALL_OPERATIONS
from ...analysis.inside import Inside, LineWork
from ...analysis.ledger import Slice, grouped, hottest_line, hottest_site, seconds, state_share, steady_part
from ...analysis.trend import per_step, thirds
from ...analysis.waste import growth_in
from ...frameworks import Framework, framework_of
from ...model import Frame, Location, Run, Span, Steady, Window
from ...model.code import Code
from ...model.run import EVALUATION_PHASES, MODEL_PHASES, Key, span_totals
from ...model.units import percent
from ...probe.schema import Phase, Scope
from .syntax import Syntax

_GROWN = 2


@dataclass(frozen=True)
class Evidence:
    """A race pools the steps of several runs, for better timings. Only the slices and their shares are of that pool.

    The run, its windows and every count are one run's own, so that no rule counts an event that it did not have.
    """

    run: Run
    steady: Steady
    steady_windows: Sequence[Window]
    code: Code
    syntax: Syntax
    inside: Inside
    framework: Framework
    _timed: Steady
    _timed_windows: Sequence[Window]
    slices: Sequence[Slice] = ()
    """The training time that no earlier rule has claimed."""
    outside: Sequence[Slice] = ()
    """The time before, between and after training."""
    waits: Sequence[Slice] = ()
    """The unclaimed training time in collectives and readbacks, kept apart so that no caller is blamed for a wait."""

    @classmethod
    def of(cls, run: Run, timed: Steady, code: Code) -> "Evidence":
        own = replace(run, windows=tuple(window for window in run.windows if not window.borrowed))
        steady = warmup.steady_state(own) or timed
        windows, timed_windows = warmup.split(own).steady, warmup.split(run).steady
        syntax, framework = Syntax(code, run.code), framework_of(own, code)
        return cls(own, steady, windows, code, syntax, Inside(run), framework, timed, timed_windows)

    def with_slices(self, slices: Iterable[Slice]) -> "Evidence":
        kinds = grouped(slices, _kind)
        training, outside, waits = (kinds.get(kind, []) for kind in ("training", "outside", "wait"))
        return replace(self, slices=training, outside=outside, waits=waits)

    @property
    def lightning(self) -> bool:
        return self.framework.name == "lightning"

    @property
    def host(self) -> list[Slice]:
        """Where the host was in the steady steps, even while a GPU was at work. These cannot be claimed."""
        return [Slice(*sample, "steady") for sample in self.run.stacks.get("steady", ())]

    def where(self, wanted: Callable[[Slice], object]) -> list[Slice]:
        return [piece for piece in self.slices if wanted(piece)]

    def in_phase(self, *phases: str) -> list[Slice]:
        return self.where(lambda piece: piece.span.phase in phases)

    def in_span(self, *names: str) -> list[Slice]:
        return self.where(lambda piece: piece.span.name in names)

    def under(self, *works: LineWork | None) -> list[Slice]:
        """The time of these lines and of all that they call, forward and backward, but for the callers left out."""
        at = {place: work for work in works if work for place in work.places}

        def is_under(stack: Sequence[Frame]) -> bool:
            reached = filter(None, (at.get((frame.file, frame.line)) for frame in stack))
            return any(not work.left_out or work.callers_in(stack) not in work.left_out for work in reached)

        return [one for one in self._of_lines() if is_under(one.forward_stack)]

    def at_line(self, work: LineWork) -> list[Slice]:
        """Without the time of the user's lines that it calls."""
        innermost = ((piece, piece.at_its_maker().own_frame) for piece in self._of_lines())
        return [piece for piece, frame in innermost if frame and (frame.file, frame.line) in work.places]

    def _of_lines(self) -> list[Slice]:
        """Loggers and saves have rules of their own, which know their options."""
        return self.where(lambda piece: piece.span.phase not in (Phase.LOGGING, Phase.CHECKPOINT))

    def on_host(self, slices: Iterable[Slice]) -> list[Slice]:
        """Without the time that may be a wait for an accelerator, which spins in native code."""
        if self.run.device_phases:  # What the device hid has been taken out already.
            return [piece for piece in slices if piece.state != "device"]
        return [piece for piece in slices if not (self.run.on_accelerator and piece.state in ("native", "unknown"))]

    def arithmetic(self) -> list[Slice]:
        return self.in_phase(*MODEL_PHASES, *(() if self.run.trains else EVALUATION_PHASES))

    def step_s(self, slices: Iterable[Slice]) -> float:
        return self.share(slices) * self._timed.seconds / self._timed.steps

    def share(self, slices: Iterable[Slice]) -> float:
        """Of the steady training time."""
        return seconds(piece for piece in slices if piece.period == "steady") / (self._timed.seconds or 1.0)

    def percent(self, slices: Iterable[Slice]) -> str:
        return percent(self.share(slices))

    def step_s_by_third(self, key: Callable[[Slice], Key | None], stage: int = 0) -> list[dict[Key, float]]:
        """Each group's seconds a step in a stage's early, middle and late steady steps; nothing if they are too few."""
        return [per_step(part, key) for part in thirds([one for one in self._timed_windows if one.stage == stage])]

    def accumulates(self, frame: Frame | None) -> bool:
        """Whether something that the line reads was seen to grow, and its time has grown through the run."""
        work = self.inside.at(frame)
        thirds = self.step_s_by_third(lambda piece: piece.own_frame == frame) if work and growth_in(work) else []
        times = [part.get(True, 0.0) for part in thirds]
        return bool(times) and times == sorted(times) and times[2] >= _GROWN * times[0]

    def scores_by_element(self, line: Sequence[Slice]) -> bool:
        """Whether this line's own time in validation is a comprehension's or a nested loop's, outside the model."""
        if not line or not (frame := line[0].own_frame) or not self.run.trains:
            return False
        loops = self.code.loops_around(frame)
        by_element = len(loops) > 1 or any(not isinstance(loop, ast.For | ast.While) for loop in loops)
        outside = all(one.span.phase == Phase.VALIDATION and not any(f.calls_module for f in one.stack) for one in line)
        return (
            by_element
            and outside
            and state_share(line, "python") >= SMALL_OPERATIONS
            and not self.syntax.calls_torch(frame)
        )

    def times_less_often(self, slices: Iterable[Slice]) -> int:
        """How many times less often to do this: enough to matter, and so that a short rerun still does it."""
        return 10 if self.share(slices) > 0.5 else 5

    def calls(self, wanted: Callable[[Span], bool]) -> int:
        """Steady calls of the wanted spans, not counting one inside another."""
        timings = span_totals(self.steady_windows).items()
        return sum(timing.calls for span, timing in timings if wanted(span) and sum(map(wanted, span.path())) == 1)

    def calls_per_step(self, name: str) -> float:
        return self.calls(lambda span: span.name == name) / self.steady.steps

    def unavoidable(self, waits: Sequence[Slice]) -> float:
        """The part of these waits that every rank has. The rest is for a later rank, and would move elsewhere."""
        names, own_s = {piece.span.name for piece in waits}, self.step_s(waits)
        times = [sum(rank.waits.get(name, 0.0) for name in names) for rank in self.run.ranks if rank.step_s]
        return min(1.0, min(times) / own_s) if len(times) > 1 and own_s else 0.0

    def own_line(self, slices: Sequence[Slice]) -> Location | None:
        """The user's hottest line in these slices, if the user's lines account for most of them."""
        slices = steady_part(slices)
        owned = [piece for piece in slices if piece.own_frame]
        sampled = seconds(piece for piece in slices if piece.stack)
        return self.code.locate(hottest_line(owned)) if seconds(owned) >= sampled / 2 else None

    def driven_by(self, at: Location | None) -> str | None:
        """The library to which this line hands the loop, if that is all it does."""
        if at is None:
            return None
        beneath = (
            below
            for piece in self.slices
            for depth, frame in enumerate(piece.stack)
            if frame.drives and (frame.file, frame.line) == (at.file, at.line)
            for below in piece.stack[depth:]
        )
        return next((frame.package for frame in beneath if frame.in_library), None)

    def spending_line(self, slices: Sequence[Slice]) -> Location | None:
        """The user's hottest line or, where a library spends the time by itself, that library's."""
        return self.own_line(slices) or self.code.locate(hottest_site(steady_part(slices)))


def _kind(piece: Slice) -> str:
    if piece.period == "outside":
        return "outside"
    # Evaluation keeps its waits: done less often, it has fewer.
    waits = piece.span.waits_for and piece.span.scope != Scope.EVALUATION
    # No rule for the host's code may take the work that it gave a device for its own.
    elsewhere = piece.span.on_device and piece.span.scope != Scope.EVALUATION and piece.span.phase not in MODEL_PHASES
    return "wait" if waits or elsewhere else "training"
