"""Hooks on Lightning's Trainer and its loops.

They are all on classes: the Trainer, its callbacks and its profiler stay the objects that the user made.
"""

from __future__ import annotations

import inspect
import re
import sys
from threading import get_ident
from typing import TYPE_CHECKING, Any, Callable

from ... import describe
from ...hooks.patching import RUNS_UNTIMED, Hooks, span_opener
from ...hooks.saves import SaveTimer
from ...passive import MISSING, attribute, items_in, plain
from ...schema import Family, Origin, Phase, Scope, Section, Setting, SpanKind, SpanName, Work
from ...step_counters import TrainerCounter
from .actions import idle_actions
from .profilers import ActionHooks
from .searches import SearchHooks

if TYPE_CHECKING:
    from ...timeline import Span
    from ..library import Tools

_FRAMEWORK = "lightning"
_TRAINER_SETTINGS = (
    "_detect_anomaly", "precision", "accumulate_grad_batches", "gradient_clip_val", "log_every_n_steps",
    "val_check_interval", "check_val_every_n_epoch", "fast_dev_run", "overfit_batches",
)  # fmt: skip
_CHECKPOINT_SETTINGS = ("_every_n_train_steps", "_every_n_epochs", "save_top_k", "save_last")
# Lightning's profilers see none of these.
_LOGGING_CALLS = ("update_train_step_metrics", "update_train_epoch_metrics", "on_batch_end", "log_metrics")
_LOGGER_CALLS = ("log_metrics", "log_hyperparams", "log_graph", "save", "finalize")


