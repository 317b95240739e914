"""Find the stages of a run: where other weights are trained from then on, and the earlier ones no longer are.

That is known only afterwards. So a window is cut wherever a stage may begin, the first update of new weights confirms
it, and a later update of earlier ones withdraws it. These are not `Loop.stage`, which is a call such as `Trainer.fit`.
"""

from __future__ import annotations

import weakref
from threading import get_ident
from typing import Any, Callable

from .. import learners
from ..learners import NEVER, Learner, Sighting
from ..passive import ByIdentity, items_in
from ..recorder import Recorder
from ..schema import FEWEST_STEPS_OF_A_STAGE, Section, Setting, StageKind, Work
from .patching import Hooks, Patcher

# These bound the recording.
_MOST_STAGES = 1000
_MOST_STAGES_IN_DETAIL = 12
_MOST_CUTS_IN_VAIN = 100


class _Stage:
    def __init__(self, step: int, likeness: int | None, kind: str = "") -> None:
        self.step, self.likeness, self.kind = step, likeness, kind
        self.optimizers: list[str] = []
        self.parameters: int | None = None


class StageFinder(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher) -> None:
        super().__init__(recorder, patcher)
        self.look_at_loss = patcher.guard("its search for stages in backward passes", self._look_at_loss)
        self.on_stage_in_detail: list[Callable[[], None]] = []
        self.optimizers = ByIdentity()
        """All that have been made, whether or not they have been used."""
        self._loop.on_step.append(self._begin_step)
        self._loop.on_training.append(self._expect)
        recorder.on_wake.append(self._reset)
        patcher.around(self._torch.optim.Optimizer, "__init__", lambda args: args[0], self._optimizer_made)
        self._reset()

    def _reset(self) -> None:
        self._stages = [_Stage(0, None)]
        self._begun = self._withdrawn = self._cuts_in_vain = 0
        self._written: dict[str, Any] = {}
        self._recorder.windows.on_cut.append(self._write)
        # Whether the next step opens a window; and the first step that has, until an update shows what began there.
        self._expected = False
        self._opening: int | None = 0
        self._announced: str | None = None
        # Backward passes are looked at only in a loop with no optimizer, and while one has been made but not used.
        self.wants_losses = self.by_hand = True
        self._unused = ByIdentity()
        self._parameters_by_hand: int | None = None
        self._new_values_at, self._restarts = -1, 0
        self._forget_learners()

    def _forget_learners(self) -> None:
        self._memory = learners.Memory()
        self._of_optimizer = ByIdentity()
        self._waiting: list[Learner] = []  # They first came in mid-window, so their stage begins with the next step.
        self._latest: Callable[[], object] = lambda: None
        self._regrouped = True

    def announce(self, search: str = "") -> None:
        """A framework begins a search or, with no name, ends one. A stage begins with the next step in either case."""
        self._forget_learners()
        self._announced = search
        self._expect()

    def note_new_values(self) -> None:
        """Weights are initialised or loaded. With a new optimizer after that, the same ones are another model."""
        self._new_values_at = self._loop.steps

    @property
    def is_unsettled(self) -> bool:
        return self.wants_losses or self._expected or self._opening is not None

    def is_current(self, optimizer: object) -> bool:
        learner = self._of_optimizer.get(optimizer)
        return learner is not None and self._stages[-1].step <= learner.since < NEVER

    def describe(self, work: dict[str, Any]) -> None:
        stage = self._stages[-1]
        if not self._waiting and stage.kind != StageKind.THE_REST:
            stage.optimizers = sorted(set(work.get(Work.OPTIMIZERS, ())))
            stage.parameters = work.get(Work.TRAINABLE_PARAMETERS)

    def update(self, optimizer: object) -> bool:
        """An optimizer steps. Gives whether other optimizers are current than before."""
        if self._latest() is optimizer and self._opening is None:
            return False
        learner = self._of_optimizer.get(optimizer)
        if learner is None:
            learner = self._memory.add(self._sight(optimizer), self._loop.steps)
            self._of_optimizer.set(optimizer, learner)
            self._unused.set(optimizer, False)
            self.by_hand = False
            self.wants_losses = self.wants_losses and any(map(self._unused.get, self._unused.keys()))
        else:
            self._latest = weakref.ref(optimizer)
        learner.updates += 1
        if learner.updates == 2:
            learner.version = self._sight(optimizer).version
        self._train(learner, self._opening)
        self._opening = None
        regrouped, self._regrouped = self._regrouped, False
        return regrouped

    def _sight(self, optimizer: object) -> Sighting:
        batch_size = self._recorder.fact(Section.SETTINGS, Setting.LOADER_BATCH_SIZE)
        return learners.of_optimizer(self._torch, optimizer, (batch_size, self._restarts))

    def _optimizer_made(self, optimizer: object, _result: object, error: object) -> None:
        loop = self._loop
        self.optimizers.set(optimizer, True)
        if error is None and loop.thread == get_ident() and loop.timeline.current.in_script:
            self._unused.set(optimizer, True)
            if self._new_values_at == loop.steps:
                self._new_values_at, self._restarts = -1, self._restarts + 1
            self.wants_losses, self.by_hand = True, False
            if self._may_cut():
                if self._memory.since(self._sight(optimizer), loop.steps) == NEVER:
                    self._leave_training()
                self._expect()

    def _look_at_loss(self, args: tuple[Any, ...]) -> None:
        """With no optimizer, this is all that there is to go by. One that was made in advance shows here first."""
        loss = next(iter(items_in(args[0], 1)), args[0]) if args else None
        seen, steps = learners.of_loss(self._torch, loss), self._loop.steps
        if seen is None:
            return
        learner = self._memory.same(seen) or self._memory.add(seen, steps)
        learner.version = seen.version
        if self.by_hand:
            if not steps:
                self._stages[0].parameters = learners.parameters_behind(self._torch, loss)
            elif learner.since == NEVER and not self._waiting and self._may_end(steps):
                self._parameters_by_hand = learners.parameters_behind(self._torch, loss)
                self._leave_training()
            self._train(learner, None)
        elif learner.since == NEVER:
            learner.since = steps
            if self._may_cut():
                self._expect()

    def _train(self, learner: Learner, opening: int | None) -> None:
        stage = self._stages[-1]
        if learner.since < stage.step:
            self._go_back_to(learner.since)
        elif learner.since < NEVER or learner in self._waiting:
            return
        elif self._announced is not None:  # Its stage begins with the next step.
            self._waiting.append(learner)
        elif not self._may_end(self._loop.steps if opening is None else opening):
            learner.since, self._regrouped = stage.step, True
            stage.likeness = learner.likeness if stage.likeness is None else stage.likeness
        elif opening is not None:
            learner.since = opening
            self._begin(_Stage(opening, learner.likeness))
        else:
            self._waiting.append(learner)
            self._expect()

    def _may_end(self, step: int) -> bool:
        stage = self._stages[-1]
        return not stage.kind and self._begun < _MOST_STAGES and step - stage.step >= FEWEST_STEPS_OF_A_STAGE

    def _may_cut(self) -> bool:
        return self._cuts_in_vain < _MOST_CUTS_IN_VAIN and self._may_end(self._loop.steps)

    def _go_back_to(self, step: float) -> None:
        stages, gone = self._stages, set()
        while stages[-1].step > step:
            gone.add(stages.pop().likeness)
        # An inner loop's first round comes before the outer one's first update.
        while len(stages) > 1 and stages[-2].likeness in gone - {stages[-1].likeness, None}:
            stages.pop()
        self._withdrawn += 1
        self._regrouped = True

    def _mostly_right(self) -> bool:
        """False where new weights keep coming and going inside one stage."""
        return self._withdrawn < len(self._stages) + 2

    def _leave_training(self) -> None:
        """Until the next step, the script is setting up again."""
        if self._loop.plain.step_may_be_over() and self._mostly_right():
            self._recorder.windows.end_training()
            self._loop.plain.restart()
            self._opening = None

    def _expect(self) -> None:
        self._expected = True
        self._recorder.windows.cut_due = 0.0

    def _begin_step(self) -> None:
        if not self._expected:
            return
        self._expected = False
        self._cuts_in_vain += self._loop.training is None
        step = self._loop.steps
        self._opening = step if self._opening is None else self._opening
        if self._announced is not None:
            self._begin(_Stage(step, None, self._announced))
        elif self._waiting:
            self._begin(_Stage(step, self._waiting[0].likeness))
        for learner in self._waiting:
            learner.since = step
        self._announced, self._waiting = None, []

    def _begin(self, stage: _Stage) -> None:
        self._begun += 1
        self._cuts_in_vain = max(0, self._cuts_in_vain - 2)
        if self._begun >= _MOST_STAGES:
            stage.kind = StageKind.THE_REST
        elif self.by_hand:
            stage.parameters = self._parameters_by_hand
        if self._stages[-1].step == stage.step:
            self._stages.pop()
        self._stages.append(stage)
        self._latest, self._regrouped = lambda: None, True
        if self._mostly_right():
            self._recorder.windows.begin_again(in_detail=self._begun <= _MOST_STAGES_IN_DETAIL)
            for callback in self.on_stage_in_detail if self._begun <= _MOST_STAGES_IN_DETAIL else ():
                callback()

    def _write(self) -> None:
        stage = self._stages[-1]
        record = {"step": stage.step, "of": stage.kind, "optimizers": stage.optimizers, "parameters": stage.parameters}
        if record != self._written:
            self._written = record
            self._recorder.writer.add("stage", **record)
