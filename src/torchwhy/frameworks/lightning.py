"""Lightning's Trainer."""

import re
from dataclasses import replace

from ..model import Location
from ..model.fix import LessOften, Option, SetOption
from ..probe.schema import Origin, Setting, SpanName
from .pytorch import PyTorch

LOOP_FILES = re.compile(r"lightning/(\w+/)?loops/")
PLUMBING_FILES = r"lightning/(\w+/)?(loops|trainer|strategies|plugins|utilities|core/(optimizer|module|hooks))"
# In an action's name: what kind of object has the hook, and a callback's state.
ACTION_OWNER = re.compile(r"\[(?:Strategy|_?\w+Loop)\]\w*\.|\[(?:Callback|Lightning\w+)\]|\{.*\}(?=\.\w+$)")
_SAVES_BY_STEP = ("every_n_train_steps", "train_time_interval")
_WORDS = {
    "cudnn_benchmark": "Pass benchmark=$value to the Trainer.",
    "find_unused_parameters": "Pass strategy=DDPStrategy($name=False). "
    "If a parameter does go unused, DDP will stop and say so.",
    "sync_each_batch": "Use the Trainer's accumulate_grad_batches or, in manual optimization, run all but the last "
    "manual_backward under self.trainer.strategy.block_backward_sync().",
}
_PASSED = ("deterministic", "log_every_n_steps", "val_check_interval", "check_val_every_n_epoch", "limit_val_batches")
_EDITS = {
    **dict.fromkeys(_PASSED, "Pass {name}={value} to the Trainer."),
    "anomaly_detection": "Set detect_anomaly={value} on the Trainer.",
    "cudnn_benchmark": "Pass benchmark={value} to the Trainer.",
    "progress_bar": "Pass enable_progress_bar=False in place of the bar, or redraw it only now and then.",
    "checkpoint_every_n_steps": "Save at most once in {value} steps, as with "
    "ModelCheckpoint(every_n_train_steps={value}).",
    "drop_callback": "Remove the {value} callback. Making it cheaper gains part of this.",
}
_KEYWORDS: dict[str, tuple[str, object]] = {
    "anomaly_detection": ("detect_anomaly", None),
    "autocast": ("precision", "bf16-mixed"),
    "cudnn_benchmark": ("benchmark", None),
    "deterministic": ("deterministic", None),
    "progress_bar": ("enable_progress_bar", None),
}


class Lightning(PyTorch):
    name = "lightning"
    fits_a_module = True
    modules = ("lightning", "pytorch_lightning")
    saves = (SpanName.TRAINER_SAVE,)
    words = _WORDS
    edits = _EDITS
    arguments = _KEYWORDS

    def options_made_by(self) -> tuple[str, str]:
        return Origin.TRAINER, "Trainer"

    def adapt(self, fix: SetOption) -> SetOption:
        settings = self.run.settings
        match fix.name:
            case "anomaly_detection" if settings.get(Setting.TRAINER_DETECT_ANOMALY):
                words = "Remove detect_anomaly=True from the Trainer or its config, except while you hunt a NaN."
                return self._in_trainer(fix, words, "detect_anomaly")
            case "device":
                return self._in_trainer(fix, 'Pass accelerator="gpu" and devices=1 to the Trainer.', "accelerator")
            case "precision" if not str(settings.get(Setting.TRAINER_PRECISION)).startswith("32"):
                words = 'Pass precision="32-true" to the Trainer (32 before Lightning 2.0).'
                return self._in_trainer(fix, words, "precision")
            case "find_unused_parameters":
                strategy = self.code.argument(self.trainer_argument("strategy"), fix.name)
                fix = replace(fix, location=self.code.only_setting_of(fix.name, unless=False) or strategy)
            case "progress_bar" if settings.get(Setting.TRAINER_PROGRESS_BAR, "off") != "off":
                return self._progress_bar(fix)
            case "checkpoint_interval" if fix.location is None:
                return self._save_less(fix, fix.value)
            case "validation_interval":
                return self._validate_less(fix, fix.value)
            case "log_every_n_steps":
                return self._log_less(fix)
        return super().adapt(fix)

    def edit_for(self, name: str) -> str | None:
        by_the_script = self.run.settings.get(Setting.TRAINER_DETECT_ANOMALY) is False
        return None if name == "anomaly_detection" and by_the_script else self.edits.get(name)

    def library_at(self, line: Location | None) -> None:
        """The Trainer has words of its own, and is given its loaders."""

    def _in_trainer(self, fix: SetOption, words: str, *arguments: str) -> SetOption:
        return replace(fix, template=words, location=self.trainer_argument(*arguments))

    def _progress_bar(self, fix: SetOption) -> SetOption:
        made = self.code.only_call_of(str(self.run.settings[Setting.TRAINER_PROGRESS_BAR]))
        line = self.code.argument(made, "refresh_rate") or self.trainer_argument("enable_progress_bar", "callbacks")
        words = "Redraw it less often, as with callbacks=[TQDMProgressBar(refresh_rate=50)], or turn it off."
        return replace(fix, template=words, location=fix.location or line)

    def _save_less(self, fix: SetOption, schedule: LessOften) -> SetOption:
        # A script may have several such callbacks, of which only one saves within an epoch.
        keywords = _SAVES_BY_STEP if schedule.follows == "step" else ()
        made = self.code.only_call_of(str(self.run.settings.get(Setting.CHECKPOINT_CALLBACK)), *keywords)
        line = self.code.argument(made, *_SAVES_BY_STEP, "every_n_epochs")
        habit = "It saves after every validation. " if schedule.follows == "validation" else ""
        words = f"{habit}Give ModelCheckpoint a longer every_n_train_steps, every_n_epochs or train_time_interval."
        return replace(fix, template=words, location=line or self.trainer_argument("val_check_interval", "callbacks"))

    def _validate_less(self, fix: SetOption, schedule: LessOften) -> SetOption:
        settings, windows = self.run.settings, self.run.windows
        if schedule.follows == "step" or settings.get(Setting.TRAINER_VAL_CHECK_INTERVAL) not in (None, 1.0):
            steps = schedule.times * round(schedule.steps_apart)
            epoch = sum(window.steps for window in windows) / max(1, self.run.epochs)
            # Lightning refuses an interval that is longer than an epoch.
            trial = Option("val_check_interval", steps if steps < epoch else 1.0)
        else:
            epochs = settings.get(Setting.TRAINER_CHECK_VAL_EVERY_N_EPOCH)
            trial = Option("check_val_every_n_epoch", schedule.times * (epochs if isinstance(epochs, int) else 1))
        line = self.trainer_argument("val_check_interval", "check_val_every_n_epoch", "limit_val_batches")
        return replace(fix, template=f"Raise {trial.name}, or set limit_val_batches.", location=line, trials=(trial,))

    def _log_less(self, fix: SetOption) -> SetOption:
        if fix.location is not None:  # The script calls the logger itself, whatever the Trainer's interval.
            return replace(fix, trials=())
        now = self.run.settings.get(Setting.TRAINER_LOG_EVERY_N_STEPS)
        steps = max(fix.value, 10 * now) if isinstance(now, int) else fix.value
        fix = replace(fix, value=steps, trials=(Option(fix.name, steps),))
        return self._in_trainer(fix, f"Raise $name (now {now}), or log fewer values.", "log_every_n_steps", "logger")


FRAMEWORK = Lightning
