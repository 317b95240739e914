"""Note the settings in force during a step, and the work in one."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from typing import Any, Callable

from .. import describe, machine, subnormals
from ..passive import ByIdentity, attribute, items_in
from ..recorder import Recorder
from ..schema import Observation, Section, Setting, Work
from .collector import CollectorHooks
from .patching import Hooks, Patcher
from .stages import StageFinder

_STEPS_TO_FIND_AN_OPTIMIZER = 2


class JobFacts(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher, follow_gpu: Callable[[set[int]], None]) -> None:
        super().__init__(recorder, patcher)
        self._follow_gpu = patcher.guard("its hooks on the GPU", follow_gpu)
        self.own_profile_function: object = None
        self._look_for_profilers = patcher.guard("its search for other profilers", self._find_profilers)
        self._look_for_subnormals = patcher.guard("its search for subnormal floats", self._find_subnormals)
        self.stages = StageFinder(recorder, patcher)
        self._follow_stages = patcher.guard("its search for stages", self.stages.update)
        self._collector = CollectorHooks(recorder, patcher)
        recorder.untimed.on_resume.append(self._forget_update)
        # Not for each job: reading it takes milliseconds, which would be most of a short fit's backward time.
        recorder.on_wake.append(self._forget_machine)
        self._forget_machine()
        self.forget()

    def _forget_machine(self) -> None:
        self._modules_loaded = 0

    def _forget_update(self) -> None:
        self._updated_at: int | None = None

    def forget(self) -> None:
        self._recorder.settings_due = True
        self.optimizers = ByIdentity()
        self._latest: Callable[[], object] | None = None
        self._gpus_of_losses: set[int] = set()
        self._forget_update()
        self._steps_between_updates: Counter[int] = Counter()

    def count_update(self, optimizer: Any) -> None:
        steps = self._loop.steps
        if steps != self._updated_at:
            if self._updated_at is not None:
                self._steps_between_updates[steps - self._updated_at] += 1
            self._updated_at = steps
        changed = self._follow_stages(optimizer)
        if self._latest is None or self._latest() is not optimizer:
            self._latest = weakref.ref(optimizer)
            if not self.optimizers.get(optimizer):
                self.optimizers.set(optimizer, True)
                changed = True
        if changed:
            self.stages.describe(self._read_work())
        if self._recorder.settings_due and self._loop.timeline.current.parent is None and steps > 2:
            self.read_settings()  # A loop that never calls backward.

    def read_settings(self, losses: object = None) -> None:
        self._recorder.settings_due = False
        if losses is not None and self._torch.cuda.is_initialized():
            self._gpus_of_losses = describe.parameters(self._torch, describe.arrays_in(self._torch, losses))[1]
        self._recorder.note(Section.SETTINGS, describe.torch_settings(self._torch))
        self._look_for_profilers()
        self._read_work()
        self._look_for_subnormals()
        self._collector.note_settings()
        if len(sys.modules) != self._modules_loaded:
            self._read_machine()

    def _find_profilers(self) -> None:
        names = machine.other_profilers(self._torch, self.own_profile_function)
        self._recorder.note(Section.SETTINGS, {Setting.OTHER_PROFILERS: names})

    def _find_subnormals(self) -> None:
        optimizers = self.optimizers.keys()
        states = (state for optimizer in optimizers for state in items_in(attribute(optimizer, "state")))
        values = (value for state in states for value in items_in(state))
        subnormals.note(self._recorder, self._torch, "weights", describe.weights_of_optimizers(optimizers))
        subnormals.note(self._recorder, self._torch, "optimizer state", values)
        self._recorder.note(Section.OBSERVATIONS, {Observation.SUBNORMALS_FLUSHED: subnormals.are_flushed()})

    def _read_machine(self) -> None:
        self._modules_loaded = len(sys.modules)
        self._recorder.note(Section.SETTINGS, {**machine.hardware(self._torch), **describe.versions()})

    def read_at_end(self) -> None:
        self._read_machine()
        self._read_accumulation()

    def _read_work(self) -> dict[str, Any]:
        group = describe.process_group(self._torch)
        if group or self._recorder.world_size == 1:  # A rank stays one after its group has been destroyed.
            self._recorder.note_rank(*(group or (0, 1)))
        work: dict[str, Any] = {}
        # Those of an earlier stage may still be alive.
        optimizers = list(filter(self.stages.is_current, self.optimizers.keys())) or self.optimizers.keys()
        if optimizers:
            work[Work.OPTIMIZERS] = sorted(type(optimizer).__name__ for optimizer in optimizers)
            weights = [weight for optimizer in optimizers for weight in describe.weights_trained_by(optimizer)]
            facts, indices = describe.parameters(self._torch, weights)
            work.update(facts)
            if self._gpus_of_losses and work.get(Work.DEVICE) == "cpu":  # The optimizer has copies of the weights.
                work[Work.DEVICE] = "cuda"
            self._follow_gpu(indices | self._gpus_of_losses)
        elif self._torch.cuda.is_initialized():  # A compiled optimizer hides its parameters.
            work[Work.DEVICE] = "cuda"
            if self._gpus_of_losses or self._loop.steps > _STEPS_TO_FIND_AN_OPTIMIZER:
                self._follow_gpu(self._gpus_of_losses or {self._torch.cuda.current_device()})
        self._recorder.note(Section.WORK, work)
        self._read_accumulation()
        return work

    def _read_accumulation(self) -> None:
        if self._steps_between_updates:
            self._recorder.note(Section.WORK, {Work.ACCUMULATION: self._steps_between_updates.most_common(1)[0][0]})
