import math
import os
import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import TorchwhyError
from ..launch import newest_recording
from ..probe import records
from ..report.layout import printable
from .output import as_typed, show
from .sources import complete_path

if TYPE_CHECKING:
    from ..live.watch import Moment

# Another screen, with no cursor and no wrapping of lines; and back.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_LONGEST_BETWEEN_LINES_S = 30.0
_WAIT_FOR_FOLDER_S = 2.0


@click.command(short_help="Show a running job's step time, phases, memory and findings.")
@click.argument("recording", required=False, type=click.Path(path_type=Path), shell_complete=complete_path)
def watch(recording: Path | None) -> None:
    """Show a running job's step time, phases, memory, ranks and findings, until it ends.

    With no RECORDING, it is the newest here. Without a terminal it prints plain lines. Ctrl-C leaves the job running.

    \b
    Examples:
      torchwhy watch
      torchwhy watch baseline
    """
    from ..live.watch import moments

    folder = _folder(recording or newest_recording())
    is_a_screen = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    with suppress(KeyboardInterrupt):
        (_on_a_screen if is_a_screen else _as_lines)(moments(folder))
    show(f"More: torchwhy report {as_typed(folder)}\n")


def _folder(given: Path) -> Path:
    """The job may have been started in the same breath. A requeued one goes on in a folder inside."""
    deadline = time.monotonic() + _WAIT_FOR_FOLDER_S
    while not (given / records.MANIFEST).exists():
        if given.is_file() or time.monotonic() > deadline:
            problem = "is not a recording's folder" if given.exists() else "does not exist"
            raise TorchwhyError(f"{given} {problem}. For a job that was started without torchwhy, use `attach`.")
        time.sleep(0.1)
    return max(given.glob(records.ATTEMPT_FOLDERS), key=lambda path: (len(path.name), path.name), default=given)


def _screen(moment: "Moment", rows: float = math.inf) -> str:
    from ..report import formats

    return formats.render_live(moment.run, moment.status, rows) if moment.run else f"{moment.status}\n"


def _on_a_screen(moments: Iterable["Moment"]) -> None:
    text = ""
    click.echo(_ENTER, nl=False)
    try:
        for moment in moments:
            text, rows = _screen(moment), shutil.get_terminal_size().lines - 1
            click.echo(_HOME, nl=False)
            for line in _screen(moment, rows).splitlines()[:rows]:
                click.echo(_CLEAR_LINE, nl=False)
                show(f"{line}\n")
            click.echo(_CLEAR_BELOW, nl=False)
    finally:
        click.echo(_LEAVE, nl=False)
        show(text)


def _as_lines(moments: Iterable["Moment"]) -> None:
    """Often at first, and each finding once."""
    from ..report import formats
    from ..report.view.cards import place

    said: set[object] = set()
    due, pause_s = 0.0, 1.0
    for run, status, is_last, is_moving in moments:
        lines = []
        if is_last or time.monotonic() >= due:
            due, pause_s = time.monotonic() + pause_s, min(_LONGEST_BETWEEN_LINES_S, 1.5 * pause_s)
            lines += [formats.render_live_line(run)] if run else []
            lines += [status] if not is_moving else []
        for finding in run.findings if run else ():
            if (finding.cause, finding.location) not in said:
                said.add((finding.cause, finding.location))
                at = f", at {place(finding.location)}   {finding.location.source}" if finding.location else ""
                lines.insert(len(lines) - is_last, printable(f"{finding.title} ({finding.cause}){at}"))
        show("".join(f"{time.strftime('%H:%M:%S')}  {line}\n" for line in lines))
