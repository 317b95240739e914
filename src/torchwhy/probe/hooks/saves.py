"""Time a save as one span, however many files it writes, and note its size."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING, Any, Tuple

from ..interrupts import ignoring
from ..passive import path_in
from ..schema import Phase, Section, Work
from ..timeline import Span
from .patching import span_opener

if TYPE_CHECKING:
    from ..recorder import Recorder

_MOST_FILES = 256
# A save under way: its span, and where it was asked to write.
Save = Tuple[Span, object]


class SaveTimer:
    """For a call that returns the file or folder that it saved to, or takes it as its second argument."""

    def __init__(self, recorder: Recorder, label: str) -> None:
        self._recorder = recorder
        self._open_span = span_opener(recorder.loop, label, Phase.CHECKPOINT)

    def begin(self, args: tuple[Any, ...]) -> Save | None:
        span = self._open_span()
        return None if span is None else (span, args[1] if len(args) > 1 else None)

    def end(self, save: Save, result: object, _error: object) -> None:
        span, target = save
        path = path_in(result) or path_in(target)
        if path is not None and span.phase == Phase.CHECKPOINT:  # Not a dataset that writes a cache.
            with ignoring(OSError, ValueError):
                self._note_size(path)
        span.__exit__()

    def _note_size(self, path: str) -> None:
        # Not `os.path.isdir`, which would swallow a TimeoutError from the script's signal handler.
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            self._recorder.note(Section.WORK, {Work.CHECKPOINT_BYTES: status.st_size})
        elif len(os.listdir(path)) <= _MOST_FILES:  # With more, it is not one checkpoint's own folder.
            sizes = [entry.stat().st_size for entry in list(os.scandir(path)) if entry.is_file()]
            self._recorder.note(Section.WORK, {Work.CHECKPOINT_BYTES: sum(sizes)})
