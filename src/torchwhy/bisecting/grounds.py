"""Choose what to search: the packages, the commits, or one after the other."""

from typing import Any

from ..analysis import packages
from ..errors import TorchwhyError
from ..experiment.rerun import Variant
from ..model import Run
from .commits import Commits
from .points import Ground
from .sides import Given

_EXTRA = (
    "Searching packages needs torchwhy's `bisect` extra, which has uv. In a clone: pipx install --force '.[bisect]'"
)


def grounds(good: Given, bad: Given, variant: Variant) -> list[Ground[Any]]:
    """Two recordings may differ in both their packages and their commit. The packages are then searched first."""
    have_packages = all(side.file or side.python or side.run for side in (good, bad))
    if not have_packages:
        if not (good.commit and bad.commit):
            lacking = bad if good.commit else good
            raise TorchwhyError(f"One side is a git revision, and {lacking.name} names no commit. Give two of a kind.")
        return [Commits(good.commit, bad.commit, variant)]
    have_commits = good.commit and bad.commit and good.commit != bad.commit
    if have_commits and good.run and bad.run and _versions(good.run) == _versions(bad.run):
        return [Commits(str(good.commit), str(bad.commit), variant)]
    try:
        from .packages import Packages
    except ModuleNotFoundError:
        raise TorchwhyError(_EXTRA) from None
    found: list[Ground[Any]] = [Packages(good, bad, variant)]
    try:
        found += [Commits(str(good.commit), str(bad.commit), variant)] if have_commits else []
    except TorchwhyError as error:
        found[0].notes.append(f"The recordings' commits differ too, but cannot be searched. {error}")
    return found


def _versions(run: Run) -> dict[str, str]:
    return {name: one.version for name, one in (packages.listed(run) or packages.imported(run)).items()}
