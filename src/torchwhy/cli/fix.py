import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import TorchwhyError
from .output import as_seconds, as_typed, complain, file_option, format_option, protect_sources, show, write
from .reruns import (
    agreed,
    announce,
    check_writable,
    command_option,
    folder_for_reruns,
    note,
    notice,
    roughly,
    yes_option,
)
from .sources import complete_path

if TYPE_CHECKING:
    from ..experiment.fixing import Fixer
    from ..model.repair import Repair


@click.command(short_help="Find edits that make it faster, prove them, and write a patch.")
@click.argument("recording", required=False, shell_complete=complete_path)
@click.option(
    "--budget", default="10m", show_default=True, callback=as_seconds, metavar="TIME", help="Take about so long."
)
@click.option(
    "--allow",
    type=click.Choice(["close", "different"]),
    default="close",
    show_default=True,
    help="How much a change may alter the training.",
)
@click.option("--patch-to", type=click.Path(path_type=Path), metavar="FILE", help="Write the patch to this file.")
@click.option("--apply", "applies", is_flag=True, help="Make the changes in your files.")
@yes_option
@command_option
@click.option("--steps", type=click.IntRange(min=20), metavar="N", help="Take at most N steps in each rerun.")
@format_option
@file_option
def fix(
    recording: str | None,
    budget: float,
    allow: str,
    patch_to: Path | None,
    applies: bool,
    yes: bool,
    line: str | None,
    steps: int | None,
    form: str,
    file: Path | None,
) -> None:
    """Try the fixes of a recording's findings, and what often speeds up a sound script. Keep those that are proven.

    Only --apply writes to your files. With no RECORDING, it is the newest here.

    \b
    Examples:
      torchwhy fix
      torchwhy fix --budget 30m --patch-to faster.patch
      torchwhy fix --allow different --apply
    """
    from ..api import load
    from ..experiment.fixing import Fixer
    from ..report import formats

    run = load(recording)
    for output in (file, patch_to):
        protect_sources(output, recording, *run.code)
        check_writable(output)
    if file and patch_to and file.resolve() == patch_to.resolve():
        raise click.UsageError("Name one file for the report, and another for the patch.")
    fixer = Fixer(run, line, steps, budget, allow_different=allow == "different")
    if fixer.least_s > budget:
        raise TorchwhyError(f"Proving one change here takes about {roughly(fixer.least_s)}: give a larger --budget.")
    announce(fixer.original.variant)
    notice(f"It will try edits of the code and of the command's flags, for up to about {roughly(budget)}.")
    if not (yes or agreed()):
        complain("Nothing was run.")
        return
    folder, status = _search(fixer)
    repair = _with_patch_file(fixer, patch_to or folder / "fix.patch")
    try:
        if applies and repair.patch and not status:
            fixer.tree.apply()
            repair = replace(repair, applied=True)
    finally:
        show(formats.render(repair, form, hint=_hint(repair)), file)
    if status:
        sys.exit(status)


def _search(fixer: "Fixer") -> tuple[Path, int]:
    """The folder of the reruns, and the status to exit with."""
    from ..experiment.job import cautions
    from ..experiment.measure import Bench
    from ..experiment.rerun import working_in
    from ..report.layout import printable

    def say(title: str) -> None:
        note("", last=True)
        show(f"{printable(title)}\n", err=True)

    variant = fixer.original.variant
    fixer.warn(*cautions(fixer.original, edits_expected=True))
    with working_in(variant.directory), folder_for_reruns("fix") as folder:
        try:
            fixer.search(Bench(folder, [variant], note), say)
        except KeyboardInterrupt:
            fixer.stop()
            return folder, 130
        except Exception as error:  # As when another job starts here. What is proven stays so.
            if not fixer.repair.experiments:
                raise
            fixer.warn(str(error) if isinstance(error, TorchwhyError) else f"torchwhy itself failed, with {error!r}.")
            fixer.stop()
            return folder, 2
        finally:
            note("", last=True)
            show("\n", err=True)
    return folder, 0


def _with_patch_file(fixer: "Fixer", file: Path) -> "Repair":
    if not fixer.repair.patch:
        return fixer.repair
    write(fixer.tree.patch(), file)
    return replace(fixer.repair, patch_file=str(file.absolute()))


def _hint(repair: "Repair") -> str:
    if repair.patch_file is None:
        return ""
    # Without -p1, git may take a folder in the patch for the one that it is run in.
    here, words = as_typed(repair.directory) == ".", "apply -p1 -R" if repair.applied else "apply -p1"
    place = "" if here else f"-C {as_typed(repair.directory)} "
    file = as_typed(repair.patch_file) if here else shlex.quote(repair.patch_file)
    return f"To {'undo' if repair.applied else 'apply'} it: git {place}{words} {file}"
