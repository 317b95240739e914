"""Run a variant once, alone or in turns with another, with the user's files guarded."""

import io
import json
import os
import re
import signal
import tempfile
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from .. import readers
from ..errors import TorchwhyError
from ..launch import Outcome, record_command
from ..launch.child import Child
from ..launch.turns import in_turns
from ..model import Run
from ..model.fix import Option
from ..probe import records
from ..probe.masking import mask_text
from ..probe.schema import Observation
from .guard import KEEP_THE_PATH, Guard


@dataclass(frozen=True)
class Variant:
    """What to run."""

    command: Sequence[str]
    directory: Path = Path()
    environment: Mapping[str, str] = field(default_factory=dict)
    """Added to ours."""
    options: Sequence[Option] = ()
    edits: Mapping[Path, str | bytes] = field(default_factory=dict)
    """For a file, by its path from `directory`, what Python reads in its place. Text is for Python's source."""
    start_in: Path | None = None
    """A copy of `directory` to run in. The guard still watches `directory`, since the copy has links into it."""
    name: str = ""
    """What messages call it."""


@dataclass(frozen=True)
class Blocks:
    """The stretches of steps that one process times."""

    warm_up: int = 0
    steps: int = 0
    order: Sequence[bool] = ()
    """For each block, whether the `switched` options are on in it. The variant's own are on throughout."""
    switched: Sequence[Option] = ()
    turn: int = 0
    """Where it takes turns with another run, the steps in each."""
    without_compiling: bool = False
    """Whether the times leave that out, as a cost that comes once."""


NO_BLOCKS = Blocks()


class Side(NamedTuple):
    label: str
    variant: Variant
    folder: Path


class RerunFailed(TorchwhyError):
    """The command failed. Its files have been put back, so other reruns may follow."""

    label = ""
    """That of the run at fault."""


class NoEffect(RerunFailed):
    """An option or an edit made no difference to what ran."""


class TimedOut(RerunFailed):
    pass


class EndedEarly(RerunFailed):
    def __init__(self, steps: int) -> None:
        super().__init__(f"The script ended after {steps} steps, too few to measure. Does it resume from a checkpoint?")
        self.steps = steps


def rerun(
    label: str,
    variant: Variant,
    folder: Path,
    guard: Guard,
    steps: int | None = None,
    blocks: Blocks = NO_BLOCKS,
    longest_s: float | None = None,
) -> Run:
    """Record into `folder`, with the output in a file beside it."""
    log = folder.with_suffix(".log")
    with working_in(variant.directory), _edited(variant.edits, folder.parent) as (editing, unread):
        with guard.rerun(variant.command) as guarding, log.open("wb") as output:
            variables = _variables(variant, blocks) | editing | guarding
            launch = (variant.command, folder, steps, output, variables, longest_s, guard.must_stop)
            outcome = record_command(*launch, directory=variant.start_in)
        run = _read(label, outcome, log, longest_s)
    return _checked(label, run, variant, blocks, unread, log)


def rerun_in_turns(sides: Sequence[Side], guard: Guard, steps: int, blocks: Blocks, longest_s: float) -> list[Run]:
    """As `rerun` does each, but they are alive together, and one works while the others are stopped."""
    logs = [side.folder.with_suffix(".log") for side in sides]
    with working_in(sides[0].variant.directory), ExitStack() as reading:
        edits = [reading.enter_context(_edited(side.variant.edits, side.folder.parent)) for side in sides]
        with guard.rerun(*(side.variant.command for side in sides)) as guarding, ExitStack() as running:
            sockets = Path(running.enter_context(tempfile.TemporaryDirectory()))
            addresses, children = [sockets / str(number) for number in range(len(sides))], []
            for (_, variant, folder), log, address, (editing, _) in zip(sides, logs, addresses, edits, strict=True):
                variables = _variables(variant, blocks, address) | editing | guarding
                output = running.enter_context(log.open("wb"))
                launch = (variant.command, folder, steps, output, variables, longest_s, guard.must_stop)
                children.append(Child(*launch, directory=variant.start_in))
            try:
                outcomes = in_turns(children, addresses)
            except OSError as error:  # As where the path is too long for a socket.
                raise RerunFailed(f"The runs could not take turns: {error}.") from None
        ended = [(side, one, log) for side, one, log in zip(sides, outcomes, logs, strict=True) if one]
        runs = [_read(side.label, outcome, log, longest_s) for side, outcome, log in ended]
    return [
        _checked(side.label, run, side.variant, blocks, unread, log)
        for side, run, (_, unread), log in zip(sides, runs, edits, logs, strict=True)
    ]


