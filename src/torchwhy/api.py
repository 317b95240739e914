"""The functions behind both the commands and `import torchwhy`."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from . import readers, rules
from .errors import TorchwhyError
from .launch import newest_recording
from .model import Comparison, Run
from .model.recent import Recent
from .readers.recording.reading import EarlierPart, LastPart

Source = str | os.PathLike[str]


def load_all(source: Source | None = None) -> list[Run]:
    return [rules.diagnose(run) for run in readers.read(newest_recording() if source is None else os.fspath(source))]


def load_last(source: Source | None, seconds: float) -> Run:
    """The last part of a recording, and how it differs from the rest."""
    place = newest_recording() if source is None else os.fspath(source)
    run = rules.diagnose(readers.read_part(place, LastPart(seconds)))
    if not run.steps_before:
        return replace(run, recent=Recent(0.0))
    return rules.with_change(run, rules.diagnose(readers.read_part(place, EarlierPart(seconds))))


def load(source: Source | None = None) -> Run:
    """Read and diagnose a recording or another profiler's report; with no source, the newest recording here.

    Of several reports in a file this gives the first, and `FILE#2` the second. Bad input raises `TorchwhyError`.
    """
    return rules.diagnose(readers.read(newest_recording() if source is None else os.fspath(source))[0])


def diff(base: Source | Run, new: Source | Run) -> Comparison:
    """Say why `new` is slower or faster than `base`. Each is a source, a loaded run, or what `record()` gave."""
    read_once = cache(readers.read_whole)  # Both may be in standard input, as `-#1` and `-#2`.
    return rules.compare(_as_run("BASE", base, read_once), _as_run("NEW", new, read_once))


def _as_run(label: str, given: Source | Run, read: Callable[[str], list[Run]]) -> Run:
    # A Recording may be one stretch of its folder, so its own result comes before its path.
    source: Source | Run = getattr(given, "result", given)
    if isinstance(source, Run):
        return source
    place = os.fspath(source)
    try:
        runs = readers.read(place, read)
    except TorchwhyError as error:
        raise TorchwhyError(f"{label}: {error}") from None
    # A fit is often followed by its test, and only the fit has steps.
    trained = [run for run in runs if run.steps] or runs
    if len(trained) > 1:
        raise TorchwhyError(f"{label}: {place} has {len(runs)} reports, so name one, as in '{trained[0].source}'.")
    return rules.diagnose(trained[0])