class LightningHooks(Hooks):
    def __init__(self, tools: Tools, package: Any) -> None:
        super().__init__(tools.recorder, tools.patcher)
        recorder, loop, patcher = self._recorder, self._loop, self._patcher
        self._package = package
        # A version that cannot be read is taken for a new one.
        known = re.match(r"([1-9]\d*)\.(\d+)", str(getattr(package, "__version__", "")))
        self._version = (int(known[1]), int(known[2])) if known else (2, 0)
        self._hook_trainer = patcher.guard("its hooks on callbacks and loggers", self._hook_parts)
        self._settings = patcher.guard("its reading of the Trainer's settings", _settings)
        self._open_step = span_opener(loop, SpanName.TRAINING_STEP, Phase.OTHER, Scope.STEP)
        self._untimed, self._counter = recorder.untimed, TrainerCounter(loop, recorder.untimed)
        self.on_failure: list[Callable[[], None]] = []

        with patcher.feature("its timing of the Trainer's stages"):
            patcher.around(package.Trainer, "_run", lambda args: self.begin_stage(args[0]), loop.end_stage)
        saves = SaveTimer(recorder, SpanName.TRAINER_SAVE)
        patcher.around(package.Trainer, "save_checkpoint", saves.begin, saves.end)
        if self._version >= (1, 6):
            with patcher.feature("its report on a failed stage"):
                patcher.around(package.Trainer, "_teardown", self._tearing_down)
        # A helper of `Trainer.__init__`: a wrapper on the constructor itself would move its warnings' lines.
        with patcher.feature("its search for the Trainer's line"):
            connector = self._class("trainer.connectors.data_connector", "DataConnector")
            patcher.around(connector, "__init__", self._created)
        with patcher.feature("its hook on Lightning's FitLoop"):
            patcher.around(self._class("loops", "FitLoop"), "run", self._begin_fit, self._end_fit)
        with patcher.feature("its count of Lightning's steps"):
            epoch_loop = self._class("loops", "TrainingEpochLoop")
            patcher.around(epoch_loop, "advance", self._begin_step, self._end_step, RUNS_UNTIMED)
            patcher.around(epoch_loop, "run", self._begin_epoch)
        for name in ("EvaluationLoop", "PredictionLoop"):
            with patcher.feature(f"its timing of Lightning's {name}"):
                patcher.around(self._class("loops", name), "run", self._begin_evaluation, self._end_evaluation)
        patcher.time(loop, package.LightningModule, "log", SpanName.SELF_LOG, Phase.LOGGING)
        with patcher.feature("its timing of the Trainer's logging"):
            connector = self._class("trainer.connectors.logger_connector", "LoggerConnector")
            for name in _LOGGING_CALLS:
                patcher.time(loop, connector, name, SpanKind.TRAINER + name, Phase.LOGGING)
        if self._version == (1, 6):  # The one version that does not announce fetches.
            fetcher = self._class("utilities.fetching", "AbstractDataFetcher")
            patcher.time(loop, fetcher, "__next__", "train_dataloader_next", Phase.DATA)
        with patcher.feature("its hooks on Lightning's tuner"):
            SearchHooks(tools, package)
        self.actions = ActionHooks(recorder, patcher, bare_hooks=self._version < (1, 7))
        with patcher.feature("its timing of Lightning's actions"):
            module = "profilers" if self._version >= (1, 7) else "profiler"
            self.actions.stand_in_for(self._class(module, "PassThroughProfiler"))

    def _class(self, module: str, name: str) -> Any:
        """Lightning 2.0 put an underscore before most of these names."""
        names = vars(sys.modules[f"{self._package.__name__}.{module}"])
        return names.get(f"_{name}") or names[name]

    def _created(self, args: tuple[Any, ...]) -> None:
        if len(args) > 1:
            self._recorder.note_made(args[1])

    def begin_stage(self, trainer: Any) -> Span | None:
        if not self._recorder.claim():
            return None
        span = self._loop.begin_stage(_FRAMEWORK, f"Trainer.{plain(trainer.state.fn)}")
        self._hook_trainer(trainer)
        self._recorder.note(Section.WORK, {Work.FRAMEWORK: _FRAMEWORK})
        return span

    def _hook_parts(self, trainer: Any) -> None:
        """Hook the classes of the profiler, callbacks and loggers that this Trainer has."""
        hears_every_action = self.actions.listen_to(type(trainer.profiler))
        self.actions.idle.clear()
        self._untimed.frameworks.discard(_FRAMEWORK)
        if self._version >= (1, 7):
            if not hears_every_action:
                self._untimed.frameworks.add(_FRAMEWORK)
            self.actions.idle.update(idle_actions(trainer, self._package.LightningModule))
        for callback in trainer.callbacks:
            kind = type(callback)
            bases = {base.__name__ for base in kind.__mro__}
            phase = Phase.CALLBACKS
            if bases & {"ProgressBar", "ProgressBarBase"}:
                phase = Phase.LOGGING
            elif bases & {"Checkpoint", "ModelCheckpoint"}:
                phase = Phase.CHECKPOINT
            self.actions.callback_phases[kind.__qualname__] = phase
            if self._version < (1, 7):
                self._hook_callback(kind, phase)
        for logger in _loggers(trainer):
            for name in _LOGGER_CALLS:
                label = f"{SpanKind.LOGGER}{type(logger).__name__}.{name}"
                self._patcher.time(self._loop, type(logger), name, label, Phase.LOGGING)

    def _hook_callback(self, kind: Any, phase: str) -> None:
        """1.5 announces all callbacks as one action, and 1.6 does so for the hooks around a batch."""
        base = self._package.Callback
        hooks = dir(base) if self._version < (1, 6) else ["on_train_batch_start", "on_train_batch_end"]
        for hook in hooks:
            original = inspect.getattr_static(kind, hook)
            if hook.startswith("on_") and original is not inspect.getattr_static(base, hook):
                self._patcher.time(self._loop, kind, hook, f"{SpanKind.CALLBACK}{kind.__qualname__}.{hook}", phase)
                if (hooked := inspect.getattr_static(kind, hook)) is not original:
                    # These versions choose a hook's arguments with getfullargspec, which ignores `__wrapped__`.
                    hooked.__signature__ = inspect.signature(original)

    def _begin_fit(self, args: tuple[Any, ...]) -> Span | None:
        span = span_opener(self._loop, "fit loop", Phase.OTHER, Scope.EPOCH)()
        if span is not None:
            trainer, recorder = args[0].trainer, self._recorder
            self._hook_trainer(trainer)  # Again: `configure_callbacks` has run by now.
            self._loop.begin_training(span)
            recorder.note(Section.SETTINGS, self._settings(trainer) or {})
            origins = {Origin.TRAINER: recorder.made_at.get(trainer), Origin.FIT: recorder.code.caller()}
            recorder.note(Section.ORIGINS, origins)
        return span

    def _end_fit(self, span: Span, _result: object, error: BaseException | None) -> None:
        span.__exit__()
        self._loop.end_training(span)
        self._begin_teardown(span, error)

    def _begin_evaluation(self, args: tuple[Any, ...]) -> Span | None:
        trainer, phase = args[0].trainer, Phase.VALIDATION
        if trainer.testing:
            phase = Phase.TEST
        elif trainer.predicting:
            phase = Phase.PREDICT
        name = SpanName.SANITY_CHECK if trainer.sanity_checking else phase
        return span_opener(self._loop, name, phase, Scope.EVALUATION)()

    def _end_evaluation(self, span: Span, _result: object, error: BaseException | None) -> None:
        span.__exit__()
        if span.name != SpanName.SANITY_CHECK:
            self._begin_teardown(span, error)

    def _begin_teardown(self, ended: Span, error: BaseException | None) -> None:
        """What follows a stage's own loop is its teardown."""
        stage = self._loop.stage
        if stage is not None and ended.parent is stage:
            stage.child("teardown", Phase.SHUTDOWN, Scope.SHUTDOWN).__enter__()
            if error is not None:
                self._report_failure()

    def _tearing_down(self, args: tuple[Any, ...]) -> None:
        if args[0].interrupted:
            self._report_failure()

    def _report_failure(self) -> None:
        """Lightning tells its profiler nothing of a failed run."""
        for callback in list(self.on_failure):
            callback()

    def _begin_epoch(self, _args: object) -> None:
        if self._loop.thread == get_ident():
            self._loop.begin_epoch()

    def _begin_step(self, _args: object) -> Span | None:
        span = self._open_step()
        if span is not None:
            (self._counter if self._untimed.on else self._loop).begin_step()
        return span

    def _end_step(self, span: Span, _result: object, error: BaseException | None) -> None:
        span.__exit__()
        if error is None:
            self._loop.end_step()
        self._counter.end_step()
        if self._untimed.due and error is None and self._untimed.may_begin():
            self._counter.begin(span)


