"""Hooks on torch. In a plain loop they drive the phases; inside a framework's span they add detail to it."""

from __future__ import annotations

import sys
from functools import partial
from operator import setitem
from threading import get_ident
from types import FunctionType, MethodType
from typing import Any, Callable, Hashable

from ..code import PROBE_FOLDER
from ..passive import items_in, plain
from ..recorder import Recorder
from ..schema import Observation, Origin, Phase, Scope, Section, SpanName, Work
from ..step_counters import PlainCounter
from ..timeline import Span
from .course import CourseHooks
from .cuda import CudaHooks
from .facts import JobFacts
from .inspector import Inspector
from .loaders import LoaderHooks
from .no_grad import NoGradHooks
from .patching import RUNS_UNTIMED, Hooks, Patcher, close_span, is_a_hook, span_opener, step_hook
from .saves import Save, SaveTimer
from .step_watcher import StepWatcher
from .untraceable import UntraceableHooks

# Sharpness-aware optimizers call their closure twice for one update. L-BFGS calls it once for each of its iterations.
_MOST_CLOSURES_IN_A_STEP = 2
# It takes any arguments, and gives None.
_DO_NOTHING = "".__init__  # type: ignore[misc]


def keep_scriptable(patcher: Patcher, wrapper: object, original: object) -> None:
    """TorchScript knows some functions by identity, and would try to compile a wrapper's source."""
    table = sys.modules["torch"].jit._builtins._get_builtin_table()
    if id(original) in table:
        table[id(wrapper)] = table[id(original)]
        patcher.on_undo(partial(table.pop, id(wrapper)))


