"""Hooks on Hugging Face's Trainer, whose callback events announce its steps and epochs."""

from __future__ import annotations

import sys
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any

from .. import describe
from ..timeline import Span
from .patching import Patcher, close_span, span_opener
from .saves import note_folder_size

if TYPE_CHECKING:
    from ..session import Session

_ARGUMENTS = (
    "per_device_train_batch_size gradient_accumulation_steps max_grad_norm optim bf16 fp16 tf32 use_cpu torch_compile "
    "gradient_checkpointing activation_checkpointing full_determinism torch_empty_cache_steps disable_tqdm "
    "logging_strategy logging_steps eval_strategy eval_steps save_strategy save_steps save_only_model "
    "ddp_find_unused_parameters"
)
# Method: its phase. They are timed only inside a stage, since a loop of the script's own may call them too.
_PARTS = {
    "get_batch_samples": "data",
    "_prepare_inputs": "transfer",
    "training_step": "forward",
    "_clip_grad_norm": "optimizer",
    "_get_grad_norm": "optimizer",
    "log": "logging",
}
_EVALUATIONS = {"evaluate": "validation", "predict": "predict"}
_BARS = ("ProgressCallback", "NotebookProgressCallback")
_MOST_REMEMBERED = 64
# The line that made each TrainingArguments, by id. They are pickled into checkpoints, so it cannot be kept on them.
_made_at: dict[int, Any] = {}


def install_arguments(session: Session, patcher: Patcher, module: Any) -> None:
    def created(args: tuple[Any, ...]) -> None:
        if len(_made_at) > _MOST_REMEMBERED:
            _made_at.clear()
        if session.recorder.thread:
            _made_at[id(args[0])] = session.recorder.code.caller()

    patcher.around(module.TrainingArguments, "__post_init__", created)
    patcher.on_undo(_made_at.clear)


