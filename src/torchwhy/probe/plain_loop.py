"""Find the phases and steps of a loop that announces none.

The events are fetches from a DataLoader, backward passes, optimizer steps, `eval()` and `train()`, blocks without
gradients, and actions. What a stretch of time was is known only afterwards: the time after a fetch was a forward pass
if a backward follows. So time gathers in provisional spans, and moves to its place when the next event tells.
"""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any, Callable, Dict, Hashable

from .aside import Aside
from .passive import attribute
from .schema import Phase, Scope, SpanName
from .timeline import Span, Timeline
from .untrained import Batches

_MOST_OPEN_PASSES = 8
# A batch may be used for several updates. If the first is used for more than this, the loader is not setting the pace.
_MOST_REPEATS_OF_FIRST_BATCH = 64
_MOST_EVALUATIONS_KEPT = 100
_LAST_EVALUATION_OVER_LONGEST = 2

# By section, and a batch's shapes under "batch".
Facts = Dict[str, Dict[str, Any]]


class Pass:
    """One trip through a DataLoader."""

    def __init__(self, timeline: Timeline, iterator: object) -> None:
        self.iterator = weakref.ref(iterator)
        self.fetching = timeline.provisional(SpanName.FETCH_BATCH)
        self.body = timeline.provisional()
        self.unused_batches = 0
        self.with_grad = True
        self.evaluates = False
        """Whether its batches were used without gradients, or in eval mode."""
        self.trained = 0
        """The number of steps that it has fed."""
        self.facts: Facts | None = None


