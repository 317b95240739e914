"""The Trainer of Hugging Face's transformers, whose options are all in its TrainingArguments."""

from dataclasses import replace

from ..model import Frame, Location
from ..model.fix import SetOption
from ..probe.schema import Family, Origin, Setting, SpanKind, SpanName, Work
from .pytorch import LOADER_OPTIONS, PyTorch

# Option: its argument, and the words. These have other sources than the Trainer too, so the argument has to be on.
_ARGUMENTS = {
    "empty_cache": ("torch_empty_cache_steps", "Leave torch_empty_cache_steps unset: torch reuses its cache."),
    "deterministic": ("full_determinism", "Turn full_determinism off, unless runs have to repeat bit for bit."),
    "device": ("use_cpu", "Leave use_cpu off in TrainingArguments."),
}
_EDITS = {
    **dict.fromkeys(LOADER_OPTIONS, "Pass dataloader_{name}={value} to TrainingArguments."),
    "progress_bar": "Pass disable_tqdm=True to TrainingArguments.",
    "empty_cache": "Leave torch_empty_cache_steps unset in TrainingArguments.",
    "deterministic": "Pass full_determinism={value} to TrainingArguments.",
}
_KEYWORDS: dict[str, tuple[str, object]] = {
    **{name: (f"dataloader_{name}", None) for name in LOADER_OPTIONS},
    "autocast": ("bf16", True),
    "compile": ("torch_compile", None),
    "deterministic": ("full_determinism", None),
    "find_unused_parameters": ("ddp_find_unused_parameters", None),
    "fused_optimizer": ("optim", "adamw_torch_fused"),
    "logging_nan_inf_filter": ("logging_nan_inf_filter", None),
    "non_blocking": ("accelerator_config", {"non_blocking": True}),
    "progress_bar": ("disable_tqdm", True),
    "use_cpu": ("use_cpu", None),
}


