from pathlib import Path

import click

from .output import as_seconds, as_typed, complain, show


@click.command(short_help="Sample a job that was started without torchwhy.")
@click.argument("pid", type=click.IntRange(min=1))
@click.option(
    "--for", "seconds", default="30s", show_default=True, callback=as_seconds, metavar="TIME", help="So long."
)
@click.option(
    "-o", "--output", "folder", type=click.Path(path_type=Path), metavar="DIR", help="Record into this folder."
)
def attach(pid: int, seconds: float, folder: Path | None) -> None:
    """Sample a job that was started without torchwhy, with its workers and ranks, and say why it is slow or hangs.

    The job is neither paused nor changed. This needs py-spy, and the right to read the process. Ctrl-C ends it early.

    \b
    Examples:
      torchwhy attach 12345
      torchwhy attach 12345 --for 2m -o hour-six
    """
    from ..api import load
    from ..live import attach as attaching
    from ..model.units import duration
    from ..report import formats

    recorded = attaching.attach(pid, seconds, folder, lambda: complain(f"sampling {pid} for {duration(seconds)}."))
    hint = f"More: torchwhy report {as_typed(recorded)} --all"
    show(formats.render([load(recorded)], "text", hint=hint))
