"""Logging, saving and validating less often, by the options of Lightning's Trainer and ModelCheckpoint."""

from dataclasses import replace

from ...model.fix import LessOften, SetOption
from ...probe.schema import Family, Setting
from ..file import NoEdit, keyword, literal, the
from ..intervals import accumulation, epoch_steps, keeps_the_last, longer
from ..script import INSTANTIATE, Script
from ..trainers import set_option
from ..values import entry, set_argument, source_of
from .common import Made, every_words, limit, ran_whole_epochs, stops_early, told, total_updates


def log_less(script: Script, fix: SetOption) -> Made:
    now, steps_each = script.run.settings.get(Setting.TRAINER_LOG_EVERY_N_STEPS), accumulation(script.run)
    if not isinstance(now, int) or now < 1:
        raise NoEdit
    new = longer(script.whole, now, fix.value // now, steps_each)
    edit = replace(set_option(script, "log_every_n_steps", new, now), cycle_steps=new * steps_each)
    return told("logging", every_words(now, "step"), new, "step", edit)


def do_less(script: Script, what: str, fix: SetOption) -> Made:
    return _save_less(script, fix.value) if what == "save" else _validate_less(script, fix.value, the(fix.trials).name)


def ranks_models(script: Script) -> bool:
    """Or may, where the options are out of sight."""
    savers = script.calls("ModelCheckpoint", str(script.run.settings.get(Setting.CHECKPOINT_CALLBACK)))
    try:
        monitors = [entry(script, site, "monitor") for site in savers]
    except NoEdit:
        return True
    return any(one and literal(one[1]) is not None for one in monitors) or bool(script.calls(INSTANTIATE))


def _total_epochs(script: Script) -> int | None:
    return script.whole.epochs if ran_whole_epochs(script) else limit(script, "max_epochs")


def _save_less(script: Script, schedule: LessOften) -> Made:
    sites = script.calls(str(script.run.settings.get(Setting.CHECKPOINT_CALLBACK)))
    name, unit = ("every_n_train_steps", "step") if schedule.follows == "step" else ("every_n_epochs", "epoch")
    site = the([one for one in sites if keyword(one.call, name)] or sites)
    given = keyword(site.call, name)
    if schedule.follows == "validation" or keyword(site.call, "train_time_interval") or (unit == "step" and not given):
        raise NoEdit
    now = script.run.settings.get(Family.CHECKPOINT + name) or (source_of(script, site.file, given).now if given else 1)
    if not isinstance(now, int) or now < 1 or stops_early(script):  # Then the last save may be any.
        raise NoEdit
    if unit == "step":
        total, steps_each = total_updates(script), accumulation(script.run)
    else:
        total, steps_each = _total_epochs(script), epoch_steps(script.whole)
    new = longer(script.whole, now, schedule.times, steps_each, lambda new: keeps_the_last(total, now, new))
    edit = replace(set_argument(script, site, name, new, now), cycle_steps=new * steps_each)
    return told("save", every_words(now, unit), new, unit, edit)


def _validate_less(script: Script, schedule: LessOften, name: str) -> Made:
    run = script.run
    now, epoch = run.settings.get(Family.TRAINER + name), epoch_steps(script.whole)
    if name == "check_val_every_n_epoch":
        # Saves then follow validations, and so would need both intervals to end together.
        if not isinstance(now, int) or run.settings.get(Setting.CHECKPOINT_EVERY_N_EPOCHS, 0) > 1:
            raise NoEdit
        total = _total_epochs(script)
        new = longer(script.whole, now, schedule.times, epoch, lambda new: keeps_the_last(total, now, new))
        edit = replace(set_option(script, name, new, now), cycle_steps=new * epoch)
        return told("eval", every_words(now, "epoch"), new, "epoch", edit)
    old = int(now * epoch) if isinstance(now, float) and ran_whole_epochs(script) else now
    if not isinstance(old, int) or old < 1:
        raise NoEdit
    last = _batches_counted_last(script)
    new = longer(script.whole, old, schedule.times, 1, lambda new: keeps_the_last(last, old, new))
    edit = replace(set_option(script, name, new, now), cycle_steps=new)
    return told("eval", every_words(old, "step"), new, "step", edit)


def _batches_counted_last(script: Script) -> int | None:
    """Lightning's `val_check_interval` counts those of each epoch anew, unless epochs play no part."""
    run = script.whole
    counts_on = run.settings.get(Setting.TRAINER_CHECK_VAL_EVERY_N_EPOCH, 1) is None
    if run.ran_to_end and (counts_on or run.epochs == 1):
        return run.steps
    if counts_on:
        return limit(script, "max_steps") if accumulation(run) == 1 else None
    return epoch_steps(run) if ran_whole_epochs(script) else None
