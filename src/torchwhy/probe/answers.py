"""When a job seems to have stalled, its launcher leaves a question in the folder. Each process answers with its stacks.

No signal is sent, and faulthandler is not used: its one timer may be the script's, and it hangs a forked child's exit.
"""

from __future__ import annotations

import _thread
import json
import os
import platform
import signal
import sys
import threading
import time
from collections import deque
from typing import Any

from . import records
from .code import PROBE_FOLDER, CodeIndex
from .interrupts import ignoring
from .passive import attribute, plain
from .stacks import frame_record, line_at, read_stack
from .waiting import chosen_limit_s, pause_between_looks_s
from .writer import block_signals

_OUR_FOLDER = os.path.dirname(os.path.dirname(PROBE_FOLDER)) + os.sep
_MOST_THREADS = 256
_MOST_LOST_CHILDREN = 8


class _Sources:
    """Takes a writer's place, for the text of the files that an answer names."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}

    def add(self, _kind: str, /, **fields: Any) -> None:
        self.texts[fields["file"]] = fields["text"]


class Answerer:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._answered = ""

    def answer_if_asked(self, main_thread: int, **facts: Any) -> None:
        with ignoring(OSError):
            with open(os.path.join(self._folder, records.QUESTION_FILE)) as file:
                question = file.read(64)
            if question and question != self._answered:
                self._answered = question
                name = records.ANSWER_FILES.replace("*", f"{os.getpid()}-{os.urandom(3).hex()}")
                path, answer = os.path.join(self._folder, name), {"question": question, **facts, **_stacks(main_thread)}
                with open(f"{path}.new", "w") as file:
                    json.dump(answer, file)
                os.replace(f"{path}.new", path)


def _stacks(main_thread: int) -> dict[str, Any]:
    sources, threads = _Sources(), []
    index = CodeIndex(sources)
    # Not `threading.enumerate()`, which takes a lock.
    known = dict(getattr(threading, "_active", {}))
    for thread in sorted(read_stack(0)[1], key=lambda one: one != main_thread)[:_MOST_THREADS]:
        stack = read_stack(thread)[0][::-1]
        if stack and (thread == main_thread or not stack[0][0].co_filename.startswith(_OUR_FOLDER)):
            theirs = [(code, at) for code, at in stack if not code.co_filename.startswith(PROBE_FOLDER)]
            frames = [frame_record(index, code, line_at(code, at)) for code, at in theirs]
            name = str(plain(attribute(known.get(thread), "_name", "")))
            threads.append({"name": name, "main": thread == main_thread, "frames": frames})
    place = {"pid": os.getpid(), "parent": os.getppid(), "host": platform.node()}
    return {**place, "threads": threads, "sources": sources.texts}


def answer_in_worker(folder: str) -> None:
    """A DataLoader's worker has no ticks, so it gets a thread for this alone."""

    def serve(main_thread: int) -> None:
        block_signals()
        answerer, loading = Answerer(folder), sys.modules["torch.utils.data"]
        with ignoring(Exception):  # It is then reported as a process that could not be read.
            while True:
                time.sleep(pause_between_looks_s(chosen_limit_s()))
                if worker := loading.get_worker_info():
                    answerer.answer_if_asked(main_thread, worker=worker.id)

    # Nobody asks in a rerun.
    if chosen_limit_s() != 0 and records.ENV_VAULT not in os.environ:
        with ignoring(RuntimeError):  # The process is at its limit of threads.
            _thread.start_new_thread(serve, (threading.get_ident(),))


class Children:
    """Those that multiprocessing started. A pool replaces one that dies, so they are looked at in every tick."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[str, object]] = {}
        self._lost: deque[dict[str, Any]] = deque(maxlen=_MOST_LOST_CHILDREN)

    def look(self, steps: int) -> None:
        before, self._seen = self._seen, {}
        for child in list(getattr(sys.modules.get("multiprocessing.process"), "_children", ())):
            stored = attribute(child, "__dict__", {})
            if pid := getattr(stored.get("_popen"), "pid", None):
                self._seen[pid] = str(plain(stored.get("_name"))), stored["_popen"]
        for pid in before.keys() - self._seen.keys():
            name, popen = before[pid]
            if (status := attribute(popen, "returncode")) not in (None, 0, -signal.SIGTERM):
                self._lost.append({"pid": pid, "name": name, "status": status, "steps": steps})

    def listed(self, steps: int) -> list[dict[str, Any]]:
        """With the exit status of those that have ended."""
        now = [{"pid": pid, "name": name, "status": _status(pid, popen)} for pid, (name, popen) in self._seen.items()]
        # The job went on well without those that were lost long ago.
        return [*now, *(one for one in self._lost if steps - one["steps"] <= max(100, steps // 100))]


def _status(pid: int, popen: object) -> int | None:
    with ignoring(OSError, AttributeError):
        # This leaves it to be waited for by the script.
        if ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
    status: int | None = attribute(popen, "returncode")
    return status
