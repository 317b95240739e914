import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .output import complain, file_option, format_option, protect_sources, show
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
    from ..experiment.prove import CodeSource, Prover
    from ..model import Proof


@click.command(short_help="Measure what each fix gains, without editing your code.")
@click.argument("recording", required=False, shell_complete=complete_path)
@click.option(
    "--try", "tries", multiple=True, metavar="NAME=VALUE", help="Test this in place of the findings' fixes. Repeatable."
)
@click.option("--patch", type=click.Path(path_type=Path), metavar="FILE", help="Test this patch, without applying it.")
@click.option("--uncommitted", is_flag=True, help="Test your uncommitted changes against the last commit.")
@yes_option
@command_option
@click.option("--steps", type=click.IntRange(min=10), metavar="N", help="Take at most N steps in each rerun.")
@format_option
@file_option
def prove(
    recording: str | None,
    tries: tuple[str, ...],
    patch: Path | None,
    uncommitted: bool,
    yes: bool,
    line: str | None,
    steps: int | None,
    form: str,
    file: Path | None,
) -> None:
    """Rerun a recording's command for a few steps with each fix applied from outside, and measure the gain.

    Files that the reruns change are put back. With no RECORDING, it is the newest here.

    \b
    Examples:
      torchwhy prove
      torchwhy prove baseline --try num_workers=0,2,4
      torchwhy prove --try matmul_precision=high --yes
      torchwhy prove --patch faster.patch
      torchwhy prove --uncommitted
    """
    from ..experiment import patches
    from ..report import formats

    if sum(map(bool, (tries, patch, uncommitted))) > 1:
        raise click.UsageError("Give only one of --try, --patch and --uncommitted.")
    code = partial(patches.from_patch, patch) if patch else patches.uncommitted if uncommitted else None
    protect_sources(file, recording, str(patch or ""))
    check_writable(file)
    proof, stopped = prove_recording(recording, tries, line, steps, ask=not yes, code=code)
    if proof is not None:
        show(formats.render(proof, form), file)
    if stopped:
        sys.exit(130)


def prove_recording(
    source: str | None,
    tries: Sequence[str],
    line: str | None = None,
    steps: int | None = None,
    ask: bool = True,
    code: "CodeSource | None" = None,
) -> tuple["Proof | None", bool]:
    """The proof, unless the user declined; and whether they stopped it."""
    from ..api import load
    from ..experiment.job import cautions
    from ..experiment.prove import Prover
    from ..experiment.rerun import working_in

    prover = Prover(load(source), tries, line, steps, code)
    if not (prover.options or prover.code):
        return prover.proof, False
    _announce(prover)
    if ask and not agreed():
        complain("Nothing was run.")
        return None, False
    prover.warn(*cautions(prover.job, edits_expected=code is not None))
    try:
        with working_in(prover.job.variant.directory), folder_for_reruns("prove") as folder:
            stopped = _measure_all(prover, folder)
    finally:
        show("\n", err=True)
    return prover.proof, stopped


def _announce(prover: "Prover") -> None:
    from ..experiment.plan import expected_s

    job, options = prover.job, prover.options
    announce(job.variant)
    times = [expected_s(job, [option]) for option in options] or [expected_s(job, [])]
    several = len({option.name for option in options}) > 1
    more = f", and up to {roughly(max(times))} more to measure the winners together" if several else ""
    tried = prover.code or ", ".join(map(str, options))
    notice(f"It will try {tried}. That should take about {roughly(sum(times))}{more}.")


def _measure_all(prover: "Prover", folder: Path) -> bool:
    """Gives whether the user stopped it."""
    from ..experiment.measure import Bench
    from ..report import layout, view

    bench = Bench(folder, [prover.job.variant], note)
    try:
        for title, options in prover.rounds():
            show(f"{layout.printable(title)}\n", err=True)
            experiment = prover.measure(bench, options)
            speedup = f", {experiment.speedup:.2f}× as fast" if experiment.speedup else ""
            note(f"{view.outcome(experiment)}{speedup}", last=True)
    except KeyboardInterrupt:
        prover.stop()
        return True
    return False
