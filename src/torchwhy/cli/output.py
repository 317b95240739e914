"""Options and printing that the commands share."""

import os
import shlex
import sys
from pathlib import Path

import click

from ..errors import TorchwhyError
from ..probe import records

format_option = click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True, help="Output format."
)
steps_option = click.option(
    "--steps", type=click.IntRange(min=1), metavar="N", help="End the run after N training steps."
)
file_option = click.option(
    "-o", "--output", "file", type=click.Path(path_type=Path), metavar="FILE", help="Write to this file."
)


def protect_sources(file: Path | None, *sources: str | None) -> None:
    """Refuse to write the output over what is being read, or over any recording."""
    if file is None or not file.exists():
        return
    paths = (Path(name) for source in sources if source for name in (source, source.rpartition("#")[0] or source))
    of_recording = any(map(file.match, (records.MANIFEST, records.PROCESS_FILES, records.WORKER_FILES)))
    if of_recording or any(path.exists() and path.samefile(file) for path in paths):
        raise TorchwhyError(f"{file} is a source, and is never overwritten: name another file for the output.")


def show(text: str, file: Path | None = None, err: bool = False) -> None:
    if file is not None:
        try:
            file.write_text(click.unstyle(text), encoding="utf-8")
        except OSError as error:
            raise TorchwhyError(f"Cannot write to {file}: {error.strerror}.") from None
        return
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeError:
        text = text.translate(str.maketrans("█▏▎▍▌▋▊▉·…×", "#   ####|~x")).encode(encoding, "replace").decode(encoding)
    click.echo(text, nl=False, err=err, color=False if os.environ.get("NO_COLOR") else None)


def complain(problem: object) -> None:
    from ..report.layout import printable

    show(f"torchwhy: {printable(problem)}\n", err=True)


def as_typed(path: str | Path) -> str:
    """A path as the user could type it here."""
    path = Path(path).absolute()
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
