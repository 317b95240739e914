"""Installed packages, wherever their files are."""

import csv
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from .interpreter import Interpreter

_METADATA = (".dist-info", ".egg-info")


class Distribution:
    def __init__(self, info: Path) -> None:
        self.root, self._info = info.parent, info
        self._read = importlib.metadata.PathDistribution(info)
        self.name: str = canonicalize_name(self._read.metadata["Name"] or "", validate=True)
        self.version = self._read.version
        self._origin: dict[str, Any] = json.loads(self._read.read_text("direct_url.json") or "{}")
        self._commit = self._origin.get("vcs_info", {}).get("commit_id")
        self.identity = f"{self.version} ({self._commit[:10]})" if self._commit else self.version
        """Its version, and what tells it from others of that version."""

    @property
    def is_release(self) -> bool:
        """Whether it came from an index. If not, an index may have a stranger's package of the same name."""
        return not self._origin and self._info.suffix == ".dist-info"

    @cached_property
    def build(self) -> str:
        """A digest of its files' digests, without those that an installer writes."""
        rows = csv.reader((self._read.read_text("RECORD") or "").splitlines())
        own = sorted(row[:2] for row in rows if row[1:] and row[1] and not row[0].startswith(("../", "bin/")))
        return hashlib.sha256(repr([row for row in own if ".dist-info/" not in row[0]]).encode()).hexdigest()[:6]

    def satisfies(self, requirement: Requirement) -> bool:
        if requirement.url:
            return f"@{self._commit}" in requirement.url if self._commit else requirement.url == self._origin.get("url")
        with suppress(InvalidVersion):
            return requirement.specifier.contains(self.version, prereleases=True)
        return not requirement.specifier

    def runs_on(self, python: Interpreter) -> bool:
        return python_is(self._read.metadata["Requires-Python"], python)

    def requirements(self, python: Interpreter) -> Iterator[Requirement]:
        """Without those of its extras."""
        for line in self._read.requires or ():
            with suppress(InvalidRequirement):  # Old releases have some, such as `torch>=1.7.*`.
                requirement = Requirement(line)
                requirement.name = canonicalize_name(requirement.name)
                if holds(requirement.marker, python):
                    yield requirement

    @cached_property
    def scripts(self) -> dict[str, str]:
        return {one.name: one.value for one in self._read.entry_points.select(group="console_scripts")}

    @cached_property
    def files(self) -> list[str]:
        """Those under `root`, without compiled ones."""
        if listing := self._read.read_text("RECORD"):
            paths = [row[0] for row in csv.reader(listing.splitlines()) if row]
        else:
            names = (self._read.read_text("top_level.txt") or self.name.replace("-", "_")).split()
            tops = [self._info, *(self.root / f"{name}{end}" for name in names for end in ("", ".py"))]
            paths = [
                os.path.relpath(path, self.root) for top in tops for path in (top, *top.rglob("*")) if path.is_file()
            ]
        return [path for path in paths if not path.startswith(("..", "/")) and "__pycache__" not in path]

    @cached_property
    def tops(self) -> set[str]:
        """Its entries in `root`."""
        return {path.partition("/")[0] for path in self.files}


Environment = Mapping[str, Distribution]


def installed_in(folders: Iterable[Path]) -> dict[str, Distribution]:
    """Of two with one name, the one that Python finds first."""
    found: dict[str, Distribution] = {}
    for folder in folders:
        for info in (one for end in _METADATA for one in sorted(folder.glob(f"*{end}"))):
            with suppress(ValueError, KeyError, OSError):  # pip leaves such folders behind when it is interrupted.
                one = Distribution(info)
                found.setdefault(one.name, one)
    return found


def holds(marker: Marker | None, python: Interpreter) -> bool:
    values = {"python_version": python.release, "python_full_version": python.version, "extra": ""}
    with suppress(UndefinedComparison, UndefinedEnvironmentName, KeyError):
        return marker is None or marker.evaluate(values)
    return False


def python_is(versions: str | None, python: Interpreter) -> bool:
    """True also where the versions cannot be read."""
    with suppress(InvalidSpecifier):
        return SpecifierSet(versions or "").contains(python.version, prereleases=True)
    return True
