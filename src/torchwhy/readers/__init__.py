"""Turn a source into runs, with no analysis."""

from pathlib import Path

from ..errors import TorchwhyError
from ..model import Run
from ..probe import records
from .recording import read_recording


def read(source: str | Path) -> list[Run]:
    path = Path(source)
    if not path.exists():
        raise TorchwhyError(f"{source} does not exist.")
    if path.name == records.MANIFEST or path.match(records.PROCESS_FILES):
        path = path.parent
    if not path.is_dir():
        raise TorchwhyError(f"{source} is not a recording: give the folder that `torchwhy run` made.")
    return [read_recording(path)]
