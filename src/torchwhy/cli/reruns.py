"""What `race` and `prove` say and check before they run anything."""

import os
from pathlib import Path

from ..errors import TorchwhyError
from ..launch.folder import HOME
from .output import complain, show


def notice(plan: str) -> None:
    from ..experiment.guard import UNGUARDED
    from ..report import layout

    guard = (
        "After each rerun your files are put back as they were, so do not run the same job meanwhile. "
        f"Experiment trackers are kept offline. Not guarded: {UNGUARDED}."
    )
    show(layout.page([*layout.paragraph(plan), "", *layout.paragraph(guard)]) + "\n", err=True)


def check_writable(file: Path | None) -> None:
    """Found now, and not once the verdict is there to be lost."""
    if file is not None and (file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK)):
        raise TorchwhyError(f"Cannot write to {file}.")


def warn_of_leftovers() -> None:
    """They are never put back unasked: the files may have been trained further since."""
    from ..launch.restore import VAULT, how_to_put_back

    for vault in HOME.glob(f"*/{VAULT}"):
        complain(f"Another race or proof is running, or was killed in mid-rerun. {how_to_put_back(vault)}")
