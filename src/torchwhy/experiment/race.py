import random
import re
import shlex
import signal
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .. import readers
from ..analysis.verdict import balanced_order
from ..errors import TorchwhyError
from ..launch import record_command, resolve_command
from ..model import Run

_NEEDS_A_SHELL = re.compile(r"[|&;<>$`*?~\n]|^\s*\w+=")
_LABELS = ("BASE", "NEW")


def resolve_line(line: str) -> list[str]:
    """One command given as a string: whatever `torchwhy run` takes, or a line of shell."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise TorchwhyError(f"Cannot read the command {line!r}: {str(error).lower()}.") from None
    if not words:
        raise TorchwhyError("A command is empty: give two, as in `torchwhy race 'python old.py' 'python new.py'`.")
    if not _NEEDS_A_SHELL.search(line):
        command = resolve_command(words)
        # Found now rather than after the other side's first run.
        if len(command) > 1 and command[1].endswith(".py") and not Path(command[1]).exists():
            raise TorchwhyError(f"The script {command[1]} does not exist.")
        return command
    python = shlex.quote(resolve_command(words[:2])[0]) + " " if re.fullmatch(r"[^=]*\.py|-m", words[0]) else ""
    return ["sh", "-c", python + line]


def race(
    commands: Sequence[Sequence[str]], folder: Path, pairs: int, steps: int | None, accept: Callable[[str, Run], Run]
) -> Iterator[tuple[Run, Run]]:
    """Run BASE and NEW in turn. `accept` sees each run as it ends, and may refuse it by raising."""
    for number, base_first in enumerate(balanced_order(pairs, random.Random()), start=1):
        runs = {}
        for index in (0, 1) if base_first else (1, 0):
            label = _LABELS[index]
            runs[index] = accept(label, _run_once(label, commands[index], folder / f"{label.lower()}-{number}", steps))
        yield runs[0], runs[1]


def _run_once(label: str, command: Sequence[str], folder: Path, steps: int | None) -> Run:
    log = folder.with_suffix(".log")
    with log.open("wb") as output:
        outcome = record_command(command, folder, steps, output)
    if {signal.SIGINT, signal.SIGTERM} & set(outcome.signals):
        raise KeyboardInterrupt
    if outcome.status:
        how = f"exited with status {outcome.status}" if outcome.status > 0 else f"died of signal {-outcome.status}"
        last = log.read_text(errors="replace").strip().splitlines()[-1:]
        raise TorchwhyError(f"{label} {how}{f' ({last[0][:200]})' if last else ''}; its output is in {log}.")
    try:
        run = readers.read(outcome.folder)[0]
    except TorchwhyError as error:
        raise TorchwhyError(f"{label}: {error}") from None
    if run.failure or not run.complete:
        raise TorchwhyError(f"{label} ended with {run.failure or 'its training unfinished'}; its output is in {log}.")
    return run
