"""Sample a job that was started without torchwhy, and write an ordinary recording of it."""

import json
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from ..errors import TorchwhyError
from ..launch.folder import create_folder, discard_folder, write_manifest
from ..model import Frame
from ..probe import records
from ..probe.schema import Observation, Phase, Section, Setting, Work
from . import inferring, sampled_files, spy, target
from .frames import Frames
from .inferring import Stack
from .sampled_files import SampledThread

_LAUNCHERS = ("torch/distributed/run.py", "torch/multiprocessing/spawn.py", "torch/_inductor/compile_worker/")
_FEWEST_SAMPLES = 50
# A thread that has been woken no more often than this has done nothing, but perhaps looked at a timeout.
_WAKINGS_PER_S = 0.5
_SHORTEST_STALL_S = 2.5
# A job in which any thread computes is not taken to have stalled, since nothing says how long that should take.
_IDLE_CORES = 0.1
_UNKNOWN = (
    "This was sampled from outside, so phases are inferred from stacks. Settings, batch sizes, counts of calls, "
    "and a GPU's own time cannot be known, and a plain loop's validation counts as forward."
)
_UNCOUNTED = "The steps could not be counted from the samples, so there are shares of the time and no step time."


class _Watched:
    """One process, and what is read of it from outside."""

    def __init__(self, process: psutil.Process) -> None:
        self.process, self.parent, self.frames = process, process.ppid(), Frames(process)
        self.variables, self.command, self.directory = process.environ(), process.cmdline(), process.cwd()
        self.memory: list[tuple[float, int, int, int]] = []
        self._wakings, self.has_torch = self.wakings(), target.may_have_torch(process)

    def wakings(self) -> int:
        """On Linux, those of the main thread."""
        return sum(self.process.num_ctx_switches())

    def has_slept(self, seconds: float) -> bool:
        return self.wakings() - self._wakings <= 1 + _WAKINGS_PER_S * seconds

    def is_a_rank_of_its_own(self, watched: "dict[int, _Watched]") -> bool:
        """Not a rank's child, which inherits its variables."""
        inherited = watched[self.parent].variables if self.parent in watched else {}
        return self.variables.get("LOCAL_RANK") != inherited.get("LOCAL_RANK")

    def uses_gpu(self) -> bool:
        with suppress(psutil.Error, AttributeError):
            return any(one.path.startswith(("/dev/nvidia", "/dev/kfd")) for one in self.process.memory_maps())
        return False


def attach(pid: int, seconds: float, chosen: Path | None, announce: Callable[[], None]) -> Path:
    root, *children = target.family(pid)
    watched: dict[int, _Watched] = {}
    for process in (root, *children):
        with suppress(psutil.Error):
            watched[process.pid] = _Watched(process)
    if pid not in watched:
        raise TorchwhyError(f"Process {pid} has just ended, or there is no right to read it.")
    command, directory = watched[pid].command, watched[pid].directory
    folder, manifest = create_folder(chosen, command, alone=True)
    try:
        announce()
        _record(folder, watched, pid, seconds)
    except BaseException:
        for path in (*folder.glob(records.PROCESS_FILES), *folder.glob(records.WORKER_FILES)):
            path.unlink()
        discard_folder(folder, manifest)
        raise
    write_manifest(folder, {**manifest, "directory": directory, "git_commit": None, "ended": time.time()})
    return folder


