"""Decide when a job has stalled, note it in the recording, and say so once. The job is never signalled."""

import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..launch.folder import write_whole
from ..launch.members import watches_for_stalls
from ..probe import records
from ..probe.waiting import pause_between_looks_s
from .background import repeating
from .pulses import Pulse, Pulses

if TYPE_CHECKING:
    from .helpers import Helpers

_MOST_STALLS = 100


def watching(folder: Path, limit_s: float | None, say: Callable[[str], None]) -> AbstractContextManager[None]:
    """A limit of 0 is never, and None is the default."""

    def fail(error: Exception) -> None:
        if folder.is_dir():
            say(f"torchwhy: stalls are no longer watched for: {error!r}\n")

    if limit_s == 0:
        return nullcontext()
    pause_s = pause_between_looks_s(limit_s)
    return repeating(Sentry(folder, pause_s, say).look, pause_s, fail)


class Sentry:
    def __init__(self, folder: Path, pause_s: float, say: Callable[[str], None]) -> None:
        self._folder, self._pause_s, self._say = folder, pause_s, say
        self._pulses = Pulses(folder)
        self._at_work: Pulse | None = None
        self._helpers: Helpers | None = None
        self._stall: dict[str, Any] = {}
        self._is_open = False
        self._stalls = self._done = 0
        self._told: set[object] = set()

    def look(self, is_last: bool) -> None:
        if is_last and not self._stall:
            return
        # One process that makes progress is enough, however many there are.
        if self._at_work is not None and not self._stall:
            self._at_work.update()
            if self._at_work.is_alive and self._at_work.trains and not self._at_work.is_still(0.2):
                return
        if not watches_for_stalls(self._folder):
            return
        self._pulses.update()
        trainers = self._pulses.trainers()
        self._at_work = next((pulse for pulse in trainers if not pulse.is_still(0.5)), None)
        if self._stall:
            self._follow(trainers)
        if self._at_work or not trainers:
            self._helpers = None
        elif not (is_last or self._is_open) and self._has_stalled(trainers) and self._stalls < _MOST_STALLS:
            self._begin(trainers)

    def _has_stalled(self, trainers: list[Pulse]) -> bool:
        from .helpers import Helpers  # Here, since most runs never need psutil.

        self._helpers = self._helpers or Helpers(self._folder)
        idle_s = self._helpers.idle_s(trainers)
        return all(pulse.is_still() and idle_s >= pulse.limit_s / 4 for pulse in trainers)

    def _begin(self, trainers: list[Pulse]) -> None:
        from .inquiry import inquire

        found = inquire(self._folder, self._pulses, self._pause_s)
        trainers = self._pulses.trainers()
        self._helpers = None
        if found is None or not trainers or not all(pulse.is_still() for pulse in trainers):
            return
        seconds = min(pulse.still_s for pulse in trainers)
        self._stall = {"started": time.time() - seconds, "seconds": seconds, "went_on": False, **found}
        self._is_open, self._stalls, self._done = True, self._stalls + 1, self._done_so_far()
        self._write()
        self._tell()

    def _done_so_far(self) -> int:
        return max((pulse.quiet.get("done", 0) for pulse in self._pulses), default=0)

    def _follow(self, trainers: list[Pulse]) -> None:
        self._is_open = self._is_open and bool(trainers) and self._at_work is None
        seconds = min(pulse.still_s for pulse in trainers) if self._is_open else 0.0
        # Its file is written ever more rarely, as it may last for days.
        if seconds > 1.02 * self._stall["seconds"]:
            self._stall["seconds"] = seconds
            self._write()
        elif not self._is_open and self._done_so_far() > self._done:
            self._stall["went_on"] = True
            self._write()
            self._stall = {}

    def _write(self) -> None:
        write_whole(self._folder / records.STALL_FILES.replace("*", str(self._stalls)), json.dumps(self._stall))

    def _tell(self) -> None:
        from .. import rules
        from ..model import Run
        from ..readers.masked import masked
        from ..readers.recording.stalls import as_stall
        from ..report import formats

        run = Run("torchwhy", None, None, {}, stalls=(as_stall(self._stall),), code=self._stall["sources"])
        run = rules.with_alarms(masked(run))
        if run.findings and (place := run.findings[0].location) not in self._told:
            self._told.add(place)
            self._say(f"\n{formats.render_stall(run, str(self._folder))}\n")
