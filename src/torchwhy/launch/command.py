"""Work out the command that the user means."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import PurePath

from ..errors import TorchwhyError
from ..probe.masking import mask_text

_NEEDS_A_SHELL = re.compile(r"[|&;<>$`*?~\n]|^\s*\w+=")


def resolve_command(words: Sequence[str]) -> list[str]:
    """From `SCRIPT ARGS`, `-m MODULE ARGS` or `-- ANY COMMAND`."""
    words = list(words)
    literal = words[:1] == ["--"]
    if literal:
        del words[0]
    if not words or words == ["-m"]:
        raise TorchwhyError("Give a script, `-m MODULE` or `-- COMMAND` to run, as in `torchwhy run train.py`.")
    first = words[0]
    if first.startswith("-m") or (first.endswith(".py") and not (literal and shutil.which(first))):
        if not first.startswith("-m") and not os.path.exists(first):
            raise TorchwhyError(f"The script {first} does not exist.")
        return [users_python(), *words]
    if not literal and _is_python_source(first):
        return [users_python(), *words]
    if shutil.which(first) is None:
        problem = "is not executable" if os.path.exists(first) else "is neither a script nor a command on the PATH"
        raise TorchwhyError(f"{first} {problem}.")
    return words


def resolve_line(line: str) -> list[str]:
    """One command given as a string: whatever `torchwhy run` takes, or a line of shell."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise TorchwhyError(f"Cannot read the command {mask_text(line)!r}: {str(error).lower()}.") from None
    if not words:
        raise TorchwhyError("A command is empty: give two, as in `torchwhy race 'python old.py' 'python new.py'`.")
    if not _NEEDS_A_SHELL.search(line):
        command = resolve_command(words)
        # Found now rather than after the other side's first run.
        if len(command) > 1 and command[1].endswith(".py") and not os.path.exists(command[1]):
            raise TorchwhyError(f"The script {command[1]} does not exist.")
        return command
    python = shlex.quote(resolve_command(words[:2])[0]) + " " if re.fullmatch(r"[^=]*\.py|-m", words[0]) else ""
    return ["sh", "-c", python + line]


def _is_python_source(path: str) -> bool:
    return os.path.isdir(path) or (os.path.isfile(path) and not os.access(path, os.X_OK))


def users_python() -> str:
    """The one that typing `python` would give, which under pipx is not the one running torchwhy."""
    return shutil.which("python") or shutil.which("python3") or sys.executable


def name_of(command: Sequence[str]) -> str:
    if list(command[1:2]) == ["-c"] and PurePath(command[0]).name.endswith("sh"):
        command = " ".join(command[2:]).split() or command
    script = next((word for word in command if word.endswith(".py")), None)
    if script is None and "-m" in command[:-1]:
        return command[command.index("-m") + 1]
    return PurePath(script or command[0]).name
