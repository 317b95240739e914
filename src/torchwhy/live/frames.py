"""Describe the frames of another process, whose `sys.path` is not known, as the probe would."""

import os
import re
import tokenize
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ..probe import records
from ..probe.masking import mask_source

_ROOT = re.compile(r".*/(?:site|dist)-packages/|.*/lib(?:64)?/python\d\.\d+t?/")
_OUR_PROBE = os.path.dirname(records.SHIM_FOLDER) + os.sep
# Any other library may have torch at hand, so that its time may be torch's arithmetic.
_WITHOUT_TORCH = ("numpy/", "pandas/", "PIL/", "scipy/", "sklearn/", "matplotlib/", "tqdm/")
_LARGEST_SOURCE = 512 * 1024


class Frames:
    def __init__(self, process: psutil.Process) -> None:
        self._pid, self._directory, self._started = process.pid, process.cwd(), process.create_time()
        self.sources: dict[str, str] = {}
        self.edited: set[str] = set()
        """The files that have changed since the process started, whose lines are therefore not quoted."""
        self._seen: set[str] = set()

    def describe(self, file: str, function: str, line: int) -> dict[str, Any] | None:
        """None for a frame of the probe's."""
        path = file if file.startswith("<") else os.path.normpath(os.path.join(self._directory, file))
        if path.startswith(_OUR_PROBE):
            return None
        root = _ROOT.match(path)
        user = not (root or path.startswith("<") or "torchinductor_" in path)
        module = path[root.end() :] if root else os.path.basename(path) if user else path
        if user and path not in self._seen:
            self._seen.add(path)
            self._keep(path)
        tensors = bool(root and root[0].endswith("-packages/")) and not module.startswith(_WITHOUT_TORCH)
        return {"file": path, "module": module, "function": function, "line": line, "user": user, "tensors": tensors}

    def _keep(self, path: str) -> None:
        # It may be in a container.
        for file in (Path(f"/proc/{self._pid}/root{path}"), Path(path)):
            with suppress(OSError, SyntaxError, ValueError):
                # A process's start is known to the second.
                if file.stat().st_mtime > self._started + 2:
                    self.edited.add(path)
                elif file.is_file() and file.stat().st_size <= _LARGEST_SOURCE:
                    with tokenize.open(file) as text:
                        self.sources[path] = mask_source(text.read())
                return
