"""The append-only file of one process."""

from __future__ import annotations

import json
import os
import threading
from collections import deque
from typing import Any

from . import records

# If writes stall, records pile up in memory. Past this many the recording is given up.
_MOST_QUEUED = 100_000
_LOCK_WAIT_S = 5.0


class Writer:
    def __init__(self, folder: str, pattern: str = records.PROCESS_FILES) -> None:
        self.path = os.path.join(folder, pattern.replace("*", f"{os.getpid()}-{os.urandom(3).hex()}"))
        self._queue: deque[dict[str, Any]] = deque()
        self._lock = threading.Lock()
        self._create = os.O_CREAT | os.O_EXCL
        self._failed = False

    def add(self, kind: str, **fields: Any) -> None:
        """Queue a record. This does no I/O, so the training thread may call it."""
        if len(self._queue) > _MOST_QUEUED:
            self._failed = True
        if not self._failed:
            self._queue.append({"type": kind, **fields})

    def flush(self) -> None:
        if not self._lock.acquire(timeout=_LOCK_WAIT_S):
            return
        try:
            queued = [self._queue.popleft() for _ in range(len(self._queue))]
            if queued and not self._failed:
                self._append("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in queued))
        except OSError:
            # Later records would refer to lost ones. The reader sees a file with no end, and says so.
            self._failed = True
        finally:
            self._lock.release()

    def _append(self, text: str) -> None:
        # Opened each time: a descriptor that we held could be closed by the script and reused for one of its files.
        flags = os.O_WRONLY | os.O_APPEND | self._create | getattr(os, "O_BINARY", 0)
        with open(os.open(self.path, flags, 0o666), "ab") as file:
            self._create = 0
            file.write(text.encode("ascii"))
