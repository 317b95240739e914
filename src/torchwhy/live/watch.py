"""Follow a recording as it grows."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import readers, rules
from ..errors import TorchwhyError
from ..launch.members import read_manifest
from ..model import Run
from ..model.units import counted, duration, ending
from ..probe import records
from ..readers.recording.reading import Following
from .pulses import Pulses

# Windows lengthen with the run, and a trend takes several.
_LEAST_SHOWN_S, _MOST_SHOWN_S, _SHARE_SHOWN = 120.0, 480.0, 0.16
_PAUSE_S = 1.0
# It may share its cores with the job.
_MOST_SHARE_OF_A_CORE = 0.1
# A launcher that was killed notes no end, and a script may run one process after another.
_PATIENCE_S = 10.0
_PATIENCE_AT_FIRST_S = 300.0
_WORTH_SAYING_S = 5.0


class Moment(NamedTuple):
    run: Run | None
    """The last few minutes. None before the first step."""
    status: str
    is_last: bool
    is_moving: bool


def moments(folder: Path) -> Iterator[Moment]:
    reading, pulses, seen = Following(_LEAST_SHOWN_S), Pulses(folder), time.monotonic()
    while True:
        began = time.process_time()
        pulses.update()
        manifest = read_manifest(folder / records.MANIFEST)
        age_s = max((pulse.age_s for pulse in pulses), default=0.0)
        reading.seconds = min(_MOST_SHOWN_S, max(_LEAST_SHOWN_S, _SHARE_SHOWN * age_s))
        if any(pulse.is_running for pulse in pulses):
            seen = time.monotonic()
        is_last = _is_over(folder, manifest, pulses, time.monotonic() - seen)
        try:
            run = rules.diagnose(readers.read_part(folder, reading))
        except TorchwhyError:
            if is_last or any(pulse.quiet.get("done", 0) > 100 for pulse in pulses):
                raise
            run = None
        held_up = _ended(manifest, pulses) if is_last else _held_up(run, pulses)
        yield Moment(run, held_up or _running(run), is_last, not held_up)
        if is_last:
            return
        time.sleep(max(_PAUSE_S, min(30.0, (time.process_time() - began) / _MOST_SHARE_OF_A_CORE)))


def _is_over(folder: Path, manifest: dict[str, object], pulses: Pulses, unseen_s: float) -> bool:
    """A command may end and leave its training in the background."""
    if "ended" in manifest:
        return bool(manifest.get("exit_status")) or not any(pulse.is_running for pulse in pulses)
    if not list(pulses):
        return not manifest or unseen_s > _PATIENCE_AT_FIRST_S
    is_launched = (folder / records.LOADED_FILE).exists()
    unseen_s = max(unseen_s, min(pulse.silent_s for pulse in pulses))
    return not any(pulse.is_running for pulse in pulses) and (not is_launched or unseen_s > _PATIENCE_S)


def _ended(manifest: dict[str, object], pulses: Pulses) -> str:
    if isinstance(status := manifest.get("exit_status"), int) and status:
        return f"The job {ending(status)}."
    return (
        "The job has ended."
        if status == 0 or all(one.ended for one in pulses)
        else "The job is gone, and may have been killed."
    )


def _held_up(run: Run | None, pulses: Pulses) -> str:
    if run is None or not (steps := run.steps_before + (run.steps or 0)):
        return "No step has ended yet."
    still_s = min((pulse.still_s for pulse in pulses.trainers()), default=0.0)
    return f"No progress for {duration(still_s)}, after {counted(steps, 'step')}." * (still_s >= _WORTH_SAYING_S)


def _running(run: Run | None) -> str:
    assert run
    return f"Running, at step {run.steps_before + (run.steps or 0):,}. This is of the last {duration(run.wall_s or 0)}."
