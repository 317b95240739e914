"""Turn a source into runs, with no analysis."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..errors import TorchwhyError
from ..model import Run
from ..model.units import counted
from ..probe import records
from .detect import read_reports
from .limits import Refused
from .masked import masked
from .recording.folder import read_recording
from .recording.reading import Reading

STANDARD_INPUT = "-"


def read_whole(place: str) -> list[Run]:
    return [masked(run) for run in _read_unmasked(place)]


def read(source: str | Path, read_place: Callable[[str], list[Run]] = read_whole) -> list[Run]:
    """The reports in a recording, a file or standard input; with `#N` at the end, that one alone."""
    numbered = re.fullmatch(r"(.+)#([0-9]{1,9})", str(source), re.DOTALL)
    if not numbered or os.path.exists(source):
        return read_place(str(source))
    place, number = numbered[1], int(numbered[2])
    runs = read_place(place)
    if not 1 <= number <= len(runs):
        raise TorchwhyError(f"There is no report #{number}: {_label(place)} has {counted(len(runs), 'report')}.")
    return [runs[number - 1]]


def read_part(place: str | Path, reading: Reading) -> Run:
    """Of a recording, since no other source says when its time was spent."""
    path = Path(place)
    if not path.exists():
        raise TorchwhyError(f"{place} does not exist.")
    if not path.is_dir():
        raise TorchwhyError(f"{place} is not a recording's folder, and only a recording can be read in part.")
    return masked(read_recording(path, reading=reading))


def _read_unmasked(place: str) -> list[Run]:
    path, label = Path(place), _label(place)
    try:
        if place == STANDARD_INPUT:
            runs = read_reports(sys.stdin.buffer)
        elif not path.exists():
            raise TorchwhyError(f"{place} does not exist.")
        elif path.is_dir():
            return [read_recording(path)]
        elif path.name == records.MANIFEST or path.match(records.PROCESS_FILES):
            return [read_recording(path.parent, with_attempts=False)]
        else:
            with path.open("rb") as file:
                runs = read_reports(file)
    except Refused as reason:
        raise TorchwhyError(f"{label} {reason}.") from None
    except OSError as error:
        raise TorchwhyError(f"Cannot read {label}: {error.strerror or error}.") from None
    name = Path(label).name
    if len(runs) == 1:
        return [replace(runs[0], name=name, source=place)]
    return [replace(run, name=f"{name}#{number}", source=f"{place}#{number}") for number, run in enumerate(runs, 1)]


def _label(place: str) -> str:
    return "standard input" if place == STANDARD_INPUT else place