class PlainLoop:
    def __init__(self, timeline: Timeline, begin_step: Callable[[list[Pass], bool], None], batches: Batches) -> None:
        """`begin_step` is told the passes that fed the new step, and whether it opens an epoch."""
        self._timeline = timeline
        self._begin_step = begin_step
        self._batches: Batches | None = batches
        self.loose = timeline.current
        self.aside = Aside(timeline)
        self.before_pause: Callable[[], object] = bool
        """Called where the steps may be about to give way to validation, or to the work between epochs."""
        self.in_eval_mode = False
        self.evaluations: list[list[float]] = []
        """The first rounds of evaluation: the steps before each, and its seconds."""
        self._steps, self._evaluated_after = 0, -1
        self.regular_steps = self._backward_passes = 0
        """How many steps in a row have had one backward pass each, and no batch to spare."""
        self._starting = timeline.provisional(SpanName.FETCH_BATCH)
        self._passes: dict[int, Pass] = {}
        self._open: list[Pass] = []
        self._feeder: Pass | None = None
        self._actions: set[Hashable] = set()
        self._repeats = self._spare_batches = self._calls = 0
        self._fewest_calls: int | None = None
        self._passed_over: Pass | None = None
        self._evaluating: int | None = None
        self._evaluated: set[int] = set()
        self._between = self._startup = timeline.root("start-up", Phase.STARTUP, Scope.STARTUP)
        self._data = timeline.root(SpanName.FETCH_BATCH, Phase.DATA, Scope.STEP)
        self._forward = timeline.root(SpanName.FORWARD, Phase.FORWARD, Scope.STEP)
        self.backward = timeline.root("backward", Phase.BACKWARD, Scope.STEP)
        self.back_to_script = partial(timeline.switch, self.loose)
        self.rest_of_step = timeline.root(SpanName.REST_OF_STEP, Phase.OTHER, Scope.STEP)
        self._rest_of_epoch = timeline.root("between epochs", Phase.OTHER, Scope.EPOCH)
        self._validation = timeline.root(SpanName.EVALUATION, Phase.VALIDATION, Scope.EVALUATION)

    def training_began(self) -> None:
        self._batches = None

    @property
    def in_pass(self) -> bool:
        """Whether the script is working on a batch from a loader."""
        return (self.aside.left or self._timeline.current) is not self.loose

    def begin_iteration(self) -> None:
        self._place_loose(self._starting)
        if self._between is self.rest_of_step:
            self._between = self._rest_of_epoch

    def end_iteration(self, iterator: object | None) -> None:
        self._timeline.switch(self.loose)
        if iterator is None:
            self._starting.move_into(self._between)
        else:
            loader_pass = self._new_pass(iterator)
            loader_pass.fetching, self._starting = self._starting, loader_pass.fetching
            self._keep_open(loader_pass)

    def begin_fetch(self, iterator: object, with_grad: bool) -> Pass:
        loader_pass = self._passes.get(id(iterator))
        if loader_pass is None or loader_pass.iterator() is not iterator:
            loader_pass = self._new_pass(iterator)
        self._place_loose(loader_pass.fetching)
        loader_pass.with_grad = with_grad
        if self.in_eval_mode or not with_grad:
            loader_pass.evaluates = True
        if self._open:
            self._keep_open(loader_pass)
        else:
            self._open = [loader_pass]
        return loader_pass

    def end_fetch(self, loader_pass: Pass, got_batch: bool) -> None:
        if got_batch:
            loader_pass.fetching.calls += 1
            loader_pass.unused_batches += 1
            self._timeline.switch(loader_pass.body)
            if self._batches is not None:
                self._count_early_batch(loader_pass, self._batches)
            return
        self.before_pause()
        self._timeline.switch(self.loose)
        self._open.remove(loader_pass)
        self._place_unused(loader_pass)
        self._evaluating = None
        if loader_pass.trained:
            self._between = self._rest_of_epoch
            self._feeder = None

    def _count_early_batch(self, loader_pass: Pass, batches: Batches) -> None:
        """Its time is placed batch by batch, so that it falls in the right windows if no training ever follows."""
        if loader_pass.unused_batches > 1:
            loader_pass.body.move_into(self._span_for_unused(loader_pass))
        batches.saw(id(loader_pass))
        if loader_pass.unused_batches > 1:
            loader_pass.fetching.move_into(self._span_for_unused(loader_pass).child(SpanName.FETCH_BATCH))

    def begin_model_call(self, model: int) -> None:
        """Before any training, and where no loader sets the pace, each call is a batch."""
        if self._batches is not None and not self.in_pass:
            between = self._startup.child(SpanName.BETWEEN_MODEL_CALLS) if self._batches.count else self._startup
            self._place_early(between)
            self._batches.saw(model, is_model=True)

    def end_model_call(self) -> None:
        if self._batches is not None and not self.in_pass:
            self._place_early(self._startup.child(SpanName.EARLY_BATCH))

    def _place_early(self, span: Span) -> None:
        self._timeline.switch(self.loose)
        self.loose.move_into(span)

    def note_no_grad(self) -> None:
        if self._open and self._timeline.current is self._open[-1].body:
            self._open[-1].evaluates = True

    def end_action(self) -> None:
        """What was set aside acted, generated or stepped an environment. Policies are put in eval mode for that."""
        self.aside.keep_as_rollout()
        if not self.in_pass:
            self._evaluating = None

    def end_block(self, evaluates: bool) -> None:
        """What was set aside ran a model without gradients, and is no part of each step."""
        if self._evaluating is not None and (self.in_pass or not evaluates):
            self.aside.close()
        elif evaluates:
            self._count_evaluation(self._timeline.clock() - self._timeline.since)
            self.aside.close(self._validation)
        else:
            self.aside.close(self._rest_of_epoch.child("model without gradients"))

    def _count_evaluation(self, seconds: float, begins: bool = True) -> None:
        """Evaluations with no step between them are one round."""
        if begins and self._evaluated_after != self._steps:
            self._evaluated_after = self._steps
            self._validation.calls += 1
        rounds = self.evaluations
        if rounds and rounds[-1][0] == self._steps:
            rounds[-1][1] += seconds
        elif len(rounds) < _MOST_EVALUATIONS_KEPT:
            rounds.append([self._steps, seconds])

    def _keep_open(self, loader_pass: Pass) -> None:
        if loader_pass in self._open:
            self._open.remove(loader_pass)
        self._open.append(loader_pass)
        if len(self._open) > _MOST_OPEN_PASSES:
            self._place_unused(self._open.pop(0))

    def _new_pass(self, iterator: object) -> Pass:
        self._passes = {key: known for key, known in self._passes.items() if known.iterator() is not None}
        loader_pass = self._passes[id(iterator)] = Pass(self._timeline, iterator)
        return loader_pass

    def begin_training_call(self, span: Span, action: Callable[[], Hashable], after_forward: bool) -> None:
        """A backward pass or an optimizer step begins. `action` gives what tells it from the step's other ones."""
        if self.aside.in_use:
            self.aside.close()
        self._timeline.switch(span)
        span.calls += 1
        self._evaluating, self.in_eval_mode = None, False
        feeding = self._open
        if not feeding and after_forward:
            self._passed_over = None
        if feeding and not (len(feeding) == 1 and feeding[0].trained and feeding[0].unused_batches):
            feeding = self._feeding_passes()
        if feeding:
            self._open = []
            self._begin_fed_step(feeding)
        elif self._between is self._startup:
            self.loose.move_into(self._startup)
            self._begin([], False)
        self._count_action(action, after_forward)
        self._calls += 1
        self._backward_passes += span is self.backward
        if not feeding or self.loose.seconds[0]:
            # An update with no backward pass before it follows a forward pass too, as with `autograd.grad`.
            self.loose.move_into(self._forward if after_forward or self._calls == 1 else self.rest_of_step)

    def _count_action(self, action: Callable[[], Hashable], after_forward: bool) -> None:
        """With no fetch to mark it, a step begins where an action of the last one comes round again."""
        feeder = self._feeder
        loader_sets_pace = False
        if feeder is not None and feeder.iterator() is not None:
            loader_sets_pace = feeder.trained > 1 or self._repeats <= _MOST_REPEATS_OF_FIRST_BATCH
        if loader_sets_pace and after_forward:
            if self._spare_batches and None in self._actions:  # Several were fetched at once, as for accumulation.
                self._spare_batches -= 1
                self._begin([], False)
            # Finding a backward pass's line is slow, and is needed only if the loader stops setting the pace.
            self._actions.add(None)
            return
        this = action()
        if loader_sets_pace:
            if this in self._actions:
                self._repeats += 1
        elif this in self._actions or (after_forward and None in self._actions):
            self._begin([], False)
        self._actions.add(this)

    def repeat_update(self, steps: int, optimizer: int) -> bool:
        """An optimizer has called its closure again. That is a step, unless a loader's batches are the steps."""
        if self._feeder is not None and self._feeder.iterator() is not None:
            return False
        for _ in range(steps):
            self._begin([], False)
        self._actions.add(optimizer)
        return True

    def _begin_fed_step(self, feeding: list[Pass]) -> None:
        last = self._feeder = feeding[-1]
        self._repeats, self._spare_batches = 0, last.unused_batches - 1
        if self._spare_batches:
            self.regular_steps = 0
        self._begin(feeding, not last.trained and last.iterator() is not None)
        for loader_pass in feeding:
            loader_pass.trained += 1
            loader_pass.unused_batches = 0
            loader_pass.fetching.move_into(self._data)
            loader_pass.body.move_into(self._forward)

    def _begin(self, feeding: list[Pass], opens_epoch: bool) -> None:
        self._between = self.rest_of_step
        if self._calls and self._calls < (self._fewest_calls or self._calls + 1):
            self._fewest_calls = self._calls
        self.regular_steps = self.regular_steps + 1 if self._backward_passes == 1 else 0
        self._calls = self._backward_passes = 0
        self._steps += 1
        self._batches = None
        self._actions.clear()
        self._begin_step(feeding, opens_epoch)
        self._forward.calls += 1

    def resume_after(self, steps: int) -> None:
        """These steps went unseen. The next backward pass begins another, whether or not its fetch is seen."""
        self._timeline.switch(self.loose)
        self._steps += steps
        self._spare_batches = 1
        if self._feeder is not None:
            self._feeder.trained += steps
            iterator = self._feeder.iterator()
            if iterator is None or attribute(iterator, "_tasks_outstanding") == 0:  # The loader has run out.
                self._between, self._feeder = self._rest_of_epoch, None

    def step_may_be_over(self) -> bool:
        """Whether this step has made as many backward passes and updates as the shortest one before it."""
        return self._calls >= (self._fewest_calls or 1)

    def _feeding_passes(self) -> list[Pass]:
        feeding, last = [], self._open[-1]
        for loader_pass in self._open:
            # No single clue is enough: zipped loaders are not all fetched last, and summed losses use several batches.
            one_at_a_time = loader_pass.unused_batches == 1 or loader_pass is self._passed_over
            clues = [loader_pass is last, loader_pass.with_grad, one_at_a_time]
            if loader_pass.unused_batches and (loader_pass.trained or clues.count(True) >= 2):
                feeding.append(loader_pass)
            else:
                self._place_unused(loader_pass)
        self._open = []
        # Evaluation does not come just before every backward pass. If this one does again, it is feeding them.
        self._passed_over = None if feeding else last
        return feeding

    def _place_unused(self, loader_pass: Pass) -> None:
        """Place a pass whose latest batches, if it gave any, led to no training."""
        if loader_pass.trained or not loader_pass.unused_batches:
            scope = Scope.STARTUP if self._between is self._startup else Scope.EPOCH
            fetching, body = self._timeline.root("end of loader", Phase.DATA, scope), self.rest_of_step
        else:
            body = self._span_for_unused(loader_pass)
            fetching = body.child(SpanName.FETCH_BATCH)
            if body is self._validation:
                self._count_evaluation(loader_pass.fetching.seconds[0] + loader_pass.body.seconds[0])
        loader_pass.fetching.move_into(fetching)
        loader_pass.body.move_into(body)
        loader_pass.unused_batches = 0

    def _span_for_unused(self, loader_pass: Pass) -> Span:
        if loader_pass.evaluates:
            return self._validation
        if self._between is self._startup:
            return self._startup.child(SpanName.EARLY_BATCH)
        return self._rest_of_epoch.child(SpanName.UNUSED_PASS)

    def _place_loose(self, following: Span) -> None:
        if self.aside.in_use:
            self.aside.close()
        self._timeline.switch(following)
        if self._evaluating is None:
            self.loose.move_into(self._between)
        else:
            self._count_evaluation(self.loose.seconds[0], begins=False)
            self.loose.move_into(self._validation)

    def set_mode(self, module: int, training: bool) -> None:
        """Time from `eval()` to the same module's `train()`, with no training in between, is evaluation."""
        self.in_eval_mode = not training
        if not training:
            self.before_pause()
        if self.aside.left is not None:
            if self.aside.acting:
                return
            self.aside.close()
        if not training and self._evaluating is None and self._timeline.current is self.loose:
            # Before the first step, a frozen part put in eval mode says nothing about what follows.
            if self._between is not self._startup:
                self._place_loose(self.loose)
                self._evaluating = module
        elif training and self._evaluating == module:
            if self._timeline.current is self.loose or not any(loader_pass.trained for loader_pass in self._open):
                if not self._open:
                    self._count_evaluation(0.0)
                self.settle()
            self._evaluating = None
            if len(self._evaluated) < _MOST_OPEN_PASSES:
                self._evaluated.add(module)

    def settle(self) -> None:
        """Place everything that is still provisional, taking it that no backward pass follows."""
        self._place_loose(self.loose)
        while self._open:
            self._place_unused(self._open.pop())

    def restart(self) -> None:
        """Another model is being set up. This is start-up again, until the next backward pass or update."""
        self.aside.close()
        self._between, self._evaluating = self._startup, None
        self._place_loose(self._timeline.current)

    def suspend(self, span: Span) -> None:
        """Hand over to a framework that announces its own phases."""
        if self._between is not self.rest_of_step:
            self._between = self._startup
        self._evaluating = None
        self.settle()
        self._timeline.switch(span)

    def finish(self, end_training: Callable[[], None], anything_ran: bool) -> None:
        """Place what is left. The time since the last event is shutdown, or a last round of evaluation."""
        last = self.aside.left or self._timeline.current.root()
        self.aside.close()
        self._timeline.switch(self.loose)
        self._starting.move_into(self._between)
        while self._open:
            loader_pass = self._open.pop()
            # A body that ran to the end of the process has the rest of the script in it.
            if loader_pass.body is last and (loader_pass.trained or loader_pass.unused_batches == 1):
                loader_pass.body.move_into(self.loose)
            self._place_unused(loader_pass)
        # One that is far longer than any before it holds the rest of the script too.
        longest_s = max((seconds for _, seconds in self.evaluations), default=0.0)
        if self._evaluating in self._evaluated and self.loose.seconds[0] <= _LAST_EVALUATION_OVER_LONGEST * longest_s:
            self._count_evaluation(self.loose.seconds[0])
            self.loose.move_into(self._validation)
        end_training()
        if anything_ran or self._validation.calls or self._validation.seconds[self._validation.id]:
            self.loose.move_into(self._timeline.root("shutdown", Phase.SHUTDOWN, Scope.SHUTDOWN))
        else:
            self.loose.move_into(self._startup)
