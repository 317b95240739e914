"""The lines that take the time, whether or not a rule has anything to say of them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..model import Hot, Location, Run, Span, Window
from ..model.code import Code
from ..model.run import span_totals, summed
from ..model.units import counted, duration
from ..probe.records import WAITING_FOR_GIL
from ..probe.schema import Phase, Scope
from . import device, warmup
from .account import account, rate
from .doing import activity, callee_named, named
from .inside import Inside, LineWork
from .ledger import Slice, grouped, hottest_site, seconds, state_share

_MOST_ENTRIES = 20
_LEAST_SHARE = 0.01
# With fewer, which line was hit is chance.
_FEWEST_HITS = 3
# What no line can be named for is listed only if the picture would be wrong without it.
_LEAST_UNPLACED_SHARE = 0.1
_NEARLY_ALL = 0.95
# Their spans each time one call. A span of another phase is a stretch, in which a line may run any number of times.
_CALLS = (Phase.BACKWARD, Phase.OPTIMIZER, Phase.CHECKPOINT)
_RARE = 0.2
# A line that runs in every step, and is hit this often in a window, is hit in nearly all of them.
_HITS_IN_A_BURST = 6
_BACKWARD = "the backward pass, not split by line"


def with_hottest(run: Run, slices: Sequence[Slice], claimed: Collection[Slice], code: Code, inside: Inside) -> Run:
    """`claimed` is the time that findings account for."""
    if run.steady:
        pieces = [piece for piece in slices if piece.period == "steady"]
    else:
        pieces = [piece for piece in slices if piece.stack and not any(frame.imports for frame in piece.stack)]
    total_s = seconds(pieces) or 1.0

    windows = warmup.split(run).steady
    span_calls = {span: timing.calls for span, timing in span_totals(windows).items()}

    def entry(at: Location | None, same: Sequence[Slice], doing: str, whole: bool) -> Hot:
        if not run.steady:
            return Hot(at, None, seconds(same) / total_s, None, doing)
        steps, calls = run.steady.steps, _calls(same, pieces, span_calls) if at else 0
        rarely = _rarely(same, calls, windows) if at else ""
        hot = Hot(at, seconds(same) / steps, seconds(same) / total_s, calls / steps or None, doing, rarely)
        work = inside.at(at)
        if work and not work.holds_a_step and not any(_is_elsewhere(piece) for piece in same):
            hot = _inspected(hot, work, same, steps, whole and not run.on_accelerator)
        return replace(hot, doing="; ".join(filter(None, [hot.doing, rarely])))

    def entries(chosen: Sequence[Slice]) -> tuple[Hot, ...]:
        made = [piece.at_its_maker() for piece in device.by_line(chosen, run)]
        parts = sorted(_parts(run, made, code, total_s), key=lambda part: -seconds(part[1]))
        return _largest(entry(*part, whole=chosen is pieces) for part in parts[:_MOST_ENTRIES])

    others = [piece for piece in pieces if piece not in claimed and not _is_backward(piece)] if run.findings else []
    return replace(run, hottest=entries(pieces), other_hottest=tuple(one for one in entries(others) if one.location))


def _is_elsewhere(piece: Slice) -> bool:
    return bool(piece.span.waits_for) or piece.state == WAITING_FOR_GIL


def _inspected(hot: Hot, work: LineWork, pieces: Sequence[Slice], steps: int, has_rate: bool) -> Hot:
    """There is no rate for a part of a line's time, nor on a GPU, where the operators' times are their launches'."""
    backward_s = seconds(piece for piece in pieces if piece.made_by) / steps
    in_steps = has_rate and all(piece.span.scope == Scope.STEP for piece in pieces)
    step_s = hot.step_s if in_steps else None
    parts = [account(work, step_s) or hot.doing]
    if parts[0] != hot.doing and state_share(pieces, "blocked") > 0.5:
        parts.append("it mostly waits")
    if parts[0] != hot.doing and state_share(pieces, "device") > 0.5:
        parts.append("on the GPU")
    if backward_s:
        parts.append(f"{duration(backward_s)} is in backward")
    elif parts[0] != hot.doing:
        parts[-1] += _phase_of(pieces)
    calls = hot.calls or (work.runs if work.regular else None)
    return replace(
        hot,
        doing="; ".join(filter(None, parts)),
        calls=calls,
        backward_s=backward_s or None,
        flops_per_s=rate(work, step_s),
    )


def _calls(line: Sequence[Slice], every: Sequence[Slice], calls: Mapping[Span, int]) -> int:
    """Those of the span that has most of the line's time, if this line alone makes them. Otherwise 0."""
    span, inside = next(iter(grouped(line, lambda piece: piece.span).items()))
    first = inside[0]
    # Below torch, the line is in a hook or an optimizer, and is not the call that was counted.
    if not (span.phase in _CALLS or span.waits_for) or any(one.in_torch for one in first.stack[: first.site_depth]):
        return 0
    alone = all(_line(piece) == _line(first) for piece in every if piece.span is span)
    called = any(piece.below_site for piece in inside)
    # The line may make other calls too, as when it steps one optimizer and later another.
    others = {piece.span for piece in line if piece.span.phase in _CALLS}
    # One update by L-BFGS may hold many steps, each of them a call of its closure.
    others |= {one for one in calls if one.parent is span and span.phase == Phase.OPTIMIZER}
    most = all(calls[one] <= calls[span] for one in others)
    return calls[span] if alone and called and most and seconds(inside) > seconds(line) / 2 else 0


