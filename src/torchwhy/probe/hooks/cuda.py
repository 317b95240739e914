"""Follow the GPU that the model is on. Nothing here is installed until a step has run on one."""

from __future__ import annotations

import ctypes
import sys
from contextlib import nullcontext
from functools import partial
from typing import Any, Callable

from ..device_clock import DeviceClock
from ..device_counters import DeviceCounters
from ..device_poll import DevicePoll, is_capturing
from ..passive import items_in
from ..recorder import Recorder
from ..schema import Phase, Section, Setting
from ..timeline import Span
from .cuda_graphs import GraphHooks
from .cuda_waits import CudaWaits
from .patching import Hooks, Leave, Patcher

_PART = "its timing of the GPU"

# By device. Freeing an event in a forked child, as a collection or its exit could, would abort that process.
_EVENTS: dict[int, list[Any]] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_EVENTS))


def _events_for(cuda: Any, index: int) -> Callable[[], Any]:
    """Gives those of earlier recordings first, and then new ones."""
    every = _EVENTS.setdefault(index, [])
    spare = every[:]

    def event() -> Any:
        if not spare:
            every.append(cuda.Event(enable_timing=True))
        return spare.pop() if spare else every[-1]

    return event


class CudaHooks(Hooks):
    def __init__(
        self, recorder: Recorder, patcher: Patcher, begin_replay: Callable[[int], Span | None], end_replay: Leave
    ) -> None:
        super().__init__(recorder, patcher)
        self._index = 0
        self._clock: DeviceClock | None = None
        self._counters: DeviceCounters | None = None
        self._poll = DevicePoll(self._torch.cuda, partial(patcher.guard, _PART))
        self.waits = CudaWaits(recorder, patcher)
        self.graphs = GraphHooks(recorder, patcher, self._poll, begin_replay, end_replay)
        # The inspected line that is running.
        self._line: int | None = None
        self._installed = self._marking = False
        self._replicas: set[int] = set()
        # One guard for every event, so that none is left half handled.
        self._on_device = patcher.guard(_PART, self._with_device)

    def follow(self, indices: set[int]) -> None:
        """No one stream can speak for a model on several GPUs."""
        cuda, recorder = self._torch.cuda, self._recorder
        indices = indices and indices | self._replicas
        if len(indices) > 1:
            recorder.note(Section.SETTINGS, {Setting.GPUS_IN_PROCESS: len(indices)})
        if len(indices) != 1 or not cuda.is_initialized():
            self._clock = self._counters = self._poll.target = None
        elif self._counters is None or self._index not in indices:
            self._index = min(indices)
            self._counters = DeviceCounters(cuda, self._index, self._loop.timeline.clock)
            recorder.note(Section.SETTINGS, self._counters.settings())
            if not self._installed:
                self._install()
            if recorder.sample_with(self._patcher.guard(_PART, self._poll.ask)):
                self._clock = DeviceClock(self._loop, recorder.windows, _events_for(cuda, self._index))
                self._on_device(self._begin_step)
        if self._installed:
            self.waits.keep_out_of_debugging()

    def _install(self) -> None:
        self._installed = True
        windows, guard = self._recorder.windows, self._patcher.guard
        self._loop.timeline.watch(self._switched, guard(_PART, self._moved))
        self._loop.plain.before_pause = self._expect_pause
        self._loop.on_step.append(lambda: self._on_device(self._begin_step))
        windows.can_cut = lambda: self._clock is None or self._clock.can_cut()
        windows.on_cut.append(guard(_PART, self._end_window))
        windows.more_counters.append(guard("its reading of the GPU's memory", self._read_counters))
        self._recorder.on_wake.append(partial(self.follow, set()))  # A forked child cannot use its parent's GPU.
        self._poll.start()
        self._patcher.on_undo(self._poll.stop)
        self._patcher.around(self._torch.nn.DataParallel, "replicate", self._note_replicas)
        self.graphs.install()
        self.waits.install()

    def _note_replicas(self, args: tuple[Any, ...]) -> None:
        self._replicas = {index for index in items_in(args[-1]) if type(index) is int}

    def _with_device(self, action: Callable[..., None], *args: Any) -> bool:
        """True, which its guard does not give once it has failed."""
        cuda, clock = self._torch.cuda, self._clock
        # An inspection follows the lines of a library that has patched torch's events, and so comes back here.
        if clock is None or self._marking or self._poll.captures:
            return True
        self._marking = True
        try:
            # Asking after an event from another device's thread would make a context on that device.
            with nullcontext() if cuda.current_device() == self._index else cuda.device(self._index):
                if not is_capturing(cuda):  # An event would spoil the graph.
                    action(clock, *args)
        finally:
            self._marking = False
        return True

    def _begin_step(self, clock: DeviceClock) -> None:
        stream = self._torch.cuda.current_stream(self._index)
        clock.begin_step(stream)
        self._poll.target = self._index, stream

    def _switched(self, span: Span) -> None:
        if self._clock is None or not self._clock.is_boundary(span):
            return
        if self._line is None:
            self._on_device(DeviceClock.switch, span, None)
            return
        # An inspection would follow each call that this makes.
        trace, profile = sys.gettrace(), sys.getprofile()
        try:
            sys.settrace(None)
            sys.setprofile(None)
            # The lines of a backward pass are those that made its nodes.
            self._on_device(DeviceClock.switch, span, None if span.phase == Phase.BACKWARD else self._line)
        finally:
            sys.settrace(trace)
            sys.setprofile(profile)

    def _expect_pause(self) -> None:
        if self._clock is not None:
            self._clock.expect_pause()

    def _moved(self, provisional: Span, target: Span) -> None:
        if self._clock is not None:
            self._clock.moved(provisional, target)

    def _end_window(self) -> dict[str, Any] | None:
        clock = self._clock
        if clock is None or not self._on_device(DeviceClock.end_window):
            self._clock = None
            return None
        return {"on_device": clock.take()}

    def _read_counters(self) -> dict[str, float] | None:
        return self._counters.read() if self._counters else None

    @property
    def is_timing(self) -> bool:
        return self._clock is not None

    def move_to_line(self, line: int) -> None:
        if line != self._line and not self._marking:
            self._line = line
            if self._loop.timeline.current.phase != Phase.BACKWARD:
                self._on_device(DeviceClock.move_to_line, line)

    def leave_lines(self) -> None:
        """It touches no device, since a forked child ends the inspection too."""
        self._line = None
        if self._clock is not None:
            self._clock.forget_line()

    def move_to_maker(self, line: int) -> None:
        """The backward pass has come to the nodes that this line made."""
        self._on_device(DeviceClock.move_to_line, line)
