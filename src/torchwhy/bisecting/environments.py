"""Two virtual environments that are made of links, so that what does not change is never installed again."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import TorchwhyError
from ..experiment.rerun import Variant
from .distributions import Distribution, Environment
from .interpreter import Interpreter

# A first line that names Python itself cannot be long, or have a space in it.
_SCRIPT = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys
from importlib.metadata import EntryPoint
if __name__ == "__main__":
    sys.exit(EntryPoint("", {target!r}, "").load()())
"""


class Environments:
    """Each holds the packages that vary, and has behind those a view of the user's own, without the `hidden` ones."""

    def __init__(self, scratch: Path, python: Interpreter, base: Environment, hidden: Collection[str]) -> None:
        self._scratch, self._python = scratch, python
        self._shared = {name: one for name, one in base.items() if name not in hidden}
        kept = {one.root / top for one in self._shared.values() for top in one.tops}
        left_out = {base[name].root / top for name in hidden for top in base[name].tops} - kept
        self._views = [scratch / f"shared-{number}" / site.name for number, site in enumerate(python.sites)]
        for site, view in zip(python.sites, self._views, strict=True):
            view.mkdir(parents=True)
            for entry in set(site.iterdir()) - left_out:
                (view / entry.name).symlink_to(entry)
        self._holding: dict[int, Environment] = {}

    def variant(self, variant: Variant, environment: Environment, slot: int) -> Variant:
        home = self._scratch / f"env-{slot}"
        if self._holding.pop(slot, None) != environment:
            self._build(home, environment)
        self._holding[slot] = environment
        first, *rest = variant.command
        ours = home / "bin" / Path(first).name
        is_installed = Path(shutil.which(first) or first).absolute().parent == self._python.executable.parent
        if ours.name.startswith("python") or (is_installed and ours.exists()):
            first = str(ours if ours.exists() else ours.with_name("python"))
        path = os.pathsep.join([str(home / "bin"), os.environ.get("PATH", os.defpath)])
        return replace(variant, command=[first, *rest], environment={**variant.environment, "PATH": path})

    def _build(self, home: Path, environment: Environment) -> None:
        shutil.rmtree(home, ignore_errors=True)
        command = [str(self._python.executable), "-BI", "-m", "venv", "--without-pip", str(home)]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise TorchwhyError(f"Cannot make a virtual environment in {home}: {done.stderr.strip()[-200:]}")
        site = home / "lib" / f"python{self._python.release}" / "site-packages"
        lines = (f"import site; site.addsitedir({str(view)!a})\n" for view in self._views)
        (site / "zz-shared.pth").write_text("".join(lines))
        for name, one in environment.items():
            if self._shared.get(name) is not one:
                _link(one, site)
            for script, target in one.scripts.items():
                with suppress(FileExistsError), (home / "bin" / Path(script).name).open("x") as file:
                    file.write(_SCRIPT.format(python=shlex.quote(str(home / "bin" / "python")), target=target))
                    os.fchmod(file.fileno(), 0o755)


def _link(distribution: Distribution, site: Path) -> None:
    """File by file. Through a link to a folder, a script that runs an installer could remove the user's own files."""
    for folder in {os.path.dirname(path) for path in distribution.files}:
        (site / folder).mkdir(parents=True, exist_ok=True)
    for path in _with_caches(distribution.files):
        with suppress(FileExistsError):
            if os.path.exists(distribution.root / path):
                os.symlink(distribution.root / path, site / path)


def _with_caches(paths: list[str]) -> Iterator[str]:
    yield from paths
    yield from {os.path.join(os.path.dirname(path), "__pycache__") for path in paths if path.endswith(".py")}
