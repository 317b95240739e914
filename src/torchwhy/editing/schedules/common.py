"""What the edits of every trainer's schedule need: their words, and how long the run is."""

import math
from contextlib import suppress

from ...model.fix import Option
from ...model.units import counted
from ...probe.schema import Setting
from ..edit import Edit
from ..file import NoEdit
from ..intervals import accumulation, epoch_steps
from ..script import Script
from ..trainers import is_given, options_call
from ..values import entry, source_of

TIMES_FEWER_LOGS = 10
USUAL_LOG_INTERVAL = 50
_VERBS = {"logging": "log", "save": "save", "eval": "validate"}
_CHANGES = {"logging": "log_every_n_steps", "save": "checkpoint_every_n_steps", "eval": "val_check_interval"}
_STOPPERS = ("EarlyStopping", "EarlyStoppingCallback")
Made = tuple[Option, Edit]


def every_words(count: float, unit: str) -> str:
    return f"every {unit if count == 1 else counted(round(count), unit)}"


def told(what: str, old: str, new: int, unit: str, edit: Edit) -> Made:
    how = f": {', and '.join(edit.words)}" if edit.words else ""
    name = _CHANGES[what] if unit == "step" else {"eval": "check_val"}.get(what, what) + "_every_n_epoch"
    return Option(name, new), edit.saying(f"{_VERBS[what]} {every_words(new, unit)}, not {old}{how}")


def stops_early(script: Script) -> bool:
    recorded = script.run.settings.get(Setting.TRAINER_CALLBACKS) or ()
    return any(name in recorded for name in _STOPPERS) or bool(script.calls(*_STOPPERS))


def limit(script: Script, name: str) -> int | None:
    """The trainer's option that ends the training, if no other may end it first."""
    with suppress(NoEdit):
        site = options_call(script)
        others = {"max_steps", "max_epochs", "max_time"} - {name}
        if (given := entry(script, site, name)) and not any(entry(script, site, one) for one in others):
            value = source_of(script, *given, scope=given[0].module).now  # It is only read.
            return value if isinstance(value, int) and value > 0 else None
    return None


def ran_whole_epochs(script: Script) -> bool:
    run = script.whole
    is_even = run.epochs > 0 and (run.steps or 0) % run.epochs == 0
    return run.ran_to_end and is_even and not is_given(script, "max_steps")


def total_updates(script: Script) -> int | None:
    run = script.whole
    if ran_whole_epochs(script):  # An epoch's last update may have fewer batches.
        return run.epochs * math.ceil(epoch_steps(run) / accumulation(run))
    return run.steps if run.ran_to_end and accumulation(run) == 1 else limit(script, "max_steps")
