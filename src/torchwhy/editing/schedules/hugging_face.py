"""Logging, saving and evaluating less often, by Hugging Face's TrainingArguments, which count updates."""

import math
from dataclasses import replace

from ...model.fix import SetOption
from ...probe.schema import Family, Setting
from ..edit import Edit
from ..file import UNKNOWN, NoEdit, keyword, literal
from ..intervals import accumulation, can_be_measured, keeps_the_last, longer
from ..script import Script
from ..trainers import is_given, options_call, set_option
from .common import TIMES_FEWER_LOGS, USUAL_LOG_INTERVAL, Made, every_words, told, total_updates

# From these releases on, the Trainer is known to do it after the last step, whatever the interval.
_FIRST_TO_END_WITH = {"save": (4, 44), "eval": (5, 27)}


def log_less(script: Script, _fix: SetOption) -> Made:
    now = script.run.settings.get(Setting.ARGS_LOGGING_STEPS)
    return _in_arguments(script, "logging", USUAL_LOG_INTERVAL if now == 1 else TIMES_FEWER_LOGS, None)


def do_less(script: Script, what: str, fix: SetOption) -> Made:
    updates = max(1, round(fix.value.steps_apart / accumulation(script.run)))
    return _in_arguments(script, what, fix.value.times, updates)


def ranks_models(script: Script) -> bool:
    return is_given(script, "metric_for_best_model") or _keeps_the_best(script)


def _keeps_the_best(script: Script) -> bool:
    """Or may, where the options are out of sight."""
    name = "load_best_model_at_end"
    if (recorded := script.run.settings.get(Family.ARGS + name)) is not None:
        return bool(recorded)
    return is_given(script, name) and literal(keyword(options_call(script).call, name)) is not False


def _ends_with(script: Script, what: str) -> bool:
    return script.run.release_of("transformers") >= _FIRST_TO_END_WITH[what]


def _in_arguments(script: Script, what: str, times: int, updates: int | None) -> Made:

    def now(name: str) -> object:
        return script.run.settings.get(Family.ARGS + name)

    def every(kind: str, steps: int) -> Edit:
        old_name = kind == "eval" and is_given(script, "evaluation_strategy")
        strategy = "evaluation_strategy" if old_name else f"{kind}_strategy"
        edit = Edit() if now(f"{kind}_strategy") == "steps" else set_option(script, strategy, "steps")
        return edit + set_option(script, f"{kind}_steps", steps, now(f"{kind}_steps") if not edit.words else UNKNOWN)

    def ends_well(kind: str, old: int, new: int) -> bool:
        before = old if now(f"{kind}_strategy") == "steps" else 1  # The last epoch ends with the last step.
        return kind == "logging" or _ends_with(script, kind) or keeps_the_last(total_updates(script), before, new)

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
    return told(what, every_words(old, "step") if strategy == "steps" else "every epoch", new, "step", edit)
