"""What has been installed, going by what installers leave beside the packages."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache

from .interrupts import ignoring

# Nothing is written here by hand, so the hundreds of records in an environment need not be read.
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_METADATA = (".dist-info", ".egg-info")


def is_installed(path: str, roots: list[str]) -> bool:
    """`roots` are the folders on `sys.path` that hold the file, each with its closing separator."""
    if _INSTALL_FOLDERS.intersection(path.split(os.sep)):
        return True
    for root in roots:
        below = path[len(root) :].replace(os.sep, "/")
        if not _recorded(root).isdisjoint((below, os.path.splitext(below.partition("/")[0])[0])):
            return True
    return False


@lru_cache(maxsize=None)
def _recorded(root: str) -> frozenset[str]:
    """The source files installed in this folder, or the top packages where there is no list of files.

    An editable install records only the file that points at the checkout.
    """
    found: list[str] = []
    for name in _names_in(root):
        if name.endswith(".dist-info"):
            found += [file for file in _files_of(root + name) if file.endswith(".py")]
        elif name.endswith(".egg-info"):
            found += [line[3:] for line in _lines(root + name, "installed-files.txt") if line.startswith("../")]
            # A build leaves SOURCES.txt in its checkout. System packages go without it.
            if not os.path.exists(os.path.join(root, name, "SOURCES.txt")):
                found += _lines(root + name, "top_level.txt")
    return frozenset(found)


def packages() -> dict[str, tuple[str, list[str], bool]]:
    """Each one's version, its top-level modules, and whether it came from an index.

    Most are known by their folders' names, so few files are read.
    """
    found: dict[str, tuple[str, list[str], bool]] = {}
    for root in [entry for entry in sys.path if type(entry) is str]:
        entries = _names_in(root)
        modules = {entry.partition(".")[0] for entry in entries if not entry.endswith(_METADATA)}
        for entry in (one for one in entries if one.endswith(_METADATA)):
            name, version, *_ = [*entry.rpartition(".")[0].split("-"), ""]
            folder, key = os.path.join(root, entry), re.sub(r"[_.]+", "-", name).lower()
            if key not in found and (version := version or _version_in(folder)):
                is_release = entry.endswith(".dist-info") and not os.path.exists(
                    os.path.join(folder, "direct_url.json")
                )
                found[key] = version, [name] if name in modules else _modules_of(folder) or [name], is_release
    return found


def _version_in(folder: str) -> str:
    return next((line[9:].strip() for line in _lines(folder, "PKG-INFO") if line.startswith("Version: ")), "")


def _modules_of(folder: str) -> list[str]:
    paths = _lines(folder, "top_level.txt") or [one for one in _files_of(folder) if one.endswith((".py", ".so"))]
    return sorted(filter(str.isidentifier, {path.partition("/" if "/" in path else ".")[0] for path in paths}))


def _files_of(folder: str) -> list[str]:
    return [line.rsplit(",", 2)[0].strip('"') for line in _lines(folder, "RECORD")]


def _names_in(folder: str) -> list[str]:
    with ignoring(OSError, ValueError):
        return os.listdir(folder)
    return []


def _lines(folder: str, name: str) -> list[str]:
    path = os.path.join(folder, name)
    with ignoring(OSError):
        if os.path.isfile(path):  # Opening a pipe would block.
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read().splitlines()
    return []