def _record(folder: Path, watched: dict[int, _Watched], pid: int, seconds: float) -> None:
    started = time.time()

    def goes_on() -> bool:
        with suppress(psutil.Error):
            for child in watched[pid].process.children(recursive=True):  # Workers come and go.
                if child.pid not in watched:
                    watched[child.pid] = _Watched(child)
        left = psutil.virtual_memory().available
        for one in watched.values():
            with suppress(psutil.Error):
                memory = one.process.memory_info()
                one.memory.append((time.time() - started, memory.rss, memory.rss - getattr(memory, "shared", 0), left))
        with suppress(psutil.Error):
            return watched[pid].process.status() != psutil.STATUS_ZOMBIE
        return False

    every, running, covered_s = spy.record(pid, seconds, goes_on)
    threads = _main_threads(every, running, watched)
    workers = [one for one in threads if any(map(inferring.is_workers, one.stacks))]
    trainers = _trainers([one for one in threads if one not in workers], watched)
    if not trainers and workers:
        raise TorchwhyError(f"Process {pid} is a DataLoader's worker. Attach to its parent, {watched[pid].parent}.")
    if not trainers:
        raise TorchwhyError(f"Too few samples could be taken of process {pid}. If it still runs, give a longer --for.")
    sample_s = covered_s / max(len(one.stacks) for one in every)
    header = {"started": started, "host": platform.node(), "attached": True}
    ranks = _ranks(trainers, watched)
    for thread in trainers:
        own = _describe(thread, watched[thread.pid], ranks.get(thread.pid), workers)
        sampled_files.write(folder, records.PROCESS_FILES, thread, header, sample_s)
        if own:
            sampled_files.write(folder, records.WORKER_FILES, own, header, sample_s)
    with suppress(psutil.Error, TorchwhyError):
        is_idle = sum(len(one.stacks) for one in running) * sample_s < _IDLE_CORES * covered_s
        stood_still = all(_stood_still(one, watched[one.pid], covered_s) for one in trainers)
        if covered_s >= _SHORTEST_STALL_S and is_idle and stood_still:
            stall = {"started": started, "seconds": covered_s, "went_on": False}
            stall.update(_stacks_now(trainers, watched, ranks))
            (folder / records.STALL_FILES.replace("*", "1")).write_text(json.dumps(stall))


def _main_threads(
    every: Sequence[spy.Sampled], running: Sequence[spy.Sampled], watched: dict[int, _Watched]
) -> list[SampledThread]:
    """In each process, the thread that was most often seen to train."""

    @cache
    def described(pid: int, raw: spy.RawStack) -> Stack:
        return tuple(Frame(**frame) for frame in (watched[pid].frames.describe(*one) for one in raw) if frame)

    by_process = defaultdict(list)
    for one in every:
        if one.pid in watched:
            by_process[one.pid].append((one, [described(one.pid, raw) for raw in one.stacks]))
    ran = {(one.pid, one.thread): one.stacks for one in running}
    threads = []
    for pid, found in by_process.items():
        one, stacks = max(found, key=lambda pair: (_training(pair[1]), pair[0].name == "MainThread", len(pair[1])))
        counts = Counter(described(pid, raw) for raw in ran.get((pid, one.thread), ()))
        own = watched[pid]
        threads.append(SampledThread(pid, own.parent, stacks, counts, own.memory, sources=own.frames.sources))
    return threads


def _training(stacks: Iterable[Stack]) -> int:
    kinds = ((inferring.activity(stack), count) for stack, count in Counter(stacks).items())
    return sum(count for kind, count in kinds if kind.phase not in (Phase.OTHER, Phase.LOGGING) or "[" in kind.name)


def _trainers(threads: Sequence[SampledThread], watched: dict[int, _Watched]) -> list[SampledThread]:
    """Those that were seen to train, and those that may be hanging in code of their own."""
    threads = [one for one in threads if len(one.stacks) >= _FEWEST_SAMPLES and not _only_launches(one)]
    seen = [one for one in threads if _training(one.stacks)]
    own = [one for one in threads if watched[one.pid].has_torch and any(frame.user for frame in one.stacks[-1])]
    # A wrapper waits for its child, which is the one to look at.
    waiting = [one for one in own if one.stacks[-1][-1].module == "subprocess.py"]
    own = [one for one in own if one not in waiting or all(other.parent != one.pid for other in threads)]
    found = seen or [one for one in own if one.parent not in {other.pid for other in own}]
    parents = {one.parent for one in found}
    ranks = [one for one in own if one.parent in parents or watched[one.pid].is_a_rank_of_its_own(watched)]
    return [one for one in threads if one in found or one in ranks]


