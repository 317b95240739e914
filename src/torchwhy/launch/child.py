"""Run the command and wait for it."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..errors import TorchwhyError
from ..probe import records
from . import slurm
from .folder import create_folder, discard_folder, write_manifest
from .signals import Relay

_POLL_S = 0.05
_OTHER_RANKS_WAIT_S = 5.0
_SLOW_POLL_S = 0.5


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
) -> Outcome:
    """The command shares our standard streams, unless `output` is given to take what it prints.

    Such a command runs for our sake and not the user's, so a signal ends it at once, before it can save anything.
    So does `must_stop`, which is asked often, with the command's pid.
    """
    folder, manifest = create_folder(folder, command)
    environment = _environment(folder, steps or 0, variables or {})
    stdin = subprocess.DEVNULL if output else None
    is_rerun = records.ENV_VAULT in environment
    look_every_s = 0 if is_rerun else _SLOW_POLL_S
    stopped = timed_out = unguarded = False
    limit = _Limit(folder)
    with Relay() as relay:
        manifest["started"] = time.time()
        look_at = time.time() + look_every_s
        try:
            # close_fds: the script may have been given descriptors, as by `<(...)`.
            child = subprocess.Popen(
                command, env=environment, stdin=stdin, stdout=output, stderr=output, close_fds=False
            )
        except OSError as error:
            discard_folder(folder, manifest)
            raise TorchwhyError(f"Cannot start {command[0]}: {error.strerror}.") from None
        while child.poll() is None:
            time.sleep(_POLL_S)
            timed_out = longest_s is not None and time.time() > manifest["started"] + longest_s
            if time.time() > look_at and not manifest.get("lost_python"):
                look_at = time.time() + look_every_s
                if _escapes_the_probe(child, folder):
                    manifest["lost_python"], unguarded = True, is_rerun
            if timed_out or unguarded or (output and relay.received) or (must_stop and must_stop(child.pid)):
                _end_process_tree(child)
                break
            relay.pass_on(child)
            if steps and limit.is_reached():
                stopped = True
                _end_process_tree(child)
    status = 0 if stopped else child.returncode
    _note_end(folder, {**manifest, "pid": child.pid, "ended": time.time(), "exit_status": status})
    return Outcome(folder, status, stopped, tuple(relay.received), timed_out, unguarded)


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


def _end_process_tree(child: "subprocess.Popen[bytes]") -> None:
    from .processes import end_tree  # Here, since most runs never need psutil.

    end_tree(child.pid)
    child.wait()
