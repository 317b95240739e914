"""Keep a proof with its recording."""

import itertools
from pathlib import Path

from ..errors import TorchwhyError
from ..probe import records


class ProofFile:
    """A new file in the recording's folder, so that no file that was there changes."""

    def __init__(self, recording: Path) -> None:
        self._recording = recording
        self._path: Path | None = None

    def write(self, text: str) -> None:
        names = (self._recording / records.PROOF_FILES.replace("*", str(number)) for number in itertools.count(1))
        self._path = self._path or next(path for path in names if not path.exists())
        draft = self._path.with_suffix(".draft")
        try:
            draft.write_text(text)
            draft.replace(self._path)
        except OSError as error:
            raise TorchwhyError(f"Cannot write to {self._recording}: {error.strerror}.") from None
