"""Find the processes in a folder that are the ranks of one job, and say where each of them last was.

No clock is compared with another host's: ranks are matched by their numbers, and their steps by count.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from ...model import Rank
from ...model.rank import call_of, in_call, numbered
from ...probe.schema import Observation, Section, SpanKind, SpanName
from .partial import read_identity
from .process import LastSeen, Process

_STEPS = re.compile(rb'^\{"type": ?"window", ?"steps": ?(\d{1,18})', re.MULTILINE)


class Member(NamedTuple):
    """What can be learnt of a process without reading the whole of its file."""

    path: Path
    rank: int
    world_size: int
    attempt: str
    started: float
    steps: int
    ended: bool
    host: str


def glance(path: Path) -> Member:
    process = read_identity(path)
    with path.open("rb") as file:
        return as_member(path, process, sum(int(found[1]) for line in file if (found := _STEPS.match(line))))


def as_member(path: Path, process: Process, steps: int) -> Member:
    attempt = str(process.latest(Section.OBSERVATIONS, Observation.ATTEMPT, ""))
    return Member(path, *process.place, attempt, process.started, steps, process.ended is not None, process.host)


def jobs(members: Iterable[Member]) -> list[list[Member]]:
    """The jobs that have several ranks, each in order of rank, and the one with most steps first."""
    found: list[list[Member]] = []
    ranks = sorted((one for one in members if one.world_size > 1), key=lambda one: one.rank)
    for alike in _grouped(ranks, lambda one: (one.world_size, one.attempt.partition("/")[0])):
        # An attempt is a port and a count of restarts. Each of torchrun's agents counts only the restarts that its
        # own ranks caused, so the count is used only where the ranks do not all come equally often.
        equally_often = len({len(same) for same in _grouped(alike, lambda one: one.rank)}) == 1
        for group in [alike] if equally_often else _grouped(alike, lambda one: one.attempt):
            found += _in_turn(group)
    return sorted(found, key=lambda job: (-most_steps(job), -len(job)))


def _grouped(members: Iterable[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return list(groups.values())


def _in_turn(members: Sequence[Member]) -> list[list[Member]]:
    """A rank that comes again is of a later job. If it has moved, no one clock says which, but its steps do."""
    by_rank = _grouped(members, lambda one: one.rank)
    has_moved = any(one.host != same[0].host for same in by_rank for one in same)
    ordered = [sorted(same, key=lambda one: (-one.steps if has_moved else 0, one.started)) for same in by_rank]
    return [[one for one in job if one is not None] for job in zip_longest(*ordered)]


def most_steps(members: Iterable[Member]) -> int:
    return max((member.steps for member in members), default=0)


def notes_on_others(jobs: Sequence[Sequence[Member]], alone: Iterable[Member]) -> Iterator[str]:
    others = [*jobs[1:], *([member] for member in alone if member.steps)]
    if not others:
        return
    first = jobs[0][0]
    starts = [next((one.started for one in job if one.host == first.host), None) for job in others]
    earlier = sum(start < first.started for start in starts if start is not None)
    which = "" if None in starts else f", which was number {earlier + 1} to start"
    yield f"{len(others) + 1} jobs or restarts were recorded. This report is of the one with most steps{which}."


def notes_on_missing(job: Sequence[Member]) -> Iterator[str]:
    if absent := sorted(set(range(min(job[0].world_size, 1_000_000))) - {member.rank for member in job}):
        yield (
            f"Of {job[0].world_size:,} ranks, this recording lacks {numbered(absent)}. "
            "If other hosts have folders of their own, copy their files into this one."
        )


def as_rank(process: Process) -> Rank:
    """With no times yet, as those depend on the warm-up."""
    rank = Rank(process.place[0], process.host, process.steps, None, {}, None)
    if failure := next(iter(process.failures.values()), None):
        rank = replace(rank, held_up="RuntimeError" in failure or "Dist" in failure)
        return replace(rank, complete=False, last_seen=f"ended with {failure}", last_location=process.failed_at)
    if process.ended is not None:
        return rank
    if where := process.last_seen:
        rank = replace(rank, held_up=where.span.startswith(SpanKind.WAITS))
        return replace(rank, complete=False, last_seen=_doing(where), last_location=where.location, still_s=where.for_s)
    return replace(rank, complete=False, last_seen="not seen")


def _doing(where: LastSeen) -> str:
    if where.span.startswith(SpanKind.WAITS_FOR_RANKS):
        return f"waiting for other ranks {in_call(call_of(where.span))}"
    if where.span.startswith(SpanKind.WAITS_FOR_DEVICE):
        return "waiting for its device"
    if where.span == SpanName.FETCH_BATCH:
        return "fetching a batch"
    return f"in the {where.phase} phase" if where.phase else "in the script"
