"""Record from inside a program."""

import os
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from types import TracebackType

from click import unstyle

from . import rules
from .errors import TorchwhyError
from .launch import create_folder
from .launch.folder import attempt_folder
from .launch.leftovers import unfinished_reruns
from .live import sentry
from .model import Finding, Run
from .probe import records
from .probe.interrupts import ignoring
from .probe.session import Session
from .probe.waiting import chosen_limit_s
from .readers.recording.folder import read_part
from .report import formats


def active_session() -> Session | None:
    """The recording under way in this process. Under `torchwhy run` it belongs to another copy of the probe."""
    launched = sys.modules.get(f"{records.LAUNCHED_PACKAGE}.session")
    session: Session | None = (launched and launched.Session.active) or Session.active
    return session


def _say(text: str) -> None:
    """Not through `sys.stderr`, whose lock a thread that hangs may hold."""
    with ignoring(OSError):
        os.write(2, os.fsencode(unstyle(text)))


class Recording:
    """A stretch of this process's life, recorded. Its results can be read during it as well as afterwards."""

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, operators: bool = False, inspect: bool = True
    ) -> None:
        self._inspect = inspect
        self._operators = operators
        self._chosen = None if folder is None else Path(folder)
        self._session: Session | None = None
        self._owns_session = False
        self._file: Path | None = None
        self._windows = range(0)
        self._run: Run | None = None
        self._watch = ExitStack()

    def __enter__(self) -> "Recording":
        if self._file is not None:
            raise TorchwhyError("A recording can be started only once: call torchwhy.record() again.")
        if self._operators:
            import_module("torch")  # Until then the probe has no hooks to ask.
        session = active_session()
        if session is None:
            for warning in unfinished_reruns():  # Not through `warnings`, which a script can turn into errors.
                _say(f"torchwhy: {warning}\n")
            folder, _ = create_folder(self._chosen, [sys.executable, *sys.argv])
            session = Session(str(folder), inspect=self._inspect)
            session.start()
            self._owns_session = True
            self._watch.enter_context(sentry.watching(folder, chosen_limit_s(), _say))
        else:
            # A second set of hooks would time the first, so this becomes a view of the recording under way.
            session.recorder.claim()
            first = session.recorder.mark()
            self._windows = range(first, first)
        self._session, self._file = session, Path(session.recorder.writer.path)
        if self._operators:
            self._operators = session.operators.request()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._session is not None:
            self._session.recorder.note_failure(error)
            if self._owns_session:
                self._session.finish()
                self._watch.close()
            elif self._operators:
                self._session.operators.conclude()
            self._catch_up()
            self._session = None

    def _catch_up(self) -> None:
        if self._session is not None:
            self._windows = range(self._windows.start, self._session.recorder.mark())
            self._run = None

    @property
    def path(self) -> Path:
        """The recording's folder, for `torchwhy report`."""
        return self._started_file().parent

    def _started_file(self) -> Path:
        if self._file is None:
            raise TorchwhyError("Nothing has been recorded yet: use `with torchwhy.record() as run:`.")
        return self._file

    @property
    def result(self) -> Run:
        self._catch_up()
        if self._run is None:
            self._run = rules.diagnose(read_part(self._started_file(), self._windows))
        return self._run

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.result.findings

    def summary(self, tables: bool = False) -> str:
        """The report as plain text; with `tables`, followed by those of actions, functions and any operators."""
        return unstyle(formats.render([self.result], "text", ("actions", "functions") if tables else ()))

    def __str__(self) -> str:
        return self.summary()

    def __fspath__(self) -> str:
        return str(self.path)


def record(folder: str | os.PathLike[str] | None = None, operators: bool = False, inspect: bool = True) -> Recording:
    """Record the code in a `with` block, into `folder` or a new one under `.torchwhy`.

    With `operators`, a few steps run under torch.profiler, for time by operator and by module. Without `inspect`, no
    step is looked inside.
    """
    return Recording(None if folder is None else attempt_folder(Path(folder)), operators, inspect)
