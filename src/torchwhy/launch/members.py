"""How the launchers of one job share a recording's folder."""

import itertools
import json
import math
import os
import platform
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..probe import records
from . import slurm
from .job import Job

# Where a job has several launchers, each keeps its own manifest under this name. The first one's is also the folder's.
MEMBER_FILES = "launcher-*.json"
_MANIFEST_WAIT_S = 2.0
_OTHER_MEMBERS_WAIT_S = 20.0


def join(folder: Path, job: Job, manifest: dict[str, Any], as_replacement: bool) -> bool:
    """Take this member's place in the folder, unless it holds anything but the same job under way.

    With `as_replacement` it gets in even if all places are taken, since a lost member does not give its place up.
    """
    if not is_open_to(folder, replace(job, member=None) if as_replacement else job):
        return False
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (folder / records.MANIFEST).open("x") as file:
        json.dump({**manifest, "job": job.key}, file, indent=2)
    if _job_in(folder) != job.key:
        return False
    places = range(job.members) if job.member is None else [job.member]
    for member in itertools.chain(places, itertools.count(job.members) if as_replacement else ()):
        with suppress(FileExistsError), member_file(folder, member).open("x") as file:
            manifest.update(job=job.key, member=member, launcher=os.getpid())
            if member >= job.members and as_replacement:
                manifest["replacement"] = True
            json.dump(manifest, file, indent=2)
            return True
    return False


def is_open_to(folder: Path, job: Job) -> bool:
    if not os.path.lexists(folder):
        return True
    if not folder.is_dir():
        return False
    if not any(folder.iterdir()):
        return True
    if _job_in(folder) != job.key:
        return False
    if job.member is not None and member_file(folder, job.member).exists():
        return False
    # A job that is started again has the same key, unless a scheduler has numbered it.
    if slurm.place_in_step():
        return True
    launchers = [folder / records.MANIFEST, *(folder.glob(MEMBER_FILES) if job.is_elastic else ())]
    return any("ended" not in read_manifest(path) for path in launchers)


def _job_in(folder: Path) -> object:
    """The member that made the manifest may still be writing it."""
    path, deadline = folder / records.MANIFEST, time.monotonic() + _MANIFEST_WAIT_S
    while not (manifest := read_manifest(path)) and path.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return manifest.get("job")


def read_manifest(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(path.read_bytes()))
    return {}


def member_file(folder: Path, member: int) -> Path:
    return folder / MEMBER_FILES.replace("*", str(member))


def gathers_report(folder: Path) -> bool:
    """Whether this launcher is the one to report on the folder. That one first gives the others time to end."""
    members = {path: read_manifest(path) for path in folder.glob(MEMBER_FILES)}
    in_order = sorted(members.values(), key=lambda one: one.get("member", math.inf))
    # The last replacement reports too, since it may be the first member that was lost.
    reporters = [*in_order[:1], *(one for one in in_order[-1:] if one.get("replacement"))]
    if reporters and not any(map(_is_this_launcher, reporters)):
        return False
    running, deadline = list(members), time.monotonic() + _OTHER_MEMBERS_WAIT_S
    while (running := [path for path in running if "ended" not in read_manifest(path)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    return True


def watches_for_stalls(folder: Path) -> bool:
    """Of the launchers that share a folder only the first does, since it has to read every rank's file."""
    first = min(folder.glob(MEMBER_FILES), key=lambda path: (len(path.name), path.name), default=None)
    return first is None or _is_this_launcher(read_manifest(first))


def _is_this_launcher(manifest: dict[str, Any]) -> bool:
    return (platform.node(), os.getpid()) == (manifest.get("host"), manifest.get("launcher"))


def holds_first_member(folder: Path) -> bool:
    """False for a part of a job, on a host that does not share its folder with the first."""
    return member_file(folder, 0).exists() or not any(folder.glob(MEMBER_FILES))
