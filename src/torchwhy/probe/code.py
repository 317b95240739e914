"""Tell the user's code from libraries, and keep its text so that a recording can be read on another machine."""

from __future__ import annotations

import os
import sys
import tokenize
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any, Protocol

from .installed import is_installed
from .interrupts import ignoring
from .masking import mask_source

PROBE_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep

_STANDARD_LIBRARY = os.path.dirname(os.path.abspath(os.__file__)) + os.sep
_TORCH = ("torch", "torch.nn", "torch.nn.functional")
# A library starts this as a script, to run the user's functions in.
_RAYS_WORKER = os.path.join("ray", "_private", "workers", "default_worker.py")
_AROUND_THE_SCRIPT = ("torchwhy/profiler.py", "torchwhy/recording.py", "torchwhy/notebook.py")
_LARGEST_SOURCE = 512 * 1024


class TakesRecords(Protocol):
    def add(self, kind: str, /, **fields: Any) -> None: ...


class CodeIndex:
    def __init__(self, writer: TakesRecords) -> None:
        self._writer = writer
        self._kept: set[str] = set()
        # A script given by relative path keeps that name on Python 3.8, and may change directory later.
        self._first_directory = os.getcwd()
        self.describe = lru_cache(maxsize=None)(self._describe)

    def _describe(self, filename: str) -> tuple[str, str, bool]:
        """A code object's file as its full path, its path below `sys.path`, and whether it is the user's."""
        if filename.startswith("<"):
            typed_in = filename.startswith(("<ipython-input", "<stdin>", "<python-input"))
            return filename, filename, typed_in
        path = os.path.normpath(os.path.join(self._first_directory, filename))
        roots = [os.path.join(os.path.abspath(root), "") for root in sys.path if isinstance(root, str)]
        roots = [root for root in roots if path.startswith(root)]
        root = max(roots, key=len, default=None)
        module = (path[len(root) :] if root else os.path.basename(path)).replace(os.sep, "/")
        return path, module, _is_users(path, module, roots)

    def keep_source(self, path: str) -> None:
        if path in self._kept:
            return
        self._kept.add(path)
        text = _read(path)
        if text:
            self._writer.add("source", file=path, text=mask_source(text))

    def users_line(self, code: CodeType, line: int) -> dict[str, Any] | None:
        """The line as it is recorded, with its file's text kept. None if it is a library's."""
        path, _, users = self.describe(code.co_filename)
        if not users:
            return None
        self.keep_source(path)
        return {"file": path, "line": line, "function": code.co_name}

    def caller(self) -> dict[str, Any] | None:
        """The innermost line of the user's on this thread's stack."""
        frame = self.calling_frame()
        return None if frame is None else self.users_line(frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno)

    def calling_frame(self) -> FrameType | None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not self.describe(frame.f_code.co_filename)[2]:
            frame = frame.f_back
        return frame


def uses_torch(code: CodeType, module: str) -> bool:
    """Whether this code has torch at hand. Its operators leave no frame, so nothing else tells them from other work."""
    name = os.path.splitext(module)[0].replace("/__init__", "").replace("/", ".")
    loaded = sys.modules.get(name)
    # Only a plain module: reading a lazy one would run its code.
    values = list(vars(loaded).values()) if type(loaded) is ModuleType else []
    parts = {id(sys.modules[part]) for part in _TORCH if sys.modules.get(part) is not None}
    torch = sys.modules.get("torch")
    if type(torch) is ModuleType and "Tensor" in vars(torch):
        parts.add(id(vars(torch)["Tensor"]))
    return "torch" in code.co_names or not parts.isdisjoint(map(id, values))


def _is_users(path: str, module: str, roots: list[str]) -> bool:
    if path.startswith(PROBE_FOLDER) or module in _AROUND_THE_SCRIPT:
        return False
    if path.endswith(_RAYS_WORKER):
        return False
    main = sys.modules.get("__main__")
    if path == getattr(main, "__file__", None) and getattr(main, "__spec__", None) is None:
        return True
    package = module.partition("/")[0]
    if package == "torch" or "torchinductor_" in path:  # What is being measured, even if it was built in place.
        return False
    if is_installed(path, roots):
        return package == _main_package()
    return not path.startswith(_STANDARD_LIBRARY)


def _main_package() -> str | None:
    """The package that was run with `-m`: the user's, even if it is installed."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    package = getattr(spec, "name", "").partition(".")[0]
    return None if package in ("pytest", "ipykernel_launcher", "IPython", "coverage") else package


def _read(path: str) -> str:
    with ignoring(OSError, SyntaxError, ValueError):
        if os.path.getsize(path) > _LARGEST_SOURCE:
            return ""
        with tokenize.open(path) as file:
            return file.read()
    # Notebook cells have no file, but register their text with linecache.
    entry = getattr(sys.modules.get("linecache"), "cache", {}).get(path, ())
    return "".join(entry[2]) if len(entry) == 4 else ""
