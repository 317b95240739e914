"""A run together with its files and its command: what ran, and where in the syntax."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib.util import decode_source
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import libcst as cst

from ..frameworks import framework_of
from ..model import Frame, Location, Run, Sample
from ..model.code import Code
from ..probe.masking import mask_source
from ..probe.schema import Phase
from .edit import Command
from .file import File, NoEdit, the

INSTANTIATE = "hydra.utils.instantiate"


class Site(NamedTuple):
    file: File
    call: cst.Call


class Script:
    def __init__(self, run: Run, whole: Run, command: Command, directory: Path, read: Callable[[Path], bytes]) -> None:
        self.run, self.whole, self.command, self._directory, self._read = run, whole, command, directory, read
        self.code = Code(run.code)
        self.framework = framework_of(run, self.code)

    @cached_property
    def files(self) -> dict[str, File]:
        """Those that are still as they were recorded, by their name in the run."""
        return {name: file for name in self.run.code if (file := self._load(name))}

    def _load(self, name: str) -> File | None:
        path = self._directory / name
        try:
            content = self._read(path)
            source = decode_source(content)
            # The probe masks the text, and so does the reader.
            if self.run.code[name] != source and self.run.code[name] != mask_source(mask_source(source)):
                return None
            file = File(path, content)
        except (OSError, ValueError, SyntaxError, LookupError, RecursionError, cst.ParserSyntaxError):
            return None
        return file if file.module.bytes == content else None

    def file(self, at: Location | Frame | None) -> File:
        if at is None or at.file not in self.files:
            raise NoEdit
        return self.files[at.file]

    def calls(self, *endings: str) -> list[Site]:
        return [Site(file, call) for file in self.files.values() for call in file.calls(*endings)]

    def calls_at(self, at: Location | None, *endings: str) -> list[Site]:
        """Those that take in this line, outermost first. With no names, any."""
        file = self.file(at)
        calls = file.calls(*endings) if endings else file.all(cst.Call)
        return [Site(file, call) for call in calls if at and at.line in file.lines(call)]

    def made(self, origin: str, *classes: str) -> Site:
        """The call that the run saw make an object or, if it saw none, the only one that could have."""
        at = self.run.origins.get(origin)
        return the(self.calls_at(at, *classes, INSTANTIATE) if at else self.calls(*classes))

    def samples(self, *phases: str) -> Iterator[Sample]:
        return (one for one in self.run.stacks.get("steady", ()) if one.span.phase in phases)

    def _lines(self, frames: Iterable[Frame]) -> set[tuple[str, int]]:
        return {(str(self._directory / frame.file), frame.line) for frame in frames if frame.user}

    @cached_property
    def _training_lines(self) -> set[tuple[str, int]]:
        stacks = [one.stack for one in self.samples(Phase.BACKWARD, Phase.OPTIMIZER)]
        stacks += [line.stack for one in self.run.inspections for line in one.lines if line.trains]
        return self._lines(chain.from_iterable(stacks))

    @cached_property
    def _sampled_lines(self) -> set[tuple[str, int]]:
        return self._lines(frame for one in self.run.stacks.get("steady", ()) for frame in one.stack)

    def spends_in(self, file: File, node: cst.CSTNode) -> bool:
        return any((str(file.path), line) in self._sampled_lines for line in file.lines(node))

    def trains_in(self, file: File, node: cst.CSTNode) -> bool:
        """Whether the backward pass or the update was seen to be reached from these lines."""
        return any((str(file.path), line) in self._training_lines for line in file.lines(node))

    @property
    def main(self) -> File:
        """The file that the command runs, or else the outermost that was seen."""
        named = [self._directory / word for word in self.command]
        if found := [file for file in self.files.values() if file.path in named]:
            return found[0]
        stacks = (one.stack for one in self.samples(Phase.FORWARD, Phase.BACKWARD))
        return self.file(next((frame for stack in stacks for frame in stack if frame.user), None))
