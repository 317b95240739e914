"""The tables of a recorded run: actions, callbacks, functions and lines. All are on the host's clock."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..model import Frame, Row, Run, Span, Timing
from ..model.code import Code
from ..model.run import span_totals, summed
from ..probe.schema import SpanKind
from . import warmup
from .ledger import Slice, grouped, longest_group, seconds
from .trend import per_step, thirds

_MOST_SAMPLED_ROWS = 200


def tables(run: Run, slices: Sequence[Slice], code: Code) -> tuple[Row, ...]:
    training = [piece for piece in slices if piece.period != "outside"] or slices
    return (*_actions(run), *_callbacks(run), *_functions(training), *_lines(run, training, code))


def _actions(run: Run) -> Iterator[Row]:
    """Each span is followed by those inside it, the longest first."""
    timings = span_totals(window.on_host() for window in run.windows)
    total = summed((outer, timing.seconds) for span, timing in timings.items() for outer in span.path())
    children: dict[Span | None, list[Span]] = defaultdict(list)
    for span in sorted(total, key=total.__getitem__):
        children[span.parent].append(span)
    waiting = [(span, 0) for span in children[None]]
    while waiting:
        span, depth = waiting.pop()
        calls, own_s = timings.get(span, Timing(0, 0.0))
        yield Row("action", span.name, calls or None, total[span], own_s, span.phase, depth)
        waiting += [(child, depth + 1) for child in children[span]]


def _callbacks(run: Run) -> list[Row]:
    calls: dict[str, int] = defaultdict(int)
    total: dict[str, float] = defaultdict(float)
    for window in run.windows:
        for span, timing in window.on_host().spans.items():
            if name := span.callback:
                calls[name] += timing.calls if span.name.startswith(SpanKind.CALLBACK) else 0
                total[name] += timing.seconds
    rows = [Row("callback", name, calls[name], time, None) for name, time in total.items()]
    return sorted(rows, key=lambda row: -row.total_s)


def _function_name(frame: Frame) -> str:
    return f"{frame.function} ({frame.module})"


def _functions(slices: Sequence[Slice]) -> list[Row]:
    sampled = [(piece, [_function_name(frame) for frame in piece.stack]) for piece in slices if piece.stack]
    total = summed((name, piece.seconds) for piece, names in sampled for name in dict.fromkeys(names))
    own = dict.fromkeys(total, 0.0) | summed((names[-1], piece.seconds) for piece, names in sampled)
    users = {_function_name(frame) for piece in slices for frame in piece.stack if frame.user}
    ranked = sorted(total, key=lambda name: (-own[name], -total[name]))
    kept = [name for rank, name in enumerate(ranked) if rank < _MOST_SAMPLED_ROWS or name in users]
    return [Row("function", name, None, total[name], own[name]) for name in kept]


def _lines(run: Run, slices: Sequence[Slice], code: Code) -> Iterator[Row]:
    parts = thirds([window.on_host() for window in warmup.split(run).steady])
    early_and_late = [per_step(part, lambda piece: piece.own_frame) for part in parts[::2]]
    for frame, pieces in list(grouped(slices, lambda piece: piece.own_frame).items())[:_MOST_SAMPLED_ROWS]:
        phase = longest_group(pieces, lambda piece: piece.span.phase)
        own = seconds(piece for piece in pieces if not piece.called_frames)
        early_s, late_s = [times.get(frame, 0.0) for times in early_and_late] or (None, None)
        name, at = f"{frame.module}:{frame.line}", code.locate(frame)
        yield Row("line", name, None, seconds(pieces), own, phase, location=at, early_s=early_s, late_s=late_s)
