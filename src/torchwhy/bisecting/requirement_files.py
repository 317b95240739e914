"""Read a requirements file, as pip does."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from pip_requirements_parser import PipError, RequirementsFile

from ..errors import TorchwhyError
from ..probe.masking import mask_text
from .distributions import holds
from .interpreter import Interpreter
from .wanted import Wanted

_SOURCES = {
    "index_url": "index-url",
    "extra_index_urls": "extra-index-url",
    "find_links": "find-links",
    "trusted_hosts": "trusted-host",
    "no_index": "no-index",
}


def read_requirements(file: Path, python: Interpreter) -> Wanted:
    try:
        parsed = RequirementsFile.from_file(str(file), include_nested=True)
    except (PipError, UnicodeError) as error:
        raise TorchwhyError(str(error).partition("|n")[0].strip()) from None
    for bad in parsed.invalid_lines:
        place = f"line {bad.line_number}" + (f" of {bad.filename}" if bad.filename != str(file) else "")
        raise TorchwhyError(f"{place} is not a requirement: {mask_text(bad.line)[:100]}")
    wanted = Wanted(is_complete=False)
    # Constraints come last, as they count only for what is asked for.
    for one in sorted(parsed.requirements, key=lambda one: one.is_constraint):
        if not holds(one.marker, python):
            continue
        if one.is_constraint and not wanted.names(canonicalize_name(one.name or "")):
            wanted.constraints += [f"{one.name}{one.req.specifier}"] if one.link is None else []
            continue
        if one.link is None:
            wanted.add(str(one.req))
        elif one.name and not one.is_editable and (url := _url(one.link.url, Path(one.requirement_line.filename))):
            wanted.add(f"{one.name} @ {url}")
        else:
            wanted.left.append(one.name or mask_text(one.link.url))
    for line in parsed.options:
        for name, value in _sources(line.options, Path(line.requirement_line.filename)):
            wanted.sources[name].append(value)
    return wanted


def _url(link: str, file: Path) -> str | None:
    """None for a folder, since building one writes to it, and for a file that is not here."""
    link = os.path.expandvars(link)
    if "://" in link and not link.startswith("file:"):
        return link
    path = _beside(link.removeprefix("file:").removeprefix("//").partition("#")[0], file)
    return Path(path).absolute().as_uri() if os.path.isfile(path) else None


def _sources(options: dict[str, Any], file: Path) -> Iterator[tuple[str, str]]:
    for key, name in _SOURCES.items():
        given = options.get(key) or []
        for value in map(os.path.expandvars, map(str, given if isinstance(given, list) else [given])):
            yield name, _beside(value, file) if key == "find_links" else value


def _beside(path: str, file: Path) -> str:
    return str(file.parent / path) if os.path.exists(file.parent / path) else path
