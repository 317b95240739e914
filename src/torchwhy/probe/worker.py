"""Sample a DataLoader's worker, to find the line that the training loop is waiting for, and follow its memory."""

from __future__ import annotations

import _thread
import fnmatch
import os
import platform
import sys
import threading
import time

from . import records
from .code import CodeIndex
from .inspection.census import Holder
from .inspection.keepers import Keepers, Roots
from .interrupts import ignoring
from .machine import native_thread_id, own_memory
from .sampler import Sampler, can_sample
from .schema import Phase, Scope, Section, Work
from .stacks import StackTable
from .timeline import Timeline
from .writer import Writer

# Workers start again and again, and each does the same. These limits keep the cost and the folder small.
MOST_SAMPLED = 24
_LONGEST_S = 120.0
_FLUSH_S = 0.5
# Reading a worker's memory holds up its page faults, so it gets at most this share of the time.
_SHARE_FOR_MEMORY = 0.01
_MEMORY_LATER_EVERY_S = 30.0
_COPIED_BYTES = 20e6


class WorkerRecorder:
    def __init__(self, folder: str, dataset: object, number: int) -> None:
        """`number` is how many were sampled before it."""
        self.number = number
        self._timeline = Timeline()
        self._span = self._timeline.current
        self.writer = Writer(folder, records.WORKER_FILES)
        place = {"pid": os.getpid(), "parent": os.getppid(), "host": platform.node()}
        self.writer.add("header", format=records.FORMAT, started=time.time(), **place)
        self.writer.add(Section.WORK, step=0, values={Work.DATASET: type(dataset).__name__})
        self.writer.add("span", id=0, parent=None, name="worker", phase=Phase.DATA, scope=Scope.STEP)
        self.code = CodeIndex(self.writer)
        self._sampler = Sampler(self._timeline, StackTable(self.writer, self.code))
        self._thread = (threading.get_ident(), native_thread_id())
        self._running = True
        self._dataset, self._keepers = dataset, Keepers(self.writer, self.code)
        self._memory_due = 0.0
        self._lists_due: float | None = None

    @classmethod
    def start(cls, folder: str, dataset: object) -> WorkerRecorder | None:
        sampled = MOST_SAMPLED
        with ignoring(OSError):
            sampled = len(fnmatch.filter(os.listdir(folder), records.WORKER_FILES))
        if not can_sample() or sampled >= MOST_SAMPLED:
            return None
        recorder = cls(folder, dataset, sampled)
        sys.modules["multiprocessing.util"].Finalize(None, recorder._finish, exitpriority=0)
        _thread.start_new_thread(recorder._sample, ())
        return recorder

    def set_aside(self, aside: bool) -> None:
        """Meanwhile, samples go to a span that is never written."""
        self._timeline.current = self._timeline.provisional() if aside else self._span

    def _sample(self) -> None:
        clock = self._timeline.clock
        with ignoring(Exception):  # A worker that goes unsampled only makes a finding vaguer.
            Sampler.prepare_thread()
            flush_at = clock() + _FLUSH_S
            while self._running and clock() < self._timeline.started + _LONGEST_S:
                self._read_memory()
                self._sampler.wait_and_sample(*self._thread, training=True)
                if clock() >= flush_at:
                    self._flush()
                    flush_at = clock() + _FLUSH_S
        self._sampler.close()
        with ignoring(Exception):
            while self._running:
                time.sleep(_MEMORY_LATER_EVERY_S)
                self._read_memory()
                self.writer.flush()

    def _read_memory(self) -> None:
        now, began_s = time.monotonic(), time.thread_time()
        if now < self._memory_due:
            return
        memory = own_memory()
        self._memory_due = now + max(_FLUSH_S / 2, (time.thread_time() - began_s) / _SHARE_FOR_MEMORY)
        if memory is None:
            return
        used, private = memory
        elapsed = round(self._timeline.clock() - self._timeline.started, 3)
        self.writer.add("memory", elapsed=elapsed, used=used, private=private)
        with ignoring(Exception):  # The worker may change a container in mid-count.
            if self._keepers.is_due(used):
                self._keepers.count(self._roots(), 0, used)
            if self._lists_due is None:
                self._lists_due = private + _COPIED_BYTES
            elif private > self._lists_due:
                self._lists_due = float("inf")
                self._keepers.note_long_lists(self._roots())

    def _roots(self) -> Roots:
        yield Holder("dataset", "dataset", "", ""), self._dataset
        yield Holder("", "", "", ""), sys.modules.get(type(self._dataset).__module__)

    def _flush(self) -> None:
        self.writer.add("window", steps=0, epochs=0, spans=[], samples=self._span.take_samples())
        self.writer.flush()

    def _finish(self) -> None:
        self._running = False
        with ignoring(Exception):
            self._flush()
