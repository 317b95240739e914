"""Search the commits between two revisions."""

import math
import os
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import TorchwhyError
from ..experiment.git import GitFailed, answer, git, top_of
from ..experiment.rerun import Variant
from ..model import Run
from ..model.bisection import Culprit
from ..model.units import counted
from ..probe.masking import mask_text
from . import interpreter
from .points import Narrower, Point, Stretch, Suspect, Unusable
from .worktree import Worktree

_SHORT = 10
_SUBJECT = 24
_PACKAGE_LISTS = (":(top,glob)**/requirements*.txt", ":(top,glob)**/*.lock", ":(top,glob)**/pylock*.toml")


class Commits:
    def __init__(self, good: str, bad: str, variant: Variant) -> None:
        top = top_of(variant.directory)
        if top is None:
            raise TorchwhyError(f"{variant.directory} is not in a git repository.")
        self._top, self._variant = top, variant
        self.notes: list[str] = []
        for commit in (good, bad):
            if self._git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}") != commit:
                raise TorchwhyError(f"The repository in {top} has no commit {commit[:_SHORT]}.")
        start = self._git("merge-base", good, bad)
        if not start:
            raise TorchwhyError("The two revisions have no history in common here. Is the clone shallow?")
        # Where GOOD has commits of its own, the line first goes back over those.
        own = self._between(start, good)[:0:-1]
        self._line, self._only_goods = [*own, *self._between(start, bad)], set(own)
        if self._git("diff-index", "--name-only", "--ignore-submodules", "-G.", "HEAD"):
            self.notes.append("Changes to tracked files that are not committed are in none of the runs.")
        if lists := self._git("diff-tree", "-r", "--name-only", good, bad, "--", *_PACKAGE_LISTS):
            self.notes.append(
                f"{lists.splitlines()[0]} differs too, but every commit runs with the packages that you have now. "
                "To search those, give its two versions as GOOD and BAD."
            )
        if good == bad:
            self.notes.append("GOOD and BAD are the same commit.")
        self._python = interpreter.ask(interpreter.python_of(variant.command))
        self.notes += [
            f"{name} is installed as a copy of this project, which is the same at every commit. Install it with -e."
            for name, folder in self._python.copied
            if folder.is_relative_to(top)
        ]
        self._worktrees: list[Worktree] = []
        self._subjects: dict[str, str] = {}

    def _git(self, *words: str) -> str:
        return answer(self._top, *words) or ""

    def _between(self, good: str, bad: str) -> list[str]:
        """Oldest first, with both ends. It keeps to first parents where those lead to `good`."""
        rows = (
            row.split() for row in self._git("rev-list", "--parents", "--ancestry-path", f"{good}..{bad}").splitlines()
        )
        parents = {commit: others for commit, *others in rows}
        line = [bad]
        while line[-1] != good:
            line.append(next(one for one in parents[line[-1]] if one in parents or one == good))
        return line[::-1]

    def plan(self) -> str:
        return (
            f"It will search {counted(len(self._line) - 1, 'commit')}, and the branch of any merge at fault, in "
            "temporary work trees with links to the files that git does not track. That installs nothing."
        )

    def expected_tries(self) -> int:
        return math.ceil(math.log2(max(1, len(self._line) - 1)))

    def set_up(self, scratch: Path, store: Path, progress: Callable[[str], None]) -> tuple[Point[str], Point[str]]:
        paths = (Path(os.path.abspath(self._variant.directory / word)) for word in self._variant.command)
        named = [path for path in paths if os.path.isfile(path) and path.suffix in (".py", ".sh")]
        self._worktrees = [Worktree(self._top, scratch / f"tree-{slot}", named) for slot in range(2)]
        good, bad = self._points([self._line[0], self._line[-1]])
        return good, bad if bad.key != good.key else replace(bad, name=f"{bad.name} again")

    def variant(self, state: str, slot: int) -> Variant:
        tree = self._worktrees[slot]
        try:
            tree.check_out(state)
        except GitFailed as error:
            raise Unusable(f"{state[:_SHORT]} cannot be checked out: {error}.") from None

        def moved(path: Path) -> Path:
            return tree.top / path.relative_to(self._top)

        def moved_word(word: str) -> str:
            flag, equals, value = word.rpartition("=")
            return f"{flag}{equals}{moved(Path(value))}" if self._is_tracked(Path(value)) else word

        start_in = moved(self._variant.directory.resolve())
        start_in.mkdir(parents=True, exist_ok=True)
        # An editable install, or PYTHONPATH, would otherwise give every commit the code in the user's own tree.
        folders = (folder.resolve() for folder in (*self._python.path, *self._python.edited))
        path = [*map(str, map(moved, filter(self._is_tracked, folders))), os.environ.get("PYTHONPATH", "")]
        variables = {
            **self._variant.environment,
            "PWD": str(start_in),
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
        }
        command = list(map(moved_word, self._variant.command))
        return replace(self._variant, command=command, environment=variables, start_in=start_in)

    def _is_tracked(self, path: Path) -> bool:
        """For a folder, whether anything in it is."""
        if not path.is_relative_to(self._top) or not os.path.exists(path):
            return False
        return bool(git(self._top, "--literal-pathspecs", "ls-files", "--", str(path)))

    def check(self, state: str, run: Run) -> None:
        if stray := next((path for path in run.code if self._is_tracked(Path(path))), None):
            raise TorchwhyError(
                f"The command ran {stray} from your own tree, and not from the commit that was being tried. "
                "Have it find the project's files by paths relative to the current directory."
            )

    def suspects(self, narrower: Narrower, gap: float) -> Iterator[Suspect]:
        return self._along(self._line, narrower, gap) if len(self._line) > 1 else iter(())

    def _along(self, line: list[str], narrower: Narrower, gap: float) -> Iterator[Suspect]:
        for stretch in narrower.narrow(self._points(line), gap):
            good, bad = line[stretch.first], line[stretch.last]
            untested = tuple(line[stretch.first + 1 : stretch.last])
            is_missing = good in self._only_goods and not untested
            subject = self._subjects[good if is_missing else bad]
            culprit = Culprit(None, good, bad, untested, subject=subject, is_missing=is_missing)
            inner = [] if untested or is_missing else list(self._in_merged_branch(stretch, narrower))
            yield from inner or [Suspect(stretch.good, stretch.bad, culprit)]

    def _in_merged_branch(self, stretch: Stretch[str], narrower: Narrower) -> Iterator[Suspect]:
        """Nothing if the branch is no slower than where it began. The merge itself is then the culprit."""
        good, bad = stretch.good.state(), stretch.bad.state()
        for tip in self._git("rev-parse", f"{bad}^@").split():
            start = self._git("merge-base", good, tip)
            if start in ("", tip):
                continue
            first, last = self._points([start, tip])
            if narrower.is_slower(first, last, stretch.gap):
                yield from self._along(self._between(start, tip), narrower, stretch.gap)

    def _points(self, commits: list[str]) -> list[Point[str]]:
        words = ("log", "--no-walk=unsorted", "--stdin", "--no-show-signature", "-z", "--format=%H %s")
        rows = git(self._top, *words, given="\n".join(commits).encode()).decode(errors="replace").split("\0")
        subjects = {commit: mask_text(subject) for commit, _, subject in (row.partition(" ") for row in rows)}
        self._subjects |= subjects
        names = (f'{one[:_SHORT]} "{textwrap.shorten(subjects[one], _SUBJECT, placeholder="…")}"' for one in commits)
        return [Point(one, name, partial(str, one)) for one, name in zip(commits, names, strict=True)]
