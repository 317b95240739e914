import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from ..errors import TorchwhyError
from ..launch import Outcome, record_command, resolve_command
from ..launch.folder import attempt_folder
from ..launch.members import gathers_report, holds_first_member
from ..probe import records
from ..probe.waiting import chosen_limit_s
from .output import as_seconds, as_typed, complain, show, steps_option
from .sources import complete_path

_TRIAL_BYTES = 64 << 10


class _KeepsTheScriptsWords(click.Command):
    """click would drop the `--` that marks a whole command, and take `-m` for an option of ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with_value = {name for option in self.params if not getattr(option, "is_flag", True) for name in option.opts}
        index = 0
        while index < len(args) and args[index].startswith("-") and args[index] != "--" and args[index][:2] != "-m":
            index += 2 if args[index] in with_value else 1
        return super().parse_args(ctx, [*args[:index], "--", *args[index:]] if args[index:] else args)


def _stall_limit(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    return 0.0 if text == "never" else as_seconds(context, option, text) or chosen_limit_s()


@click.command(cls=_KeepsTheScriptsWords, short_help="Run a training script and say why it is slow.")
@click.option(
    "-o", "--output", "folder", type=click.Path(path_type=Path), metavar="DIR", help="Record into this folder."
)
@steps_option
@click.option(
    "--operators", is_flag=True, help="Add time by operator and by module, from a few steps under torch.profiler."
)
@click.option("--no-inspect", is_flag=True, help="Do not look inside two of the steps.")
@click.option(
    "--stall-after",
    callback=_stall_limit,
    metavar="TIME|never",
    help="Say where the job stands after so long with no progress. By default a minute or more.",
)
@click.option(
    "--log-to",
    type=click.Choice(["tensorboard", "wandb", "mlflow"]),
    help="Write step time, phases and findings into the script's own run.",
)
@click.argument(
    "words", nargs=-1, metavar="SCRIPT [ARGS] | -m MODULE [ARGS] | -- COMMAND", shell_complete=complete_path
)
def run(
    folder: Path | None,
    steps: int | None,
    operators: bool,
    no_inspect: bool,
    stall_after: float | None,
    log_to: str | None,
    words: tuple[str, ...],
) -> None:
    """Run a training script unchanged, and say why it is slow.

    The report goes to standard error, and the exit status is the script's.

    \b
    Examples:
      torchwhy run train.py --lr 0.01
      torchwhy run --steps 200 -m project.train
      torchwhy run -o baseline -- bash train.sh
      torchwhy run -- torchrun --nproc-per-node 8 train.py
    """
    flags = {records.ENV_OPERATORS: operators, records.ENV_NO_INSPECT: no_inspect}
    variables = {name: "1" for name, given in flags.items() if given}
    variables.update({} if stall_after is None else {records.ENV_STALL_AFTER: str(stall_after)})
    variables.update({records.ENV_LOG_TO: log_to} if log_to else {})
    command, meanwhile = resolve_command(words), partial(_looking_on, stall_after, log_to)
    outcome = record_command(
        command, folder and attempt_folder(folder), steps, variables=variables, meanwhile=meanwhile
    )
    try:
        _report(outcome, log_to)
    except Exception as error:
        complain(f"The report could not be made: {error!r}. The recording is in {outcome.folder}.")
    finally:  # Whatever became of the report, Ctrl-C included.
        _exit_as(outcome.status)


@contextmanager
def _looking_on(stall_after: float | None, log_to: str | None, folder: Path) -> Iterator[None]:
    from ..live import sentry

    with ExitStack() as stack:
        stack.enter_context(sentry.watching(folder, stall_after, partial(show, err=True)))
        if log_to:
            from ..live import digests  # It loads all the rules.

            stack.enter_context(digests.serving(folder))
        yield


def _report(outcome: Outcome, log_to: str | None) -> None:
    if not gathers_report(outcome.folder):
        return
    if holds_first_member(outcome.folder):
        explain(outcome, err=True)
        if log_to and not (outcome.folder / records.TRACKER_FILE).exists():
            complain(f"--log-to wrote nothing: the script had no {log_to} run open during 8 or more steps.")
    else:
        complain(f"this host's ranks are in {as_typed(outcome.folder)}. Copy that into the first host's recording.")


def explain(outcome: Outcome, err: bool) -> None:
    from ..api import load
    from ..report import formats

    if outcome.stopped_at_limit and os.isatty(2):
        show("\x1b[?25h\n", err=True)  # A progress bar that was cut off has left the cursor hidden.
    try:
        recorded = load(outcome.folder)
    except TorchwhyError as error:
        complain(_left_running(outcome) or _cannot_write(outcome.folder) or error)
        return
    hint = f"More: torchwhy report {as_typed(outcome.folder)} --all"
    show("\n" + formats.render([recorded], "text", hint=hint), err=err)


def _left_running(outcome: Outcome) -> str | None:
    from ..launch.processes import marked  # Here, since most runs never need psutil.

    if outcome.status or not (running := marked(records.ENV_FOLDER, str(outcome.folder))):
        return None
    pids = ", ".join(str(process.pid) for process in running[:5])
    return (
        f"There is no report yet: the command has ended, but left process {pids} running in the background. "
        f"If that trains, it is being recorded. To see that: torchwhy report {as_typed(outcome.folder)}"
    )


def _cannot_write(folder: Path) -> str | None:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(_TRIAL_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except FileNotFoundError:  # The reader says so.
        pass
    except OSError as error:
        return f"There is no report, and {folder} cannot be written to: {error.strerror}."
    return None


def _exit_as(status: int) -> NoReturn:
    """A shell stops its own script only if the command died of the signal, rather than exiting with 130."""
    if -status in (signal.SIGINT, signal.SIGTERM):
        signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
