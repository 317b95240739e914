"""A recording's folder and manifest."""

import itertools
import json
import math
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import TorchwhyError
from ..probe import records
from ..probe.masking import mask_command
from ..version import __version__
from .command import name_of
from .job import Job, current_job

HOME = Path(".torchwhy")
# Where a job has several launchers, each keeps its own manifest under this name. The first one's is also the folder's.
_MEMBER_FILES = "launcher-*.json"
_MANIFEST_WAIT_S = 2.0
_OTHER_MEMBERS_WAIT_S = 20.0


def create_folder(chosen: Path | None, command: Sequence[str]) -> tuple[Path, dict[str, Any]]:
    """Make the folder, or a new one under `HOME`, and give its absolute path and its first manifest.

    The members of one job share a folder.
    """
    masked = mask_command(command)
    if not os.path.isdir(os.curdir) or not os.stat(os.curdir).st_nlink:
        raise TorchwhyError("The current directory no longer exists.")
    manifest = {
        "format": records.FORMAT,
        "torchwhy": __version__,
        "name": name_of(masked),
        "command": masked,
        "directory": os.getcwd(),
        "git_commit": _git_commit(command),
        "started": time.time(),
        "host": platform.node(),
    }
    job = current_job(command)
    try:
        if job is not None:
            stem = f"{_file_name(name_of(masked))}-job-{job.key}"
            for folder in [chosen] if chosen else _numbered(_home() / stem):
                if _join(folder, job, manifest):
                    return folder.resolve(), manifest
            raise FileExistsError
        folder = chosen or new_folder(name_of(masked))
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError
        # Exclusive, so that of two runs given one folder, only one gets it.
        with (folder / records.MANIFEST).open("x") as file:
            json.dump(manifest, file, indent=2)
    except FileExistsError:
        raise TorchwhyError(f"{chosen or HOME} already exists, and is never overwritten: name a new folder.") from None
    except OSError as error:
        raise TorchwhyError(f"Cannot write to {chosen or HOME}: {error.strerror}.") from None
    return folder.resolve(), manifest


def _join(folder: Path, job: Job, manifest: dict[str, Any]) -> bool:
    """Take this member's place in the folder, unless it holds anything but the same job under way."""
    if not _is_open_to(folder, job):
        return False
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (folder / records.MANIFEST).open("x") as file:
        json.dump({**manifest, "job": job.key}, file, indent=2)
    if _job_in(folder) != job.key:
        return False
    for member in range(job.members) if job.member is None else [job.member]:
        with suppress(FileExistsError), _member_file(folder, member).open("x") as file:
            manifest.update(job=job.key, member=member, launcher=os.getpid())
            json.dump(manifest, file, indent=2)
            return True
    return False


def _is_open_to(folder: Path, job: Job) -> bool:
    if not os.path.lexists(folder):
        return True
    if not folder.is_dir():
        return False
    if not any(folder.iterdir()):
        return True
    if _job_in(folder) != job.key:
        return False
    if job.member is not None and _member_file(folder, job.member).exists():
        return False
    # A job that is started again has the same key, unless a scheduler has numbered it.
    return "SLURM_STEP_ID" in os.environ or "ended" not in _read(folder / records.MANIFEST)


def _job_in(folder: Path) -> object:
    """The member that made the manifest may still be writing it."""
    path, deadline = folder / records.MANIFEST, time.monotonic() + _MANIFEST_WAIT_S
    while not (manifest := _read(path)) and path.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return manifest.get("job")


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _member_file(folder: Path, member: int) -> Path:
    return folder / _MEMBER_FILES.replace("*", str(member))


def job_folder(wanted: Path) -> Path:
    """Like `unused_folder`, except that the members of one job all get the same."""
    job = current_job(sys.argv)
    return unused_folder(wanted) if job is None else next(one for one in _numbered(wanted) if _is_open_to(one, job))


def gathers_report(folder: Path, command: Sequence[str]) -> bool:
    """Whether this launcher is the one to report on the folder. That one first gives the others time to end."""
    if current_job(command) is None:
        return True
    members = {path: _read(path) for path in folder.glob(_MEMBER_FILES)}
    first = min(members.values(), key=lambda one: one.get("member", math.inf), default={})
    if first and (first.get("host"), first.get("launcher")) != (platform.node(), os.getpid()):
        return False
    running, deadline = list(members), time.monotonic() + _OTHER_MEMBERS_WAIT_S
    while (running := [path for path in running if "ended" not in _read(path)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    return True


def holds_first_member(folder: Path) -> bool:
    """False for a part of a job, on a host that does not share its folder with the first."""
    return _member_file(folder, 0).exists() or not any(folder.glob(_MEMBER_FILES))


def discard_folder(folder: Path, manifest: dict[str, Any]) -> None:
    """Undo `create_folder`, for a command that could not start."""
    if "member" in manifest:
        _member_file(folder, manifest["member"]).unlink()
    if not any(folder.glob(_MEMBER_FILES)):
        with suppress(OSError):  # Another member may be doing the same.
            (folder / records.MANIFEST).unlink()
            folder.rmdir()


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.]+", "_", name.removesuffix(".py"))[:40]


def _home() -> Path:
    if not HOME.exists():
        HOME.mkdir(exist_ok=True)
        (HOME / ".gitignore").write_text("*\n")
    return HOME


def _numbered(wanted: Path) -> Iterator[Path]:
    yield wanted
    yield from (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))


def new_folder(name: str) -> Path:
    try:
        return unused_folder(_home() / (time.strftime("%Y%m%d-%H%M%S-") + _file_name(name)))
    except OSError as error:
        raise TorchwhyError(f"Cannot write to {HOME}: {error.strerror}.") from None


def unused_folder(wanted: Path) -> Path:
    """Make this folder or, if it is taken, the same with a number after it."""
    for folder in _numbered(wanted):
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not os.path.lexists(folder):
                raise
        else:
            break
    return folder


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Replace the manifest in one move, so that a reader never finds half of it."""
    paths = [] if manifest.get("member") else [folder / records.MANIFEST]
    for path in [*paths, _member_file(folder, manifest["member"])] if "member" in manifest else paths:
        draft = path.with_name(f"{path.name}.new")
        draft.write_text(json.dumps(manifest, indent=2))
        draft.replace(path)


def newest_recording() -> Path:
    found = [
        path
        for home in (HOME, Path())
        for path in home.glob(f"*/{records.LOADED_FILE}")
        if (path.parent / records.MANIFEST).exists()
    ]
    found += [path for home in (HOME, Path()) for path in home.glob(f"*/{records.PROCESS_FILES}")]
    if not found:
        raise TorchwhyError("There is no recording here yet: make one with `torchwhy run train.py`, or name one.")
    return max(found, key=lambda path: path.stat().st_mtime).parent


def _git_commit(command: Sequence[str]) -> str | None:
    script = next((Path(word) for word in command if word.endswith(".py") and os.path.isfile(word)), None)
    try:
        git = ["git", "-C", str(script.parent if script else "."), "rev-parse", "--verify", "HEAD"]
        return subprocess.run(git, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
