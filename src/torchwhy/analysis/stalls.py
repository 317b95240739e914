"""Say what each thread of a stalled job is doing, with equal stacks grouped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..model import Frame, Location
from ..model.code import Code
from ..model.rank import call_of, in_call, numbered
from ..model.stall import Party, Place, Stall, Thread
from ..model.units import counted, ending
from ..probe.schema import Awaited, SpanKind
from ..probe.waiting import awaited
from .doing import named

_MOST_CALLERS = 3
_MOST_NAMED = 4
_UNREAD = "could not be read"


class Waiter(NamedTuple):
    party: Party
    thread: Thread

    @property
    def stack(self) -> tuple[Frame, ...]:
        """A forked process's stack begins with its parent's."""
        stack = self.thread.stack
        starts = [at for at, frame in enumerate(stack) if frame.module == "multiprocessing/process.py"]
        return stack[starts[-1] + 1 :] if starts else stack

    @property
    def own_frames(self) -> list[Frame]:
        """Innermost first."""
        return [frame for frame in reversed(self.stack) if frame.user]

    @property
    def waits_for(self) -> str | None:
        span = self.party.span if self.thread.main else ""
        if self._may_reduce_gradients:
            return Awaited.RANKS
        return awaited(span, [(frame.module, frame.function) for frame in reversed(self.stack)])

    @property
    def _may_reduce_gradients(self) -> bool:
        """From outside there is no span, and DDP's wait leaves no frame. But a rank that is idle in backward waits."""
        in_backward = bool(self.stack) and self.stack[-1].in_autograd
        return in_backward and self.party.rank is not None and not (self.party.span or self.party.holds_gil)

    @property
    def is_worker(self) -> bool:
        return bool(self.stack) and self.stack[0].in_workers_loop

    @property
    def is_idle_worker(self) -> bool:
        return self.is_worker and self.stack[1:2] != () and self.stack[1].module.startswith("multiprocessing/")

    @property
    def callee(self) -> str:
        """The function that the user's innermost line is in or, with no such line, the innermost."""
        users = [at for at, frame in enumerate(self.stack) if frame.user]
        called = self.stack[users[-1] + 1 :] if users else self.stack[-1:]
        called = tuple(frame for frame in called if not frame.function.endswith("wrapper")) or called
        return named(called[0]) if called else ""

    def location(self, code: Code) -> Location | None:
        return code.locate(next(iter((*self.own_frames, *self.stack[-1:])), None))

    def doing(self) -> str:
        inside = f" in {self.callee}" if self.callee else ""
        if self.thread.main and self.party.holds_gil:
            return f"in native code that holds the GIL{inside and f',{inside}'}"
        if self.is_idle_worker:
            return "waiting to be asked for a batch"
        if self.waits_for == Awaited.RANKS:
            return f"waiting for other ranks {self.collective}"
        if self.waits_for == Awaited.DEVICE:
            return "waiting for the GPU"
        if self.waits_for == Awaited.WORKERS:
            return "waiting for a batch from the loader's workers"
        if self.thread.main and self.party.busy:
            return f"computing{inside}"
        # Of another thread it is not known whether it runs.
        return f"waiting{inside}" if self.thread.main or self.waits_for else inside.strip() or "at this line"

    @property
    def collective(self) -> str:
        if self.thread.main and self.party.span.startswith(SpanKind.WAITS_FOR_RANKS):
            return in_call(call_of(self.party.span))
        return in_call("backward" if self._may_reduce_gradients else self.stack[-1].function)


def waiters(party: Party) -> list[Waiter]:
    return [Waiter(party, thread) for thread in party.threads]


def trainers(stall: Stall) -> list[Party]:
    """The recorded processes, without those that only started the others."""
    recorded = [party for party in stall.parties if party.steps is not None]
    parents = {party.parent for party in recorded}
    active = [party for party in recorded if party.steps or party.rank is not None]
    return active or [party for party in recorded if party.pid not in parents] or recorded


def who(stall: Stall, parties: Sequence[Party]) -> str:
    """Such as "ranks 0–3", or "workers 0, 1 of rank 2"."""
    owners = {(party.host, party.pid): party for party in trainers(stall)}
    ranks = sorted({party.rank for party in parties if party.rank is not None})
    if ranks:
        return numbered(ranks)
    if all((party.host, party.pid) in owners for party in parties):
        return "the training process" if len(owners) == 1 else _listed("process", "es", parties)
    parents = [owners.get((party.host, party.parent or 0)) for party in parties]
    of_ranks = sorted({parent.rank for parent in parents if parent and parent.rank is not None})
    whose = f" of {numbered(of_ranks)}" if of_ranks else ""
    if all(party.worker is not None for party in parties):
        return numbered(sorted({party.worker or 0 for party in parties})).replace("rank", "worker") + whose
    return _listed("process", "es", parties) + whose


def _listed(noun: str, plural: str, parties: Sequence[Party]) -> str:
    if len(parties) > _MOST_NAMED:
        return counted(len(parties), noun, noun + plural)
    names = (f"{party.pid} ({party.name})" if party.name else str(party.pid) for party in parties)
    return f"{noun}{plural * (len(parties) > 1)} {', '.join(names)}"


def fate(party: Party) -> str:
    """Of a process that has no stacks."""
    if party.state == "stopped":
        return "stopped by a signal or a debugger"
    if party.state == "unread":
        return _UNREAD
    after = "" if party.steps is None else f", after {counted(party.steps, 'step')}"
    if party.state == "finished":
        return f"finished{after}"
    return (ending(party.status) if party.status is not None else "died") + after


def with_places(stall: Stall, code: Code) -> Stall:
    return replace(stall, places=tuple(_places(stall, code)))


def _places(stall: Stall, code: Code) -> Iterator[Place]:
    training = trainers(stall)
    ordered = [*training, *(party for party in stall.parties if party not in training)]
    groups: dict[object, list[Waiter]] = defaultdict(list)
    fates: dict[object, list[Party]] = defaultdict(list)
    for party in ordered:
        kind = party in training, party.worker is None
        if not party.threads:
            fates[kind, fate(party)].append(party)
        for one in waiters(party):
            stack = tuple((frame.module, frame.line) for frame in one.stack)
            groups[kind, one.thread.main, one.doing(), stack].append(one)
    for parties in fates.values():
        yield Place(who(stall, parties), fate(parties[0]))
    found = []
    for same in groups.values():
        first = same[0]
        callers = tuple(filter(None, map(code.locate, first.own_frames[1 : 1 + _MOST_CALLERS])))
        is_launcher = first.party.steps is not None and first.party not in training
        in_background = is_launcher or not (first.thread.main or first.own_frames)
        location = None if first.is_idle_worker else first.location(code)
        # Last the libraries' own threads, and before them the processes with no line of the user's.
        order = in_background, first.is_idle_worker or bool(location and location.module)
        found.append((order, Place(_threads(stall, same), first.doing(), location, callers, in_background)))
    yield from (place for _, place in sorted(found, key=lambda one: one[0]))


def _threads(stall: Stall, same: Sequence[Waiter]) -> str:
    parties = list({id(one.party): one.party for one in same}.values())
    whose, alone = who(stall, parties), trainers(stall) == parties and parties[0].rank is None
    if same[0].thread.main:
        return "the training thread" if alone else whose
    names = sorted({one.thread.name or "with no name" for one in same})
    threads = f"thread{'s' * (len(names) > 1)} {', '.join(names)}"
    threads = threads if len(names) <= _MOST_NAMED else counted(len(same), "thread")
    return threads if alone else f"{threads} of {whose}"
