"""Hooks on Hugging Face's Trainer, whose callback events announce its steps and epochs."""

from __future__ import annotations

import sys
from functools import partial
from threading import get_ident
from typing import Any

from .. import describe
from ..hooks.patching import Hooks, close_span, span_opener
from ..hooks.saves import Save, SaveTimer
from ..schema import Family, Origin, Phase, Scope, Section, Setting, SpanKind, SpanName, Work
from ..timeline import Span
from .library import Calls, Library, Tools

_FRAMEWORK = "transformers"
_ARGUMENTS = (
    "per_device_train_batch_size gradient_accumulation_steps max_grad_norm optim bf16 fp16 tf32 use_cpu torch_compile "
    "load_best_model_at_end "
    "gradient_checkpointing activation_checkpointing full_determinism torch_empty_cache_steps disable_tqdm "
    "logging_strategy logging_steps eval_strategy eval_steps save_strategy save_steps save_only_model "
    "ddp_find_unused_parameters logging_nan_inf_filter"
)
# Method: its phase. They are timed only inside a stage, since a loop of the script's own may call them too.
_PARTS = {
    "get_batch_samples": Phase.DATA,
    "_prepare_inputs": Phase.TRANSFER,
    "training_step": Phase.FORWARD,
    "_clip_grad_norm": Phase.OPTIMIZER,
    "_get_grad_norm": Phase.OPTIMIZER,
    "log": Phase.LOGGING,
}
_EVALUATIONS = {"evaluate": Phase.VALIDATION, "predict": Phase.PREDICT}
_MODELS = "transformers.modeling_utils"
_BARS = ("ProgressCallback", "NotebookProgressCallback")


def _hook_arguments(tools: Tools, module: Any) -> None:
    tools.patcher.around(module.TrainingArguments, "__post_init__", lambda args: tools.recorder.note_made(args[0]))


def _hook_generation(tools: Tools, module: Any) -> None:
    tools.time_action(module.GenerationMixin, "generate", "generate")


