"""How the files of a recording are read, and which part of each."""

from pathlib import Path

from ...probe import records
from . import ranks
from .partial import GrowingFile, read_times
from .process import Process, last_windows
from .process_file import read_process

# Reading a larger job's samples would take too long.
MOST_RANKS_READ_WHOLE = 16


class Reading:
    """All of each file, from its start."""

    def processes(self, folder: Path) -> list[Path]:
        return sorted(folder.glob(records.PROCESS_FILES))

    def glance(self, path: Path) -> ranks.Member:
        return ranks.glance(path)

    def whole(self, path: Path) -> Process:
        return read_process(path)

    def times(self, member: ranks.Member) -> Process:
        return read_times(member.path)

    def part(self, process: Process) -> range | None:
        """Of its windows. None is the whole run."""
        return None


class LastPart(Reading):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def times(self, member: ranks.Member) -> Process:
        """The faster reader joins windows, which blurs where the part begins."""
        return self.whole(member.path) if member.world_size <= MOST_RANKS_READ_WHOLE else super().times(member)

    def part(self, process: Process) -> range | None:
        last = last_windows(process.windows, self.seconds)
        return last if any(window.steps for window in process.windows[: last.start]) else None


class EarlierPart(LastPart):
    """What a `LastPart` of the same length leaves out."""

    def part(self, process: Process) -> range | None:
        return range(last_windows(process.windows, self.seconds).start)


class Following(LastPart):
    """The last part of a recording that is still being made. Each file is read once, however often it is asked for."""

    def __init__(self, seconds: float, only: Path | None = None) -> None:
        """With `only`, that process or, if it is a rank, its job."""
        super().__init__(seconds)
        self._only = only
        self._files: dict[Path, GrowingFile] = {}

    def processes(self, folder: Path) -> list[Path]:
        if self._only is not None and self.glance(self._only).world_size == 1:
            return [self._only]
        return super().processes(folder)

    def glance(self, path: Path) -> ranks.Member:
        process = self.whole(path)
        return ranks.as_member(path, process, process.steps)

    def whole(self, path: Path) -> Process:
        if path not in self._files:
            self._files[path] = GrowingFile(path)
        return self._files[path].latest(self.seconds)

    def times(self, member: ranks.Member) -> Process:
        return self.whole(member.path)
