"""What each of Lightning's actions is: its place in the loop, its phase, and how often it recurs."""

import re
from functools import lru_cache
from typing import NamedTuple

from ..probe.schema import Phase, Scope

_OWNED = re.compile(r"\[(\w+)\](.*)\.(\w+)")
_NAMED_LOOP = re.compile(r"(?:^|_)(val|sanity|None|test|predict)")
# The role and phase of the loops' own actions. Those with no phase have that of the evaluation that they are in.
_LOOPS = [
    (r"run_training_epoch", "epoch", "other"),
    (r"run_training_batch", "batch", "other"),
    (r"get_train_batch|train_dataloader_next", "fetch", "data"),
    (r"fetch_next_train_batch", "inner fetch", "data"),
    (r"(training_)?batch_to_device", "to device", "transfer"),
    (r"transfer_batch_to_device|on_after_batch_transfer", "inner to device", "transfer"),
    (r"on_before_batch_transfer", "before to device", "transfer"),
    (r"optimizer_step(_(and|with|without)_closure_\d+)?|closure_\{.*", "optimizer", "optimizer"),
    (r"closure(_\d+)?", "outer closure", "other"),
    (r"training_step_and_backward", "closure", "other"),
    (r"model_forward", "outer forward", "forward"),
    (r"training_step", "forward", "forward"),
    (r"training_step_end", "forward end", "forward"),
    (r"(model_)?backward", "backward", "backward"),
    (r"(optimizer_)?zero_grad", "zero grad", "optimizer"),
    (r"configure_gradient_clipping", "before update", "optimizer"),
    (r"lr_scheduler_step", "in epoch", "optimizer"),
    # On Python 3.11, old versions print the name of an enum in place of its value.
    (r"run_(validate|test|predict|RunningStage\.\w+)_evaluation", "stage", ""),
    (r"evaluation_step_and_end", "outer evaluation", ""),
    (r"(validation|test|predict)_step(_end)?", "evaluation", ""),
    (r"get_(validate|sanity_check|test|predict)_batch", "evaluation fetch", ""),
    (r"(val|test|None|predict)_(dataloader_idx_\d+_)?next", "evaluation fetch", ""),
    (r"fetch_next_\w+_batch", "inner evaluation fetch", ""),
    (r"(evaluation|predict)_batch_to_device", "evaluation to device", ""),
]
# The role and scope of hooks, and the phase of those that are not a callback's.
_HOOKS = [
    (r"on_(before|after)_backward", "backward hook", "step", "callbacks"),
    (r"on_before_zero_grad", "zero grad hook", "step", "callbacks"),
    (r"on_before_optimizer_step", "before update", "step", "callbacks"),
    (r"on_(train_)?batch_start", "batch start", "step", "callbacks"),
    (r"on_(train_)?batch_end", "in epoch", "step", "callbacks"),
    (r"on_(train_)?epoch_(start|end)|training_epoch_end", "epoch hook", "epoch", "callbacks"),
    (r"(on_)?(save_checkpoint|state_dict)", "anywhere", "epoch", "checkpoint"),
    (r"cache_result", "anywhere", "step", "other"),
    (r"on_sanity_check_\w+", "outside", "startup", "startup"),
    (r"on_predict_batch_(start|end)", "prediction hook", "evaluation", ""),
    (r"on_(validation|test|predict)_\w+|(validation|test)_epoch_end", "evaluation hook", "evaluation", ""),
    (r"on_(train|fit)_end|teardown|on_exception", "outside", "shutdown", "shutdown"),
    (
        r"on_(train|fit|init|pretrain_routine)_(start|end)|on_before_accelerator_backend_setup|prepare_data|setup"
        r"|configure_\w+|on_configure_\w+|(setup_)?(train|val|test|predict)_dataloader|on_\w+_dataloader",
        "outside", "startup", "startup",
    ),
]  # fmt: skip

# In a fit all of these count as validation. In a report on one evaluation they have the phases that training's have.
_OWN_PHASES = {
    "stage": "other",
    "evaluation fetch": "data",
    "inner evaluation fetch": "data",
    "evaluation to device": "transfer",
    "evaluation hook": "callbacks",
    "prediction hook": "callbacks",
}
STAGE_PHASES = {"VALIDATE": "validation", "TEST": "test", "PREDICT": "predict"}
_TRAINING = ("epoch", "batch", "fetch", "outer forward", "forward", "backward", "optimizer")


class Role(NamedTuple):
    name: str
    phase: str
    scope: str


def hook_of(action: str) -> str:
    return owned[3] if (owned := _OWNED.fullmatch(action)) else action


@lru_cache(maxsize=4096)
def role_of(action: str, evaluation: str = "validation") -> Role | None:
    """None for an action of the user's own. `evaluation` is the phase of a row that does not name its loop."""
    owned = _OWNED.fullmatch(action)
    kind, owner, hook = owned.groups() if owned else ("", "", action)
    if named := _NAMED_LOOP.search(hook):
        evaluation = named[1] if named[1] in ("test", "predict") else "validation"
    for pattern, role, phase in _LOOPS:
        if re.fullmatch(pattern, hook):
            return Role(role, phase, "step") if phase else Role(role, evaluation, "evaluation")
    for pattern, role, scope, phase in _HOOKS:
        if re.fullmatch(pattern, hook):
            if scope in (Scope.STARTUP, Scope.SHUTDOWN) and _callback_phase(owner) != "checkpoint":
                return Role(role, phase, scope)
            # To 1.5 one row holds a hook of every callback, and checkpoints are saved in this one.
            shared = kind == "Callback" or action == "on_validation_end"
            return Role(role, _callback_phase(owner) if shared else phase or evaluation, scope)
    return Role("anywhere", "other", "step") if kind in ("Callback", "LightningModule", "Strategy") else None


def role_in(stage: str, action: str) -> Role | None:
    if stage not in STAGE_PHASES:
        return role_of(action)
    role = role_of(action, STAGE_PHASES[stage])
    if role is None or role.scope in (Scope.STARTUP, Scope.SHUTDOWN):
        return role
    if role.phase in STAGE_PHASES.values():
        return role._replace(phase=_OWN_PHASES.get(role.name, role.phase))
    # No checkpoint is saved outside a fit.
    return Role(role.name, "callbacks" if role.phase == Phase.CHECKPOINT else role.phase, "evaluation")


def stage_of(action: str) -> str | None:
    """The stage whose loop this is a part of, where its name says so. A fit has VALIDATE's actions too."""
    role = role_of(action, "")
    if role and role.name in _TRAINING:
        return "FIT"
    if role is None or role.name not in ("evaluation", "evaluation fetch", "inner evaluation fetch"):
        return None
    return next((stage for stage, phase in STAGE_PHASES.items() if phase == role.phase), None)


def _callback_phase(owner: str) -> str:
    class_name = owner.partition("{")[0]
    if "Checkpoint" in class_name:
        return "checkpoint"
    return "logging" if re.search(r"Progress|Logger|Monitor", class_name) else "callbacks"
