"""Time the progress bars, loggers and writers that plain loops call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .patching import Patcher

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
    "lightning.fabric.fabric": ("Fabric", "save", "Fabric.save", "checkpoint"),
    "lightning_fabric.fabric": ("Fabric", "save", "Fabric.save", "checkpoint"),
    "safetensors.torch": (None, "save_file", "safetensors.save_file", "checkpoint"),
}


def install(session: Session, patcher: Patcher, module: Any) -> None:
    class_name, functions, label, phase = MODULES[module.__name__]
    owner = getattr(module, class_name) if class_name else module
    for function in functions.split():
        patcher.time(session, owner, function, label, phase)
