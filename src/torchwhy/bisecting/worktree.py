"""A work tree of our own. It borrows the user's objects, and writes nothing to their repository."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..experiment.git import GitFailed, answer, git
from ..launch.folder import HOME

_LEFT_OUT = ("__pycache__", HOME.name, ".git")
_SUBMODULE = b"160000 "
# So that `../data` and `../../data` are found.
_LEVELS_ABOVE = 2
_MOST_LINKS = 500


class Worktree:
    """`named` are files of the user's that have to be there, even in a commit that lacks them."""

    def __init__(self, source: Path, slot: Path, named: Collection[Path]) -> None:
        above = source.parents[:_LEVELS_ABOVE]
        self.top = slot / source.relative_to(above[-1]) if above else slot
        self.top.mkdir(parents=True)
        for theirs, ours in zip(above, self.top.parents, strict=False):
            for entry in _entries(theirs):
                if not os.path.lexists(ours / entry.name) and not slot.is_relative_to(entry) and entry.name != ".git":
                    (ours / entry.name).symlink_to(entry)
        self._source, self._named, self._commit = source, named, ""

    def check_out(self, commit: str) -> None:
        if commit != self._commit:
            self._commit = ""
            _check_out(self._source, self.top, commit, self._named)
            self._commit = commit


def _check_out(source: Path, top: Path, commit: str, named: Collection[Path]) -> None:
    # With GIT_DIR or its like set, as in a hook, these commands would act on the user's repository.
    local = (answer(source, "rev-parse", "--local-env-vars") or "").split()
    environment = {name: value for name, value in os.environ.items() if name not in local}
    common = source / (answer(source, "rev-parse", "--git-common-dir") or "")
    settings = {"core.hooksPath": os.devnull, "lfs.storage": str(common / "lfs")}
    if answer(source, "config", "--type=bool", "remote.origin.promisor") == "true":  # It fetches old files on demand.
        settings |= {
            "remote.lazy.url": answer(source, "remote", "get-url", "origin") or "",
            "remote.lazy.promisor": "true",
        }
    environment["GIT_CONFIG_COUNT"] = str(len(settings))
    for number, (key, value) in enumerate(settings.items()):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    def ours(*words: str) -> bytes:
        return git(top, *words, environment=environment)

    if not (top / ".git").is_dir():
        ours("clone", "--quiet", "--shared", "--no-checkout", str(common), ".")
    ours("clean", "--quiet", "-ffdx")
    ours("checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit)
    for path, inner in _submodules(ours("ls-tree", "-r", "-z", commit)):
        if (source / path / ".git").exists():
            try:
                _check_out(source / path, top / path, inner, named)
            except GitFailed as error:
                raise GitFailed(f"in the submodule {path}, {error}") from None
    untracked = git(source, "ls-files", "--others", "--directory", "-z").split(b"\0")[:-1]
    for path in (*(source / os.fsdecode(name) for name in untracked), *named):
        if path.is_relative_to(source):
            _add(path, top / path.relative_to(source), top, named)


def _submodules(listing: bytes) -> Iterator[tuple[Path, str]]:
    for row in listing.split(b"\0"):
        if row.startswith(_SUBMODULE):
            about, _, path = row.partition(b"\t")
            yield Path(os.fsdecode(path)), about.split()[2].decode()


def _add(theirs: Path, ours: Path, top: Path, named: Collection[Path]) -> None:
    """Python follows a script's link to find the modules beside it, so scripts are copied."""
    if theirs.name in _LEFT_OUT or not ours.parent.resolve().is_relative_to(top):
        return
    is_folder = ours.is_dir() and not ours.is_symlink()
    is_opened = is_folder or any(theirs in path.parents for path in named)
    if theirs.is_dir() and (is_opened or (not os.path.lexists(ours) and _is_small(theirs))):
        with suppress(OSError):
            ours.mkdir(parents=True, exist_ok=True)
        for entry in _entries(theirs):
            _add(entry, ours / entry.name, top, named)
    elif not os.path.lexists(ours):
        with suppress(OSError):  # In this commit, one of its folders is a file.
            ours.parent.mkdir(parents=True, exist_ok=True)
            if theirs.suffix in (".py", ".sh") and theirs.is_file():
                shutil.copy(theirs, ours)
            else:
                ours.symlink_to(theirs)


def _is_small(folder: Path) -> bool:
    """Such a folder is made of links to its files, since a script may clear its outputs with `rmtree`."""
    return not folder.is_symlink() and next(islice(folder.rglob("*"), _MOST_LINKS, None), None) is None


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.iterdir())
    return []
