"""Options and printing that the commands share."""

import math
import os
import shlex
import sys
from pathlib import Path

import click

from ..errors import TorchwhyError
from ..launch.leftovers import short
from ..probe import records
from ..report.layout import printable

_UNITS_S = {"s": 1, "m": 60, "h": 3600}
_FORMS_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "md", ".json": "json"}


def _choose_form(context: click.Context, _option: click.Parameter, given: str | None) -> str:
    file = context.params.get("file")
    if given == "html" and not isinstance(file, Path) and sys.stdout.isatty():
        raise click.UsageError("HTML is for a browser, so name a file for it, as in: -o report.html")
    return given or _FORMS_BY_SUFFIX.get(file.suffix.lower() if isinstance(file, Path) else "", "text")


def as_seconds(_context: click.Context | None, _option: click.Parameter | None, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        seconds = float(text[:-1]) * _UNITS_S[text[-1]]
    except (ValueError, LookupError):
        seconds = 0.0
    if not 0 < seconds < math.inf:
        raise click.BadParameter("it must be a time such as 90s, 10m or 1h.")
    return seconds


format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "md", "json", "html"]),
    callback=_choose_form,
    help="By default text, or as FILE's name ends.",
)
steps_option = click.option(
    "--steps", type=click.IntRange(min=1), metavar="N", help="End the run after N training steps."
)
# Eager, so that it is known when the format is chosen.
file_option = click.option(
    "-o", "--output", "file", type=click.Path(path_type=Path), is_eager=True, metavar="FILE", help="Write to this file."
)


def protect_sources(file: Path | None, *sources: str | None) -> None:
    """Refuse to write the output over what is being read, or over any recording."""
    if file is None or not file.exists():
        return
    paths = (Path(name) for source in sources if source for name in (source, source.rpartition("#")[0] or source))
    kinds = (records.MANIFEST, records.PROCESS_FILES, records.WORKER_FILES, records.PROOF_FILES, records.STALL_FILES)
    of_recording = any(map(file.match, kinds))
    if of_recording or any(path.exists() and path.samefile(file) for path in paths):
        raise TorchwhyError(f"{file} is a source, and is never overwritten: name another file for the output.")


def write(content: bytes, file: Path) -> None:
    try:
        if file == Path("-"):
            click.echo(content, nl=False)
        else:
            file.write_bytes(content)
    except OSError as error:
        raise TorchwhyError(f"Cannot write to {file}: {error.strerror}.") from None


def show(text: str, file: Path | None = None, err: bool = False) -> None:
    if file is not None:
        write(click.unstyle(text).encode(), file)
        return
    stream = sys.stderr if err else sys.stdout
    if stream is None:  # It was closed before we started.
        return
    encoding = stream.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeError:
        text = (
            text.translate(str.maketrans("█▏▎▍▌▋▊▉·…×–→▁▂▃▄▅▆▇", "#   ####|~x->__--=##"))
            .encode(encoding, "replace")
            .decode(encoding)
        )
    try:
        click.echo(text, nl=False, err=err, color=False if os.environ.get("NO_COLOR") else None)
    except OSError as error:
        if err:  # Nobody can be told, and the work goes on. The descriptor stays as it is, for the user's command.
            sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
            return
        if isinstance(error, BrokenPipeError):
            raise
        # Or the interpreter would fail again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise TorchwhyError(f"Cannot write to standard output: {error.strerror}.") from None


def complain(problem: object) -> None:
    show(f"torchwhy: {printable(problem)}\n", err=True)


def as_typed(path: str | Path) -> str:
    """A path as the user could type it here."""
    return shlex.quote(str(short(str(Path(path).absolute()))))
