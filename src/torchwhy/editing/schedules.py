"""Logging, saving and validating less often, in each trainer's way."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..model import Finding
from ..model.fix import Advice, LessOften, Option, SetOption
from ..model.units import counted
from ..probe.schema import Family, Origin, Setting
from .edit import Edit
from .file import UNKNOWN, NoEdit, keyword, literal, the
from .guards import space_out
from .intervals import accumulation, can_be_measured, epoch_steps, keeps_the_last, longer
from .script import INSTANTIATE, Script
from .spaced import SHOWS
from .trainers import is_given, options_call, set_option
from .values import entry, set_argument, source_of

_TIMES_FEWER_LOGS = 10
_USUAL_LOG_INTERVAL = 50
_VERBS = {"logging": "log", "save": "save", "eval": "validate"}
_CHANGES = {"logging": "log_every_n_steps", "save": "checkpoint_every_n_steps", "eval": "val_check_interval"}
# From these releases on, Hugging Face's Trainer is known to do it after the last step, whatever the interval.
_FIRST_TO_END_WITH = {"save": (4, 44), "eval": (5, 27)}
_STOPPERS = ("EarlyStopping", "EarlyStoppingCallback")
_STEERS = "It may change which model is kept as the best, when training stops early, or when the learning rate falls."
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


def _in_the_loop(script: Script, finding: Finding, what: str, times: int, steps_apart: float | None) -> Made:
    least = _USUAL_LOG_INTERVAL if what == "logging" else 1
    old, new, unit, edit = space_out(script, finding.location, what, times, least, steps_apart)
    return _told(what, _every(old, unit), new, unit, edit)


def _logging(script: Script, finding: Finding) -> Made:
    if isinstance(finding.remedy, Advice):
        raise NoEdit
    if _is_the_scripts(script, finding):
        return _in_the_loop(script, finding, "logging", _TIMES_FEWER_LOGS, None)
    if not isinstance(finding.remedy, SetOption):
        raise NoEdit
    if script.framework.name == "transformers":
        now = script.run.settings.get(Setting.ARGS_LOGGING_STEPS)
        return _in_arguments(script, "logging", _USUAL_LOG_INTERVAL if now == 1 else _TIMES_FEWER_LOGS, None)
    now, steps_each = script.run.settings.get(Setting.TRAINER_LOG_EVERY_N_STEPS), accumulation(script.run)
    if not isinstance(now, int) or now < 1:
        raise NoEdit
    new = longer(script.whole, now, finding.remedy.value // now, steps_each)
    edit = replace(set_option(script, "log_every_n_steps", new, now), cycle_steps=new * steps_each)
    return _told("logging", _every(now, "step"), new, "step", edit)


def _logging_of_each_tensor(script: Script, finding: Finding) -> Made:
    """A pass over the parameters may also be what the training relies on, as clipping is."""
    if not script.calls_at(finding.location, *SHOWS):
        raise NoEdit
    return _in_the_loop(script, finding, "logging", _TIMES_FEWER_LOGS, None)


def _recurring(what: str, script: Script, finding: Finding) -> Made:
    fix = finding.remedy
    if not isinstance(fix, SetOption) or not isinstance(schedule := fix.value, LessOften):
        raise NoEdit
    updates = max(1, round(schedule.steps_apart / accumulation(script.run)))
    if _is_the_scripts(script, finding):
        return _in_the_loop(script, finding, what, schedule.times, schedule.steps_apart)
    if script.framework.name == "transformers":
        option, edit = _in_arguments(script, what, schedule.times, updates)
    elif what == "save":
        option, edit = _save_less(script, schedule)
    else:
        option, edit = _validate_less(script, schedule, the(fix.trials).name)
    return option, replace(edit, caveat=_STEERS if _steers(script, what) else "")


def _stops_early(script: Script) -> bool:
    recorded = script.run.settings.get(Setting.TRAINER_CALLBACKS) or ()
    return any(name in recorded for name in _STOPPERS) or bool(script.calls(*_STOPPERS))


def _keeps_the_best(script: Script) -> bool:
    """Or may, where the options are out of sight."""
    if script.framework.name == "transformers":
        name = "load_best_model_at_end"
        if (recorded := script.run.settings.get(Family.ARGS + name)) is not None:
            return bool(recorded)
        return is_given(script, name) and literal(keyword(options_call(script).call, name)) is not False
    savers = script.calls("ModelCheckpoint", str(script.run.settings.get(Setting.CHECKPOINT_CALLBACK)))
    try:
        monitors = [entry(script, site, "monitor") for site in savers]
    except NoEdit:
        return True
    return any(one and literal(one[1]) is not None for one in monitors) or bool(script.calls(INSTANTIATE))


def _steers(script: Script, what: str) -> bool:
    """Whether the trainer decides anything by a validation's result."""
    on_plateau = what == "eval" and bool(script.calls("ReduceLROnPlateau"))
    ranks_them = script.framework.name == "transformers" and is_given(script, "metric_for_best_model")
    return on_plateau or ranks_them or _stops_early(script) or _keeps_the_best(script)


