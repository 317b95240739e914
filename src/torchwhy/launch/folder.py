"""A recording's folder and manifest."""

import itertools
import json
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
from . import slurm
from .command import name_of
from .job import current_job
from .members import MEMBER_FILES, is_open_to, join, member_file, read_manifest

HOME = Path(".torchwhy")


def create_folder(
    chosen: Path | None, command: Sequence[str], alone: bool = False, directory: Path | None = None
) -> tuple[Path, dict[str, Any]]:
    """Make the folder, or a new one under `HOME`, and give its absolute path and its first manifest.

    The members of one job share a folder, unless this one is `alone`.
    """
    masked = mask_command(command)
    if not os.path.isdir(os.curdir) or not os.stat(os.curdir).st_nlink:
        raise TorchwhyError("The current directory no longer exists.")
    manifest = {
        "format": records.FORMAT,
        "torchwhy": __version__,
        "name": name_of(masked),
        "command": masked,
        "directory": str(directory or os.getcwd()),
        "git_commit": _git_commit(command, directory or Path()),
        "started": time.time(),
        "host": platform.node(),
        **slurm.attempt(),
    }
    job = None if alone else current_job(command)
    try:
        if job is not None:
            stem = f"{_file_name(name_of(masked))}-job-{job.label}"
            for folder in [chosen] if chosen else _numbered(_home() / stem):
                if join(folder, job, manifest, as_replacement=bool(chosen) and job.is_elastic):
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


def attempt_folder(chosen: Path) -> Path:
    """A requeued job runs the same command again, and must neither fail on its own folder nor be mixed into it."""
    # The first attempt may have ended before it recorded anything.
    earliest = min(chosen.glob(f"{records.ATTEMPT_FOLDERS}/{records.MANIFEST}"), default=None)
    now, first = slurm.attempt(), read_manifest(chosen / records.MANIFEST) or (earliest and read_manifest(earliest))
    if now.get("attempt", 1) == 1 or (first and first.get("slurm_job") != now["slurm_job"]):
        return chosen
    return chosen / records.ATTEMPT_FOLDERS.replace("*", str(now["attempt"]))


def job_folder(wanted: Path) -> Path:
    """Like `unused_folder`, except that the members of one job all get the same."""
    job = current_job(sys.argv)
    return unused_folder(wanted) if job is None else next(one for one in _numbered(wanted) if is_open_to(one, job))


def discard_folder(folder: Path, manifest: dict[str, Any]) -> None:
    """Undo `create_folder`, for a command that could not start."""
    if "member" in manifest:
        member_file(folder, manifest["member"]).unlink()
    if not any(folder.glob(MEMBER_FILES)):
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
    paths = [] if manifest.get("member") else [folder / records.MANIFEST]
    if "member" in manifest:
        paths.append(member_file(folder, manifest["member"]))
    for path in paths:
        write_whole(path, json.dumps(manifest, indent=2))


def write_whole(path: Path, text: str) -> None:
    """In one move, so that a reader never finds half of it."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text)
    draft.replace(path)


def recorded_here(pattern: str) -> list[Path]:
    """The files of that name in each recording of the current directory."""
    depths = (f"*/{pattern}", f"*/{records.ATTEMPT_FOLDERS}/{pattern}")
    return [path for home in (HOME, Path()) for depth in depths for path in home.glob(depth)]


def newest_recording() -> Path:
    found = [path for path in recorded_here(records.LOADED_FILE) if (path.parent / records.MANIFEST).exists()]
    found += recorded_here(records.PROCESS_FILES)
    if not found:
        raise TorchwhyError("There is no recording here yet: make one with `torchwhy run train.py`, or name one.")
    return max(found, key=lambda path: path.stat().st_mtime).parent


def _git_commit(command: Sequence[str], directory: Path) -> str | None:
    script = next(filter(os.path.isfile, (directory / word for word in command if word.endswith(".py"))), None)
    try:
        git = ["git", "-C", str(script.parent if script else directory), "rev-parse", "--verify", "HEAD"]
        return subprocess.run(git, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
