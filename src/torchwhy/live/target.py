"""Check that a process can be attached to, and say what to do if it cannot."""

import os
import sys
from contextlib import suppress

import psutil

from ..errors import TorchwhyError
from ..launch.processes import has_torch
from . import spy
from .frames import Frames

_FIND_IT = "Find the training process with `pgrep -af python` or nvidia-smi."
_NO_RIGHTS = (
    'There is no right to read process {pid}. Try `sudo env "PATH=$PATH" torchwhy attach {pid}`. '
    "A container needs `--cap-add SYS_PTRACE`. Without such rights, start the job with `torchwhy run`."
)


def family(pid: int) -> list[psutil.Process]:
    """The process and its descendants, if one of them has loaded torch."""
    try:
        root = psutil.Process(pid)
        if root.status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(pid)
        processes = [root, *root.children(recursive=True)]
        _check_rights(pid)
        spy.program()
        with_torch = [one for one in processes if may_have_torch(one) and one.pid != os.getpid()]
        if with_torch:
            spy.threads_of(with_torch[0].pid, Frames(with_torch[0]))
            return processes
        raise TorchwhyError(f"Process {pid} ({root.name()}) {_why_not(root)}. {_FIND_IT}")
    except (psutil.NoSuchProcess, OverflowError):
        raise TorchwhyError(f"There is no process {pid}. {_FIND_IT}") from None
    except (psutil.AccessDenied, PermissionError):
        raise TorchwhyError(_NO_RIGHTS.format(pid=pid)) from None


def _check_rights(pid: int) -> None:
    if sys.platform == "linux":
        # Opening it takes the same rights as py-spy needs. Nothing is read.
        with suppress(FileNotFoundError, ProcessLookupError):
            os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    elif hasattr(os, "geteuid") and os.geteuid():
        raise PermissionError


def may_have_torch(process: psutil.Process) -> bool:
    """Where memory maps are not listed, any Python may have."""
    with suppress(psutil.Error):
        return has_torch(process) if hasattr(process, "memory_maps") else "python" in process.name().lower()
    return False


def _why_not(process: psutil.Process) -> str:
    with suppress(TorchwhyError, psutil.NoSuchProcess):
        spy.threads_of(process.pid, Frames(process))
        return "is Python, but neither it nor a child of it has imported torch"
    return "is not Python, and no child of it has imported torch"