class TorchHooks(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher) -> None:
        super().__init__(recorder, patcher)
        loop, torch = self._loop, self._torch
        self.cuda = CudaHooks(recorder, patcher, self._begin_replay, self._end_training_call)
        self._facts = JobFacts(recorder, patcher, self.cuda.follow)
        self.stages = self._facts.stages
        self.step_watcher = StepWatcher(recorder, patcher, self._facts)
        self.inspector = Inspector(recorder, patcher, self.step_watcher, self.stages, self.cuda)
        self.loaders = LoaderHooks(recorder, patcher, self.step_watcher, self._end_failed_update)
        self.loaders.on_first_worker = self.inspector.inspect_first_batch
        self.untraceable = UntraceableHooks(recorder, patcher)
        self.no_grad = NoGradHooks(recorder, patcher, self.stages, self.untraceable)
        self._course = CourseHooks(recorder, patcher)
        self._open_backward = span_opener(loop, "backward", Phase.BACKWARD)
        self._open_replay = span_opener(loop, SpanName.REPLAY_GRAPH, Phase.GRAPH)
        self._open_closure = span_opener(loop, "closure", Phase.FORWARD)
        self._saves = SaveTimer(recorder, SpanName.TORCH_SAVE)
        self.on_backward: list[Callable[[Span, tuple[Any, ...]], None]] = []
        self.on_update: list[Callable[[], None]] = []
        # Guarded apart, so that a failure to describe the job leaves the timing alone.
        self._note_settings = patcher.guard("its reading of settings", self._facts.read_settings)
        self._note_update = patcher.guard("its description of optimizers", self._facts.count_update)
        self._stepping: list[Span] = []
        self._calls_backward = False
        self._closures, self._iterates = 0, False
        recorder.before_report.append(patcher.guard("its notes on evaluation", self._note_evaluation))
        recorder.before_report.append(patcher.guard("its reading of versions", self._facts.read_at_end))
        recorder.on_wake.append(self._forget)
        loop.on_training.append(self._forget)
        loop.on_stage_end.append(self.step_watcher.pause)
        untimed = self._untimed = recorder.untimed
        untimed.needs_every_step.append(self._needs_every_step)
        untimed.unseen.add("backward")
        counter = self._counter = PlainCounter(loop, untimed)

        patcher.around(torch.autograd, "backward", self._begin_backward, self._end_training_call, counter.count_step)
        quick = [self._count_backward_passes()] if is_a_hook(torch.autograd.backward) else []
        patcher.around(torch.autograd, "grad", self._begin_grad, self._end_training_call)
        with patcher.feature("its timing of optimizers"):
            self._hook_optimizers()
        patcher.time(loop, torch.optim.Optimizer, "zero_grad", "zero_grad", Phase.OPTIMIZER)
        patcher.lift_when_untimed(torch.optim.Optimizer, "zero_grad")
        patcher.time(loop, torch.nn.Module, "zero_grad", "zero_grad", Phase.OPTIMIZER)
        for name in ("clip_grad_norm_", "clip_grad_value_"):
            with patcher.feature(f"its timing of {name}"):
                patcher.time(loop, torch.nn.utils.clip_grad, name, name, Phase.OPTIMIZER)
                patcher.alias(torch.nn.utils, torch.nn.utils.clip_grad, name)
        self._train_code = torch.nn.Module.train.__code__
        patcher.around(torch.nn.Module, "train", self._set_mode, passes=RUNS_UNTIMED)
        with patcher.feature("its timing of torch.save"):
            patcher.around(torch.serialization, "save", self._begin_save, self._saves.end)
            patcher.alias(torch, torch.serialization, "save")
        with patcher.feature("its timing of empty_cache"):
            patcher.time(loop, torch.cuda.memory, "empty_cache", SpanName.EMPTY_CACHE, None)
            patcher.alias(torch.cuda, torch.cuda.memory, "empty_cache")
        patcher.around(torch, "set_anomaly_enabled", self._set_anomaly)
        with patcher.feature("its support for scripting calls to backward and save"):
            for wrapper in (torch.autograd.backward, *quick, torch.autograd.grad, torch.save):
                keep_scriptable(patcher, wrapper, wrapper.__wrapped__)

    def _count_backward_passes(self) -> Any:
        """Gives the hook that does so in a plain loop's untimed steps. A Trainer's need none there."""
        autograd = self._torch.autograd
        quick = self._counter.quick_hook(autograd.backward)
        read, write = partial(getattr, autograd, "backward"), partial(setattr, autograd, "backward")
        self._patcher.swap_when_untimed(read, write, quick, quick.__wrapped__, choose=lambda: bool(self._loop.stage))
        return quick

    def _forget(self) -> None:
        """A new training job begins."""
        self._stepping = []
        self._facts.forget()
        self.step_watcher.reset()

    def _needs_every_step(self) -> bool:
        is_learning = self.step_watcher.wanted or self._course.wanted or self.inspector.is_wanted
        on_cpu = self._recorder.fact(Section.WORK, Work.DEVICE) == "cpu" and not self.cuda.is_timing
        return is_learning or not on_cpu or self.stages.is_unsettled or self.no_grad.is_only_sign

    def stop_watching(self) -> None:
        """For torch.compile, and for a forked child, which inherits the trace and profile functions."""
        self.step_watcher.pause()
        self.no_grad.watcher.stop()
        self.inspector.abandon()

    def _note_evaluation(self) -> None:
        loop, batches = self._loop, self._loop.early_batches
        if loop.plain.evaluations:
            rounds = [[step, round(seconds, 6)] for step, seconds in loop.plain.evaluations]
            self._recorder.note(Section.OBSERVATIONS, {Observation.EVALUATIONS: rounds})
        if batches.count and not loop.steps:
            self._facts.read_settings()
            if batches.facts:
                self._recorder.note_batch(batches.facts)
                batches.facts = {}

    def _begin_grad(self, args: tuple[Any, ...]) -> Span | None:
        """A loop with no optimizer of torch's may take its weights' gradients with this. In any other it is forward."""
        if self._calls_backward or not self.stages.by_hand or len(args) < 2 or self._loop.stage is not None:
            return None
        if str(sys._getframe(2).f_globals.get("__name__")).startswith("torch.autograd."):  # As for a Jacobian.
            return None
        inputs = items_in(args[1], 2) or [args[1]]
        if len(inputs) == 1 and type(inputs[0]) is self._torch.Tensor:  # As for an attack, or a saliency map.
            return None
        span = self._begin_backward(args)
        self._calls_backward = False
        return span

    def _begin_backward(self, args: tuple[Any, ...]) -> Span | None:
        self._calls_backward = self.cuda.graphs.saw_backward = True
        loop = self._loop
        if loop.thread != get_ident() and not self._recorder.training_threads.claim(self._call_site):
            return None
        if self._stepping and self._stepping[0].parent is None and self._closure_timed:
            self._end_failed_update()
        span, current = None, loop.timeline.current
        if current.in_script:
            if self.stages.wants_losses:
                self.stages.look_at_loss(args)
            span = loop.plain.backward
            loop.plain.begin_training_call(span, self._call_site, after_forward=True)
        else:
            loop.plain.regular_steps = 0  # As inside another, for checkpointing.
            if current.phase != Phase.BACKWARD or self.on_backward:  # Or the framework is timing it already.
                span = self._open_backward()
        if loop.timeline.current.scope == Scope.STEP:
            if self._recorder.settings_due:
                self._note_settings(args[:1])
            if self._course.wanted and args:
                self._course.before_backward(args[0])
            if self.step_watcher.wanted:
                self.step_watcher.on_training_call(args[:1])
        if self.inspector.running:
            self.inspector.before_backward(args)
        if self.on_backward and span is not None:
            for callback in self.on_backward:
                callback(span, args)
        return span

    def _begin_replay(self, graph: int) -> Span | None:
        loop = self._loop
        if not loop.timeline.current.in_script:
            return self._open_replay()
        span = loop.timeline.root(SpanName.REPLAY_GRAPH, Phase.GRAPH, Scope.STEP)
        loop.plain.begin_training_call(span, lambda: graph, after_forward=True)
        if self.step_watcher.wanted:
            self.step_watcher.on_training_call()
        return span

    def _call_site(self) -> Hashable:
        """The path from the user's line, since one line may have a library make several backward passes a step."""
        describe, frame, site = self._recorder.code.describe, sys._getframe(1), 0
        while frame.f_back is not None and not describe(frame.f_code.co_filename)[2]:
            frame = frame.f_back
            if not frame.f_code.co_filename.startswith(PROBE_FOLDER):
                site = hash((site, id(frame.f_code), frame.f_lasti))
        return site, "backward"

    def _end_training_call(self, span: Span, _result: object = None, _error: object = None) -> None:
        if self.inspector.running:
            self.inspector.after_backward()
        if span.parent is not None:
            span.__exit__()
            return
        loop = self._loop
        loop.plain.back_to_script()
        if self._untimed.due and span is loop.plain.backward and self._untimed.may_begin():
            self._counter.begin()
        # Here, and not at the next step: by then the script may have opened a file to save over.
        if loop.step_limit and loop.plain.step_may_be_over():
            loop.stop_if_at_limit()

    def _hook_optimizers(self) -> None:
        module = sys.modules["torch.optim.optimizer"]
        before = self._patcher.guard("its hook before optimizer steps", self._begin_optimizer)
        after = self._patcher.guard("its hook after optimizer steps", self._end_optimizer)
        self._closure_timed = False
        if hasattr(module, "register_optimizer_step_pre_hook"):
            self._keep(module.register_optimizer_step_pre_hook(step_hook(before)))
            self._keep(module.register_optimizer_step_post_hook(step_hook(after)))
            return

        # Before torch 2.0 there are no global hooks, so each optimizer class is wrapped when it is first used.
        def hook_class(args: tuple[Any, ...]) -> None:
            self._patcher.around(type(args[0]), "step", begin, lambda optimizer, *_: after(optimizer, (), {}))

        def begin(args: tuple[Any, ...]) -> Any:
            before(args[0], (), {})
            return args[0]

        self._patcher.around(module.Optimizer, "add_param_group", hook_class)

    def _keep(self, handle: Any) -> None:
        """In untimed steps the entry stays, since torch may be going through the table, but is a function in C."""
        hooks = handle.hooks_dict_ref()
        self._patcher.on_undo(handle.remove)
        self._patcher.swap_when_untimed(partial(hooks.get, handle.id), partial(setitem, hooks, handle.id), _DO_NOTHING)

    def _begin_optimizer(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        loop = self._loop
        if loop.thread != get_ident() and not self._recorder.training_threads.claim(
            partial(id, optimizer), updating=True
        ):
            return None
        current = loop.timeline.current
        name = type(optimizer).__name__ + SpanName.OPTIMIZER_STEP_SUFFIX
        if self._stepping and current is self._stepping[-1]:
            # A subclass or wrapper calls another optimizer's step. It is all one update.
            self._stepping.append(current)
            return None
        in_script = current.in_script
        if in_script:
            span = loop.timeline.root(name, Phase.OPTIMIZER, Scope.STEP)
            loop.plain.begin_training_call(span, partial(id, optimizer), after_forward=False)
        else:
            span = current.children.get(name) or current.child(name, Phase.OPTIMIZER)
            span.__enter__()
        self._stepping = [span]
        if span.scope == Scope.STEP:
            self._note_update(optimizer)
            if self._course.wanted:
                self._course.before_update(optimizer)
            for callback in self.on_update:
                callback()
            if self.step_watcher.wanted:
                self.step_watcher.on_training_call()
        if self.inspector.running:
            self.inspector.before_update(optimizer)
        if not in_script:
            return None
        self._closures = 0
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if closure is None:
            self._closure_timed = bool(args)
            return None
        return self._time_closure(closure, args, kwargs)

    def _time_closure(self, closure: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The step's arguments with a timed closure in them, or None to leave them as they are."""
        # A closure with attributes is left alone: its optimizer may use them.
        simple = type(closure) in (FunctionType, MethodType, partial) and not getattr(closure, "__dict__", None)
        self._closure_timed = bool(args) and (simple or not callable(closure))
        if not simple:
            return None
        timed = self._patcher.wrap("its hook on closures", closure, partial(self._begin_closure, args[0]), close_span)
        return (args, {**kwargs, "closure": timed}) if "closure" in kwargs else ((args[0], timed, *args[2:]), kwargs)

    def _begin_closure(self, optimizer: Any, _args: object) -> Span | None:
        if self._loop.thread == get_ident():
            self._closures += 1
            uncounted = 1 if self._iterates else _MOST_CLOSURES_IN_A_STEP
            if self._closures > uncounted:
                self._iterates = True
                if self._loop.plain.repeat_update(uncounted, id(optimizer)):
                    self._note_update(optimizer)
        return self._open_closure()

    def _end_optimizer(self, _optimizer: Any, _args: object, _kwargs: object) -> None:
        if self._stepping and self._loop.thread == get_ident():
            span = self._stepping.pop()
            if not self._stepping:
                self._end_training_call(span)

    def _end_failed_update(self) -> None:
        """torch skips its hook after an optimizer step that raised. If the script goes on, end that span now."""
        if self._stepping and self._loop.timeline.current is self._stepping[0]:
            span, self._stepping = self._stepping[0], []
            self._end_training_call(span)

    def _set_mode(self, args: tuple[Any, ...]) -> None:
        loop = self._loop
        # `train` calls itself for each submodule; the caller is two frames above this one.
        if sys._getframe(2).f_code is self._train_code or loop.thread != get_ident():
            return
        training = bool(plain(args[1])) if len(args) > 1 else True
        if not training:  # Many a loop calls `train()` in each step, and that alone changes nothing.
            self._untimed.interrupt()
        if loop.timeline.current.in_script:
            loop.plain.set_mode(id(args[0]), training)
            if not (training or loop.steps):
                self.no_grad.model_calls.follow(args[0])

    def _begin_save(self, args: tuple[Any, ...]) -> Save | None:
        if sys._getframe(2).f_globals.get("__name__") == "torch.storage":  # A tensor being pickled.
            return None
        return self._saves.begin(args)

    def _set_anomaly(self, args: tuple[Any, ...]) -> None:
        if self._loop.thread and args and args[0] is True and not self._torch.is_anomaly_enabled():
            self._recorder.note(Section.ORIGINS, {Origin.ANOMALY_DETECTION: self._recorder.code.caller()})
