"""Work out what GOOD and BAD are."""

import os
from dataclasses import dataclass
from pathlib import Path

from .. import api
from ..errors import TorchwhyError
from ..experiment.git import answer
from ..model import Run
from ..probe import records


@dataclass(frozen=True)
class Given:
    name: str
    """As the user gave it."""
    file: Path | None = None
    python: Path | None = None
    run: Run | None = None
    commit: str | None = None


def read_side(label: str, word: str) -> Given:
    path = Path(word).absolute()
    if os.path.isfile(path / records.MANIFEST):
        run = api.load(path)
        return Given(word, run=run, commit=run.commit)
    if os.path.lexists(path / "bin" / "python"):
        return Given(word, python=path / "bin" / "python")
    if os.path.isfile(path) and path.parent.name == "bin" and path.name.startswith("python"):
        return Given(word, python=path)
    if os.path.exists(path) and not os.path.isdir(path):
        return Given(word, file=path)
    if commit := answer(Path(), "rev-parse", "--verify", "--quiet", "--end-of-options", f"{word}^{{commit}}"):
        return Given(word, commit=commit)
    what = (
        "a folder, but no virtual environment or recording"
        if os.path.isdir(path)
        else "no file, folder or git revision"
    )
    raise TorchwhyError(f"{label} ({word}) is {what} here.")
