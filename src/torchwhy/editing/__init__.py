"""Turn a run's findings and opportunities into edits of its source or its command. Nothing here runs or writes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..model import Run
from ..model.candidate import Candidate


def candidates(run: Run, command: Sequence[str], directory: Path, read: Callable[[Path], bytes]) -> list[Candidate]:
    """The most promising first. `read` gives a file as it was when `run` was recorded."""
    # LibCST is slow to import, and no other command needs it.
    from .offers import offers
    from .script import Script

    return offers(Script(run, tuple(command), directory, read))
