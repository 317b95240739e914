"""Run py-spy. It is always told not to pause the process that it reads."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import TorchwhyError
from .frames import Frames

# A frame's file, function and line, outermost first.
RawStack = tuple[tuple[str, str, int], ...]

RATE = 200
_OPTIONS = ("--nonblocking", "--full-filenames")
_TRIES = 3
_PATIENCE_S = 30
_TICK_S = 0.25
_THREAD = re.compile(r'Process (\d+) Thread (\w+)(?: "(.*)")?', re.DOTALL)


class Sampled(NamedTuple):
    pid: int
    thread: str
    name: str
    stacks: list[RawStack]
    """In order of time."""


def program() -> str:
    """An extra's program is beside ours, and need not be on the PATH."""
    found = shutil.which("py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), os.getenv("PATH", "")]))
    if found is None:
        raise TorchwhyError("attach needs py-spy. Install it, as with `pip install py-spy`, or torchwhy[attach].")
    return found


def threads_of(pid: int, frames: Frames) -> dict[str, Any]:
    """As a process's own answer to a stall has them, and whether the GIL is held."""
    threads = _dump(pid)
    main = next((one for one in threads if one["os_thread_id"] == pid or one["thread_name"] == "MainThread"), None)
    main = main or threads[-1]
    listed = []
    for thread in sorted(threads, key=lambda one: one is not main):
        described = (frames.describe(one["filename"], one["name"], one["line"]) for one in reversed(thread["frames"]))
        stack = list(filter(None, described))
        if thread is main or (stack and frames.describe(thread["frames"][-1]["filename"], "", 0)):
            listed.append({"name": thread["thread_name"] or "", "main": thread is main, "frames": stack})
    return {"threads": listed, "holds_gil": main["owns_gil"], "has_an_owner": any(one["owns_gil"] for one in threads)}


def _dump(pid: int) -> list[dict[str, Any]]:
    """A process that is running may change under the reader."""
    said = "it found no thread"
    for _ in range(_TRIES):
        command = [program(), "dump", "--json", *_OPTIONS, "--pid", str(pid)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE_S)
            if not done.returncode and (threads := json.loads(done.stdout)):
                return list(threads)
            said = done.stderr.strip().partition("\n")[0] or said
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            said = str(error)
    raise TorchwhyError(f"py-spy cannot read process {pid}: {said}")


def record(pid: int, seconds: float, goes_on: Callable[[], bool]) -> tuple[list[Sampled], list[Sampled], float]:
    """The samples of all threads, those of the threads that were running, and the seconds that they cover.

    py-spy's files do not say whether a thread was running, so two sample side by side. Ctrl-C ends it early.
    """
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        files = [Path(folder, name) for name in ("all", "running")]
        spies = [_start(stack, pid, seconds, files[0], "--idle"), _start(stack, pid, seconds, files[1])]
        assert spies[0].stdout
        spies[0].stdout.readline()  # It says so once it is sampling.
        began = time.monotonic()
        with suppress(KeyboardInterrupt):
            while (left_s := began + seconds - time.monotonic()) > 0 and goes_on() and spies[0].poll() is None:
                time.sleep(min(_TICK_S, left_s))
        covered_s = time.monotonic() - began
        for one in spies:
            one.send_signal(signal.SIGINT)
        try:
            for one in spies:
                one.communicate(timeout=_PATIENCE_S)
            return list(_read(files[0])), list(_read(files[1])) if files[1].exists() else [], covered_s
        except subprocess.TimeoutExpired:
            raise TorchwhyError("py-spy did not end when it was asked to.") from None
        except (OSError, ValueError, LookupError):
            said = files[0].with_suffix(".log").read_text(errors="replace").strip().partition("\n")[0]
            raise TorchwhyError(f"py-spy gave no samples of process {pid}. {said}".strip()) from None


def _start(stack: ExitStack, pid: int, seconds: float, file: Path, *options: str) -> "subprocess.Popen[str]":
    # It ends by itself a little later, should we be killed.
    command = [program(), "record", "--pid", str(pid), "--duration", str(math.ceil(seconds) + 5), "--rate", str(RATE)]
    command += ["--subprocesses", "--format", "speedscope", "--output", str(file), *_OPTIONS, *options]
    with file.with_suffix(".log").open("w") as log:
        # In a group of its own, it gets one Ctrl-C and not two.
        spy = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, errors="replace", start_new_session=True
        )
    stack.enter_context(spy)
    stack.callback(spy.kill)
    return spy


def _read(file: Path) -> Iterator[Sampled]:
    content = json.loads(file.read_bytes())
    frames = [(one.get("file") or "", one["name"], one.get("line") or 0) for one in content["shared"]["frames"]]
    for profile in content["profiles"]:
        if thread := _THREAD.fullmatch(profile["name"]):
            # A frame with no file only names a process.
            stacks = [tuple(frames[at] for at in sample if frames[at][0]) for sample in profile["samples"]]
            yield Sampled(int(thread[1]), thread[2], thread[3] or "", stacks)
