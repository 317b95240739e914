"""Run the command and wait for it."""

import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..errors import TorchwhyError
from ..probe import machine, records
from . import slurm
from .folder import create_folder, discard_folder, write_manifest
from .signals import Relay

_POLL_S = 0.05
_OTHER_RANKS_WAIT_S = 5.0
_SLOW_POLL_S = 0.5
_RECENT_S = 20.0


@dataclass(frozen=True)
class Outcome:
    folder: Path
    status: int
    """Negative where a signal ended the command."""
    stopped_at_limit: bool
    signals: tuple[int, ...]
    """Those that torchwhy received meanwhile."""
    timed_out: bool = False
    unguarded: bool = False
    """A rerun was ended because it was loading torch without the probe."""


def record_command(
    command: Sequence[str],
    folder: Path | None = None,
    steps: int | None = None,
    output: IO[bytes] | None = None,
    variables: Mapping[str, str] | None = None,
    longest_s: float | None = None,
    must_stop: Callable[[int], bool] | None = None,
    meanwhile: Callable[[Path], AbstractContextManager[object]] = nullcontext,
    directory: Path | None = None,
) -> Outcome:
    """The command shares our standard streams, unless `output` is given to take what it prints.

    Such a command runs for our sake and not the user's, so a signal ends it at once, before it can save anything.
    So does `must_stop`, which is asked often, with the command's pid. `meanwhile` is given the folder.
    """
    child = Child(command, folder, steps, output, variables, longest_s, must_stop, directory)
    with Relay() as relay:
        child.start()
        with meanwhile(child.folder):
            while not (outcome := child.look(relay)):
                time.sleep(_POLL_S)
    return outcome


class Child:
    """A command to record. The parameters are those of `record_command`."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path | None,
        steps: int | None,
        output: IO[bytes] | None,
        variables: Mapping[str, str] | None,
        longest_s: float | None,
        must_stop: Callable[[int], bool] | None,
        directory: Path | None = None,
    ) -> None:
        self.folder, self._manifest = create_folder(folder, command, directory=directory)
        self._directory = directory
        self._command, self._output, self._longest_s, self._must_stop = command, output, longest_s, must_stop
        self._environment = _environment(self.folder, steps or 0, variables or {})
        self._is_rerun = records.ENV_VAULT in self._environment
        self._limit = _Limit(self.folder) if steps else None
        self._kills = _KillsForMemory()
        self._look_every_s = 0 if self._is_rerun else _SLOW_POLL_S

    def start(self, leads_a_group: bool = False) -> None:
        self._manifest["started"] = time.time()
        self._look_at = time.time() + self._look_every_s
        self._deadline = math.inf if self._longest_s is None else time.time() + self._longest_s
        try:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._directory,
                env=self._environment,
                stdin=subprocess.DEVNULL if self._output else None,
                stdout=self._output,
                stderr=self._output,
                close_fds=False,  # The script may have been given descriptors, as by `<(...)`.
                # Not a session: the system ends a stopped group of our own session if we are killed.
                preexec_fn=os.setpgrp if leads_a_group else None,
            )
        except OSError as error:
            discard_folder(self.folder, self._manifest)
            raise TorchwhyError(f"Cannot start {self._command[0]}: {error.strerror}.") from None
        self.pid = self._process.pid

    def look(self, relay: Relay) -> Outcome | None:
        """End it if it has to be ended. None while it goes on."""
        stopped = timed_out = unguarded = False
        self._kills.look()
        if self._process.poll() is None:
            timed_out, unguarded = time.time() > self._deadline, self._has_lost_the_probe() and self._is_rerun
            is_unwanted = timed_out or unguarded or (self._output and relay.received)
            if not (is_unwanted or (self._must_stop and self._must_stop(self.pid))):
                relay.pass_on(self._process)
                if not (stopped := self._limit is not None and self._limit.is_reached()):
                    return None
            self.end()
        status = 0 if stopped else self._process.returncode
        if status and self._kills.were_recent():
            self._manifest["killed_for_memory"] = True
        if signal.SIGTERM in relay.received:  # Lightning catches it, and exits with 0.
            self._manifest["terminated"] = True
        _note_end(self.folder, {**self._manifest, "pid": self.pid, "ended": time.time(), "exit_status": status})
        return Outcome(self.folder, status, stopped, tuple(relay.received), timed_out, unguarded)

    def _has_lost_the_probe(self) -> bool:
        if time.time() > self._look_at and not self._manifest.get("lost_python"):
            self._look_at = time.time() + self._look_every_s
            if _escapes_the_probe(self._process, self.folder):
                self._manifest["lost_python"] = True
        return "lost_python" in self._manifest

    def end(self) -> None:
        if self._process.returncode is None:
            from .processes import end_tree  # Here, since most runs never need psutil.

            end_tree(self.pid)
            self._process.wait()


def _environment(folder: Path, steps: int, variables: Mapping[str, str]) -> dict[str, str]:
    from ..probe.integrations import LIBRARIES  # It loads all the hooks, which no other command needs.

    path = os.pathsep.join(filter(None, [records.SHIM_FOLDER, variables.get("PYTHONPATH", os.getenv("PYTHONPATH"))]))
    probe = {"PYTHONPATH": path, records.ENV_FOLDER: str(folder), records.ENV_STEPS: str(steps)}
    probe[records.ENV_LIBRARIES] = " ".join(name for library in LIBRARIES.values() for name in library.modules)
    ours = {**variables, **probe}
    return {**os.environ, **ours, **slurm.exporting(ours, records.SHIM_FOLDER)}


def _note_end(folder: Path, manifest: dict[str, Any]) -> None:
    with suppress(OSError):  # If the folder has gone, reading it will say so.
        write_manifest(folder, manifest)
        if "member" not in manifest:  # The other launchers of a job may not have seen them yet.
            for marker in folder.glob(records.STOP_FILES):
                marker.unlink()


class _KillsForMemory:
    """The kernel only counts them, so one is taken for the command's if it came just before its end."""

    def __init__(self) -> None:
        self._earlier = self._later = machine.kills_for_memory()
        self._due = time.monotonic() + _RECENT_S

    def look(self) -> None:
        if time.monotonic() > self._due:
            self._earlier, self._later = self._later, machine.kills_for_memory()
            self._due = time.monotonic() + _RECENT_S

    def were_recent(self) -> bool:
        return machine.kills_for_memory() > self._earlier


class _Limit:
    """Each process that reaches the limit leaves a file that holds the world size, and waits."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # By our own clock: a file's time is the file server's.
        self._first_seen: float | None = None

    def is_reached(self) -> bool:
        try:
            markers = list(self._folder.glob(records.STOP_FILES))
            if not markers:
                return False
            self._first_seen = self._first_seen or time.monotonic()
            waited = time.monotonic() - self._first_seen
            return waited > _OTHER_RANKS_WAIT_S or len(markers) >= int(markers[0].read_text())
        except (OSError, ValueError):
            return False


def _escapes_the_probe(child: "subprocess.Popen[bytes]", folder: Path) -> bool:
    """Looked for only until a process is being recorded, since looking takes milliseconds."""
    with suppress(OSError):
        if not any(folder.glob(records.PROCESS_FILES)):
            from .processes import has_torch_without

            return has_torch_without(child.pid, records.SHIM_FOLDER)
    return False
