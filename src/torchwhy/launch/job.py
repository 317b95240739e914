"""Recognise that this process is one of several that were started for one job, and which."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from . import slurm

_MEETING = ("MASTER_PORT", "TORCHELASTIC_RUN_ID")
_SCHEDULER = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
# The variables that give a member's number and the number of members, innermost launcher first.
_MEMBERSHIPS = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("NODE_RANK", "WORLD_SIZE"),
)


@dataclass(frozen=True)
class Job:
    key: str
    """The same for all of its members. A later job may have it too."""
    member: int | None
    """None where the members are not numbered beforehand."""
    members: int
    address: str
    """Where they meet. It is no part of the key, since the first host often calls itself localhost."""
    is_elastic: bool = False
    """Whether a member may come in the place of one that has been lost."""

    @property
    def label(self) -> str:
        """For a folder that nobody has named. Jobs on other hosts may be starting in the same directory."""
        return _digest([self.key, self.address])


def current_job(command: Sequence[str]) -> Job | None:
    line = " ".join(command)
    for job in (_from_process_group(), _from_environment(), _from_torchrun(line), _from_other_launchers(line)):
        if job is not None and job.members > 1:
            return job
    return None


def _digest(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:10]


def _job(member: int | None, members: int, address: str, names: Iterable[str]) -> Job:
    """`names` tell it from other jobs."""
    # A job that is started with one srun for each host has as many steps.
    step = _values(["SLURM_STEP_ID"]) if slurm.place_in_step() else []
    return Job(_digest([members, *names, *_values(_SCHEDULER), *step]), member, members, address)


def _values(variables: Iterable[str]) -> list[str]:
    return [os.environ.get(name, "") for name in variables]


def _of_ranks(member: int, members: int) -> Job:
    job = _job(member, members, os.environ.get("MASTER_ADDR", ""), _values(_MEETING))
    return replace(job, is_elastic=bool(os.environ.get("TORCHELASTIC_MAX_RESTARTS", "").strip("0")))


def _from_process_group() -> Job | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return _of_ranks(distributed.get_rank(), distributed.get_world_size())


def _from_environment() -> Job | None:
    in_step = slurm.place_in_step()
    if in_step and slurm.is_the_task():  # A RANK would be the batch script's, and the same in every task.
        return _of_ranks(*in_step)
    for names in _MEMBERSHIPS:
        member, members = _values(names)
        if member.isdecimal() and members.isdecimal() and (in_step or names[0] != "SLURM_PROCID"):
            return _of_ranks(int(member), int(members))
    return None


def _option(line: str, name: str) -> str:
    found = re.search(rf"--{name.replace('-', '[-_]')}[= ](\S+)", line)
    return found[1] if found else ""


def _from_torchrun(line: str) -> Job | None:
    if not re.search(r"torchrun\b|torch\.distributed\.(run|launch)\b", line):
        return None

    def option(name: str) -> str:
        return _option(line, name) or os.environ.get(f"PET_{name.replace('-', '_').upper()}", "")

    fewest, _, nodes = option("nnodes").rpartition(":")
    if not nodes.isdecimal():
        return None
    # Any other backend ignores --node-rank, so every host may have been given the same.
    is_static = option("rdzv-backend") in ("", "static")
    node = option("node-rank") if is_static else ""
    address, _, port = (option("rdzv-endpoint") or f"{option('master-addr')}:{option('master-port')}").rpartition(":")
    address, port = (address, port) if port.isdecimal() or not port else (port, "")
    job = _job(int(node) if node.isdecimal() else None, int(nodes), address, [port, option("rdzv-id")])
    return replace(job, is_elastic=not is_static and bool(fewest or option("max-restarts").strip("0")))


def _from_other_launchers(line: str) -> Job | None:
    """Those of Accelerate and DeepSpeed, where one is started on each host."""
    if re.search(r"accelerate[ -]launch\b", line):
        node, nodes, address, port = (
            "machine-rank",
            _option(line, "num-machines"),
            "main-process-ip",
            "main-process-port",
        )
    elif re.search(r"deepspeed\b.* --no_ssh\b", line):
        # The number is in its hostfile. All that matters here is that there are several.
        node, nodes, address, port = "node-rank", "2", "master-addr", "master-port"
    else:
        return None
    if not (_option(line, node).isdecimal() and nodes.isdecimal()):
        return None
    return _job(int(_option(line, node)), int(nodes), _option(line, address), [_option(line, port)])