def _variables(variant: Variant, blocks: Blocks, address: Path | None = None) -> dict[str, str]:
    variables = {**_repeatable(), **variant.environment}
    if variant.options or blocks.order:
        trial = {**asdict(blocks), "held": list(map(asdict, variant.options)), "address": str(address or "")}
        variables[records.ENV_TRIAL] = json.dumps(trial)
    return variables


def _checked(label: str, run: Run, variant: Variant, blocks: Blocks, unread: list[str], log: Path) -> Run:
    run = replace(run, signs={**run.signs, Observation.UNREAD_EDITS: unread})
    if variant.options or blocks.order:
        with _fault_of(label):
            _check_trial(label, run, blocks, [*variant.options, *blocks.switched], log)
    return run


@contextmanager
def _fault_of(label: str) -> Iterator[None]:
    try:
        yield
    except RerunFailed as error:
        error.label = label
        raise


def _repeatable() -> dict[str, str]:
    """The order of a set of strings is random too, and vocabularies are often made from one."""
    return {records.ENV_SEED: "0", "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}


def trial_of(run: Run) -> Mapping[str, Any]:
    """What probe/rerun/trial.py reported."""
    return run.observations.get(Observation.TRIAL) or {}


@contextmanager
def working_in(directory: Path) -> Iterator[None]:
    here = Path.cwd()
    os.chdir(directory)
    try:
        yield
    finally:
        os.chdir(here)


@contextmanager
def _edited(edits: Mapping[Path, str | bytes], beside: Path) -> Iterator[tuple[dict[str, str], list[str]]]:
    """The variables that have probe/rerun/edits.py use the edits and, on leaving, the files that no process read."""
    unread: list[str] = []
    if not edits:
        yield {}, unread
        return
    with tempfile.TemporaryDirectory(dir=beside.resolve()) as folder:
        copies = {path: Path(folder + os.path.realpath(path)) for path in edits}
        for path, content in edits.items():
            copies[path].parent.mkdir(parents=True, exist_ok=True)
            copies[path].write_bytes(_encoded(content) if isinstance(content, str) else content)
        yield {records.ENV_EDITS: folder}, unread
        unread += [str(path) for path, copy in copies.items() if not os.path.exists(f"{copy}{records.EDIT_LOADED}")]
        if len(unread) == len(edits):
            raise NoEffect(f"The edit to {', '.join(unread)} changes nothing here: no Python process read it.")


def _encoded(source: str) -> bytes:
    declared, _ = tokenize.detect_encoding(io.BytesIO(source.encode()).readline)
    return source.removeprefix("\ufeff").encode(declared)


def _read(label: str, outcome: Outcome, log: Path, longest_s: float | None) -> Run:
    with _fault_of(label):
        return _read_if_sound(label, outcome, log, longest_s)


def _read_if_sound(label: str, outcome: Outcome, log: Path, longest_s: float | None) -> Run:
    if {signal.SIGINT, signal.SIGTERM, signal.SIGHUP} & set(outcome.signals):
        raise KeyboardInterrupt
    if outcome.unguarded:
        raise TorchwhyError(f"{label} was stopped: its Python has lost or ignores our PYTHONPATH, {KEEP_THE_PATH}")
    if outcome.timed_out:
        raise TimedOut(f"{label} was still running after {longest_s:.0f} s; its output is in {log}.")
    if outcome.status:
        how = f"exited with status {outcome.status}" if outcome.status > 0 else f"died of signal {-outcome.status}"
        raise RerunFailed(f"{label} {how}{_last_words(log)}; its output is in {log}.")
    try:
        run = readers.read(outcome.folder)[0]
    except TorchwhyError as error:
        raise RerunFailed(f"{label}: {error}") from None
    if run.failure or not run.complete:
        raise RerunFailed(f"{label} ended with {run.failure or 'its training unfinished'}; its output is in {log}.")
    return run


def _check_trial(label: str, run: Run, blocks: Blocks, options: Sequence[Option], log: Path) -> None:
    trial = trial_of(run)
    if not trial:
        raise RerunFailed(f"{label} could not be changed from outside; its output is in {log}.")
    if len(trial["blocks"]) < len(blocks.order):
        raise EndedEarly(run.steps or 0)
    for option, took_effect, overridden in zip(options, trial["took_effect"], trial["overridden"], strict=True):
        if overridden:
            raise NoEffect(f"{option} did not hold: the script, or this machine, sets it otherwise.")
        if not took_effect:
            raise NoEffect(f"{option} changes nothing here: it is so already, or there is nothing for it to act on.")


def _last_words(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines()
    # A progress bar or a worker may print after the traceback.
    last = [line for line in lines if re.match(r"[\w.]+(Error|Exception)\b", line)][-1:] or lines[-1:]
    return f" ({mask_text(last[0])[:200]})" if last else ""
