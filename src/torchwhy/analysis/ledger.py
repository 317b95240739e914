"""Share each span's timed seconds out over the stacks sampled in it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from ..model import Frame, Run, Sample, Span, Window
from ..model.inspection import Line
from ..model.rank import Lateness, Place
from ..model.run import Key, span_totals
from ..probe.records import WAITING_FOR_GIL
from ..probe.schema import Awaited, Inspected, Phase
from . import warmup

_BUSY_WORKER = 0.5
_ALL = 1 - 1e-9
_COORDINATION = ("queue", "threading", "multiprocessing", "concurrent", "asyncio")
_FETCH = "data/_utils/fetch.py"


@dataclass(frozen=True, eq=False)
class Slice:
    """A piece of the wall time. A run's slices do not overlap, and add up to it."""

    span: Span
    stack: tuple[Frame, ...]
    """Outermost first; empty where the span was never sampled."""
    state: str
    seconds: float
    hits: int
    period: str
    """`warm-up`, `steady`, or `outside` training."""
    late: bool = False
    """Whether this is time by which a late rank exceeds a typical one."""
    descends: bool = True
    """Whether `site` may be a library's line."""
    made_by: Line | None = None
    """For a part of the backward pass, the line whose forward work it is for."""

    @cached_property
    def own_depth(self) -> int | None:
        for depth, frame in reversed(list(enumerate(self.stack))):
            if frame.user:
                return None if frame.drives else depth
        return None

    @property
    def own_frame(self) -> Frame | None:
        """The user's line that is responsible for this time, if one is."""
        return None if self.own_depth is None else self.stack[self.own_depth]

    @property
    def called_frames(self) -> tuple[Frame, ...]:
        """The frames below the user's innermost line."""
        users = [depth for depth, frame in enumerate(self.stack) if frame.user]
        return self.stack[users[-1] + 1 :] if users else self.stack

    @cached_property
    def site_depth(self) -> int | None:
        """The user's line. But a library that runs the loop, or whose model or dataset torch calls, has its own lines.

        The deepest is taken, though not in what that library in turn uses, such as numpy, which is its callee.
        """
        start = len(self.stack) - len(self.called_frames)
        if self.own_depth is not None:
            start = next((at for at in range(start, len(self.stack)) if self.stack[at].in_torch), len(self.stack))
        depths = [depth for depth in range(start, len(self.stack)) if self.stack[depth].in_library]
        if not depths or not self.descends:
            return self.own_depth
        called_back = [at for at in depths[1:] if self.stack[at - 1].in_torch or self.is_hook(self.stack[at])]
        home = self.stack[called_back[-1] if called_back else depths[0]].package
        return max(depth for depth in depths if self.stack[depth].tensors or self.stack[depth].package == home)

    def is_hook(self, frame: Frame) -> bool:
        """Whether the frame is of the method that this span, or one around it, is named after."""
        method = frame.function.rpartition(".")[2]
        return any(span.name.endswith(f".{method}") for span in self.span.path())

    @property
    def site(self) -> Frame | None:
        """The line that spends this time, whoever's it is."""
        return None if self.site_depth is None else self.stack[self.site_depth]

    @property
    def below_site(self) -> tuple[Frame, ...]:
        return self.called_frames if self.site_depth is None else self.stack[self.site_depth + 1 :]

    @property
    def in_worker(self) -> bool:
        return bool(self.stack) and self.stack[0].module.endswith(_FETCH)

    @property
    def waits_for_others(self) -> bool:
        """Whether it is in a queue, a lock or a join. The state cannot tell: it may be that of the thread at work."""
        innermost = takewhile(lambda frame: frame.in_python, reversed(self.stack))
        return any(frame.package in _COORDINATION for frame in innermost)

    def scaled(self, factor: float) -> "Slice":
        return replace(self, seconds=self.seconds * factor)

    def passes_through(self, *modules: str) -> bool:
        """Whether any frame's module starts with one of these."""
        return any(frame.module.startswith(modules) for frame in self.stack)

    @property
    def is_in_backward(self) -> bool:
        """Not a hook or a function written in Python that the pass calls, nor a wait for other ranks or the GIL."""
        if self.span.phase != Phase.BACKWARD or self.span.waits_for or self.state in (WAITING_FOR_GIL, "device"):
            return False
        return not any(frame.in_autograd for frame in self.stack[: self.site_depth or 0])

    @property
    def forward_stack(self) -> tuple[Frame, ...]:
        return self.made_by.stack if self.made_by else self.stack

    def at_its_maker(self) -> "Slice":
        """A part of the backward pass, as if it ran at the line that it is for."""
        return replace(self, stack=self.made_by.stack) if self.made_by else self

    @property
    def runs_module(self) -> bool:
        """Whether the user's line was calling an `nn.Module`, which makes this the model's arithmetic."""
        return any(frame.module == "torch/nn/modules/module.py" for frame in self.called_frames)


