from pathlib import Path

import click

from .output import file_option, format_option, show


@click.command(short_help="Explain a recording.")
@click.argument("source", required=False)
@format_option
@file_option
@click.option("--actions", is_flag=True, help="Add the tables of callbacks and timed actions.")
@click.option("--functions", is_flag=True, help="Add the tables of lines and functions.")
@click.option("--settings", is_flag=True, help="Add the settings and the work in a step.")
@click.option("--all", "everything", is_flag=True, help="Add all of these.")
def report(source: str | None, form: str, file: Path | None, everything: bool, **tables: bool) -> None:
    """Explain a recording; with no SOURCE, the newest one here.

    \b
    Examples:
      torchwhy report
      torchwhy report baseline --functions
      torchwhy report --format json -o report.json
    """
    from ..api import load_all
    from ..report import as_json, text

    runs = load_all(source)
    wanted = [name for name, chosen in tables.items() if chosen or everything]
    show(as_json.render(runs) if form == "json" else "\n".join(text.render(run, wanted) for run in runs), file)
