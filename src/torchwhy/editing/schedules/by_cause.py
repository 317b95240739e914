"""The edit for each cause: in the script's own loop, or in its trainer's way."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from ...model import Finding
from ...model.fix import Advice, LessOften, SetOption
from ...probe.schema import Origin, Setting
from ..file import NoEdit
from ..guards import space_out
from ..script import Script
from ..spaced import SHOWS
from ..trainers import options_call
from . import hugging_face, lightning
from .common import TIMES_FEWER_LOGS, USUAL_LOG_INTERVAL, Made, every_words, stops_early, told

_STEERS = "It may change which model is kept as the best, when training stops early, or when the learning rate falls."


class _Trainer(Protocol):
    def log_less(self, script: Script, fix: SetOption, /) -> Made: ...

    def do_less(self, script: Script, what: str, fix: SetOption, /) -> Made:
        """Save or validate."""

    def ranks_models(self, script: Script, /) -> bool:
        """Whether it picks a best one by the validations."""


_TRAINERS: dict[str, _Trainer] = {"lightning": lightning, "transformers": hugging_face}


def _trainer(script: Script) -> _Trainer:
    if script.framework.name not in _TRAINERS:
        raise NoEdit
    return _TRAINERS[script.framework.name]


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
    least = USUAL_LOG_INTERVAL if what == "logging" else 1
    old, new, unit, edit = space_out(script, finding.location, what, times, least, steps_apart)
    return told(what, every_words(old, unit), new, unit, edit)


def _logging(script: Script, finding: Finding) -> Made:
    if isinstance(finding.remedy, Advice):
        raise NoEdit
    if _is_the_scripts(script, finding):
        return _in_the_loop(script, finding, "logging", TIMES_FEWER_LOGS, None)
    if not isinstance(finding.remedy, SetOption):
        raise NoEdit
    return _trainer(script).log_less(script, finding.remedy)


def _logging_of_each_tensor(script: Script, finding: Finding) -> Made:
    """A pass over the parameters may also be what the training relies on, as clipping is."""
    if not script.calls_at(finding.location, *SHOWS):
        raise NoEdit
    return _in_the_loop(script, finding, "logging", TIMES_FEWER_LOGS, None)


def _recurring(what: str, script: Script, finding: Finding) -> Made:
    fix = finding.remedy
    if not isinstance(fix, SetOption) or not isinstance(schedule := fix.value, LessOften):
        raise NoEdit
    if _is_the_scripts(script, finding):
        return _in_the_loop(script, finding, what, schedule.times, schedule.steps_apart)
    trainer = _trainer(script)
    option, edit = trainer.do_less(script, what, fix)
    on_plateau = what == "eval" and bool(script.calls("ReduceLROnPlateau"))
    steers = on_plateau or stops_early(script) or trainer.ranks_models(script)
    return option, replace(edit, caveat=_STEERS if steers else "")


SCHEDULES: dict[str, Callable[[Script, Finding], Made]] = {
    "logging": _logging,
    "parameter-scan": _logging_of_each_tensor,
    "checkpointing": lambda script, finding: _recurring("save", script, finding),
    "frequent-validation": lambda script, finding: _recurring("eval", script, finding),
}
