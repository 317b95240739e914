"""Time a save that writes several files as one, and note its whole size."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..facts import note_size
from ..recorder import Recorder
from ..timeline import Span
from .patching import Patcher, span_opener

if TYPE_CHECKING:
    from ..session import Session

_MOST_FILES = 256


def time_save(session: Session, patcher: Patcher, owner: Any, name: str, label: str) -> None:
    """For a method that returns the file or folder that it saved to, or takes it as its first argument."""
    open_span = span_opener(session, label, "checkpoint")

    def begin(args: tuple[Any, ...]) -> tuple[Span, object] | None:
        span = open_span()
        return None if span is None else (span, args[1] if len(args) > 1 else None)

    def end(token: tuple[Span, object], result: object, _error: object) -> None:
        note_folder_size(session.recorder, result if isinstance(result, (str, os.PathLike)) else token[1])
        token[0].__exit__()

    patcher.around(owner, name, begin, end)


def note_folder_size(recorder: Recorder, path: object) -> None:
    if not isinstance(path, (str, os.PathLike)):
        return
    with suppress(OSError, ValueError):
        if not os.path.isdir(path):
            note_size(recorder, path)
        elif len(names := os.listdir(path)) <= _MOST_FILES:  # With more, it is not one checkpoint's own folder.
            files = filter(os.path.isfile, (os.path.join(path, name) for name in names))
            recorder.note("work", {"checkpoint_bytes": sum(map(os.path.getsize, files))})
