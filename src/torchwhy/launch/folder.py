"""A recording's folder and manifest."""

import itertools
import json
import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import TorchwhyError
from ..probe import records
from ..probe.masking import mask_command
from ..version import __version__
from .command import name_of

HOME = Path(".torchwhy")


def create_folder(chosen: Path | None, command: Sequence[str]) -> tuple[Path, dict[str, Any]]:
    """Make the folder, or a new one under `HOME`, and give its absolute path and its first manifest."""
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
    }
    try:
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


def new_folder(name: str) -> Path:
    stem = time.strftime("%Y%m%d-%H%M%S-") + re.sub(r"[^\w.]+", "_", name.removesuffix(".py"))[:40]
    try:
        if not HOME.exists():
            HOME.mkdir(exist_ok=True)
            (HOME / ".gitignore").write_text("*\n")
        return unused_folder(HOME / stem)
    except OSError as error:
        raise TorchwhyError(f"Cannot write to {HOME}: {error.strerror}.") from None


def unused_folder(wanted: Path) -> Path:
    """Make this folder or, if it is taken, the same with a number after it."""
    for number in itertools.count(1):
        folder = wanted if number == 1 else wanted.with_name(f"{wanted.name}-{number}")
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
    draft = folder / f"{records.MANIFEST}.new"
    draft.write_text(json.dumps(manifest, indent=2))
    draft.replace(folder / records.MANIFEST)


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