class HuggingFace(PyTorch):
    name = "transformers"
    cannot_change = ("checkpoint_every_n_steps", "log_every_n_steps", "drop_callback")
    modules = ("transformers/",)
    saves = (SpanName.TRAINER_SAVE, SpanName.SAVE_PRETRAINED)
    arguments = _KEYWORDS

    def options_made_by(self) -> tuple[str, str]:
        return Origin.TRAINING_ARGS, str(self.run.settings.get(Setting.ARGS_CLASS, "TrainingArguments"))

    def adapt(self, fix: SetOption) -> SetOption:
        fix = self._adapt(fix)
        return replace(fix, template=self._with_its_class(fix.template))

    def edit_for(self, name: str) -> str | None:
        if name in _ARGUMENTS:
            has_it = bool(self._setting(_ARGUMENTS[name][0]))
        elif name == "progress_bar":
            has_it = not self._setting("disable_tqdm")
        else:
            has_it = name in _EDITS and not self._is_the_users(self.run.origins.get(Origin.LOADER))
        return self._with_its_class(_EDITS[name]) if has_it else None

    def way_to_avoid(self, read: str, caller: Frame) -> str | None:
        in_trainer = caller.module == "transformers/trainer.py" and read.startswith(SpanKind.READBACK)
        if in_trainer and read.startswith(f"{SpanKind.READBACK}bool") and self._setting("logging_nan_inf_filter"):
            words = (
                "Pass logging_nan_inf_filter=False to TrainingArguments: it tests each step's loss for the log alone."
            )
        elif in_trainer and caller.function.endswith("_maybe_log_save_evaluate"):
            words = f"Raise logging_steps (now {self._setting('logging_steps')}) in TrainingArguments."
        else:
            return None
        return self._with_its_class(words)

    def _with_its_class(self, words: str) -> str:
        """A library that builds on the Trainer has its own class for the arguments, such as TRL's SFTConfig."""
        return words.replace("TrainingArguments", str(self.run.settings.get(Setting.ARGS_CLASS, "TrainingArguments")))

    def _adapt(self, fix: SetOption) -> SetOption:
        match fix.name:
            case "num_workers" if self._makes_the_loader(fix):
                return replace(fix, name="dataloader_num_workers")
            case "persistent_workers" if self._makes_the_loader(fix):
                words = "Pass $name=True to TrainingArguments."
                return replace(fix, name="dataloader_persistent_workers", template=words)
            case "non_blocking" if fix.location is None or fix.location.module:
                words = 'Pass accelerator_config={"non_blocking": True} to TrainingArguments, with pinned memory.'
                return replace(fix, template=words)
            case "batch_size" if not self._is_the_users(self.run.origins.get(Origin.LOADER)):
                name = "per_device_train_batch_size"
                return replace(fix, name=name, location=self._argument(name))
            case "validation_interval":
                return self._less_often(fix, "eval", ", or evaluate on a part of the set")
            # The line of these two comes from a search of the source, which may find the argument itself.
            case "precision" if self._autocasts():
                name = "bf16" if self._setting("bf16") else "fp16"  # A subclass may have it on by default.
                return self._in_arguments(fix, f"Pass {name}=False to TrainingArguments.", name)
            case "find_unused_parameters" if not self._is_the_users(self.run.origins.get(Origin.DDP)):
                words = "Pass ddp_$name=False to TrainingArguments, if every parameter gets a gradient."
                return self._in_arguments(fix, words, "ddp_find_unused_parameters")
            case _ if self._is_the_users(fix.location):  # Then the script does it, and not the Trainer.
                return fix
            case "checkpoint_interval" if self._setting("save_only_model"):
                return self._less_often(fix, "save", "")
            case "checkpoint_interval":
                return self._less_often(fix, "save", "; or pass save_only_model=True, if you will not resume from them")
            case "log_every_n_steps":
                return self._less_often(fix, "logging", ", or name fewer loggers in report_to")
            case "progress_bar" if not self._setting("disable_tqdm"):
                return self._in_arguments(fix, "Pass disable_tqdm=True to TrainingArguments.", "disable_tqdm")
        argument, words = _ARGUMENTS.get(fix.name, ("", ""))
        return self._in_arguments(fix, words, argument) if argument and self._setting(argument) else fix

    def _autocasts(self) -> bool:
        """Autocast leaves float64 as it is, and is then not what makes the model slow."""
        in_16_bits = self._setting("bf16") or self._setting("fp16")
        return bool(in_16_bits) and self.run.work.get(Work.PARAMETER_DTYPE) != "float64"

    def _in_arguments(self, fix: SetOption, words: str, *names: str) -> SetOption:
        return replace(fix, template=words, location=self._argument(*names))

    def loader_line(self, origin: str = Origin.LOADER) -> Location | None:
        line = super().loader_line(origin)
        return line if self._is_the_users(line) else self._argument("dataloader_num_workers")

    def _less_often(self, fix: SetOption, what: str, otherwise: str) -> SetOption:
        """Saving, evaluation and logging each have a strategy, and an interval in updates."""
        strategy, steps = self._setting(f"{what}_strategy"), self._setting(f"{what}_steps")
        if strategy == "steps":
            batches = self._setting("gradient_accumulation_steps")
            unit = "" if batches in (None, 1) else f", counting updates of {batches} batches"
            words, names = f"Raise {what}_steps (now {steps}{unit})", [f"{what}_steps", f"{what}_strategy"]
            if what == "eval" and steps == self._setting("logging_steps"):  # Which is its default.
                names.insert(1, "logging_steps")
        elif strategy in ("epoch", "best"):
            words, names = f'Use {what}_strategy="steps" with a long {what}_steps', [f"{what}_strategy"]
        else:  # The script or a callback does it, and not the Trainer's schedule.
            return fix
        return self._in_arguments(fix, f"{words} in TrainingArguments{otherwise}.", *names)

    def _makes_the_loader(self, fix: SetOption) -> bool:
        if not self._is_the_users(self.run.origins.get(Origin.LOADER)):
            return True
        # A script that makes its own training loader may leave the one for evaluation to the Trainer.
        return fix.location == self._argument("dataloader_num_workers")

    def _is_the_users(self, line: Location | None) -> bool:
        """A rule that finds no line of the user's inside the Trainer names none, or the one that calls it."""
        call = self.run.origins.get(Origin.FIT)
        return line is not None and (call is None or (call.file, call.line) != (line.file, line.line))

    def _setting(self, name: str) -> object:
        return self.run.settings.get(Family.ARGS + name)

    def _argument(self, *names: str) -> Location | None:
        origins, code = self.run.origins, self.code
        made = origins.get(Origin.TRAINING_ARGS) or code.only_call_of("TrainingArguments")
        return code.argument(made or code.only_call_of("Seq2SeqTrainingArguments") or origins.get(Origin.FIT), *names)


FRAMEWORK = HuggingFace
