"""Read uv.lock, poetry.lock, pdm.lock, pylock.toml and Pipfile.lock. Each is known by its content."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomli
from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..errors import TorchwhyError
from .distributions import Environment, holds, python_is
from .interpreter import Interpreter
from .wanted import Wanted

Table = dict[str, Any]

_NOT_FROM_AN_INDEX = {"git", "vcs", "path", "url", "file", "directory", "archive", "editable", "virtual"}
_PYPI = "https://pypi.org/simple"


class _Entry(NamedTuple):
    name: str
    version: str | None
    """None where it does not come from an index."""
    is_needed: bool
    """On this platform, and without any extra or group."""
    source: str | None = None
    fits: bool = True
    """False for one of a package's several versions that is for another Python or platform."""


def read_lock(file: Path, python: Interpreter, installed: Environment) -> Wanted | None:
    """None if it is no lock file. A package that is not needed counts only if it is among those `installed`."""
    content, lock = file.read_bytes(), None
    for parse in (tomli.loads, json.loads):
        with suppress(ValueError, RecursionError):
            lock = lock or parse(content.decode(json.detect_encoding(content)))
    if not lock and file.suffix not in (".toml", ".json"):
        return None  # rye and pip-tools write a requirements.lock.
    try:
        entries = sorted(_entries(lock or {}, python), key=lambda one: _preference(one, installed), reverse=True)
    except (LookupError, TypeError, AttributeError, ValueError):
        entries = []
    if not entries:
        raise TorchwhyError("it has no locked packages in a form that uv, Poetry, PDM, Pipenv or pip writes")
    wanted = Wanted(is_complete=True)
    for entry in entries:
        name = canonicalize_name(entry.name)
        if wanted.names(name) or not (entry.is_needed or name in installed):
            continue
        if entry.version is None:
            wanted.left.append(name)
            continue
        wanted.add(f"{name}=={entry.version}")
        if entry.source and entry.source.rstrip("/") != _PYPI:
            home = os.path.expandvars(entry.source) if "://" in entry.source else str(file.parent / entry.source)
            if "://" in home or os.path.isdir(os.path.join(home, name)):
                wanted.homes[name] = home
            else:
                wanted.sources["find-links"].append(home)
    return wanted


def _preference(entry: _Entry, installed: Environment) -> tuple[bool, bool, bool, Version]:
    """Among the versions of one package. Extras often choose between builds of torch, such as +cpu and +cu128."""
    had, version = installed.get(canonicalize_name(entry.name)), Version(entry.version or "0")
    return entry.fits, entry.is_needed, bool(had and had.version.partition("+")[2] == (version.local or "")), version


def _entries(lock: Table, python: Interpreter) -> Iterator[_Entry]:
    def is_for_here(marker: str | dict[str, str] | None) -> bool:
        marker = marker.get("main") if isinstance(marker, dict) else marker
        return holds(Marker(marker) if marker else None, python)

    if "_meta" in lock:  # Pipenv
        urls = {source["name"]: source["url"] for source in lock["_meta"].get("sources", ())}
        for group in ("default", "develop"):
            for name, one in lock.get(group, {}).items():
                is_needed = group == "default" and is_for_here(one.get("markers"))
                yield _Entry(name, _version(one, one), is_needed, urls.get(one.get("index")))
    elif "version" in lock:  # uv
        needed = _reached(lock["package"], python)
        for one in lock["package"]:
            if one["source"].keys() & {"editable", "virtual"}:  # The project itself.
                continue
            fits = any(map(is_for_here, one.get("resolution-markers", [""])))
            yield _Entry(one["name"], _version(one, one["source"]), one in needed, one["source"].get("registry"), fits)
    else:
        packages = lock.get("package") or lock["packages"]
        # Before its release 2, Poetry put markers only on the edges.
        edges = [(canonicalize_name(name), is_for_here(marker)) for one in packages for name, marker in _edges(one)]
        elsewhere = {name for name, _ in edges} - {name for name, is_for_us in edges if is_for_us}
        for one in packages:
            source, groups = one.get("source", {}), one.get("groups", [one.get("category", "main")])
            is_main = not one.get("optional") and bool({"main", "default"} & set(groups))
            fits = is_for_here(one.get("marker") or one.get("markers")) and python_is(
                one.get("python-versions"), python
            )
            is_needed = is_main and fits and ("groups" in one or canonicalize_name(one["name"]) not in elsewhere)
            version = _version(one, [*one, source.get("type")])
            yield _Entry(one["name"], version, is_needed, source.get("url") or one.get("index"), fits)


def _edges(package: Table) -> Iterator[tuple[str, str | None]]:
    needs = package.get("dependencies")
    for name, given in needs.items() if isinstance(needs, dict) else ():
        for one in given if isinstance(given, list) else [given]:
            yield name, one.get("markers") if isinstance(one, dict) else None


def _version(package: Table, source: Collection[str | None]) -> str | None:
    return package["version"].lstrip("=") if _NOT_FROM_AN_INDEX.isdisjoint(source) else None


def _reached(packages: list[Table], python: Interpreter) -> list[Table]:
    """uv puts its markers on the edges, so this follows those from the projects themselves."""

    def steps_along(edge: Table) -> Iterator[tuple[Table, str]]:
        if holds(Marker(edge["marker"]) if "marker" in edge else None, python):
            for one in packages:
                if one["name"] == edge["name"] and edge.get("version") in (None, one.get("version")):
                    yield from ((one, extra) for extra in ("", *edge.get("extra", ())))

    queue = [(one, "") for one in packages if one["source"].keys() & {"editable", "virtual"}]
    for package, extra in queue:
        edges = package.get("optional-dependencies", {}).get(extra) if extra else package.get("dependencies")
        queue += [step for edge in edges or () for step in steps_along(edge) if step not in queue]
    return [package for package, _ in queue] or packages
