"""Hooks on Fabric and Accelerate. The loop is the script's own, so its steps are inferred as in any plain loop."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, Iterator

from .patching import Patcher
from .saves import time_save

if TYPE_CHECKING:
    from ..session import Session


def install_fabric(session: Session, patcher: Patcher, module: Any) -> None:
    fabric = module.Fabric
    _note_framework(session, patcher, fabric, "fabric")
    _keep_loader_origin(session, patcher, fabric, "_setup_dataloader")
    time_save(session, patcher, fabric, "save", "Fabric.save")
    patcher.time(session, fabric, "call", "Fabric.call", "callbacks")
    patcher.time(session, fabric, "clip_gradients", "Fabric.clip_gradients", "optimizer")
    wrappers = sys.modules[f"{module.__package__}.wrappers"]
    patcher.time(session, wrappers, "move_data_to_device", "move_data_to_device", "transfer")


def install_accelerate(session: Session, patcher: Patcher, module: Any) -> None:
    accelerator = module.Accelerator
    _note_framework(session, patcher, accelerator, "accelerate")
    _keep_loader_origin(session, patcher, accelerator, "prepare_data_loader")
    for name in ("save_state", "save_model"):
        time_save(session, patcher, accelerator, name, f"Accelerator.{name}")
    loaders = sys.modules["accelerate.data_loader"]
    patcher.time(session, loaders, "send_to_device", "send_to_device", "transfer")
    for name in ("DataLoaderShard", "DataLoaderDispatcher"):
        _follow_loader(session, patcher, getattr(loaders, name))


def _note_framework(session: Session, patcher: Patcher, owner: Any, framework: str) -> None:
    def note(_args: object) -> None:
        # Inside a Trainer, which may be built on this, the framework is the Trainer.
        if session.recorder.timeline.current.in_script:
            session.recorder.note("work", {"framework": framework})

    # The recording may begin after the set-up, and a script may call `loss.backward()` itself.
    patcher.around(owner, "backward", lambda args: note(args) if session.claim() else None)
    for name in ("setup", "prepare"):
        patcher.around(owner, name, lambda args: note(args) if session.recorder.thread else None)


def _keep_loader_origin(session: Session, patcher: Patcher, owner: Any, name: str) -> None:
    """The method may build a new loader. The line to change is still the one that made the first."""

    def begin(args: tuple[Any, ...]) -> bool:
        session.torch.loaders.remake(args[1])
        return True

    patcher.around(owner, name, begin, lambda *_: session.torch.loaders.remake(None))


def _follow_loader(session: Session, patcher: Patcher, kind: Any) -> None:
    """Accelerate reads a batch ahead, so the steps follow the batches that it gives out, and not those it fetches."""
    original = kind.__iter__

    @functools.wraps(original)
    def __iter__(loader: Any) -> Iterator[Any]:
        loaders, batches = session.torch.loaders, original(loader)
        fetch = patcher.wrap("its hook on Accelerate's loader", next, loaders.begin_handing_on, loaders.end_handing_on)
        while True:
            try:
                yield fetch(batches)
            except StopIteration:
                return
            except BaseException as error:
                if sys.version_info >= (3, 11) and error.__traceback__:
                    error.__traceback__ = error.__traceback__.tb_next  # Hide this frame.
                raise

    patcher.replace(kind, "__iter__", __iter__)
