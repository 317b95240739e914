from pathlib import Path

import click

from .output import as_seconds, file_option, format_option, protect_sources, show
from .sources import TakesSources, complete_path


@click.command(cls=TakesSources, short_help="Explain a recording, or another profiler's report.")
@click.argument("source", required=False, shell_complete=complete_path)
@format_option
@file_option
@click.option("--last", callback=as_seconds, metavar="TIME", help="Explain only the last part, and what has changed.")
@click.option("--actions", is_flag=True, help="Add the tables of callbacks and timed actions.")
@click.option("--functions", is_flag=True, help="Add the tables of lines, functions and operators.")
@click.option("--settings", is_flag=True, help="Add the settings and the work in a step.")
@click.option("--all", "everything", is_flag=True, help="Add all of these.")
def report(
    source: str | None, form: str, file: Path | None, last: float | None, everything: bool, **tables: bool
) -> None:
    """Explain a recording, or another profiler's report.

    SOURCE is a recording's folder, a file with a Lightning, cProfile or torch.profiler report in it, or - for standard
    input. FILE#2 is the second report in a file. With no SOURCE, it is the newest recording here, even one
    that is still going.

    \b
    Examples:
      torchwhy report
      torchwhy report baseline --functions
      torchwhy report --last 5m
      torchwhy report slurm-1234.out
      torchwhy report -o report.html
      torchwhy report --format md
    """
    from ..api import load_all, load_last
    from ..report import formats

    protect_sources(file, source)
    runs = [load_last(source, last)] if last else load_all(source)
    wanted = [name for name, chosen in tables.items() if chosen or everything]
    show(formats.render(runs, form, wanted), file)
