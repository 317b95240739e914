"""Have Python read edited files in place of the user's, which stay as they are and get no .pyc of the edit."""

from __future__ import annotations

import builtins
import io
import os
import sys
import tokenize
import traceback
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import PurePath
from typing import Any, Callable

from .. import records


def install(folder: str) -> None:
    """The folder holds each edited file under its real path."""
    get_code, open_code, open_source = SourceFileLoader.get_code, io.open_code, tokenize.open
    copies = [os.path.join(place, name) for place, _, names in os.walk(folder) for name in names]
    edited = {copy[len(folder) :] for copy in copies if not copy.endswith(records.EDIT_LOADED)}
    # Most calls are ruled out by the name alone, so that this side's reading of data is no slower.
    names, open_file = set(map(os.path.basename, edited)), io.open

    def source_of(path: Any, to_run: bool = False) -> Any:
        if not isinstance(path, (str, bytes, os.PathLike)) or os.path.basename(os.fsdecode(path)) not in names:
            return path
        real = os.path.realpath(os.fsdecode(path))
        if real not in edited:
            return path
        if to_run:
            open_file(folder + real + records.EDIT_LOADED, "w").close()
        return folder + real

    def get_edited_code(loader: Any, name: str) -> Any:
        source = source_of(loader.path, to_run=True)
        if source == loader.path:
            return get_code(loader, name)
        return loader.source_to_code(loader.get_data(source), loader.path)

    SourceFileLoader.get_code = get_edited_code  # type: ignore[method-assign, assignment]
    # runpy reads a script through this, as in a spawned worker.
    io.open_code = lambda path: open_code(source_of(path, to_run=True))
    # TorchScript, the recording and `traceback` read lines through this. Python's own hook reads the real file.
    tokenize.open = lambda filename: open_source(source_of(filename))
    sys.excepthook = traceback.print_exception
    if not all(path.endswith(".py") for path in edited):
        _redirect_reads(source_of)
    if added := {path for path in edited if not os.path.exists(path)}:
        _show_added(added, folder)
    if source_of(sys.argv[0]) != sys.argv[0]:
        sys.path_hooks.insert(0, _MainScript)


def _redirect_reads(source_of: Callable[..., Any]) -> None:
    """For settings, such as YAML files."""
    original = io.open

    def open_edited(file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        only_reads = isinstance(mode, str) and not set(mode) & set("wax+")
        return original(source_of(file, to_run=True) if only_reads else file, mode, *args, **kwargs)

    builtins.open = io.open = _Replacement("io", "open", open_edited)


def _show_added(added: set[str], folder: str) -> None:
    """Let the files that are not on disk be imported, and be found by `os.path.exists` and its like."""
    stat = os.stat
    places = added | {str(place) for path in added for place in PurePath(path).parents if not os.path.exists(place)}
    names = set(map(os.path.basename, places))

    def stat_added(path: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(path, (str, os.PathLike)) and os.path.basename(path) in names:
            real = os.path.realpath(path)
            path = folder + real if real in places else path
        return stat(path, *args, **kwargs)

    os.stat = _Replacement("os", "stat", stat_added)
    for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        supported.add(os.stat)
    sys.meta_path.append(_AddedModules(places))


class _Replacement:
    """Not a function, which would become a method where a class keeps it."""

    def __init__(self, module: str, name: str, function: Callable[..., Any]) -> None:
        self.__module__, self.__name__, self._function = module, name, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


class _AddedModules:
    def __init__(self, places: set[str]) -> None:
        self._places = places

    def find_spec(self, name: str, path: Any = None, _target: object = None) -> ModuleSpec | None:
        for entry in path or sys.path:
            stem = os.path.join(os.path.realpath(entry), name.rpartition(".")[2])
            for file in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
                if file in self._places:
                    return spec_from_file_location(name, file)
            if stem in self._places and any(one.startswith(stem + os.sep) for one in self._places):
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [stem]
                return spec
        return None


class _MainScript:
    """Python reads its script in C, unless a path hook says that it is an archive with a `__main__`. This one does.

    An audit hook could take the script over too, but it cannot be removed, and would slow this side's every step.
    """

    def __init__(self, path: str) -> None:
        if os.path.realpath(path) != os.path.realpath(sys.argv[0]):
            raise ImportError
        self._path = path

    def find_spec(self, name: str, _target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, _name: str) -> Any:
        return compile("exec(__loader__.become_script(globals()))", "<torchwhy>", "exec")

    def become_script(self, main: dict[str, Any]) -> Any:
        """Leave everything as Python does for a script, and give its code."""
        sys.path_hooks.remove(_MainScript)
        del sys.path_importer_cache[self._path]
        sys.path[0] = os.path.dirname(os.path.realpath(self._path))
        loader = SourceFileLoader("__main__", self._path)
        main.update(__file__=self._path, __loader__=loader, __spec__=None, __package__=None)
        return loader.get_code("__main__")
