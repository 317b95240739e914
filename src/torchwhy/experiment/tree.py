"""The user's files as `fix` first read them, the edits that it has kept, and the patch between the two."""

import difflib
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import TorchwhyError
from ..probe.masking import mask_source


class Tree:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._originals: dict[Path, bytes] = {}
        self.edits: dict[Path, bytes] = {}

    def read(self, path: Path) -> bytes:
        """With the edits so far."""
        if path not in self._originals:
            self._originals[path] = path.read_bytes()
        return self.edits.get(path, self._originals[path])

    def keep(self, files: Mapping[Path, bytes]) -> None:
        self.edits = {path: new for path, new in {**self.edits, **files}.items() if new != self._originals[path]}

    @property
    def root(self) -> Path:
        """The command's directory, unless an edited file is outside it."""
        return Path(os.path.commonpath([self._directory.resolve(), *(path.resolve().parent for path in self.edits)]))

    def patch(self, masked: bool = False) -> bytes:
        """With no header of git's, so that `git apply` takes its paths from where it is run."""
        return b"".join(line for path in sorted(self.edits) for line in self._diff(path, masked))

    def _diff(self, path: Path, masked: bool) -> Iterator[bytes]:
        name = os.fsencode(path.resolve().relative_to(self.root).as_posix())
        end = b"\t" * (b" " in name)
        # Not `splitlines`, which ends a line at a lone carriage return too.
        contents = self._originals[path], self.edits[path]
        old, new = (io.BytesIO(_masked(one) if masked else one).readlines() for one in contents)
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name + end, b"b/" + name + end):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"

    def changed_since(self) -> list[Path]:
        """Of the files that have edits."""
        return [path for path in self.edits if not path.is_file() or path.read_bytes() != self._originals[path]]

    def apply(self) -> None:
        """To all of the files, or none. Each is written in place, so it keeps its links and its permissions."""
        written: list[Path] = []
        try:
            if changed := self.changed_since():
                raise TorchwhyError(f"{changed[0]} has changed since it was measured, so nothing was applied.")
            if locked := next((path for path in self.edits if not os.access(path, os.W_OK)), None):
                raise TorchwhyError(f"Cannot write to {locked}, so nothing was applied.")
            for path, content in self.edits.items():
                written.append(path)
                _overwrite(path, content)
        except BaseException as error:
            for path in written:
                _overwrite(path, self._originals[path])
            if isinstance(error, OSError):
                raise TorchwhyError(f"Nothing was applied: {error}.") from None
            raise


def _masked(content: bytes) -> bytes:
    return mask_source(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _overwrite(path: Path, content: bytes) -> None:
    """It is not emptied first, so that on a full disk the original still fits."""
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
