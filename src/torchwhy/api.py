"""The functions behind both the commands and `import torchwhy`."""

import os

from . import readers, rules
from .launch import newest_recording
from .model import Run

Source = str | os.PathLike[str]


def load_all(source: Source | None = None) -> list[Run]:
    return [rules.diagnose(run) for run in readers.read(newest_recording() if source is None else os.fspath(source))]


def load(source: Source | None = None) -> Run:
    """Read and diagnose a recording; with no source, the newest one here. Bad input raises `TorchwhyError`."""
    return load_all(source)[0]