def _loggers(trainer: Any) -> list[Any]:
    loggers, logger = attribute(trainer, "loggers"), attribute(trainer, "logger")
    if loggers is None:  # Before 1.6.
        loggers = attribute(logger, "_logger_iterable", [] if logger is None else [logger])
    return items_in(loggers)


def _settings(trainer: Any) -> dict[str, Any]:
    settings = describe.read_attributes(trainer, Family.TRAINER, _TRAINER_SETTINGS)
    strategy = attribute(trainer, "strategy", MISSING)
    strategy = attribute(trainer, "training_type_plugin") if strategy is MISSING else strategy
    settings[Family.TRAINER + "strategy"] = type(strategy).__name__
    settings[Setting.TRAINER_PROFILER] = type(trainer.profiler).__name__
    settings[Setting.TRAINER_CALLBACKS] = [type(callback).__name__ for callback in trainer.callbacks]
    settings[Setting.TRAINER_LOGGERS] = [type(logger).__name__ for logger in _loggers(trainer)]
    bar = attribute(trainer, "progress_bar_callback")
    settings[Setting.TRAINER_PROGRESS_BAR] = "off" if bar is None else type(bar).__name__
    settings[Setting.TRAINER_DEVICES] = len(items_in(attribute(strategy, "parallel_devices"))) or 1
    module = attribute(trainer, "lightning_module")
    settings.update(describe.read_attributes(module, Family.TRAINER, ["automatic_optimization"]))
    saver = attribute(trainer, "checkpoint_callback")
    if saver is not None:
        settings[Setting.CHECKPOINT_CALLBACK] = type(saver).__name__
        settings.update(describe.read_attributes(saver, Family.CHECKPOINT, _CHECKPOINT_SETTINGS))
    return settings
