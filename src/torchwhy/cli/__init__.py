"""The `torchwhy` command. Each subcommand is a file here, and imports the heavy parts only when it runs."""

from typing import Any

import click

from ..errors import TorchwhyError
from ..launch.leftovers import unfinished_reruns
from ..version import __version__
from .attach import attach
from .bisect import bisect
from .causes import causes
from .demo import demo
from .diff import diff
from .export import export
from .fix import fix
from .output import complain
from .prove import prove
from .race import race
from .report import report
from .run import run
from .watch import watch


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        for text in unfinished_reruns():
            complain(text)
        try:
            return super().invoke(ctx)
        except TorchwhyError as error:
            complain(error)
            ctx.exit(2)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Commands,
    commands=[run, report, watch, attach, diff, race, prove, fix, bisect, export, causes, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="torchwhy")
def main() -> None:
    """Find out why your PyTorch or Lightning training is slow.

    Type `torchwhy run train.py` in place of `python train.py`.

    \b
    Examples:
      torchwhy run -o before train.py
      torchwhy report before -o report.html
      torchwhy diff before after

    \b
    For completion in bash, add this to ~/.bashrc (for zsh, zsh_source):
      eval "$(_TORCHWHY_COMPLETE=bash_source torchwhy)"
    """
