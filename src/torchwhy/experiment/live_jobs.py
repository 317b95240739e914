"""Find other work that a rerun could harm: a job that is training here, and files that someone else is writing."""

import itertools
import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ..errors import TorchwhyError
from ..launch.folder import recorded_here
from ..launch.leftovers import is_running, vaults_here
from ..launch.processes import family_of, has_torch, open_for_writing
from ..probe import records
from ..readers.recording.partial import read_times

# A recorded process writes every second.
SIGN_OF_LIFE_S = 10.0
# The share of a core that tells a process at work from an idle notebook or editor that has imported torch.
_BUSY = 0.03


class LiveJobs:
    """Of the current directory. A process can be told to be busy only from the second look on."""

    def __init__(self, commands: Sequence[Sequence[str]], folder: Path) -> None:
        words = [word for command in commands for word in " ".join(command).split()]
        self._programs = {os.path.realpath(word) for word in words if word.endswith(".py")}
        self._programs |= {word for before, word in itertools.pairwise(words) if before == "-m"}
        self._folder = folder
        self._cpu_s: dict[psutil.Process, tuple[float, float]] = {}

    def find(self) -> str | None:
        """A few words on one of them, if there is any."""
        others = (vault for vault in vaults_here() if vault.parent.resolve() != self._folder)
        if any(is_running(vault) and vault.parents[2] == Path.cwd() for vault in others):
            return "another race or proof"
        ours = family_of(os.getpid())
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid not in ours and self._trains_here(process):
                    return f"process {process.pid}, {os.path.basename(_program(process) or process.name())}"
        return None

    def _trains_here(self, process: psutil.Process) -> bool:
        program = _program(process) or ""
        places = (process.cwd(), program)
        is_our_script = os.path.isabs(program) and program in self._programs
        if not is_our_script and not any(Path(place).is_relative_to(Path.cwd()) for place in places):
            return False
        if process.environ().get(records.ENV_VAULT, "").startswith(os.path.join(self._folder, "")):
            return False
        if program in self._programs:
            return True
        now = (time.monotonic(), sum(process.cpu_times()[:2]))
        before, self._cpu_s[process] = self._cpu_s.get(process, now), now
        busy = now[1] - before[1] > max(0.02, _BUSY * (now[0] - before[0]))
        return busy and has_torch(process)


def _program(process: psutil.Process) -> str | None:
    """The module, or the script's real path, if this is Python."""
    command = process.cmdline()
    if not command or not os.path.basename(command[0]).lower().startswith("python") or "-c" in command[1:2]:
        return None
    word = next((word for word in command[1:] if not word.startswith("-")), "")
    return os.path.realpath(os.path.join(process.cwd(), word)) if word.endswith(".py") else os.path.basename(word)


def live_recording() -> str | None:
    """A job that is being recorded here. This is the only sign of one that runs on another host."""
    for path in recorded_here(records.PROCESS_FILES):
        with suppress(OSError, ValueError, LookupError, TypeError, TorchwhyError):
            if time.time() - path.stat().st_mtime < SIGN_OF_LIFE_S and (process := read_times(path)).ended is None:
                if process.host != platform.node():
                    return f"on {process.host}, recorded in {path.parent}"
                if process.pid not in family_of(os.getpid()) and psutil.pid_exists(process.pid):
                    return f"process {process.pid}, recorded in {path.parent}"
    return None


def files_held_by_others() -> Iterator[tuple[str, str]]:
    """Each file that a process has open for writing, with who that is. Call it while no rerun is running."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            for path in open_for_writing(process):
                yield path, f"process {process.pid} ({process.name()}) has open for writing"
