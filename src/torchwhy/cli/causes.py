from pathlib import Path

import click

from ..errors import TorchwhyError
from .output import file_option, show


def _complete_cause(_context: click.Context, _argument: click.Parameter, typed: str) -> list[str]:
    from ..rules import manual_pages

    return [cause for cause in manual_pages() if cause.startswith(typed)]


@click.command(short_help="List the causes that torchwhy can name, or describe one.")
@click.argument("cause", required=False, metavar="[ID]", shell_complete=_complete_cause)
@click.option("--format", "form", type=click.Choice(["text", "md"]), default="text", help="Output format.")
@file_option
def causes(cause: str | None, form: str, file: Path | None) -> None:
    """List the causes that torchwhy can name, or describe one.

    \b
    Examples:
      torchwhy causes
      torchwhy causes slow-input
    """
    from difflib import get_close_matches

    from ..report import manual
    from ..rules import manual_pages

    pages = manual_pages()
    if cause is not None:
        if cause not in pages:
            close = get_close_matches(cause, pages, n=1)
            advice = f"did you mean {close[0]}?" if close else "`torchwhy causes` lists them."
            raise TorchwhyError(f"There is no cause called {cause}: {advice}")
        pages = {cause: pages[cause]}
    show(manual.markdown(pages) if form == "md" else manual.text(pages), file)