def ledger(run: Run) -> list[Slice]:
    """What the run's time is charged to: on a GPU, the work that was waited for, and not the call that waited."""
    return list(_by_maker(_with_lateness(_slices(run, lambda window: window), run), run))


def _by_maker(slices: list[Slice], run: Run) -> Iterator[Slice]:
    """The time of the backward pass, in the shares that the inspected one had."""
    lines = [line for one in run.inspections if one.of == Inspected.STEPS for line in one.lines if line.backward_s]
    total_s = sum(line.backward_s for line in lines) + sum(one.older_s for one in run.inspections)
    for piece in slices:
        if not (lines and piece.is_in_backward and piece.period != "outside"):
            yield piece
            continue
        share, hits = 0.0, 0
        for line in lines:
            share += line.backward_s / total_s
            own_hits, hits = round(share * piece.hits) - hits, round(share * piece.hits)
            yield replace(piece.scaled(line.backward_s / total_s), hits=own_hits, made_by=line)
        if share < _ALL:
            yield replace(piece.scaled(1 - share), hits=piece.hits - hits)


def host_ledger(run: Run) -> list[Slice]:
    """Where the host was, whether it worked or waited for a GPU."""
    return _slices(run, Window.on_host)


def _slices(run: Run, clock: Callable[[Window], Window]) -> list[Slice]:
    warm_up, steady = warmup.split(run)
    training = {id(window) for window in (*warm_up, *steady)}
    outside = [window for window in run.windows if id(window) not in training]
    periods = {"outside": outside, "warm-up": warm_up, "steady": steady}
    slices = [piece for period, windows in periods.items() for piece in share_out(list(map(clock, windows)), period)]
    return list(_charged_to_workers(slices, run))


def _in_period(slices: Iterable[Slice], period: str) -> list[Slice]:
    return [piece for piece in slices if piece.period == period]


def place_of(piece: Slice) -> Place:
    """The phase and line, in terms that hold on every rank."""
    frame = piece.own_frame
    return piece.span.phase, f"{frame.module}:{frame.line}" if frame else ""


def _with_lateness(slices: list[Slice], run: Run) -> list[Slice]:
    """Cut what a late rank spends beyond a typical one into slices of its own. The rest stays for other rules."""
    if run.lateness is None:
        return slices
    # A late rank loses the time in its work, and ranks that are late in turn lose it in their waits.
    in_turn = not run.lateness.ranks
    candidates = [piece for piece in slices if (piece.span.waits_for == Awaited.RANKS) == in_turn]
    steps = sum(window.steps for window in warmup.split(run).steady)
    shares = _late_shares(_in_period(candidates, "steady"), run.lateness, steps)
    cut = {piece: shares.get(place_of(piece)) for piece in candidates if piece.period != "outside"}
    result = []
    for piece in slices:
        share = cut.get(piece)
        result += [piece.scaled(1 - share), replace(piece.scaled(share), late=True)] if share else [piece]
    return result


def _late_shares(steady: list[Slice], lateness: Lateness, steps: int) -> dict[Place, float]:
    """For each place, the share of its time that a typical rank does not spend."""
    typical = lateness.typical_times
    shares: dict[Place, float] = {}
    late_s = 0.0
    # A phase's excess is timed. Only its split over lines rests on samples.
    for phase, pieces in grouped(steady, lambda piece: piece.span.phase).items():
        phase_excess_s = seconds(pieces) - steps * sum(time for place, time in typical.items() if place[0] == phase)
        if phase_excess_s > 0:
            late_s += phase_excess_s
            spent = {place: seconds(same) for place, same in grouped(pieces, place_of).items()}
            excess = {place: max(0.0, time - steps * typical.get(place, 0.0)) for place, time in spent.items()}
            for place, excess_s in excess.items():
                if excess_s:
                    shares[place] = excess_s / spent[place] * phase_excess_s / sum(excess.values())
    scale = min(1.0, lateness.seconds * steps / late_s) if late_s else 0.0
    return {place: min(1.0, scale * share) for place, share in shares.items()}


