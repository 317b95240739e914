"""Hook the libraries around a loop: other trainers, progress bars, loggers and writers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

from . import hugging_face, loop_helpers
from .patching import Patcher
from .saves import time_save

if TYPE_CHECKING:
    from ..session import Session

_TENSORBOARD = (
    "add_scalar add_scalars add_histogram add_image add_images add_figure add_video add_audio add_text add_embedding "
    "flush"
)
# Module: the class in it, if any; its functions; the span's name and phase.
MODULES = {
    "tqdm.std": ("tqdm", "refresh set_postfix", "tqdm", "logging"),
    "torch.utils.tensorboard.writer": ("SummaryWriter", _TENSORBOARD, "TensorBoard", "logging"),
    "tensorboardX.writer": ("SummaryWriter", _TENSORBOARD, "TensorBoard", "logging"),
    "wandb.sdk.wandb_run": ("Run", "log", "wandb", "logging"),
    "mlflow.tracking.fluent": (None, "log_metric log_metrics", "MLflow", "logging"),
    "safetensors.torch": (None, "save_file", "safetensors.save_file", "checkpoint"),
    "lightning.fabric.fabric": ("Fabric", "log_dict", "Fabric.log", "logging"),
    "lightning_fabric.fabric": ("Fabric", "log_dict", "Fabric.log", "logging"),
    "accelerate.accelerator": ("Accelerator", "log", "Accelerator.log", "logging"),
    "transformers.modeling_utils": ("PreTrainedModel", "save_pretrained", "save_pretrained", "checkpoint"),
    "transformers.trainer": ("Trainer", "save_model", "Trainer.save_checkpoint", "checkpoint"),
    "transformers.training_args": (None, "", "", ""),
}
# The modules that need more than a timer.
_FURTHER_HOOKS: dict[str, Callable[[Session, Patcher, Any], object]] = {
    "lightning.fabric.fabric": loop_helpers.install_fabric,
    "lightning_fabric.fabric": loop_helpers.install_fabric,
    "accelerate.accelerator": loop_helpers.install_accelerate,
    "transformers.trainer": hugging_face.TrainerHooks,
    "transformers.training_args": hugging_face.install_arguments,
}


def install(session: Session, patcher: Patcher, module: Any) -> None:
    class_name, functions, label, phase = MODULES[module.__name__]
    owner = getattr(module, class_name) if class_name else module
    for function in functions.split():
        if class_name and phase == "checkpoint":
            time_save(session, patcher, owner, function, label)
        else:
            patcher.time(session, owner, function, label, phase)
    if module.__name__ in _FURTHER_HOOKS:
        _FURTHER_HOOKS[module.__name__](session, patcher, module)
