"""The command behind a recording, and whether it can be run again."""

import math
import os
import statistics
import time
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from ..analysis import stages
from ..errors import TorchwhyError
from ..launch.command import resolve_line
from ..model import Run, Steady
from ..model.units import percent
from ..probe import machine, records
from ..probe.masking import MASK, could_be_masked_from
from ..probe.schema import Counter, Family, Setting, Work
from ..readers.recording.partial import read_identity
from .guard import ONE_HOST_ONLY, check_guardable
from .live_jobs import SIGN_OF_LIFE_S
from .rerun import RerunFailed, Variant

_BUSY = 0.6
# A recording has the memory between steps, and not its peak.
_ROOM_FOR_TWO = 4


@dataclass(frozen=True)
class RecordedJob:
    run: Run
    steady: Steady
    variant: Variant
    """Its environment has the variables in the recording that can change the speed, and differ from ours."""
    steps: float
    """The most that a process may take."""

    def process_s(self, steps: int) -> float:
        before = self.run.phases.get("startup", 0.0) + self.steady.warmup_s
        return before + steps * self.steady.seconds / self.steady.steps + 0.5

    def fits_twice(self) -> bool:
        """Whether two runs of it may be alive at once. One run may fill a GPU, and ranks need their port."""
        memory = max((window.counters.get(Counter.MEMORY_BYTES, 0) for window in self.run.windows), default=0)
        processes = 1 + (self.run.settings.get(Setting.LOADER_NUM_WORKERS) or 0)
        is_alone = not self.run.on_accelerator and self.run.work.get(Work.WORLD_SIZE, 1) == 1
        return is_alone and 0 < _ROOM_FOR_TWO * processes * memory < (machine.memory_left() or 0)


def job_of(run: Run, line: str | None, steps: int | None) -> RecordedJob:
    """`line` stands in for the recorded command, and runs in the current directory."""
    if run.imported:
        raise TorchwhyError(f"{run.name} is another profiler's report. prove needs a recording from `torchwhy run`.")
    if run.attached:
        raise TorchwhyError(f"{run.name} was sampled by `attach`. prove needs a recording from `torchwhy run`.")
    job = job_for(run, Variant(()), steps)
    _check_can_rerun(job.run)
    return replace(job, variant=variant_of(job.run, line))


def job_for(run: Run, variant: Variant, steps: int | None) -> RecordedJob:
    """`run` is a recording of the variant."""
    if not run.trains:
        raise TorchwhyError(
            "Nothing was trained in this recording, and experiments time training steps. Use `torchwhy race`."
        )
    run = stages.for_experiments(run)
    if run.steady is None or not run.diagnosed:
        raise TorchwhyError("The recording has too few training steps to plan an experiment: record 20 or more.")
    most = min(steps or math.inf, (run.steps or 0) if run.ran_to_end else math.inf)
    if len(run.stages) > 1:
        most = min(steps or math.inf, run.steady.warmup_steps + run.steady.steps)
    return RecordedJob(run, run.steady, variant, most)


def variant_of(run: Run, line: str | None = None, how_to_give: str = "with --command 'python train.py'") -> Variant:
    command = _recorded_command(run, how_to_give) if line is None else resolve_line(line)
    check_guardable(command)
    directory = Path(run.directory or ".").absolute() if line is None else Path.cwd()
    recorded = {name: run.settings.get(Family.ENV + name) for name in records.SPEED_VARIABLES}
    variables = {name: str(value) for name, value in recorded.items() if value not in (None, os.environ.get(name))}
    return Variant(command, directory, variables)


def for_edited_run(job: RecordedJob, run: Run) -> RecordedJob:
    """The job as `run` has it, which is a short recording of its variant."""
    run = stages.for_experiments(run)
    if run.steady is None or not run.diagnosed:
        raise RerunFailed("The run has too few training steps.")
    return replace(job, run=run, steady=run.steady)


def _check_can_rerun(run: Run) -> None:
    files = list(Path(run.source).rglob(records.PROCESS_FILES))
    hosts = {read_identity(path).host for path in files} - {""}
    if len(hosts) > 1:
        raise TorchwhyError(f"This recording is of a job on {len(hosts):,} hosts. {ONE_HOST_ONLY}")
    if max(1, len(run.ranks)) < run.work.get(Work.WORLD_SIZE, 1):
        raise TorchwhyError(f"This recording lacks some of its ranks, which may be on other hosts. {ONE_HOST_ONLY}")
    written = max(path.stat().st_mtime for path in files)
    if not run.complete and run.exit_status is None and time.time() - written < SIGN_OF_LIFE_S:
        raise TorchwhyError("That run is still going, and a rerun would write to its files: let it end first.")
    if not os.access(run.source, os.W_OK):
        raise TorchwhyError(f"Cannot store results in {run.source}: copy the recording to a folder of yours.")


def cautions(job: RecordedJob, edits_expected: bool = False) -> Iterator[str]:
    """Reasons why what is measured now may not hold for the recorded run."""
    cores = psutil.Process().cpu_affinity() if hasattr(psutil.Process, "cpu_affinity") else None
    loads = psutil.cpu_percent(interval=0.3, percpu=True)
    busy = statistics.mean(load for core, load in enumerate(loads) if core in (cores or [core])) / 100
    if busy > _BUSY:
        yield f"The machine was {percent(busy)} busy beforehand, which widens the intervals and can change the gains."
    if len(job.run.stages) > 1:
        yield stages.experiments_limit(job.run)
    edited = edited_files(job.run)
    if edited and not edits_expected:
        yield f"{', '.join(map(os.path.basename, edited))} changed after the recording, and was rerun as it is now."


def edited_files(run: Run) -> list[str]:
    return [path for path, text in run.code.items() if _was_edited(path, text)]


def _was_edited(path: str, recorded: str) -> bool:
    with suppress(OSError, SyntaxError, ValueError):
        if os.path.isfile(path):
            with tokenize.open(path) as file:
                return not could_be_masked_from(recorded, file.read())
    return False


def _recorded_command(run: Run, how_to_give: str) -> tuple[str, ...]:
    directory, program = run.directory or ".", run.command[0] if run.command else ""
    script = next((word for word in run.command if word.endswith(".py")), None)
    needed = [program, script] if os.sep in program else [script]
    if any(MASK in word for word in run.command):
        problem = "The recorded command has a secret masked in it"
    elif not program or run.command[1:2] in (("",), ("-",)) or "ipykernel" in " ".join(run.command):
        problem = "This was recorded in a notebook or at a prompt"
    elif not os.path.isdir(directory):
        problem = f"The run's directory, {directory}, is not here"
    elif lost := [name for name in needed if name and not _exists(directory, name)]:
        problem = f"The recorded command needs {lost[0]}, which is not here"
    else:
        return run.command
    raise TorchwhyError(f"{problem}, so it cannot be rerun. Give the command {how_to_give}.")


def _exists(directory: str, name: str) -> bool:
    return os.path.exists(os.path.join(directory, name)) or "=" in name or " " in name
