"""The append-only file of one process.

A thread of its own does the I/O, so that a file system which stalls can hold up neither the script nor its exit.
"""

from __future__ import annotations

import _thread
import json
import os
import signal
import threading
from collections import deque
from queue import Empty, SimpleQueue
from typing import Any

from . import records
from .interrupts import ignoring, is_the_scripts

# While writes stall or fail, records pile up in memory. Past either limit the recording is given up.
_MOST_QUEUED = 30_000
_MOST_UNWRITTEN_BYTES = 8 << 20
_PATIENCE_S = 5.0
# Longer than the pause between flushes, so the thread is there for the last: Python 3.12 starts none at exit.
_IDLE_S = 3.0


def block_signals() -> None:
    """A signal delivered to a thread of ours would not interrupt the call that the script is blocked in."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


class Writer:
    def __init__(self, folder: str, pattern: str = records.PROCESS_FILES) -> None:
        self._pid = os.getpid()
        self.path = os.path.join(folder, pattern.replace("*", f"{self._pid}-{os.urandom(3).hex()}"))
        self._queue: deque[dict[str, Any]] = deque()
        self._unwritten = bytearray()
        self._size = 0
        self._create = os.O_CREAT | os.O_EXCL
        self._requests: SimpleQueue[threading.Event] = SimpleQueue()
        self._lock = threading.Lock()
        self._serving = self._stalled = False
        # Later records would refer to lost ones, so none is taken. The reader sees a file with no end, and says so.
        self._given_up = False

    def add(self, kind: str, /, **fields: Any) -> None:
        """Queue a record. This does no I/O, so the training thread may call it."""
        if len(self._queue) > _MOST_QUEUED:
            self._given_up = True
        if not self._given_up:
            self._queue.append({"type": kind, **fields})

    def flush(self) -> None:
        """Have the queue written, and wait for that unless writes have stalled."""
        # In a forked child, the queue and the file are the parent's.
        if os.getpid() != self._pid or self._stalled or not (self._queue or self._serving or self._unwritten):
            return
        done = threading.Event()
        with self._lock:
            if not self._serving:
                try:
                    _thread.start_new_thread(self._serve, ())
                except RuntimeError as error:  # The process is exiting, or is at its limit of threads.
                    if is_the_scripts(error):
                        raise
                    self._write()
                    return
                self._serving = True
            self._requests.put(done)
        if not done.wait(_PATIENCE_S):
            with self._lock:
                self._stalled = not done.is_set()

    def _serve(self) -> None:
        block_signals()
        while True:
            try:
                done = self._requests.get(timeout=_IDLE_S)
            except Empty:
                with self._lock:
                    self._serving = not self._requests.empty()
                    if not self._serving:
                        return
            else:
                self._write()
                with self._lock:
                    self._stalled = False
                    done.set()

    def _write(self) -> None:
        for _ in range(len(self._queue)):
            self._unwritten += _line(self._queue.popleft())
        # What fails is tried again at the next flush: a disk may be cleared, and a mount may come back.
        with ignoring(OSError):
            if self._unwritten:
                self._append()
        if len(self._unwritten) > _MOST_UNWRITTEN_BYTES:
            self._given_up = True

    def _append(self) -> None:
        # Opened each time: a descriptor that we held could be closed by the script and reused for one of its files.
        descriptor = os.open(self.path, os.O_WRONLY | self._create | getattr(os, "O_BINARY", 0), 0o666)
        with open(descriptor, "wb") as file:
            self._create = 0
            if os.fstat(descriptor).st_size < self._size:
                raise OSError("someone has cut the file")
            # Not O_APPEND: a second try has to write over whatever part of the first got through.
            file.seek(self._size)
            file.write(self._unwritten)
        self._size += len(self._unwritten)
        self._unwritten.clear()


def _line(record: dict[str, Any]) -> bytes:
    try:
        text = json.dumps(record, separators=(",", ":"))
    except Exception as error:
        text = json.dumps({"type": "warning", "text": f"torchwhy could not write a {record['type']} record: {error!r}"})
    return text.encode("ascii") + b"\n"
