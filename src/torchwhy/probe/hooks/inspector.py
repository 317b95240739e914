"""Choose when to inspect: two early steps, a worker's first batch, and a moment of a slow start or a rollout."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import threading
from functools import partial
from types import FrameType
from typing import Any, Callable

from .. import records
from ..code import PROBE_FOLDER
from ..inspection.inspection import Inspection, compiles_backward, in_backward, is_free, lacking
from ..inspection.tracer import frames_from
from ..recorder import Recorder
from ..schema import Inspected, Scope, Section, Work
from ..snapshots import drop_snapshots
from ..stacks import RawStack
from ..worker import WorkerRecorder
from .cuda import CudaHooks
from .patching import Hooks, Patcher
from .stages import StageFinder
from .step_watcher import StepWatcher

# Enough for a diagnosis come first. A round number would put the end of many an epoch in the inspected steps.
_STEPS_BEFORE = 12
_LAST_CHANCE = 300
# By then the watch on what runs without gradients has ended.
_CALLS_BEFORE = 9
# Python runs slower meanwhile, so an inspection is cut short after this many of the tracer's events.
_EVENTS = {Inspected.STEPS: 400_000, Inspected.START_UP: 100_000, Inspected.WORKER: 150_000}
# The recorder ticks five times a second at first.
_TICKS_OF_A_SLOW_START = 4
# What cannot run during an inspection. Only one profiler can be on, it cannot take the shape of a symbolic tensor, and
# a tensor that is referred to weakly cannot be swapped.
_ENDS_AT = {
    "torch.profiler.profiler": {"profile": "__init__ start step __enter__"},
    "torch.autograd.profiler": dict.fromkeys(("profile", "emit_nvtx", "emit_itt"), "__init__ __enter__"),
    "torch.autograd.profiler_legacy": {"profile": "__init__ __enter__"},
    "torch._subclasses.fake_tensor": {"FakeTensorMode": "__enter__"},
    "torch": {"utils": "swap_tensors"},
}
_PART = "its inspection of a step"


class Inspector(Hooks):
    def __init__(
        self, recorder: Recorder, patcher: Patcher, watcher: StepWatcher, stages: StageFinder, cuda: CudaHooks
    ) -> None:
        super().__init__(recorder, patcher)
        self.enabled = not (os.environ.get(records.ENV_NO_INSPECT) or os.environ.get(records.ENV_TRIAL))
        self.running: Inspection | None = None
        self.must_wait: Callable[[], bool] = bool
        self._watcher, self._stages, self._cuda = watcher, stages, cuda
        self._guard = partial(patcher.guard, _PART)
        self._write: Callable[[Inspection], None] = self._write_here
        self._finish, self._step_callback = self._guard(self._write_if_whole), self._guard(self._on_step)
        self.before_backward, self.after_backward = self._guard(self._look_at_graph), self._guard(self._leave_graph)
        self.before_update = self._guard(self._note_update)
        # Guarded apart, so that after a failure elsewhere the hooks still come out and the steps are timed again.
        self._count_step, stop, drop = map(self._guard, (self._end_if_due, self._stop, self._drop))
        self.stop: Callable[[], Any] = lambda: stop() or drop()
        self._steps_left = self._first_step = self._ticks = 0
        self._due, self._lacking = True, lacking(self._torch)
        self._start_up_call = _PendingCall(self._guard(self._inspect_start_up))
        self._loop.on_step.append(self._begin_step)
        self._loop.on_early_batch.append(self._guard(self._on_early_batch))
        self._loop.on_training_end.append(self.stop)
        self._recorder.on_tick.append(self._guard(self._on_tick))
        patcher.on_undo(self.stop)

    @property
    def is_wanted(self) -> bool:
        return bool(self._due or self._steps_left or self.running or self.must_wait())

    def _is_able(self) -> bool:
        return self.enabled and not self._lacking

    def _begin_step(self) -> None:
        if self._steps_left or self.running:
            self._count_step()
        elif self._due:
            self._step_callback()

    def _on_step(self) -> None:
        loop = self._loop
        self._due = self.enabled and loop.steps < _LAST_CHANCE
        ready = loop.steps >= _STEPS_BEFORE and loop.timed and not loop.step_began_before
        if self._due and ready and self._lacking:
            self._due = False
            self._recorder.warn(f"{records.TURNED_OFF} {_PART}, as this version of torch has no {self._lacking}.")
        elif self._due and ready and not (self._watcher.wanted or self.must_wait()) and is_free():
            self._due = False
            # In a plain loop a step begins at its backward pass, so a third has its forward pass inspected.
            self._steps_left = 2 if loop.stage is not None else 3
            self._first_step = loop.steps
            loop.set_timed(False, inspected=True)
            self._start(Inspected.STEPS, self._recorder.code)

    def _end_if_due(self) -> None:
        running = self.running
        if running is not None and running.of == Inspected.START_UP:
            self.stop()
        elif not self._loop.step_began_before:
            self._steps_left = max(0, self._steps_left - 1)
            if running is not None and (running.end_turn() or running.tracer.is_displaced()):
                self.stop()
            if not self._steps_left:
                # Writing has taken a while since the last timer, and that is no part of the next step.
                self._loop.timeline.switch(self._loop.timeline.current)
                self._recorder.windows.weigh_step()
                self._loop.set_timed(True)
                drop_snapshots()
        if self.running:
            self._recorder.settings_due = False  # They would show its profiler as one of the script's.

    def _start(self, of: str, index: Any) -> Inspection:
        inspection = self.running = Inspection(of, index, _EVENTS[of], self._guard)
        self._recorder.settings_due = False
        tracer = inspection.tracer
        tracer.run_out = self.stop
        if of == Inspected.STEPS and self._cuda.is_timing:
            tracer.on_line, inspection.graphs.on_maker = self._cuda.move_to_line, self._cuda.move_to_maker
            inspection.undo.append(self._cuda.leave_lines)
        for module, classes in _ENDS_AT.items():
            for name, methods in classes.items():
                for method in methods.split():
                    function = getattr(getattr(sys.modules.get(module), name, None), method, None)
                    while function is not None:
                        tracer.ends_at.add(id(getattr(function, "__code__", None)))
                        function = getattr(function, "__wrapped__", None)
        inspection.start(self._recorder.windows.mean_step_s() if of == Inspected.STEPS else 0.0)
        return inspection

    def _stop(self) -> bool:
        """True, which its guard does not give once it has failed."""
        inspection = self.running
        if inspection is None or inspection.thread != threading.get_ident() or in_backward():
            return True
        self.running, whole = None, not inspection.tracer.is_displaced() and inspection.process == os.getpid()
        try:
            while inspection.undo:
                self._guard(inspection.undo.pop(0))()
        finally:  # The profiler takes a while to stop, and a signal that came meanwhile is handled straight after.
            while inspection.undo:
                self._guard(inspection.undo.pop(0))()
        self._finish(inspection, whole)
        return True

    def _drop(self) -> None:
        inspection = self.running
        if inspection is not None and inspection.thread == threading.get_ident() and not in_backward():
            self.running = None
            while inspection.undo:
                self._guard(inspection.undo.pop(0))()

    def abandon(self) -> None:
        """For torch.compile, and in a forked child."""
        if (running := self.running) is not None:
            running.tracer.stop()
            self.stop()

    def _write_if_whole(self, inspection: Inspection, whole: bool) -> None:
        # Its objects are many and short-lived. Collections would age them, and bring on a full one in a later step.
        collecting = gc.isenabled()
        try:
            gc.disable()
            if whole:
                self._write(inspection)
            inspection.release()
        finally:
            if collecting:
                gc.enable()

    def _write_here(self, inspection: Inspection) -> None:
        recorder = self._recorder
        facts: dict[str, Any] = {}
        if inspection.of == Inspected.STEPS:
            optimizers = self._stages.optimizers.keys()
            facts = {"step": self._first_step, "optimizers": optimizers}
            if recorder.fact(Section.WORK, Work.DEVICE) in ("cpu", None):
                facts["best_rate"] = round(inspection.best_rate())
        inspection.write(recorder.writer, window=recorder.windows.written, **facts)

    def _look_at_graph(self, args: tuple[Any, ...]) -> None:
        # Any call can use up the tracer's allowance and so clear `self.running`, which is why these read it only once.
        running = self.running
        if running is not None and running.thread == threading.get_ident() and not in_backward():
            if compiles_backward():
                self.stop()
            else:
                running.before_backward(args[0])

    def _leave_graph(self) -> None:
        running = self.running
        if running is not None and running.thread == threading.get_ident() and not in_backward():
            running.after_backward()
            if running.has_seen_enough():
                self.stop()

    def _note_update(self, optimizer: object) -> None:
        if (running := self.running) is not None:
            self._stages.optimizers.set(optimizer, True)  # It may have been made before the recording began.
            running.tracer.untraced(running.graphs.before_update, optimizer)

    def _on_early_batch(self) -> None:
        """A rollout may come only once in hundreds of steps, but the first comes before any that is timed."""
        due = self._loop.early_batches.count == _CALLS_BEFORE and self._stages.optimizers.keys()
        if due and self._is_able() and self._loop.stage is None and self.running is None and is_free():
            self._ticks = _TICKS_OF_A_SLOW_START
            self._start(Inspected.START_UP, self._recorder.code)

    def _on_tick(self, stack: RawStack) -> None:
        """On the background thread, which cannot start a trace on another."""
        if self._ticks < _TICKS_OF_A_SLOW_START and self._is_starting_up([code for code, _ in stack]):
            self._ticks += 1
            if self._ticks == _TICKS_OF_A_SLOW_START:
                self._start_up_call.request()

    def _is_starting_up(self, codes: list[Any]) -> bool:
        loop = self._loop
        on_main_thread = loop.thread == threading.main_thread().ident
        if loop.steps or loop.early_batches.count or not (on_main_thread and self._is_able()):
            return False
        files = [self._recorder.code.describe(code.co_filename) for code in codes]
        outside = any(
            module.startswith(("<frozen importlib", "torch/_dynamo/", "torch/jit/")) for _, module, _ in files
        )
        current = loop.timeline.current
        return (current.in_script or current.scope == Scope.STARTUP) and any(one[2] for one in files) and not outside

    def _inspect_start_up(self) -> None:
        codes = [frame.f_code for frame in frames_from(sys._getframe(3))]
        if codes[0].co_filename.startswith(PROBE_FOLDER) or not self._is_starting_up(codes) or not is_free():
            self._ticks -= 1
        elif self.running is None:
            self._start(Inspected.START_UP, self._recorder.code).tracer.on_any_call = self._end_at_the_loop

    def _end_at_the_loop(self, frame: FrameType) -> None:
        """Other hooks of ours need the profile function from the first model or loader on."""
        code = frame.f_code
        if code.co_filename.startswith((PROBE_FOLDER, "<frozen importlib")) or code.co_name == "_call_impl":
            self.stop()

    def inspect_first_batch(self, worker: WorkerRecorder) -> None:
        """In a worker. The loop waits for that batch in its warm-up."""

        def begin(_args: object) -> bool | None:
            if self._write == self._write_here and is_free():
                self._write = lambda inspection: inspection.write(worker.writer)
                worker.set_aside(True)
                self._start(Inspected.WORKER, worker.code)
                return True
            return None

        def end(*_: object) -> None:
            if (running := self.running) is not None:
                running.end_turn()
            self.stop()
            worker.set_aside(False)

        fetchers = sys.modules["torch.utils.data._utils.fetch"]
        for kind in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher) if self._is_able() else ():
            self._patcher.around(kind, "fetch", begin, end)


class _PendingCall:
    """Has the main thread call a function between two of its bytecodes, as it would a signal's handler."""

    _requested: list[object] = []  # noqa: RUF012

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def __bool__(self) -> bool:
        self._function()
        return False  # To Python, 0 is a call that went well.

    def request(self) -> None:
        add = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
            ("Py_AddPendingCall", ctypes.pythonapi)
        )
        self._requested.append(self)  # Python keeps no reference of its own.
        add(ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p), self)
