"""When the memory of the training process or its GPU keeps growing, look for what holds it."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ..code import PROBE_FOLDER
from ..inspection.census import variables
from ..inspection.keepers import Keepers, Roots
from ..inspection.values import kind_name
from ..recorder import Recorder
from ..schema import Counter, Phase, Scope
from ..snapshots import drop_snapshots, variables_of
from .patching import Hooks, Patcher

# Optimizers and allocators take their memory in the first steps.
_STEPS_BEFORE = 6
_IN_USE = (Counter.HELD_BYTES, Counter.DEVICE_MEMORY_BYTES)


class MemoryHooks(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher) -> None:
        super().__init__(recorder, patcher)
        self._begin()
        recorder.on_wake.append(self._begin)
        recorder.on_window.append(patcher.guard("its search for what keeps memory", self._on_window))

    def _begin(self) -> None:
        self._keepers = Keepers(self._recorder.writer, self._recorder.code)

    def _on_window(self) -> None:
        loop, counters = self._loop, self._recorder.windows.counters
        # Under a debugger or a profiler, reading a frame's variables could undo an edit, or leave a copy of them.
        if loop.steps < _STEPS_BEFORE or not loop.timed or sys.gettrace() is not None or sys.getprofile() is not None:
            return
        used = sum(counters.get(name, 0) for name in _IN_USE)
        if self._keepers.is_due(used):
            timeline = loop.timeline
            current = timeline.current
            timeline.switch(timeline.root("search for what keeps memory", Phase.OTHER, Scope.PROFILING))
            try:
                self._keepers.count(self._roots(), loop.steps, used)
            finally:
                drop_snapshots()
                timeline.switch(current)
            self._recorder.windows.cut()  # In a window with no step, its time is in no finding.

    def _roots(self) -> Roots:
        """The variables of the user's functions on the stack, and their files' globals.

        Then what a library's loop was called with, as `fit` is: the script may have no name for its model.
        """
        files: dict[str, dict[str, Any]] = {}
        callee: FrameType | None = None
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            path, module, is_users = self._recorder.code.describe(frame.f_code.co_filename)
            if is_users:
                files[path] = frame.f_globals
                if frame.f_code.co_name != "<module>":
                    yield from variables(variables_of(frame), path, frame.f_code.co_name)
            elif not files and not (path.startswith(PROBE_FOLDER) or module.startswith("torch/")):
                callee = frame if "self" in frame.f_code.co_varnames else callee
            frame = frame.f_back
        for path, values in files.items():
            yield from variables(values, path)
        if callee is not None:
            values = dict(variables_of(callee))
            owner = values.pop("self", None)
            yield from variables({kind_name(type(owner)).rpartition(".")[2].lower(): owner, **values}, "")
