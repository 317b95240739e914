"""Put back whatever a rerun changed, from the vault that probe/vault.py filled. This also runs as a program."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import TorchwhyError
from ..probe import records
from .processes import end_marked

VAULT = "your-files"


def put_back(vault: Path) -> None:
    end_marked(records.ENV_VAULT, str(vault))
    entries = [{**json.loads(file.read_text()), "copy": file.with_suffix("")} for file in vault.glob("*.json")]
    entries = [entry for entry in entries if entry["was"] != "new in a cache"]
    entries.sort(key=lambda entry: Path(entry["path"]).parts)
    failures = []
    work: list[tuple[Callable[[dict[str, Any]], None], dict[str, Any]]]
    work = [*((_clear, entry) for entry in reversed(entries)), *((_restore, entry) for entry in entries)]
    for action, entry in work:
        try:
            action(entry)
        except OSError as error:
            failures.append(f"{entry['path']} ({error.strerror or error})")
    if failures:
        raise TorchwhyError(f"Cannot put back {', '.join(failures[:3])}. {how_to_put_back(vault)}")
    shutil.rmtree(vault)


def how_to_put_back(vault: Path) -> str:
    return f"The originals are in {vault}, and `{sys.executable} -m torchwhy.launch.restore {vault}` puts them back."


def _clear(entry: dict[str, Any]) -> None:
    """Remove what the rerun has put at this path."""
    path = Path(entry["path"])
    # A link that the rerun made, in place of a folder above this path, leads to files that are not the rerun's.
    if Path(os.path.realpath(path.parent)) != path.parent:
        return
    if path.is_dir() and not path.is_symlink():
        if entry["was"] != "folder":
            with suppress(OSError):  # What is left in it was not seen being made, and may be anyone's.
                path.rmdir()
    elif entry["was"] != "file" and os.path.lexists(path):
        path.unlink()


def _restore(entry: dict[str, Any]) -> None:
    path, copy = Path(entry["path"]), entry["copy"]
    if entry["was"] == "folder":
        path.mkdir(parents=True, exist_ok=True)
        if path.stat().st_mode & 0o7777 != entry["mode"]:
            path.chmod(entry["mode"])
    elif entry["was"] == "link":
        path.symlink_to(entry["target"])
    elif entry["was"] == "file" and copy.exists():  # It has gone back already if this is a second attempt.
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            copy.replace(path)
        except OSError:  # It is on another file system, or in a folder that cannot be written.
            _copy_back(copy, path)


def _copy_back(copy: Path, path: Path) -> None:
    """As a new file where possible: the rerun may have made the one at this path a second name for another."""
    target = path.with_name(f".torchwhy-{os.getpid()}") if os.access(path.parent, os.W_OK) else path
    shutil.copyfile(copy, target)
    with suppress(PermissionError):
        shutil.copystat(copy, target)
    if target != path:
        target.replace(path)


if __name__ == "__main__":
    if "--when-input-ends" in sys.argv:
        sys.stdin.read()
    try:
        if len(sys.argv) < 2 or Path(sys.argv[1]).name != VAULT or not Path(sys.argv[1]).is_dir():
            raise TorchwhyError(f"Name the folder called {VAULT} that an interrupted race or proof left.")
        put_back(Path(sys.argv[1]).resolve())
    except TorchwhyError as error:
        sys.exit(f"torchwhy: {error}")