class TrainerHooks:
    def __init__(self, session: Session, patcher: Patcher, module: Any) -> None:
        self._session = session
        self._patcher = patcher
        self._callback_class = module.TrainerCallback
        self._stage: Span | None = None
        # While training: the id of the Trainer's callback handler, and the span for the time between epochs.
        self._handler: int | None = None
        self._loop: Span | None = None
        self._in_step = False
        self._open_save = span_opener(session, "Trainer.save_checkpoint", "checkpoint")
        self._hook_parts = patcher.guard("its hooks on the Trainer's callbacks", self._hook_classes)
        self._note_settings = patcher.guard("its reading of the Trainer's arguments", self._read_arguments)
        self._hook_methods(module.Trainer)
        with patcher.feature("its timing of the steps of Hugging Face's Trainer"):
            patcher.around(module.Trainer, "train", self._begin_training, self._end_stage)
            patcher.around(module.CallbackHandler, "call_event", self._begin_event, self._end_event)
        for name in ("_finalize_training", "_load_best_model"):
            patcher.around(module.Trainer, name, lambda args: self._end_loop(args[0].callback_handler))

    def _hook_methods(self, kind: Any) -> None:
        hooks: dict[str, tuple[Any, Any]] = {
            **{name: (partial(self._begin_part, name), close_span) for name in _PARTS},
            **{name: (partial(self._begin_evaluation, name), self._end_stage) for name in _EVALUATIONS},
            "_save_checkpoint": (self._begin_checkpoint, self._end_save),
        }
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
        recorder = self._session.recorder
        settings = describe.read_attributes(trainer.args, {f"args.{name}": name for name in _ARGUMENTS.split()})
        settings["trainer.callbacks"] = [type(callback).__name__ for callback in trainer.callback_handler.callbacks]
        settings["version.transformers"] = str(sys.modules["transformers"].__version__)
        recorder.note("settings", settings)
        recorder.note("origins", {"training_args": _made_at.get(id(trainer.args)), "fit": recorder.code.caller()})

    def _begin_stage(self, trainer: Any, span: Span) -> Span:
        recorder = self._session.recorder
        recorder.ran_a_stage = True
        recorder.plain.suspend(span)
        span.calls += 1
        self._stage = span
        self._hook_parts(trainer)
        return span

    def _end_stage(self, span: Span, _result: object, _error: object) -> None:
        if span is not self._stage:
            span.__exit__()
            return
        if self._loop is not None:  # An exception ended the training.
            self._session.recorder.windows.end_training()
        self._stage = self._handler = self._loop = None
        self._session.torch.peek.pause()
        self._session.recorder.plain.end_training()

    def _begin_training(self, args: tuple[Any, ...]) -> Span | None:
        if not self._session.claim() or not self._session.recorder.timeline.current.in_script:
            return None
        recorder = self._session.recorder
        span = self._begin_stage(args[0], recorder.timeline.root("Trainer.train", "startup", "startup"))
        self._handler = id(args[0].callback_handler)
        recorder.note("work", {"framework": "transformers"})
        self._note_settings(args[0])
        return span

    def _begin_evaluation(self, name: str, args: tuple[Any, ...]) -> Span | None:
        if not self._session.claim():
            return None
        recorder, phase = self._session.recorder, _EVALUATIONS[name]
        if not recorder.timeline.current.in_script:
            return span_opener(self._session, f"Trainer.{name}", phase, "evaluation")()
        if not recorder.windows.steps:
            recorder.note("work", {"framework": "transformers"})
        return self._begin_stage(args[0], recorder.timeline.root(f"Trainer.{name}", phase, "evaluation"))

    def _begin_part(self, name: str, _args: object) -> Span | None:
        recorder = self._session.recorder
        if self._stage is None or recorder.thread != get_ident():
            return None
        # Before 4.46 there is no get_batch_samples, and a fetch is counted with the step before it.
        if name in ("get_batch_samples", "training_step") and self._loop is not None and not self._in_step:
            self._in_step = True
            recorder.begin_step()
        return self._open(f"Trainer.{name}", _PARTS[name])

    def _open(self, label: str, phase: str) -> Span | None:
        current = self._session.recorder.timeline.current
        if current.name == label:  # An override that calls the method of its base class.
            return None
        span = current.child(label, phase)
        span.__enter__()
        return span

    def _begin_callback(self, event: str, args: tuple[Any, ...]) -> Span | None:
        if self._stage is None or self._session.recorder.thread != get_ident():
            return None
        kind = type(args[0])
        names = {base.__name__ for base in kind.__mro__}
        reports = any(base.__module__.startswith("transformers.integrations") for base in kind.__mro__)
        bar = not names.isdisjoint(_BARS)
        if reports or "PrinterCallback" in names or (bar and event == "on_log"):
            return self._open(f"[Logger]{kind.__name__}.{event}", "logging")
        return self._open(f"[Callback]{kind.__qualname__}.{event}", "logging" if bar else "callbacks")

    def _begin_event(self, args: tuple[Any, ...]) -> str | None:
        recorder = self._session.recorder
        if id(args[0]) != self._handler or recorder.thread != get_ident():
            return None
        event: str = args[1]
        if event == "on_train_end":
            self._end_loop(args[0])
        elif event == "on_epoch_end" and self._loop is not None:
            recorder.timeline.switch(self._loop)
        return event

    def _end_event(self, event: str, _result: object, error: BaseException | None) -> None:
        recorder = self._session.recorder
        if error is not None or self._stage is None:
            return
        if event == "on_train_begin":
            self._loop, self._in_step = self._stage.child("training loop", "other", "epoch"), False
            self._loop.__enter__()
            self._session.torch.forget()
            recorder.settings_due = True
        elif self._loop is None:
            return
        elif event == "on_epoch_begin":
            recorder.windows.epochs += 1
            recorder.timeline.switch(self._steps(self._loop))
        elif event in ("on_step_end", "on_substep_end"):
            self._in_step = False
            self._steps(self._loop).calls += 1
            recorder.windows.steps += 1
            recorder.stop_if_at_limit()

    @staticmethod
    def _steps(loop: Span) -> Span:
        return loop.child("training step", "other", "step")

    def _end_loop(self, handler: Any) -> None:
        recorder = self._session.recorder
        if self._stage is None or self._loop is None or id(handler) != self._handler or recorder.thread != get_ident():
            return
        if recorder.timeline.current in (self._loop, self._steps(self._loop)):
            self._loop = None
            recorder.timeline.switch(self._stage.child("teardown", "shutdown", "shutdown"))
            recorder.windows.end_training()

    def _begin_checkpoint(self, args: tuple[Any, ...]) -> tuple[Span, str] | None:
        trainer = args[0]
        if trainer.control.should_training_stop:  # The Trainer always saves at the end, which is no cost of a step.
            self._end_loop(trainer.callback_handler)
        span = self._open_save()
        return None if span is None else (span, f"{trainer.args.output_dir}/checkpoint-{trainer.state.global_step}")

    def _end_save(self, token: tuple[Span, str], _result: object, _error: object) -> None:
        note_folder_size(self._session.recorder, token[1])
        token[0].__exit__()
