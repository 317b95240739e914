"""Find the processes in a folder that are the ranks of one job, and say where each of them last was.

No clock is compared with another host's: ranks are matched by their numbers, and their steps by count.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...model import Rank
from ...model.rank import numbered
from ...probe.schema import Observation, Section, SpanKind, SpanName
from .process_file import LastSeen, Process, read_identity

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


def glance(path: Path) -> Member:
    process = read_identity(path)
    rank, world_size = process.place
    attempt = str(process.latest(Section.OBSERVATIONS, Observation.ATTEMPT, ""))
    with path.open("rb") as file:
        steps = sum(int(found[1]) for line in file if (found := _STEPS.match(line)))
    return Member(path, rank, world_size, attempt, process.started, steps, process.ended is not None)


def jobs(members: Iterable[Member]) -> list[list[Member]]:
    """The jobs that have several ranks, each in order of rank, and the one with most steps first."""
    found: dict[tuple[int, str, int], list[Member]] = defaultdict(list)
    seen: Counter[tuple[int, str, int]] = Counter()
    for member in sorted(members, key=lambda one: (one.rank, one.started)):
        if member.world_size > 1:
            # A rank that comes again is of a later job. It is on the same host, so its clock can say which.
            place = (member.world_size, member.attempt, member.rank)
            seen[place] += 1
            found[member.world_size, member.attempt, seen[place]].append(member)
    return sorted(found.values(), key=lambda job: (-most_steps(job), -len(job)))


def most_steps(members: Iterable[Member]) -> int:
    return max((member.steps for member in members), default=0)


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
        call = where.span.partition(" at ")[0].partition("]")[2]
        return f"waiting for other ranks {'to' if ' ' in call else 'in'} {call}"
    if where.span.startswith(SpanKind.WAITS_FOR_DEVICE):
        return "waiting for its device"
    if where.span == SpanName.FETCH_BATCH:
        return "fetching a batch"
    return f"in the {where.phase} phase" if where.phase else "in the script"
