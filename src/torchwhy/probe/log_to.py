"""With --log-to, write torchwhy's figures into the script's own tracker, from a thread of ours.

The launcher works them out, when it is asked. The script waits only as it closes the tracker, and not for long.
"""

from __future__ import annotations

import _thread
import atexit
import json
import os
import threading
import time
from typing import TYPE_CHECKING, Any, Callable, Dict, NamedTuple

from . import records
from .interrupts import ignoring
from .schema import Section, Work
from .writer import block_signals

if TYPE_CHECKING:
    from .recorder import Recorder

_FEWEST_STEPS = 8
_FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 30.0
_POLL_S = 0.05
_LONGEST_CLOSING_S = 5.0
_LAUNCHER_PATIENCE_S = 120.0
# Another rank writes only if rank 0 has had this long to take the task, and has not.
_WAIT_FOR_RANK_0_S = 30.0

# "step", "scalars" and "texts".
Digest = Dict[str, Any]


class Target(NamedTuple):
    key: object
    """What tells this run of the tracker's from another."""
    write: Callable[[Digest, bool], object]
    """It is also told whether the run is about to be closed."""


class Tracker:
    def __init__(self, recorder: Recorder) -> None:
        self.name = os.environ.get(records.ENV_LOG_TO, "")
        self._recorder = recorder
        self._target: Target | None = None
        self._pid = self._thread = self._steps_at_close = 0
        self._working = self._punctual = True

    def follow(self, key: object, write: Callable[[Digest, bool], object]) -> None:
        """The script uses this run. The first that is still open is written to."""
        if self._pid != os.getpid():
            self._pid, self._target = os.getpid(), None
            self._closing, self._closed = threading.Event(), threading.Event()
            self._thread = _thread.start_new_thread(self._serve, ())
            self._recorder.on_finish.append(self._close)
        if self._target is None and threading.get_ident() != self._thread:
            self._target = Target(key, write)
            # Anew, so that it comes before the handler with which the tracker ends its runs.
            atexit.unregister(self._close)
            atexit.register(self._close)

    def before_closing(self, key: object) -> None:
        if self._target is not None and self._target.key == key:
            self._close()

    def _steps(self) -> int:
        """A forked child that does not train has its parent's."""
        loop = self._recorder.loop
        return 0 if self._recorder.dormant else loop.steps or loop.early_batches.count

    def _close(self) -> None:
        # A script that opens a writer for each epoch is held up ever more rarely.
        is_due = self._steps() >= max(_FEWEST_STEPS, 2 * self._steps_at_close)
        if self._target is not None and self._pid == os.getpid() and self._working and self._punctual and is_due:
            self._steps_at_close = self._steps()
            self._closed.clear()
            self._closing.set()
            self._punctual = self._closed.wait(_LONGEST_CLOSING_S)
            if not self._punctual:
                self._recorder.warn(f"--log-to {self.name} was too slow, so its last figures were not waited for.")
        self._target = None

    def _serve(self) -> None:
        block_signals()
        pause_s, waited_s = _FIRST_PAUSE_S, 0.0
        try:
            while True:
                if is_last := self._closing.wait(pause_s):
                    self._closing.clear()
                if (target := self._target) and self._steps() >= _FEWEST_STEPS:
                    began, waited_s = time.monotonic(), waited_s + pause_s
                    if self._is_the_writer(waited_s) and (digest := self._ask()) and target is self._target:
                        target.write(digest, is_last)
                    pause_s = max(min(_LONGEST_PAUSE_S, 2 * pause_s), 10 * (time.monotonic() - began))
                if is_last:
                    self._closed.set()
        except BaseException as error:
            self._working = False
            self._recorder.warn(f"--log-to {self.name} failed, and was given up: {error!r}")
            self._closed.set()

    def _is_the_writer(self, waited_s: float) -> bool:
        rank = self._recorder.fact(Section.WORK, Work.RANK) or 0
        if rank and waited_s < _WAIT_FOR_RANK_0_S:
            return False
        path = os.path.join(self._recorder.folder, records.TRACKER_FILE)
        with ignoring(FileExistsError), open(path, "x") as file:
            file.write(str(rank))
        with open(path) as file:
            return file.read() == str(rank)

    def _ask(self) -> Digest | None:
        writer = self._recorder.writer
        writer.flush()
        open(writer.path + records.DIGEST_WANTED, "w").close()
        deadline = time.monotonic() + _LAUNCHER_PATIENCE_S
        while not os.path.exists(writer.path + records.DIGEST):
            if time.monotonic() > deadline:
                raise TimeoutError("torchwhy's own process does not answer")
            time.sleep(_POLL_S)
        with open(writer.path + records.DIGEST) as file:
            digest: Digest | None = json.load(file)
        os.remove(writer.path + records.DIGEST)
        return digest
