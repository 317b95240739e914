"""Run git."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ..errors import TorchwhyError


class GitFailed(TorchwhyError):
    pass


def git(directory: Path, *words: str, given: bytes = b"", environment: Mapping[str, str] = os.environ) -> bytes:
    environment = {**environment, "GIT_OPTIONAL_LOCKS": "0"}
    try:
        done = subprocess.run(["git", *words], cwd=directory, input=given, env=environment, capture_output=True)
    except FileNotFoundError:
        raise TorchwhyError("This needs git, which is not on the PATH.") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise GitFailed("; ".join(line.partition(": ")[2] or line for line in lines[:2]))
    return done.stdout


def answer(directory: Path, *words: str) -> str | None:
    """What it prints, or None if it fails."""
    try:
        return os.fsdecode(git(directory, *words).rstrip(b"\n"))
    except GitFailed:
        return None


def top_of(directory: Path) -> Path | None:
    top = answer(directory, "rev-parse", "--show-toplevel")
    return Path(top) if top else None
