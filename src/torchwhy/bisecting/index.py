"""Find and fetch releases with uv, from wherever the user's pip and uv would."""

import ast
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

import uv
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from ..probe.masking import mask_text
from .distributions import Distribution, installed_in
from .interpreter import Interpreter
from .points import Unusable
from .requirement_files import read_requirements
from .wanted import Sources, Wanted, pinned

_NO_SOLUTION = 1
_MOST_RELEASES = 500
# In pip's order: each overrides those before it.
_PIP_SECTIONS = ("global", "install", ":env:")


class NoSolution(Unusable):
    pass


class Index:
    """It installs each release once, into a folder of its own under `store`."""

    def __init__(
        self, python: Interpreter, store: Path, sides: Collection[Wanted], progress: Callable[[str], None]
    ) -> None:
        self._python, self._store, self._progress = python, store, progress
        self._installed: dict[str, Distribution] = {}
        self._homes = {name: home for side in sides for name, home in side.homes.items()}
        settings, sources = _pip_settings(python), [side.sources for side in sides]
        self._variables = _as_variables(settings, sources)
        no_index = [value for one in (settings, *sources) for value in one.get("no-index", ())]
        self._flags = ["--no-index"] * any(value.lower() in ("1", "true", "yes", "on") for value in no_index)

    def install(self, requirement: Requirement) -> Distribution:
        line = f"{requirement.name}{f' @ {requirement.url}' if requirement.url else requirement.specifier}"
        if line not in self._installed:
            self._progress(f"installing {requirement.name} {pinned(requirement) or ''}")
            self._store.mkdir(exist_ok=True)
            folder = Path(tempfile.mkdtemp(dir=self._store))
            try:
                self._uv([line], "install", "--no-deps", "--compile-bytecode", "--target", str(folder), "-r", "-")
            except Unusable as error:
                raise Unusable(f"{mask_text(line)} does not install: {error}") from None
            found = installed_in([folder]).get(requirement.name)
            if found is None or not (requirement.url or found.satisfies(requirement)):
                raise Unusable(f"uv installed something other than {mask_text(line)}. Do its settings override that?")
            if not found.runs_on(self._python):  # A folder of wheels does not tell uv beforehand.
                raise Unusable(f"{found.name} {found.version} is not for Python {self._python.release}.")
            self._installed[line] = found
        return self._installed[line]

    def resolve(
        self, lines: Sequence[str], leave: Collection[str], prefer: Iterable[str] = (), constraints: Iterable[str] = ()
    ) -> list[Requirement]:
        """Pins for these, and for what they need that is not among the packages to `leave` as they are."""
        with tempfile.TemporaryDirectory() as folder:
            options = []
            for option, content in (("excludes", leave), ("constraints", constraints)):
                Path(folder, option).write_text("\n".join(content))
                options += [f"--{option}", os.path.join(folder, option)]
            return self._compile(lines, prefer, *options)

    def releases_between(self, name: str, one_end: str, other_end: str) -> list[str] | None:
        """In that order, without the ends, pre-releases, yanked releases, or those for another Python or platform.

        uv has no command that lists them, so it is asked again and again for the newest below the last. None if it
        offers nothing at all from the lower end on, as where its settings hold the package at one version.
        """
        try:
            low, high = sorted(Version(Version(end).public) for end in (one_end, other_end))
        except InvalidVersion:
            return None
        found: list[str] = []
        self._progress(f"listing the releases of {name}")
        while len(found) < _MOST_RELEASES and low < high:
            version = self._newest(f"{name}>={low},<{high}")
            if version is None or not low <= (below := Version(Version(version).public)) < high:
                break
            found += [version] * (below > low)
            high = below
        if low < high and not found:
            return None
        return found[::-1] if Version(one_end) < Version(other_end) else found

    def _newest(self, line: str) -> str | None:
        try:
            found = self._compile([line], (), "--no-deps", "--prerelease=disallow", "--resolution=highest")
        except NoSolution:
            return None
        return pinned(found[0]) if found else None

    def _compile(self, lines: Sequence[str], prefer: Iterable[str], *options: str) -> list[Requirement]:
        with tempfile.TemporaryDirectory() as folder:
            # uv keeps the versions in its output where it can. Without one of ours, its settings could name the user's.
            output = Path(folder, "pins.txt")
            output.write_text("\n".join(prefer))
            self._uv(lines, "compile", "-", "--no-header", "--output-file", str(output), *options)
            return list(read_requirements(output, self._python).requirements.values())

    def _uv(self, lines: Sequence[str], *words: str) -> None:
        options = ["--quiet", "--color=never", "--python", str(self._python.executable), *self._flags]
        environment = {**os.environ, **self._variables, "UV_PYTHON_DOWNLOADS": "never", "PYTHONDONTWRITEBYTECODE": "1"}
        if home := self._homes.get(Requirement(lines[0]).name):
            environment |= {"UV_INDEX": home, "UV_INDEX_STRATEGY": "first-index"}
        command, given = [uv.find_uv_bin(), "pip", *words, *options], "\n".join(lines).encode()
        done = subprocess.run(command, input=given, env=environment, capture_output=True)
        if done.returncode:
            said = (
                " ".join(done.stderr.decode(errors="replace").split()).removeprefix("error: ").replace(" cause: ", ": ")
            )
            raise (NoSolution if done.returncode == _NO_SOLUTION else Unusable)(mask_text(said)[:400])


def _pip_settings(python: Interpreter) -> Sources:
    """uv reads none of them. An environment that uv has made has no pip of its own."""
    for executable in (str(python.executable), sys.executable):
        done = subprocess.run([executable, "-BI", "-m", "pip", "config", "list"], capture_output=True, text=True)
        if not done.returncode:
            break
    listed = dict(line.split("=", 1) for line in done.stdout.splitlines() if "=" in line)
    return {
        key.removeprefix(f"{section}."): str(ast.literal_eval(value)).split()
        for section in _PIP_SECTIONS
        for key, value in listed.items()
        if key.startswith(f"{section}.")
    }


def _as_variables(pip: Sources, files: list[Sources]) -> dict[str, str]:
    """Variables and not flags, since anyone on the machine can read a flag, and an index's URL may hold a password."""

    def given(name: str, sources: Iterable[Sources] = (*files, pip)) -> list[str]:
        return list(filter(_is_there, dict.fromkeys(value for one in sources for value in one.get(name, ()))))

    variables = {}
    for variable, name, separator in (("UV_INDEX", "extra-index-url", " "), ("UV_FIND_LINKS", "find-links", ",")):
        variables[variable] = separator.join(filter(None, [os.environ.get(variable), *given(name)]))
    hosts = [host for one in (*files, pip) for host in one.get("trusted-host", ())]
    variables["UV_INSECURE_HOST"] = " ".join(filter(None, [os.environ.get("UV_INSECURE_HOST"), *hosts]))
    own_index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    variables["UV_DEFAULT_INDEX"] = [*given("index-url", files), *([] if own_index else given("index-url")), ""][0]
    variables["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE") or [*given("cert"), ""][0]
    if given("extra-index-url"):  # pip takes the best release from any index, and uv only from the first.
        variables["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY") or "unsafe-best-match"
    return {name: value for name, value in variables.items() if value}


def _is_there(place: str) -> bool:
    """pip passes over a folder that is missing, and uv stops at it."""
    is_remote = "://" in place and not place.startswith("file:")
    return is_remote or os.path.exists(unquote(place.removeprefix("file://")))
