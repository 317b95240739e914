"""Read uv.lock, poetry.lock, pdm.lock, pylock.toml and Pipfile.lock. Each is known by its content."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomli
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from ..errors import TorchwhyError
from .distributions import holds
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


def read_lock(file: Path, python: Interpreter, installed: Collection[str]) -> Wanted | None:
    """None if it is no lock file. A package that is not needed counts only if it is among those `installed`."""
    content, lock = file.read_bytes(), None
    for parse in (tomli.loads, json.loads):
        with suppress(ValueError, RecursionError):
            lock = lock or parse(content.decode(json.detect_encoding(content)))
    if not lock and file.suffix not in (".toml", ".json"):
        return None  # rye and pip-tools write a requirements.lock.
    try:
        entries = sorted(_entries(lock or {}, python), key=lambda one: not one.is_needed)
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
            is_url = "://" in entry.source
            wanted.sources["extra-index-url" if is_url else "find-links"].append(
                entry.source if is_url else str(file.parent / entry.source)
            )
    return wanted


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
        for one in sorted(
            lock["package"], key=lambda one: not any(map(is_for_here, one.get("resolution-markers", [""])))
        ):
            yield _Entry(one["name"], _version(one, one["source"]), one in needed, one["source"].get("registry"))
    else:
        for one in lock.get("package") or lock["packages"]:
            source, groups = one.get("source", {}), one.get("groups", [one.get("category", "main")])
            is_main = not one.get("optional") and bool({"main", "default"} & set(groups))
            is_needed = is_main and is_for_here(one.get("marker") or one.get("markers"))
            version = _version(one, [*one, source.get("type")])
            yield _Entry(one["name"], version, is_needed, source.get("url") or one.get("index"))


def _version(package: Table, source: Collection[str | None]) -> str | None:
    return package["version"].lstrip("=") if _NOT_FROM_AN_INDEX.isdisjoint(source) else None


def _reached(packages: list[Table], python: Interpreter) -> list[Table]:
    """uv puts its markers on the edges, so this follows those from the projects themselves."""
    queue = [(one, "") for one in packages if one["source"].keys() & {"editable", "virtual"}]
    for package, extra in queue:
        for edge in (
            package.get("optional-dependencies", {}).get(extra, ()) if extra else package.get("dependencies", ())
        ):
            if holds(Marker(edge["marker"]) if "marker" in edge else None, python):
                ends = [
                    one
                    for one in packages
                    if all(one.get(key) == edge[key] for key in edge.keys() & {"name", "version"})
                ]
                queue += [
                    step for one in ends for more in ("", *edge.get("extra", ())) if (step := (one, more)) not in queue
                ]
    return [package for package, _ in queue] or packages
