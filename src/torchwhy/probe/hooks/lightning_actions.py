"""The phase of each action that Lightning announces to its profiler, from 1.5 on."""

from __future__ import annotations

import re
from typing import Mapping

_ACTION = re.compile(r"\[(\w+)\](.*)\.(\w+)", re.DOTALL)
_PHASES = [
    ("data", r"\w*(dataloader|val|test|predict)\w*_next|get_\w+_batch|fetch_next_\w+_batch"),
    ("transfer", r"(\w+_)?batch_to_device|on_(before|after)_batch_transfer"),
    ("forward", r"training_step(_end)?|model_forward"),
    ("backward", r"backward"),
    ("optimizer", r"optimizer_step\w*|(optimizer_)?zero_grad|configure_gradient_clipping|lr_scheduler_step"),
    ("checkpoint", r"save_checkpoint"),
    ("other", r"run_training_batch|training_step_and_backward"),
    ("callbacks", r"on_\w+|\w+_epoch_end"),
]
_INHERITS = re.compile(r"run_\w+|(validation|test|predict|evaluation)_step\w*|setup\w*|teardown|prepare_data")
_ALWAYS_BARE = re.compile(
    r"run_training_(epoch|batch)|run_\w+_evaluation|optimizer_step|save_checkpoint|setup_\w+_dataloader"
)
_ONCE = {"on_train_start": "startup", "on_train_end": "shutdown"}


def classify(name: str, callback_phases: Mapping[str, str], bare_hooks: bool) -> tuple[str | None, str | None] | None:
    """The action's phase and scope, each None where it is inherited; or None for a span of the user's own.

    `bare_hooks` is for versions before 1.7, which announce hooks without their owner's name.
    """
    match = _ACTION.fullmatch(name)
    kind, owner, hook = match.groups() if match else ("", "", name)
    if not kind and not bare_hooks and not _ALWAYS_BARE.fullmatch(name):
        return None
    if hook == "run_training_epoch":
        return "other", "step"
    if kind == "Callback":
        # The key can carry state that changes during the run, so the class alone is looked up.
        return callback_phases.get(owner.partition("{")[0], "callbacks"), _ONCE.get(hook)
    if kind == "Strategy" and hook.startswith("on_"):
        return None, None
    for phase, pattern in _PHASES:
        if re.fullmatch(pattern, hook):
            return phase, _ONCE.get(hook)
    return (None, None) if kind or _INHERITS.fullmatch(hook) else None
