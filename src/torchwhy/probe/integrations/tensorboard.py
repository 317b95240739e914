from __future__ import annotations

from functools import partial
from typing import Any

from ..log_to import Digest
from ..schema import Phase
from .library import Calls, Library, Tools

_MODULES = ("torch.utils.tensorboard.writer", "tensorboardX.writer")
_WRITES = (
    "add_scalar add_scalars add_histogram add_image add_images add_figure add_video add_audio add_text add_embedding "
    "flush"
)


def _write(writer: Any, digest: Digest, is_last: bool) -> None:
    for tag, value in digest["scalars"].items():
        writer.add_scalar(tag, value, digest["step"])
    for tag, text in digest["texts"].items():
        # TensorBoard reads text as Markdown, and this makes it a block of code.
        writer.add_text(tag, "".join(f"    {line}\n" for line in text.splitlines()), digest["step"])
    if is_last:
        writer.flush()


def _install(tools: Tools, module: Any) -> None:
    tracker, writers = tools.tracker, module.SummaryWriter
    if tracker.name == "tensorboard":
        with tools.patcher.feature("--log-to tensorboard"):
            # A writer calls this as it is made, and again if it is used after it was closed.
            tools.patcher.around(
                writers, "_get_file_writer", lambda args: tracker.follow(id(args[0]), partial(_write, args[0]))
            )
            tools.patcher.around(writers, "close", lambda args: tracker.before_closing(id(args[0])))


LIBRARY = Library(
    timed=tuple(Calls(module, "SummaryWriter", _WRITES, "TensorBoard", Phase.LOGGING) for module in _MODULES),
    hooks=dict.fromkeys(_MODULES, _install),
)