def _rarely(line: Sequence[Slice], calls: int, windows: Sequence[Window]) -> str:
    steps = sum(window.steps for window in windows)
    if calls:
        times = "once" if calls == 1 else counted(calls, "time")
        return f"it ran only {times} in {counted(steps, 'step')}" if calls <= _RARE * steps else ""
    in_steps = [piece for piece in line if piece.span.scope == Scope.STEP and not piece.made_by]
    stacks = {id(piece.stack) for piece in in_steps}
    seen = [window.steps for window in windows if any(id(sample.stack) in stacks for sample in window.samples)]
    in_bursts = sum(piece.hits for piece in in_steps) >= _HITS_IN_A_BURST * max(2, len(seen))
    return "its time falls in a few of the steps" if in_bursts and 0 < sum(seen) <= _RARE * steps else ""


def _largest(entries: Iterable[Hot]) -> tuple[Hot, ...]:
    ranked = sorted(entries, key=lambda one: -one.share)
    return tuple(one for one in ranked[:_MOST_ENTRIES] if one.share >= _LEAST_SHARE)


def _parts(
    run: Run, pieces: Sequence[Slice], code: Code, total_s: float
) -> Iterator[tuple[Location | None, list[Slice], str]]:
    kinds = grouped(pieces, _is_backward)
    for backward in grouped(kinds.get(True, []), _line).values():  # It is timed, so it needs no samples.
        site = hottest_site(backward)
        yield code.locate(site), backward, _BACKWARD + (f", under {site.package}" if site and not site.user else "")

    def stands_out(same: Sequence[Slice]) -> bool:
        timed = state_share(same, "device") > 0.5
        return (timed or sum(piece.hits for piece in same) >= _FEWEST_HITS) and seconds(same) >= _LEAST_SHARE * total_s

    # A library's small lines go to the user's line that led to them.
    lines = grouped(kinds.get(False, []), _line).values()
    gathered = [piece if stands_out(same) else replace(piece, descends=False) for same in lines for piece in same]
    rest: list[Slice] = []
    for same in grouped(gathered, _line).values():
        if same[0].site and stands_out(same):
            yield code.locate(hottest_site(same)), same, _doing(same, run)
        else:
            rest += same
    for (phase, on_device), same in grouped(rest, lambda piece: (piece.span.phase, piece.state == "device")).items():
        if seconds(same) >= _LEAST_UNPLACED_SHARE * total_s:
            yield None, same, f"the GPU's work in {phase}, not split by line" if on_device else _scattered(phase, same)


def _is_backward(piece: Slice) -> bool:
    """What no inspection has shared out among the lines of the forward pass."""
    return piece.made_by is None and piece.is_in_backward


def _line(piece: Slice) -> tuple[object, ...]:
    site = piece.site
    return (site.file, site.line, piece.span.waits_for, piece.state == WAITING_FOR_GIL) if site else ()


def _doing(pieces: Sequence[Slice], run: Run) -> str:
    site, called = pieces[0].site, callee_named(pieces, below_site=True)
    words = activity(pieces, run)
    if site and not site.user:
        words += f" in {called}, under {site.package}" if called else f" in {named(site)}"
    elif called:
        words += f" in {called}"
    return words + _phase_of(pieces)


def _phase_of(pieces: Sequence[Slice]) -> str:
    phase, in_phase = next(iter(grouped(pieces, lambda piece: piece.span.phase).items()))
    if sum(piece.seconds for piece in pieces if piece.in_worker) > seconds(pieces) / 2:
        return " (data, in a worker)"
    mostly = "" if seconds(in_phase) >= _NEARLY_ALL * seconds(pieces) else "mostly "
    return "" if phase == Phase.OTHER else f" ({mostly}{phase})"


def _scattered(phase: str, pieces: Sequence[Slice]) -> str:
    packages = grouped(pieces, lambda piece: next((f.package for f in reversed(piece.stack) if f.in_library), None))
    for package, same in packages.items():
        if seconds(same) > seconds(pieces) / 2 and sum(piece.hits for piece in same) >= _FEWEST_HITS:
            return f"{phase}: many small lines, most of them in {package}"
    return f"{phase}: lines with too few samples to tell apart"


def of_report(run: Run) -> tuple[Hot, ...]:
    """From another profiler's functions, each at the line that defines it. Built-ins have none."""
    rows = [row for row in run.rows if row.kind == "function" and row.self_s]
    steps = run.steady.steps if run.steady else None
    if steps:
        rows = [row for row in rows if row.phase not in (Phase.STARTUP, Phase.SHUTDOWN)]
    own = summed((row.definition, row.self_s or 0.0) for row in rows)
    calls = summed((row.definition, row.calls or 0) for row in rows)
    total_s = max(run.steady.seconds if run.steady else run.wall_s or 0.0, sum(own.values()))
    entries = []
    for location, time in own.items():
        if location:
            doing, count = f"in {location.function} itself, without its callees", calls[location] / (steps or 1) or None
            entries.append(Hot(location, time / steps if steps else None, time / total_s, count, doing))
    return _largest(entries)
