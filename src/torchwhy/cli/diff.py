from pathlib import Path

import click

from .gate import all_option, conclude, limit_option
from .output import file_option, format_option, protect_sources
from .sources import TakesSources, complete_path


@click.command(cls=TakesSources, short_help="Say why one run is slower than another.")
@click.argument("base", shell_complete=complete_path)
@click.argument("new", shell_complete=complete_path)
@format_option
@file_option
@all_option
@limit_option
def diff(base: str, new: str, form: str, file: Path | None, everything: bool, limit: float | None) -> None:
    """Say why NEW is slower, or faster, than BASE.

    Each is a recording or another profiler's report, as for `torchwhy report`.

    \b
    Examples:
      torchwhy diff before after
      torchwhy diff before after --fail-over 10%
      torchwhy diff 'issue.md#1' 'issue.md#2'
    """
    from .. import api

    protect_sources(file, base, new)
    hint = "For an interval, repeat the runs: torchwhy race 'COMMAND A' 'COMMAND B'"
    conclude(api.diff(base, new), form, file, everything, limit, hint)
