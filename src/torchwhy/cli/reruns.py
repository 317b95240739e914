"""What `race`, `prove` and `fix` say and check around their reruns."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import TorchwhyError
from ..launch import leftovers
from ..launch.folder import new_folder
from ..probe.masking import mask_command
from ..report.layout import printable
from .output import as_typed, complain, show

if TYPE_CHECKING:
    from ..experiment.rerun import Variant

yes_option = click.option("-y", "--yes", is_flag=True, help="Run the recording's command without asking.")
command_option = click.option(
    "--command", "line", metavar="COMMAND", help="Run this, here, in place of the recorded command."
)


def announce(variant: "Variant") -> None:
    variables = [f"{name}={value}" for name, value in variant.environment.items()]
    # Only a command given with --command can have anything left to mask: a recorded one is shown exactly as it runs.
    command = shlex.join([*variables, *mask_command(variant.command)])
    place = as_typed(variant.directory)
    where = "" if place == "." else printable(f", in {place}")
    # Never wrapped or shortened: this is what the user agrees to.
    show(f"This will rerun{where}:\n\n    {printable(command)}\n\n", err=True)


def agreed() -> bool:
    try:
        return click.confirm("Run it?", err=True)
    except click.Abort:
        show("\n", err=True)
        if sys.stdin.isatty():
            return False
        raise TorchwhyError("There was no answer, so nothing was run: give --yes to run without asking.") from None


def roughly(seconds: float) -> str:
    return f"{max(5, 5 * round(seconds / 5))} s" if seconds < 90 else f"{seconds / 60:.0f} min"


def note(text: str, last: bool = False) -> None:
    """On a terminal, each note replaces the one before, and the `last` one stays."""
    if sys.stderr.isatty():
        show(f"   {text:<45}" + ("\n" if last and text else "\r"), err=True)
    elif text:
        show(f"   {text}\n", err=True)


def notice(plan: str) -> None:
    from ..experiment.guard import UNGUARDED
    from ..report import layout

    guard = (
        "After each rerun the files that it changed are put back, so do not run the same job meanwhile. What shell "
        "scripts and native code change here may only be noticed and named. "
        f"Experiment trackers are kept offline. Not guarded: {UNGUARDED}."
    )
    show(layout.page([*layout.paragraph(plan), "", *layout.paragraph(guard)]) + "\n", err=True)


def check_writable(file: Path | None) -> None:
    """Found now, and not once the verdict is there to be lost."""
    if file is not None and (file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK)):
        raise TorchwhyError(f"Cannot write to {file}.")


@contextmanager
def folder_for_reruns(name: str) -> Iterator[Path]:
    """However the reruns end, the files that they left changed are named."""
    folder = new_folder(name).resolve()
    try:
        yield folder
    finally:
        for text in leftovers.unguarded_changes(folder):
            complain(text)