def _limit(script: Script, name: str) -> int | None:
    """The trainer's option that ends the training, if no other may end it first."""
    with suppress(NoEdit):
        site = options_call(script)
        others = {"max_steps", "max_epochs", "max_time"} - {name}
        if (given := entry(script, site, name)) and not any(entry(script, site, one) for one in others):
            limit = source_of(script, *given, scope=given[0].module).now  # It is only read.
            return limit if isinstance(limit, int) and limit > 0 else None
    return None


def _ran_whole_epochs(script: Script) -> bool:
    run = script.whole
    is_even = run.epochs > 0 and (run.steps or 0) % run.epochs == 0
    return run.ran_to_end and is_even and not is_given(script, "max_steps")


def _total_epochs(script: Script) -> int | None:
    return script.whole.epochs if _ran_whole_epochs(script) else _limit(script, "max_epochs")


def _total_updates(script: Script) -> int | None:
    run = script.whole
    if _ran_whole_epochs(script):  # An epoch's last update may have fewer batches.
        return run.epochs * math.ceil(epoch_steps(run) / accumulation(run))
    return run.steps if run.ran_to_end and accumulation(run) == 1 else _limit(script, "max_steps")


def _save_less(script: Script, schedule: LessOften) -> Made:
    """Lightning's ModelCheckpoint."""
    sites = script.calls(str(script.run.settings.get(Setting.CHECKPOINT_CALLBACK)))
    name, unit = ("every_n_train_steps", "step") if schedule.follows == "step" else ("every_n_epochs", "epoch")
    site = the([one for one in sites if keyword(one.call, name)] or sites)
    given = keyword(site.call, name)
    if schedule.follows == "validation" or keyword(site.call, "train_time_interval") or (unit == "step" and not given):
        raise NoEdit
    now = script.run.settings.get(Family.CHECKPOINT + name) or (source_of(script, site.file, given).now if given else 1)
    if not isinstance(now, int) or now < 1 or _stops_early(script):  # Then the last save may be any.
        raise NoEdit
    if unit == "step":
        total, steps_each = _total_updates(script), accumulation(script.run)
    else:
        total, steps_each = _total_epochs(script), epoch_steps(script.whole)
    new = longer(script.whole, now, schedule.times, steps_each, lambda new: keeps_the_last(total, now, new))
    edit = replace(set_argument(script, site, name, new, now), cycle_steps=new * steps_each)
    return _told("save", _every(now, unit), new, unit, edit)


