"""The functions behind both the commands and `import torchwhy`."""

import os

from . import readers, rules
from .errors import TorchwhyError
from .launch import newest_recording
from .model import Comparison, Run

Source = str | os.PathLike[str]


def load_all(source: Source | None = None) -> list[Run]:
    return [rules.diagnose(run) for run in readers.read(newest_recording() if source is None else os.fspath(source))]


def load(source: Source | None = None) -> Run:
    """Read and diagnose a recording; with no source, the newest one here. Bad input raises `TorchwhyError`."""
    return load_all(source)[0]


def diff(base: Source | Run, new: Source | Run) -> Comparison:
    """Say why `new` is slower or faster than `base`. Each is a source, a loaded run, or what `record()` gave."""
    return rules.compare(_as_run("BASE", base), _as_run("NEW", new))


def _as_run(label: str, given: Source | Run) -> Run:
    # A Recording may be one stretch of its folder, so its own result comes before its path.
    run: Source | Run = getattr(given, "result", given)
    try:
        return run if isinstance(run, Run) else load(run)
    except TorchwhyError as error:
        raise TorchwhyError(f"{label}: {error}") from None
