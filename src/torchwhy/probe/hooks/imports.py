"""Run a callback just after the host imports a module."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Every Python process of a run loads this file, and importing typing takes milliseconds.
if TYPE_CHECKING:
    from typing import Any, Callable


class ImportWatcher:
    def __init__(self) -> None:
        self._waiting: dict[str, Callable[[Any], None]] = {}
        self._searching: set[str] = set()
        self._executing: set[str] = set()
        self.on_importing: Callable[[bool], object] = bool
        """Told whether a watched import is under way, as each begins and ends."""
        sys.meta_path.insert(0, self)

    def when_imported(self, name: str, callback: Callable[[Any], None]) -> None:
        module = sys.modules.get(name)
        if module is not None and name not in self._executing:
            callback(module)
        else:
            self._waiting[name] = callback

    def expect(self, name: str) -> None:
        """Watch a module whose callback may be given only when its import is already under way."""
        self.when_imported(name, lambda _module: None)

    def close(self) -> None:
        self._waiting.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Other libraries' finders delegate in the same way, and would call back in here for ever.
        if name not in self._waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
            self._watch(spec.loader, name)
        return spec

    def _watch(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            if module.__name__ != name:
                execute(module)
                return
            vars(loader).pop("exec_module", None)
            self._executing.add(name)
            try:
                self.on_importing(True)
                execute(module)
            except BaseException as error:
                if error.__traceback__:
                    error.__traceback__ = error.__traceback__.tb_next  # Hide this frame.
                raise
            finally:
                self._executing.discard(name)
                self.on_importing(bool(self._executing))
            callback = self._waiting.pop(name, None)
            if callback is not None:
                callback(module)

        loader.exec_module = exec_module
