from __future__ import annotations

from functools import partial
from typing import Any

from ..log_to import Digest
from ..schema import Phase
from .library import Calls, Library, Tools


def _write(run: Any, digest: Digest, is_last: bool) -> None:
    # Uncommitted, they join the script's next row. At the end there is none, and they would make a step of their own.
    if not is_last:
        run.log(digest["scalars"], commit=False)
    run.summary.update({**digest["scalars"], **digest["texts"]})


def _install(tools: Tools, wandb: Any) -> None:
    tracker = tools.tracker

    def follow(_token: object, run: Any, _error: object) -> None:
        if run is not None:
            tracker.follow(id(run), partial(_write, run))

    if tracker.name == "wandb":
        with tools.patcher.feature("--log-to wandb"):
            follow(None, wandb.run, None)  # The script may have begun it before it imported torch.
            tools.patcher.around(wandb, "init", lambda _args: True, follow)
            tools.patcher.around(wandb.sdk.wandb_run.Run, "_finish", lambda args: tracker.before_closing(id(args[0])))


LIBRARY = Library(
    timed=(Calls("wandb.sdk.wandb_run", "Run", "log", "wandb", Phase.LOGGING),), hooks={"wandb": _install}
)
