"""Find a command's processes, and end them."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath

import psutil

from ..probe import records

# These clean up shared memory when their clients die, and then exit.
_JANITORS = ("resource_tracker", "torch_shm_manager")
_WAIT_S = 2.0


def _tree(pid: int) -> list[psutil.Process]:
    """The process, and then its descendants."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []


def end_tree(pid: int) -> None:
    """Parents first, so that none of them sees a child die and carries on with its script."""
    tree = [process for process in _tree(pid) if process.pid == pid or not _is_janitor(process)]
    sruns = list(filter(_is_srun, tree))
    _kill(process for process in tree if process not in sruns)
    # Killed, srun would leave its tasks running and its nodes allocated. On SIGTERM it kills them, and then ends.
    for process in sruns:
        with suppress(psutil.Error):
            process.terminate()
    _kill(_still_running(sruns))


def _is_srun(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.name() == "srun"
    return False


def marked(variable: str, value: str, with_janitors: bool = False) -> list[psutil.Process]:
    """Every process that has inherited this variable, even one that has left its parent."""
    processes = psutil.process_iter(["environ", "create_time"])
    found = (process for process in processes if (process.info["environ"] or {}).get(variable) == value)
    return [process for process in found if with_janitors or not _is_janitor(process)]


def end_marked(variable: str, value: str) -> None:
    """End them, the oldest first, and wait for them."""
    processes = sorted(marked(variable, value, with_janitors=True), key=lambda one: one.info["create_time"] or 0.0)
    _kill(process for process in processes if not _is_janitor(process))
    _kill(_still_running(processes))
    _still_running(processes)


def groups_under(pid: int) -> set[int]:
    """The process groups of a command, apart from our own. A launcher such as torchrun makes new ones."""
    groups = set()
    for process in _tree(pid):
        with suppress(OSError):
            groups.add(os.getpgid(process.pid))
    return groups - {os.getpgrp()}


def family_of(pid: int) -> set[int]:
    """The process, its ancestors and its descendants."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return {one.pid for one in (process, *process.parents(), *process.children(recursive=True))}
    return {pid}


def open_for_writing(process: psutil.Process) -> list[str]:
    """Only Linux gives a file's mode, so elsewhere there are none. Files in caches are left out."""
    with suppress(psutil.Error):
        paths = [file.path for file in process.open_files() if getattr(file, "mode", "r") != "r"]
        return [path for path in paths if not any(part in path for part in ("/dev/", *records.CACHES))]
    return []


def written_by_tree(pid: int) -> set[str]:
    return {path for process in _tree(pid) for path in open_for_writing(process)}


def has_torch(process: psutil.Process) -> bool:
    """False on a system that does not list memory maps."""
    return hasattr(process, "memory_maps") and any("libtorch" in mapped.path for mapped in process.memory_maps())


def has_torch_without(pid: int, shim: str) -> bool:
    """Whether a process of this command is loading torch, and has not got the shim on its path."""
    for process in _tree(pid):
        with suppress(psutil.Error):
            # A process that is still starting, or has ended, shows no environment.
            variables = process.environ()
            lacks = (variables and shim not in variables.get("PYTHONPATH", "")) or ignoring_flag(process.cmdline())
            if lacks and has_torch(process):
                return True
    return False


def ignoring_flag(words: Sequence[str]) -> str | None:
    """The option, if there is one, that makes a Python in this command ignore the shim."""
    for program, option in itertools.pairwise(words):
        if PurePath(program).name.startswith("python") and re.fullmatch(r"-[bBOqsuv]*[IES]\w*", option):
            return option
    return None


def _still_running(processes: list[psutil.Process]) -> list[psutil.Process]:
    for _ in range(round(_WAIT_S / 0.05)):
        processes = [one for one in psutil.wait_procs(processes, timeout=0.05)[1] if not _is_zombie(one)]
    return processes


def _is_zombie(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def _is_janitor(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(janitor in " ".join(process.cmdline()) for janitor in _JANITORS)
    return False


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
