"""Whether each recorded process is alive and making progress, from the newest lines of its file."""

import json
import os
import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..probe import records

_MOST_BYTES = 1 << 20
# A process writes every second, and one that has not for this long is silent.
_LATE_S = 2.5
# Time for which we were suspended along with the job does not count.
_LONGEST_PAUSE_S = 8.0
# On another host, a process that has died cannot be told from one that is silent.
_ALIVE_ELSEWHERE_S = 60.0


class Pulse:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: dict[str, Any] = {}
        self.quiet: dict[str, Any] = {}
        """What its last tick said of its progress. Empty if it is not watched."""
        self.trains = self.ended = False
        self.silent_s = self.age_s = 0.0
        self._size, self._looked = 0, time.monotonic()

    def update(self) -> None:
        now = time.monotonic()
        self.silent_s += min(now - self._looked, _LONGEST_PAUSE_S)
        self._looked = now
        with suppress(OSError, ValueError), self.path.open("rb") as file:
            is_first, self.header = not self.header, self.header or json.loads(file.readline())
            start = file.seek(max(self._size, os.fstat(file.fileno()).st_size - _MOST_BYTES))
            added = file.read().rpartition(b"\n")[0]
            if added:
                self._size, self.silent_s = start + len(added) + 1, 0.0
                self._take(added.split(b"\n"))
            if is_first and self.is_local:  # It may have died long ago.
                self.silent_s = max(0.0, time.time() - self.header["started"] - self.age_s) if self.age_s else 0.0

    def _take(self, lines: list[bytes]) -> None:
        self.ended = self.ended or any(line.startswith(b'{"type":"end"') for line in lines)
        tick = next((line for line in reversed(lines) if line.startswith(b'{"type":"tick"')), b"{}")
        fields = json.loads(tick)
        self.quiet, self.age_s = fields.get("quiet") or {}, fields.get("elapsed", self.age_s)
        self.trains = self.trains or bool(self.quiet.get("trains"))

    @property
    def place(self) -> tuple[str, int]:
        return self.header.get("host", ""), self.header.get("pid", 0)

    @property
    def is_local(self) -> bool:
        return self.header.get("host") == platform.node()

    @property
    def is_silent(self) -> bool:
        return self.silent_s > _LATE_S

    @property
    def is_alive(self) -> bool:
        if self.ended or not self.header:
            return False
        return _exists(self.place[1], self.header["started"]) if self.is_local and self.is_silent else True

    @property
    def is_running(self) -> bool:
        return self.is_alive and (self.is_local or self.silent_s < _ALIVE_ELSEWHERE_S)

    @property
    def still_s(self) -> float:
        return float(self.quiet.get("for_s", 0.0) + self.silent_s) if self.quiet else 0.0

    @property
    def limit_s(self) -> float:
        if self.is_silent:  # Native code holds the GIL, and may well be at work.
            return float(self.quiet.get("busy_limit_s", 0.0) + _LATE_S)
        return float(self.quiet.get("limit_s", 0.0))

    def is_still(self, share: float = 1.0) -> bool:
        """For that share of its limit."""
        measured_s = self.still_s if self.is_silent else self.quiet.get("for_s", 0.0)
        return bool(self.quiet) and measured_s >= share * self.limit_s


def _exists(pid: int, started: float) -> bool:
    import psutil  # Here, since most runs never need it.

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # Another process may have been given its number.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < started + _ALIVE_ELSEWHERE_S
    return False


class Pulses:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pulses: dict[Path, Pulse] = {}

    def __iter__(self) -> Iterator[Pulse]:
        return iter(self._pulses.values())

    def update(self) -> None:
        for path in self._folder.glob(records.PROCESS_FILES):
            if path not in self._pulses:
                self._pulses[path] = Pulse(path)
        for pulse in self:
            if not pulse.ended:
                pulse.update()

    def trainers(self) -> list[Pulse]:
        """The live ones, without launchers and helpers that only imported torch."""
        alive = [pulse for pulse in self if pulse.is_alive]
        if any(pulse.trains for pulse in self):
            return [pulse for pulse in alive if pulse.trains]
        parents = {(pulse.place[0], pulse.header.get("parent")) for pulse in alive}
        return [pulse for pulse in alive if pulse.place not in parents]
