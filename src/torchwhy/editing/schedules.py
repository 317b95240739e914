"""Logging, saving and validating less often, in each trainer's way."""

import math
from collections.abc import Callable
from contextlib import suppress

from ..model import Finding
from ..model.fix import Advice, LessOften, Option, SetOption
from ..model.units import counted
from ..probe.schema import Family, Origin, Setting, Work
from .edit import Edit
from .file import UNKNOWN, NoEdit, keyword, literal, the
from .guards import space_out
from .script import Script
from .trainers import is_given, options_call, set_option
from .values import set_argument, source_of

_TIMES_FEWER_LOGS = 10
_USUAL_LOG_INTERVAL = 50
_VERBS = {"logging": "log", "save": "save", "eval": "validate"}
_CHANGES = {"logging": "log_every_n_steps", "save": "checkpoint_every_n_steps", "eval": "val_check_interval"}
Made = tuple[Option, Edit]


def _every(count: float, unit: str) -> str:
    return f"every {unit if count == 1 else counted(round(count), unit)}"


def _told(what: str, old: str, new: int, unit: str, edit: Edit) -> Made:
    how = f": {', and '.join(edit.words)}" if edit.words else ""
    name = _CHANGES[what] if unit == "step" else {"eval": "check_val"}.get(what, what) + "_every_n_epoch"
    return Option(name, new), edit.saying(f"{_VERBS[what]} {_every(new, unit)}, not {old}{how}")


def _is_the_scripts(script: Script, finding: Finding) -> bool:
    """Whether the line is the script's own work, and not an option of the trainer or the call that starts it."""
    at, origins = finding.location, script.run.origins
    if at is None or at.file not in script.files or at == origins.get(Origin.FIT):
        return False
    if script.framework.options_made_by() is None:
        return True
    with suppress(NoEdit):
        if options_call(script) in script.calls_at(at):
            return False
    return not script.calls_at(at, "fit", "train", str(script.run.settings.get(Setting.CHECKPOINT_CALLBACK)))


def _in_the_loop(script: Script, finding: Finding, what: str, times: int, seen: int | None) -> Made:
    old, new, unit, edit = space_out(script, finding.location, times, seen, at_last=what != "logging")
    return _told(what, _every(old, unit), new, unit, edit)


def _logging(script: Script, finding: Finding) -> Made:
    if isinstance(finding.remedy, Advice):
        raise NoEdit
    if _is_the_scripts(script, finding):
        made = _in_the_loop(script, finding, "logging", _TIMES_FEWER_LOGS, None)
        is_each_step = made[0].value == _TIMES_FEWER_LOGS
        return _in_the_loop(script, finding, "logging", _USUAL_LOG_INTERVAL, None) if is_each_step else made
    if not isinstance(finding.remedy, SetOption):
        raise NoEdit
    if script.framework.name == "transformers":
        now = script.run.settings.get(f"{Family.ARGS}logging_steps")
        return _in_arguments(script, "logging", _USUAL_LOG_INTERVAL if now == 1 else _TIMES_FEWER_LOGS, None)
    now, new = script.run.settings.get(Setting.TRAINER_LOG_EVERY_N_STEPS), finding.remedy.value
    if not isinstance(now, int):
        raise NoEdit
    return _told("logging", _every(now, "step"), new, "step", set_option(script, "log_every_n_steps", new, now))


def _recurring(what: str, script: Script, finding: Finding) -> Made:
    fix = finding.remedy
    if not isinstance(fix, SetOption) or not isinstance(schedule := fix.value, LessOften):
        raise NoEdit
    updates = max(1, round(schedule.steps_apart / (script.run.work.get(Work.ACCUMULATION) or 1)))
    if _is_the_scripts(script, finding):
        return _in_the_loop(script, finding, what, schedule.times, updates if schedule.follows == "step" else None)
    if script.framework.name == "transformers":
        return _in_arguments(script, what, schedule.times, updates)
    return _save_less(script, schedule) if what == "save" else _validate_less(script, schedule, the(fix.trials))


def _save_less(script: Script, schedule: LessOften) -> Made:
    """Lightning's ModelCheckpoint."""
    sites = script.calls(str(script.run.settings.get(Setting.CHECKPOINT_CALLBACK)))
    name, unit = ("every_n_train_steps", "step") if schedule.follows == "step" else ("every_n_epochs", "epoch")
    site = the([one for one in sites if keyword(one.call, name)] or sites)
    given = keyword(site.call, name)
    if schedule.follows == "validation" or keyword(site.call, "train_time_interval") or (unit == "step" and not given):
        raise NoEdit
    now = script.run.settings.get(Family.CHECKPOINT + name) or (source_of(script, site.file, given).now if given else 1)
    if not isinstance(now, int):
        raise NoEdit
    new = now * schedule.times
    return _told("save", _every(now, unit), new, unit, set_argument(script, site, name, new, now))


def _validate_less(script: Script, schedule: LessOften, trial: Option) -> Made:
    """Lightning's Trainer."""
    now = script.run.settings.get(Family.TRAINER + trial.name, UNKNOWN)
    edit = set_option(script, trial.name, trial.value, now)
    if trial.name == "check_val_every_n_epoch":
        return _told("eval", _every(trial.value / schedule.times, "epoch"), trial.value, "epoch", edit)
    unit = "epoch" if isinstance(trial.value, float) else "step"
    return trial, _told("eval", _every(round(schedule.steps_apart), "step"), int(trial.value), unit, edit)[1]


def _in_arguments(script: Script, what: str, times: int, updates: int | None) -> Made:
    """Hugging Face's TrainingArguments, which count updates."""

    def now(name: str) -> object:
        return script.run.settings.get(Family.ARGS + name)

    def every(kind: str, steps: int) -> Edit:
        old_name = kind == "eval" and is_given(script, "evaluation_strategy")
        strategy = "evaluation_strategy" if old_name else f"{kind}_strategy"
        edit = Edit() if now(f"{kind}_strategy") == "steps" else set_option(script, strategy, "steps")
        return edit + set_option(script, f"{kind}_steps", steps, now(f"{kind}_steps") if not edit.words else UNKNOWN)

    strategy, steps = now(f"{what}_strategy"), now(f"{what}_steps")
    # A number below 1 is a share of all the updates.
    old = int(steps) if strategy == "steps" and isinstance(steps, int | float) and steps >= 1 else updates
    if old is None or strategy not in ("steps", "epoch"):
        raise NoEdit
    new = old * times
    edit = every(what, new)
    if what == "logging" and now("eval_strategy") == "steps" and not is_given(script, "eval_steps"):
        edit += every("eval", old)  # It would otherwise follow logging_steps.
    keeps_best = literal(keyword(options_call(script).call, "load_best_model_at_end")) is not False
    if what != "logging" and keeps_best and is_given(script, "load_best_model_at_end"):
        # Then the two need one strategy, and each save must fall on an evaluation.
        saves = now("save_steps")
        if strategy == "epoch":
            edit += every("save", new) if what == "eval" else every("eval", old)
        elif not isinstance(saves, int | float) or saves < 1:
            raise NoEdit
        elif what == "eval" and saves % new:
            edit += every("save", math.ceil(saves / new) * new)
    return _told(what, _every(old, "step") if strategy == "steps" else "every epoch", new, "step", edit)


SCHEDULES: dict[str, Callable[[Script, Finding], Made]] = {
    "logging": _logging,
    "checkpointing": lambda script, finding: _recurring("save", script, finding),
    "frequent-validation": lambda script, finding: _recurring("eval", script, finding),
}
