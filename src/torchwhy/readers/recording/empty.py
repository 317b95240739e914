"""Say why a recording holds no step, from what its folder shows and no more."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...model.units import ending
from ...probe import records
from .fields import Json
from .process import Process


def why_empty(folder: Path, manifest: Json, processes: Sequence[Process]) -> str:
    if manifest.get("lost_python"):
        return (
            "No training step was recorded: the command loaded torch in a Python that has lost or ignores PYTHONPATH. "
            "Add to that variable rather than replacing it, and do not give -I, -E or -S."
        )
    if processes:
        return f"No training step was recorded: {_without_steps(manifest, processes)}"
    if reason := _lost_by_slurm(" ".join(map(str, manifest["command"]))):
        return f"Nothing was recorded: {reason}"
    return f"Nothing was recorded: {_without_torch(folder, manifest)}"


def _lost_by_slurm(command: str) -> str | None:
    if re.match(r"(\S*/)?sbatch ", command):
        return "sbatch only queues a job. Put `torchwhy run` inside the batch script."
    if re.match(r"(\S*/)?srun (.* )?--export[= ](?!(\S*,)?(?i:all)\b)", command):
        return "with that --export, srun drops torchwhy's variables. Put srun first: `srun ... torchwhy run train.py`."
    return None


def _how_it_ended(manifest: Json) -> str | None:
    status = manifest.get("exit_status")
    return None if status is None else ending(status)


def _without_steps(manifest: Json, processes: Sequence[Process]) -> str:
    # The probe's own trouble, as with a Lightning that it does not know, is the likelier reason.
    warnings = (warning for process in processes for warning in process.warnings)
    if trouble := [warning for warning in warnings if warning.startswith(records.TURNED_OFF)]:
        return trouble[0]
    if failures := [error for process in processes for error in process.failures.values()]:
        return f"the script ended with {failures[0]} before its first step."
    if all(process.ended for process in processes):
        return (
            "the script imported torch, but ran no backward pass with `backward()`, no optimizer and no Trainer, "
            "and under three batches through a loader or through a model in eval mode or without gradients."
        )
    if ended := _how_it_ended(manifest):
        return f"the command {ended}, and the recording breaks off before any step."
    return "the recording has neither a step nor an end so far."


def _without_torch(folder: Path, manifest: Json) -> str:
    note, ended = folder / records.LOADED_FILE, _how_it_ended(manifest)
    pythons = note.read_text(errors="replace").splitlines() if note.exists() else []
    for version, _, error in (line.partition(" ") for line in pythons):
        if error:
            return f"the probe failed to load in Python {version} ({error})."
        if tuple(map(int, version.split("."))) < (3, 8):
            return f"the command ran Python {version}, and the probe needs 3.8 or later."
    if note.exists() and not pythons:
        return f"a Python started, but could not write to {folder}."
    if (folder / records.IMPORTED_FILE).exists():
        return "torch was imported, but no process has written a record."
    if ended is None:
        return "the recording shows neither an import of torch nor the command's end so far."
    if manifest["exit_status"]:
        return f"the command {ended} before any import of torch was seen."
    if pythons:
        return "the command's own Python never imported torch. A child with an environment of its own is not followed."
    return (
        "the command started no Python, or one that ignores PYTHONPATH (as with -I, -E or -S), or one that was not "
        "given our environment variables (as in a container)."
    )