def _validate_less(script: Script, schedule: LessOften, name: str) -> Made:
    """Lightning's Trainer."""
    run = script.run
    now, epoch = run.settings.get(Family.TRAINER + name), epoch_steps(script.whole)
    if name == "check_val_every_n_epoch":
        # Saves then follow validations, and so would need both intervals to end together.
        if not isinstance(now, int) or run.settings.get(Setting.CHECKPOINT_EVERY_N_EPOCHS, 0) > 1:
            raise NoEdit
        total = _total_epochs(script)
        new = longer(script.whole, now, schedule.times, epoch, lambda new: keeps_the_last(total, now, new))
        edit = replace(set_option(script, name, new, now), cycle_steps=new * epoch)
        return _told("eval", _every(now, "epoch"), new, "epoch", edit)
    old = int(now * epoch) if isinstance(now, float) and _ran_whole_epochs(script) else now
    if not isinstance(old, int) or old < 1:
        raise NoEdit
    last = _batches_counted_last(script)
    new = longer(script.whole, old, schedule.times, 1, lambda new: keeps_the_last(last, old, new))
    edit = replace(set_option(script, name, new, now), cycle_steps=new)
    return _told("eval", _every(old, "step"), new, "step", edit)


def _batches_counted_last(script: Script) -> int | None:
    """Lightning's `val_check_interval` counts those of each epoch anew, unless epochs play no part."""
    run = script.whole
    counts_on = run.settings.get(Setting.TRAINER_CHECK_VAL_EVERY_N_EPOCH, 1) is None
    if run.ran_to_end and (counts_on or run.epochs == 1):
        return run.steps
    if counts_on:
        return _limit(script, "max_steps") if accumulation(run) == 1 else None
    return epoch_steps(run) if _ran_whole_epochs(script) else None


def _ends_with(script: Script, what: str) -> bool:
    return script.run.release_of("transformers") >= _FIRST_TO_END_WITH[what]


def _in_arguments(script: Script, what: str, times: int, updates: int | None) -> Made:
    """Hugging Face's TrainingArguments, which count updates."""

    def now(name: str) -> object:
        return script.run.settings.get(Family.ARGS + name)

    def every(kind: str, steps: int) -> Edit:
        old_name = kind == "eval" and is_given(script, "evaluation_strategy")
        strategy = "evaluation_strategy" if old_name else f"{kind}_strategy"
        edit = Edit() if now(f"{kind}_strategy") == "steps" else set_option(script, strategy, "steps")
        return edit + set_option(script, f"{kind}_steps", steps, now(f"{kind}_steps") if not edit.words else UNKNOWN)

    def ends_well(kind: str, old: int, new: int) -> bool:
        before = old if now(f"{kind}_strategy") == "steps" else 1  # The last epoch ends with the last step.
        return kind == "logging" or _ends_with(script, kind) or keeps_the_last(_total_updates(script), before, new)

    strategy, steps = now(f"{what}_strategy"), now(f"{what}_steps")
    # A number below 1 is a share of all the updates.
    old = int(steps) if strategy == "steps" and isinstance(steps, int | float) and steps >= 1 else updates
    if old is None or strategy not in ("steps", "epoch"):
        raise NoEdit
    steps_each = accumulation(script.run)
    longest = new = longer(script.whole, old, times, steps_each, lambda new: ends_well(what, old, new))
    edit = every(what, new)
    if what == "logging" and now("eval_strategy") == "steps" and not is_given(script, "eval_steps"):
        edit += every("eval", old)  # It would otherwise follow logging_steps.
    if what != "logging" and _keeps_the_best(script):
        # Then the two need one strategy, and each save must fall on an evaluation.
        saves = now("save_steps")
        if strategy == "epoch":
            other, interval = ("save", new) if what == "eval" else ("eval", old)
            if not ends_well(other, old, interval):
                raise NoEdit
            edit += every(other, interval)
        elif not isinstance(saves, int | float) or saves < 1:
            raise NoEdit
        elif what == "eval" and saves % new:
            longest = math.ceil(saves / new) * new
            if not ends_well("save", int(saves), longest) or not can_be_measured(script.whole, longest * steps_each):
                raise NoEdit
            edit += every("save", longest)
    edit = replace(edit, cycle_steps=longest * steps_each)
    return _told(what, _every(old, "step") if strategy == "steps" else "every epoch", new, "step", edit)


SCHEDULES: dict[str, Callable[[Script, Finding], Made]] = {
    "logging": _logging,
    "parameter-scan": _logging_of_each_tensor,
    "checkpointing": lambda script, finding: _recurring("save", script, finding),
    "frequent-validation": lambda script, finding: _recurring("eval", script, finding),
}