class TrainerHooks(Hooks):
    def __init__(self, tools: Tools, module: Any) -> None:
        super().__init__(tools.recorder, tools.patcher)
        patcher = tools.patcher
        self._callback_class = module.TrainerCallback
        # While training: the id of the Trainer's callback handler.
        self._handler: int | None = None
        self._saves = SaveTimer(tools.recorder, SpanName.TRAINER_SAVE)
        self._hook_parts = patcher.guard("its hooks on the Trainer's callbacks", self._hook_classes)
        self._note_settings = patcher.guard("its reading of the Trainer's arguments", self._read_arguments)
        self._hook_methods(module.Trainer)
        with patcher.feature("its timing of the steps of Hugging Face's Trainer"):
            patcher.around(module.Trainer, "train", self._begin_training, self._end_stage)
            patcher.around(module.CallbackHandler, "call_event", self._begin_event, self._end_event)
        for name in ("_finalize_training", "_load_best_model"):
            patcher.around(module.Trainer, name, lambda args: self._end_training(args[0].callback_handler))

    def _hook_methods(self, kind: Any) -> None:
        hooks: dict[str, tuple[Any, Any]] = {
            **{name: (partial(self._begin_part, name), close_span) for name in _PARTS},
            **{name: (partial(self._begin_evaluation, name), self._end_stage) for name in _EVALUATIONS},
            "_save_checkpoint": (self._begin_checkpoint, self._saves.end),
        }
        if kind.__module__ != "transformers.trainer":  # TRL's override of it generates and scores.
            del hooks["_prepare_inputs"]
        for name in hooks.keys() & vars(kind).keys():
            self._patcher.around(kind, name, *hooks[name])

    def _hook_classes(self, trainer: Any) -> None:
        """Subclasses override the Trainer's methods, and callbacks come in any class."""
        for kind in type(trainer).__mro__:
            if any(base.__module__ == "transformers.trainer" for base in kind.__mro__):
                self._hook_methods(kind)
        for callback in trainer.callback_handler.callbacks:
            for kind in type(callback).__mro__:
                if kind is not self._callback_class and kind.__name__ != "DefaultFlowCallback":
                    for event in vars(kind).keys() & vars(self._callback_class).keys():
                        if event.startswith("on_"):
                            self._patcher.around(kind, event, partial(self._begin_callback, event), close_span)

    def _read_arguments(self, trainer: Any) -> None:
        recorder = self._recorder
        settings = describe.read_attributes(trainer.args, Family.ARGS, _ARGUMENTS.split())
        settings[Setting.ARGS_CLASS] = type(trainer.args).__name__
        settings[Setting.TRAINER_CALLBACKS] = [type(one).__name__ for one in trainer.callback_handler.callbacks]
        settings[Family.VERSION + "transformers"] = str(sys.modules["transformers"].__version__)
        recorder.note(Section.SETTINGS, settings)
        origins = {Origin.TRAINING_ARGS: recorder.made_at.get(trainer.args), Origin.FIT: recorder.code.caller()}
        recorder.note(Section.ORIGINS, origins)

    def _begin_training(self, args: tuple[Any, ...]) -> Span | None:
        if not self._recorder.claim() or not self._loop.timeline.current.in_script:
            return None
        span = self._loop.begin_stage(_FRAMEWORK, "Trainer.train")
        self._hook_parts(args[0])
        self._handler = id(args[0].callback_handler)
        self._recorder.note(Section.WORK, {Work.FRAMEWORK: _FRAMEWORK})
        self._note_settings(args[0])
        return span

    def _begin_evaluation(self, name: str, args: tuple[Any, ...]) -> Span | None:
        if not self._recorder.claim():
            return None
        loop, phase = self._loop, _EVALUATIONS[name]
        if not loop.timeline.current.in_script:
            return span_opener(loop, f"Trainer.{name}", phase, Scope.EVALUATION)()
        if not loop.steps:
            self._recorder.note(Section.WORK, {Work.FRAMEWORK: _FRAMEWORK})
        span = loop.begin_stage(_FRAMEWORK, f"Trainer.{name}", phase, Scope.EVALUATION)
        self._hook_parts(args[0])
        return span

    def _end_stage(self, span: Span, _result: object, _error: object) -> None:
        if span is self._loop.stage:
            self._handler = None
            self._loop.end_stage(span)
        else:
            span.__exit__()

    def _begin_part(self, name: str, _args: object) -> Span | None:
        loop = self._loop
        if loop.framework != _FRAMEWORK or loop.thread != get_ident():
            return None
        # Before 4.46 there is no get_batch_samples, and a fetch is counted with the step before it.
        if name in ("get_batch_samples", "training_step") and loop.training is not None and not loop.in_step:
            loop.begin_step()
        return span_opener(self._loop, f"Trainer.{name}", _PARTS[name])()

    def _begin_callback(self, event: str, args: tuple[Any, ...]) -> Span | None:
        if self._loop.framework != _FRAMEWORK or self._loop.thread != get_ident():
            return None
        kind = type(args[0])
        names = {base.__name__ for base in kind.__mro__}
        reports = any(base.__module__.startswith("transformers.integrations") for base in kind.__mro__)
        bar = not names.isdisjoint(_BARS)
        if reports or "PrinterCallback" in names or (bar and event == "on_log"):
            return span_opener(self._loop, f"{SpanKind.LOGGER}{kind.__name__}.{event}", Phase.LOGGING)()
        phase = Phase.LOGGING if bar else Phase.CALLBACKS
        return span_opener(self._loop, f"{SpanKind.CALLBACK}{kind.__qualname__}.{event}", phase)()

    def _begin_event(self, args: tuple[Any, ...]) -> str | None:
        loop = self._loop
        if id(args[0]) != self._handler or loop.thread != get_ident():
            return None
        event: str = args[1]
        if event == "on_train_end":
            self._end_training(args[0])
        elif event == "on_epoch_end" and loop.training is not None:
            loop.timeline.switch(loop.training)
        return event

    def _end_event(self, event: str, _result: object, error: BaseException | None) -> None:
        loop = self._loop
        if error is not None or loop.stage is None:
            return
        if event == "on_train_begin":
            span = loop.stage.child("training loop", Phase.OTHER, Scope.EPOCH)
            span.__enter__()
            loop.begin_training(span)
        elif loop.training is None:
            return
        elif event == "on_epoch_begin":
            loop.begin_epoch()
            loop.timeline.switch(_step_span(loop.training))
        elif event in ("on_step_end", "on_substep_end"):
            _step_span(loop.training).calls += 1
            loop.end_step()

    def _end_training(self, handler: Any) -> None:
        loop = self._loop
        if loop.stage is None or loop.training is None or id(handler) != self._handler or loop.thread != get_ident():
            return
        if loop.timeline.current in (loop.training, _step_span(loop.training)):
            loop.timeline.switch(loop.stage.child("teardown", Phase.SHUTDOWN, Scope.SHUTDOWN))
            loop.end_training(loop.training)

    def _begin_checkpoint(self, args: tuple[Any, ...]) -> Save | None:
        trainer = args[0]
        if trainer.control.should_training_stop:  # The Trainer always saves at the end, which is no cost of a step.
            self._end_training(trainer.callback_handler)
        return self._saves.begin((trainer, f"{trainer.args.output_dir}/checkpoint-{trainer.state.global_step}"))


def _step_span(training: Span) -> Span:
    return training.child(SpanName.TRAINING_STEP, Phase.OTHER, Scope.STEP)


LIBRARY = Library(
    timed=(
        Calls(_MODELS, "PreTrainedModel", "save_pretrained", SpanName.SAVE_PRETRAINED, Phase.CHECKPOINT),
        Calls("transformers.trainer", "Trainer", "save_model", SpanName.TRAINER_SAVE, Phase.CHECKPOINT),
    ),
    hooks={
        "transformers.trainer": TrainerHooks,
        "transformers.training_args": _hook_arguments,
        "transformers.generation.utils": _hook_generation,
    },
    packages=("transformers",),
    loop_drivers=("transformers/trainer.py",),
)
