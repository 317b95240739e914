"""Turn a run's findings and opportunities into edits of its source or its command. Nothing here runs or writes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..model import Run
from ..model.candidate import Candidate


def candidates(
    run: Run, command: Sequence[str], directory: Path, read: Callable[[Path], bytes], whole: Run | None = None
) -> list[Candidate]:
    """The most promising first. `read` gives a file as it was when `run` was recorded.

    Where `run` was cut short, `whole` may be an earlier one that shows how long the training and its epochs are.
    """
    # LibCST is slow to import, and no other command needs it.
    from .offers import offers
    from .script import Script

    return offers(Script(run, whole or run, tuple(command), directory, read))
