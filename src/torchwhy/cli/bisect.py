import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import TorchwhyError
from .output import as_typed, complain, file_option, format_option, protect_sources, show
from .reruns import agreed, announce, check_writable, folder_for_reruns, note, notice, roughly

if TYPE_CHECKING:
    from ..bisecting.bisector import Bisector
    from ..model.bisection import Bisection, Skipped, Tried

_SIDE = click.Path(readable=False)
_GO_ON = "Run the same command again to go on from here."


@click.command(short_help="Find the package and release, or the commit, that made it slow.")
@click.option("--good", required=True, type=_SIDE, metavar="GOOD", help="The side that is fast.")
@click.option("--bad", required=True, type=_SIDE, metavar="BAD", help="The side that is slow.")
@click.option("-y", "--yes", is_flag=True, help="Install and run without asking.")
@click.option("--steps", type=click.IntRange(min=20), metavar="N", help="First record N steps, to see rarer work.")
@format_option
@file_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND]")
def bisect(
    good: str, bad: str, yes: bool, steps: int | None, form: str, file: Path | None, command: tuple[str, ...]
) -> None:
    """Search what changed between GOOD and BAD for the step that made training slower, and say why it did.

    Each side is a requirements file, a lock file, a virtual environment, a recording or a git revision. With a
    recording, COMMAND may be left out. Your environment, files and git state are not changed.

    \b
    Examples:
      torchwhy bisect --good old.txt --bad requirements.txt -- python train.py
      torchwhy bisect --good v1.2 --bad HEAD -- python train.py
      torchwhy bisect --good before --bad after -o issue.md
    """
    from ..bisecting.bisector import Bisector
    from ..report import formats

    protect_sources(file, good, bad, *command)
    check_writable(file)
    bisector = Bisector(good, bad, command, steps)
    announce(bisector.variant)
    runs, run_s = bisector.expected_runs(), bisector.expected_run_s()
    notice(
        f"{bisector.plan()} That is about {runs} short runs: {roughly(runs * run_s)} if each takes {run_s:.0f} s, "
        "more on a noisy machine or with several culprits, and five times as many on a GPU or with several ranks."
    )
    for text in bisector.notes:
        complain(text)
    if not (yes or agreed()):
        complain("Nothing was installed or run.")
        return
    bisection, folder = _search(bisector)
    hint = f"Recordings and output: {as_typed(folder)}"
    if bisection.culprits:
        show(formats.render(bisection, "md"), folder / "issue.md")
        hint = f"For the maintainers' tracker: {as_typed(folder / 'issue.md')}"
    show(formats.render(bisection, form, hint=hint), file)


def _search(bisector: "Bisector") -> tuple["Bisection", Path]:
    from ..bisecting.bisector import Teller
    from ..experiment.rerun import working_in
    from ..report import layout
    from ..report.view.of_bisection import in_words

    def say(step: "str | Tried | Skipped") -> None:
        note("", last=True)
        show(layout.page(list(layout.paragraph(step if isinstance(step, str) else in_words(step)))), err=True)

    # So that the temporary environments are removed.
    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        with working_in(bisector.variant.directory), folder_for_reruns("bisect") as folder:
            teller = Teller(note, say, lambda seconds: say(f"Searching, for about {roughly(seconds)}"))
            return bisector.search(folder, teller), folder
    except KeyboardInterrupt:
        complain(f"The search was stopped. {_GO_ON}")
        sys.exit(130)
    except OSError as error:
        raise TorchwhyError(f"The search cannot go on: {error}.") from None
    finally:
        note("", last=True)
        show("\n", err=True)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