def loading(run: Run) -> tuple[list[Sample], float]:
    """A worker's samples while it made batches, and their share of its time."""
    busy = []
    for sample in run.worker_samples:
        # A forked worker's stack begins with its parent's.
        fetches = [depth for depth, frame in enumerate(sample.stack) if frame.module.endswith(_FETCH)]
        if fetches:
            busy.append(sample._replace(stack=sample.stack[fetches[0] :]))
    total = sum(sample.seconds for sample in run.worker_samples)
    return busy, sum(sample.seconds for sample in busy) / total if total else 0.0


def _charged_to_workers(slices: Iterable[Slice], run: Run) -> Iterator[Slice]:
    """Time spent waiting for busy workers is charged to what they were doing."""
    samples, busy_share = loading(run)
    doing: dict[tuple[tuple[Frame, ...], str], list[Sample]] = defaultdict(list)
    for sample in samples:
        doing[sample.stack, sample.state].append(sample)
    waits: dict[tuple[Span, str], list[Slice]] = defaultdict(list)
    for piece in slices:
        may_be_charged = busy_share >= _BUSY_WORKER and piece.span.phase == Phase.DATA
        if may_be_charged and any(frame.function.endswith("_get_data") for frame in piece.stack):
            waits[piece.span, piece.period].append(piece)
        else:
            yield piece
    total = sum(sample.seconds for sample in samples)
    for (span, period), pieces in waits.items():
        for (stack, state), same in doing.items():
            share = sum(sample.seconds for sample in same) / total
            yield Slice(span, stack, state, share * seconds(pieces), sum(sample.hits for sample in same), period)


def share_out(windows: Sequence[Window], period: str) -> Iterator[Slice]:
    # By id: a reader makes one object for each stack, and hashing its frames for every sample takes seconds.
    sampled: dict[Span, dict[tuple[int, str], list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for window in windows:
        for sample in window.samples:
            sampled[sample.span][id(sample.stack), sample.state].append(sample)
    for span, (_, span_s) in span_totals(windows).items():
        weighed = [(same, sum(sample.seconds for sample in same)) for same in sampled[span].values()]
        if total := sum(weight for _, weight in weighed):
            for same, weight in weighed:
                hits = sum(sample.hits for sample in same)
                yield Slice(span, same[0].stack, same[0].state, span_s * weight / total, hits, period)
        else:
            yield Slice(span, (), "unknown", span_s, 0, period)


def steady_part(slices: Sequence[Slice]) -> Sequence[Slice]:
    """What to take a finding's words from, since warm-up has costs that come only once."""
    return _in_period(slices, "steady") or slices


def seconds(slices: Iterable[Slice]) -> float:
    return sum(piece.seconds for piece in slices)


def grouped(slices: Iterable[Slice], key: Callable[[Slice], Key | None]) -> dict[Key, list[Slice]]:
    """Groups in order of their time, longest first. Slices whose key is None are left out."""
    groups: dict[Key, list[Slice]] = defaultdict(list)
    for piece in slices:
        if (name := key(piece)) is not None:
            groups[name].append(piece)
    return dict(sorted(groups.items(), key=lambda group: -seconds(group[1])))


def longest_group(slices: Iterable[Slice], key: Callable[[Slice], Key | None]) -> Key | None:
    return next(iter(grouped(slices, key)), None)


def hottest_line(slices: Iterable[Slice]) -> Frame | None:
    return longest_group(slices, lambda piece: piece.own_frame)


def hottest_site(slices: Iterable[Slice]) -> Frame | None:
    return longest_group(slices, lambda piece: piece.site)


def state_share(slices: Sequence[Slice], state: str) -> float:
    total = seconds(slices)
    return seconds(piece for piece in slices if piece.state == state) / total if total else 0.0
