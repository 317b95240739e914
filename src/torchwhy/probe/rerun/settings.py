"""How each setting is applied. experiment/settings.py describes the same ones."""

from __future__ import annotations

import gc
import os
import sys
from functools import partial
from typing import Any

from .. import integrations
from ..hooks.collector import is_frozen
from ..subnormals import are_flushed
from .changes import FIRST_STEP, LIGHTNING, TRAINER, Applier, Change, Held

_BAR_HOOKS = "on_train_batch_start on_train_batch_end on_validation_batch_start on_validation_batch_end"
_NEED_WORKERS = ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout")
_LOGGERS = {calls.module: calls for calls in integrations.logger_calls()}


def _hold(getter: str, setter: str) -> Applier:
    """For a state that a module has a function to read, and one to set."""
    return lambda change, module: change.hold_setter(module, setter, getattr(module, getter))


def _hold_cudnn(change: Change, torch: Any, name: str = "benchmark") -> None:
    flag = vars(type(torch.backends.cudnn))[name]
    change.hold_setter(flag, "setter", flag.getter)


def _hold_determinism(change: Change, torch: Any) -> None:
    change.hold_setter(torch, "use_deterministic_algorithms", torch.are_deterministic_algorithms_enabled)
    _hold_cudnn(change, torch, "deterministic")


def _hold_flushing(change: Change, torch: Any) -> None:
    change.hold_setter(torch, "set_flush_denormal", are_flushed)


def _freeze(change: Change, _step: int) -> None:
    frozen = [is_frozen()]  # Asked once: each step reads the state, and counting the objects would slow it.

    def write(on: bool) -> None:
        frozen[0] = on
        (gc.freeze if on else gc.unfreeze)()

    change.hold(Held(True, lambda: frozen[0], write))


def _hold_validation(change: Change, _step: int) -> None:
    """Only once set-up is done, since importing Pyro sets it."""
    kind = sys.modules["torch.distributions"].Distribution
    change.hold(Held(change.value, lambda: kind._validate_args, kind.set_default_validate_args))


def _hold_threshold(change: Change, gc: Any) -> None:
    change.hold_setter(gc, "set_threshold", lambda: gc.get_threshold()[0])


def _skip_empty_cache(change: Change, torch: Any) -> None:
    change.skip(torch.cuda.memory, "empty_cache")
    torch.cuda.empty_cache = torch.cuda.memory.empty_cache


def _log_less(change: Change, module: Any) -> None:
    def is_early(*_: object) -> bool:
        return not change.trainer_seen and (change.step or 0) % change.value != 0

    calls = _LOGGERS[module.__name__]
    change.skip(getattr(module, calls.owner) if calls.owner else module, calls.names, is_early)


def _hold_attribute(change: Change, trainer: Any) -> None:
    change.hold(Held(change.value, partial(getattr, trainer, change.name), partial(setattr, trainer, change.name)))


def _save_less(change: Change, module: Any, function: str) -> None:
    def is_early(_saved: object = None, target: Any = None, *_: object) -> bool:
        # Saving to a buffer is no checkpoint: tensors are pickled that way.
        to_path = isinstance(target, (str, os.PathLike))
        early = (to_path or hasattr(target, "name")) and not change.trainer_seen and change.is_early()
        if early and to_path:
            open(target, "wb").close()  # The script may go on to rename it, or remove it later.
        return early

    change.skip(module, function, is_early)


def _save_less_with_torch(change: Change, torch: Any) -> None:
    _save_less(change, torch.serialization, "save")
    torch.save = torch.serialization.save


def _drop_callback(change: Change, trainer: Any) -> None:
    kept = [callback for callback in trainer.callbacks if type(callback).__name__ != change.value]
    change.hold(Held(kept, partial(getattr, trainer, "callbacks"), partial(setattr, trainer, "callbacks")))


def _pass_to_trainer(change: Change, lightning: Any) -> None:
    change.pass_argument(lightning.Trainer)


def _pass_to_loader(change: Change, torch: Any) -> None:
    def allowed(arguments: dict[str, Any]) -> dict[str, Any]:
        has_workers = arguments.get("num_workers")
        return {name: value for name, value in arguments.items() if has_workers or name not in _NEED_WORKERS}

    change.pass_argument(torch.utils.data.DataLoader, allowed)


# For each setting, the modules or other things that it acts on, and the function to call as each appears.
APPLIERS: dict[str, dict[str, Applier]] = {
    "anomaly_detection": {"torch": _hold("is_anomaly_enabled", "set_anomaly_enabled")},
    "cudnn_benchmark": {"torch": _hold_cudnn},
    "deterministic": {"torch": _hold_determinism},
    "matmul_precision": {"torch": _hold("get_float32_matmul_precision", "set_float32_matmul_precision")},
    "threads": {"torch": _hold("get_num_threads", "set_num_threads")},
    "flush_denormal": {"torch": _hold_flushing},
    "validate_args": {FIRST_STEP: _hold_validation},
    "gc_collect": {"gc": lambda change, gc: change.skip(gc, "collect", result=0)},
    "gc_freeze": {FIRST_STEP: _freeze},
    "gc_threshold": {"gc": _hold_threshold},
    "empty_cache": {"torch": _skip_empty_cache},
    "progress_bar": {
        "tqdm.std": lambda change, std: change.skip(std.tqdm, "refresh set_postfix"),
        "rich.live": lambda change, live: change.skip(live.Live, "refresh"),
        TRAINER: lambda change, trainer: change.skip(trainer.progress_bar_callback, _BAR_HOOKS),
    },
    "log_every_n_steps": {**dict.fromkeys(_LOGGERS, _log_less), TRAINER: _hold_attribute},
    "checkpoint_every_n_steps": {
        "torch": _save_less_with_torch,
        "safetensors.torch": partial(_save_less, function="save_file"),
        LIGHTNING: lambda change, lightning: change.skip(lightning.Trainer, "save_checkpoint", change.is_early),
    },
    "val_check_interval": {LIGHTNING: _pass_to_trainer},
    "check_val_every_n_epoch": {LIGHTNING: _pass_to_trainer},
    "limit_val_batches": {LIGHTNING: _pass_to_trainer},
    "drop_callback": {TRAINER: _drop_callback},
    "num_workers": {"torch": _pass_to_loader},
    "persistent_workers": {"torch": _pass_to_loader},
    "prefetch_factor": {"torch": _pass_to_loader},
    "pin_memory": {"torch": _pass_to_loader},
}
