"""Whether a process that the job has started is at work, as a compiler, a download or a pool that scores."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ..probe import records
from ..probe.schema import Awaited
from .pulses import Pulse

_BUSY_CPU = 0.05
_BUSY_BYTES_PER_S = 100e3
_SHORTEST_LOOK_S = 0.6


class Helpers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._before: dict[psutil.Process, tuple[float, float]] | None = None
        self._looked = self._busy = 0.0

    def idle_s(self, trainers: Sequence[Pulse]) -> float:
        """For how long they have all been seen to do nothing."""
        now = time.monotonic()
        if now - self._looked >= _SHORTEST_LOOK_S:
            used = dict(self._used(trainers))
            if self._before is None or any(self._is_busy(one, *figures, now) for one, figures in used.items()):
                self._busy = now
            self._before, self._looked = used, now
        return self._looked - self._busy

    def _is_busy(self, process: psutil.Process, cpu_s: float, moved: float, now: float) -> bool:
        cpu_before_s, moved_before = (self._before or {}).get(process, (0.0, 0.0))
        elapsed_s = now - self._looked
        return cpu_s - cpu_before_s > _BUSY_CPU * elapsed_s or moved - moved_before > _BUSY_BYTES_PER_S * elapsed_s

    def _used(self, trainers: Sequence[Pulse]) -> Iterator[tuple[psutil.Process, tuple[float, float]]]:
        # A loader's worker that spins is no excuse, and one that is sampled is never quite idle.
        sampled = {int(path.name.split("-")[1]) for path in self._folder.glob(records.WORKER_FILES)}
        left_out = sampled | {pulse.place[1] for pulse in trainers}
        waiting = [one for one in trainers if one.is_local and one.quiet.get("waits_for") in (None, Awaited.OTHERS)]
        pids = [pulse.place[1] for pulse in waiting]
        for pid in pids:
            with suppress(psutil.Error):
                if pid in left_out:  # Its threads may download. Their CPU time is the probe's to judge.
                    yield psutil.Process(pid), (0.0, _bytes_moved(psutil.Process(pid)))
                for child in psutil.Process(pid).children():
                    if child.pid not in left_out:
                        pids.append(child.pid)
                        with suppress(psutil.Error):
                            yield child, (sum(child.cpu_times()[:4]), _bytes_moved(child))


def _bytes_moved(process: psutil.Process) -> float:
    with suppress(AttributeError, psutil.AccessDenied):  # Only Linux counts these.
        counters = process.io_counters()
        return float(counters.read_chars + counters.write_chars)
    return 0.0
