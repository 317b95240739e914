"""What SLURM's variables say about this process, and what srun has to be told."""

import os
from collections.abc import Mapping
from typing import Any


def place_in_step() -> tuple[int, int] | None:
    """This task's number and the number of tasks, in a step of several. A batch script has the first alone."""
    task, tasks = os.environ.get("SLURM_PROCID", ""), os.environ.get("SLURM_STEP_NUM_TASKS", "")
    if not (task.isdecimal() and tasks.isdecimal()) or int(tasks) < 2 or _typed_at_a_shell():
        return None
    return int(task), int(tasks)


def _typed_at_a_shell() -> bool:
    """Under `srun --pty bash` only the first task has a shell, and it gives each command a process group."""
    return "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpgrp())


def is_the_task() -> bool:
    """Whether srun started this very process, with no other launcher in between."""
    return os.environ.get("SLURM_TASK_PID") == str(os.getpid())


def attempt() -> dict[str, Any]:
    """Fields for the manifest. A requeued job keeps its id, and numbers its steps from 0 again."""
    job, restarts = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_RESTART_COUNT", "")
    return {"slurm_job": job, "attempt": int(restarts) + 1 if restarts.isdecimal() else 1} if job else {}


def exporting(ours: Mapping[str, str], shim: str) -> dict[str, str]:
    """After `sbatch --export=NONE` or a list, srun passes on only what this variable names. Add ours, and no more."""
    listed = [name for name in os.environ.get("SLURM_EXPORT_ENV", "ALL").split(",") if name]
    if not listed or "ALL" in map(str.upper, listed):
        return {}
    paths = [name.partition("=") for name in listed if name.partition("=")[0] == "PYTHONPATH"]
    theirs = [value if given else os.environ.get("PYTHONPATH", "") for _, given, value in paths]
    others = [name for name in listed if name.upper() not in ("NONE", "NIL") and name.partition("=")[0] != "PYTHONPATH"]
    path = os.pathsep.join(filter(None, [shim, *theirs[-1:]]))
    names = [name for name in ours if name != "PYTHONPATH"]
    return {"SLURM_EXPORT_ENV": ",".join([*others, *names, f"PYTHONPATH={path}"])}