def _only_launches(thread: SampledThread) -> bool:
    outer = [frame.module for frame in thread.stacks[-1]]
    # A forked rank's stack begins with its parent's.
    return any(module.startswith(_LAUNCHERS) for module in outer) and "multiprocessing/process.py" not in outer


def _ranks(trainers: Sequence[SampledThread], watched: dict[int, _Watched]) -> dict[int, tuple[int, int]]:
    """By pid, the rank and the world size. Those that a script forked have no variable, and started in order."""
    ranks = {}
    for place, thread in enumerate(sorted(trainers, key=lambda one: one.pid)):
        variables = watched[thread.pid].variables
        rank = next(filter(None, map(variables.get, ("RANK", "LOCAL_RANK", "SLURM_PROCID"))), "")
        size = variables.get("WORLD_SIZE", "")
        ranks[thread.pid] = int(rank) if rank.isdecimal() else place, int(size) if size.isdecimal() else 1
    if len({rank for rank, _ in ranks.values()}) < len(ranks):
        ranks = {pid: (place, 1) for place, pid in enumerate(ranks)}
    world = max(len(ranks), *(max(rank + 1, size) for rank, size in ranks.values()))
    return {pid: (rank, world) for pid, (rank, _) in ranks.items()} if world > 1 else {}


def _describe(
    thread: SampledThread, process: _Watched, place: tuple[int, int] | None, workers: Sequence[SampledThread]
) -> SampledThread | None:
    """Add what is known of it, and give its busiest worker."""
    work: dict[str, Any] = {Work.FRAMEWORK: inferring.framework(list(set(thread.stacks)))}
    work.update({Work.DEVICE: "cuda"} if process.uses_gpu() else {})
    work.update({Work.RANK: place[0], Work.WORLD_SIZE: place[1]} if place else {})
    thread.facts[Section.WORK] = work
    counted = inferring.step_starts(thread.stacks, list(map(cache(inferring.activity), thread.stacks)))
    thread.warnings += [_UNKNOWN] if counted else [_UNKNOWN, _UNCOUNTED]
    if edited := sorted(process.frames.edited):
        thread.warnings.append(f"{', '.join(edited)} changed after the job started, so its lines are not quoted.")
    own = [one for one in workers if one.parent == thread.pid] or workers
    busy = [one for one in own if any(map(inferring.makes_a_batch, set(one.stacks)))]
    if not busy:
        if any(map(inferring.makes_a_batch, set(thread.stacks))):
            thread.facts[Section.SETTINGS] = {Setting.LOADER_NUM_WORKERS: 0}
        return None
    worker = max(busy, key=lambda one: sum(map(inferring.makes_a_batch, one.stacks)))
    # Those of one epoch after another add up to as many as ran at once.
    at_once = round(sum(len(one.stacks) for one in busy) / len(thread.stacks))
    thread.facts[Section.SETTINGS] = {Setting.LOADER_NUM_WORKERS: max(1, at_once)}
    thread.facts[Section.OBSERVATIONS] = {Observation.TRAINING_WORKER: worker.pid}
    return worker


def _stood_still(thread: SampledThread, process: _Watched, seconds: float) -> bool:
    lines = {tuple(frame for frame in stack if frame.user) for stack in thread.stacks}
    return len(lines) == 1 and process.has_slept(seconds)


def _stacks_now(
    trainers: Sequence[SampledThread], watched: dict[int, _Watched], ranks: dict[int, tuple[int, int]]
) -> dict[str, Any]:
    training, parties = {one.pid for one in trainers}, []
    for pid, one in watched.items():
        if pid in training or one.parent in training:
            party = {"pid": pid, "host": platform.node(), "parent": one.parent}
            party.update({"steps": 0, "rank": ranks.get(pid, (None,))[0]} if pid in training else {})
            with suppress(psutil.Error, TorchwhyError):
                has_died = one.process.status() == psutil.STATUS_ZOMBIE
                parties.append({**party, **({"state": "died"} if has_died else spy.threads_of(pid, one.frames))})
    sources = {file: text for one in watched.values() for file, text in one.frames.sources.items()}
    return {"processes": parties, "sources": sources}
