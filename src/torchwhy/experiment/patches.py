"""Turn a patch, or the changes that are not yet committed, into the edits of a rerun. No file of the user's changes."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import TorchwhyError
from .git import GitFailed, git, top_of

_LARGEST_PATCH = 16_000_000
# An editor or a paste may have changed a patch's line ends.
_APPLY = ("apply", "--ignore-whitespace", "--whitespace=nowarn")


@dataclass(frozen=True)
class CodeChange:
    """For each side, the files that it reads in place of those on disk."""

    name: str
    base: Mapping[Path, bytes]
    new: Mapping[Path, bytes]

    def __str__(self) -> str:
        return self.name


def uncommitted(directory: Path) -> CodeChange:
    """The tree as it is, against the last commit. Files that git does not track are there on both sides."""
    top = top_of(directory)
    if top is None:
        raise TorchwhyError(f"{directory} is not in a git repository. Give the change with --patch FILE.")
    try:
        # Not `git diff`, which refreshes the index.
        listed = git(top, "diff-index", "--name-only", "-z", "--diff-filter=MD", "--ignore-submodules", "HEAD")
        names = map(os.fsdecode, listed.split(b"\0")[:-1])
        before = {top / name: git(top, "cat-file", "--filters", f"HEAD:{name}") for name in names}
    except GitFailed as error:
        raise TorchwhyError(f"Cannot compare {top} with its last commit: {error}.") from None
    changed = {path: old for path, old in before.items() if not path.is_symlink() and old != _content(path)}
    if not changed:
        raise TorchwhyError(f"No file that git tracks in {top} differs from the last commit.")
    return CodeChange("the uncommitted changes", changed, {})


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError as error:
        raise TorchwhyError(f"Cannot read {path}: {error.strerror}.") from None


def from_patch(file: Path, directory: Path) -> CodeChange:
    """Its paths may start from the command's directory, from ours, or from the top of the repository."""
    patch, problems = _read_patch(file), []
    for root in dict.fromkeys(filter(None, (directory, Path.cwd(), top_of(directory)))):
        for strip in ("-p1", "-p0"):
            try:
                if edits := dict(_applied(patch, root, strip)):
                    return CodeChange(file.name, {}, edits)
                problems.append("it only deletes files, or changes none")
            except GitFailed as error:
                problems.append(str(error))
    problem = min(problems, key=lambda text: text.endswith(os.strerror(2)))  # Best where its files were found.
    raise TorchwhyError(f"{file} does not apply: {problem}. If it is applied already, use --uncommitted.")


def _read_patch(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            content = opened.read(_LARGEST_PATCH + 1)
        if len(content) > _LARGEST_PATCH:
            raise TorchwhyError(f"{file} is over {_LARGEST_PATCH // 10**6} MB, which is too large for a patch.")
        text = content.decode(json.detect_encoding(content), errors="surrogateescape")
    except OSError as error:
        raise TorchwhyError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeError:
        raise TorchwhyError(f"{file} is not text, so it is no patch.") from None
    return (text.replace("\r\n", "\n").rstrip("\n") + "\n").encode(errors="surrogateescape")


def _applied(patch: bytes, root: Path, strip: str) -> Iterator[tuple[Path, bytes]]:
    """It is applied to copies. git refuses a path that leads out of their folder."""
    with tempfile.TemporaryDirectory() as name:
        copies = Path(name).resolve()

        def apply(*options: str) -> bytes:
            environment = {**os.environ, "GIT_CEILING_DIRECTORIES": str(copies.parent)}
            return git(copies, *_APPLY, strip, *options, given=patch, environment=environment)

        # Backwards too, for the old name of a file that is moved.
        rows = (apply("--numstat", "-z") + apply("--numstat", "-z", "--reverse")).split(b"\0")[:-1]
        paths = {Path(os.fsdecode(row.split(b"\t", 2)[-1])) for row in rows}
        if outside := next((one for one in paths if one.is_absolute() or ".." in one.parts), None):
            raise GitFailed(f"{outside} is not a path inside {root}")
        for path in paths:
            if (content := _content(root / path)) is not None:
                (copies / path).parent.mkdir(parents=True, exist_ok=True)
                (copies / path).write_bytes(content)
        apply()
        for path in sorted(paths):
            if (content := _content(copies / path)) not in (None, _content(root / path)):
                yield root / path, content or b""
