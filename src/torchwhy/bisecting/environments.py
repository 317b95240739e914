"""Two virtual environments that are made of links, so that what does not change is never installed again."""

import os
import shlex
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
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
    """Each is empty itself, and has two folders of links on its path: what varies, and the rest of the user's own.

    An installer that a script runs therefore finds nothing of the user's to remove.
    """

    def __init__(self, scratch: Path, python: Interpreter, base: Environment, sides: Sequence[Environment]) -> None:
        self._scratch, self._python = scratch, python
        same = {name: one for name, one in base.items() if all(side.get(name) is one for side in sides)}
        varying = {one for side in (base, *sides) for name, one in side.items() if name not in same}
        tops = {top for one in varying for top in one.tops}
        # One that shares a folder with those, as in `nvidia`, would hide their part of it.
        self._shared = {name: one for name, one in same.items() if tops.isdisjoint(one.tops)}
        left_out = {one.root / top for name, one in base.items() if name not in self._shared for top in one.tops}
        left_out -= {one.root / top for one in self._shared.values() for top in one.tops}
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
        variables = {**variant.environment, "PATH": path, "UV_PROJECT_ENVIRONMENT": str(home)}
        return replace(variant, command=[first, *rest], environment=variables)

    def _build(self, home: Path, environment: Environment) -> None:
        shutil.rmtree(home, ignore_errors=True)
        command = [str(self._python.executable), "-BI", "-m", "venv", "--without-pip", str(home)]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise TorchwhyError(f"Cannot make a virtual environment in {home}: {done.stderr.strip()[-200:]}")
        own = home / "varying" / "site-packages"
        _link([one for name, one in environment.items() if self._shared.get(name) is not one], own)
        lines = (f"import site; site.addsitedir({str(view)!a})\n" for view in (own, *self._views))
        (home / "lib" / f"python{self._python.release}" / "site-packages" / "links.pth").write_text("".join(lines))
        for one in environment.values():
            for script, target in one.scripts.items():
                with suppress(FileExistsError), (home / "bin" / Path(script).name).open("x") as file:
                    file.write(_SCRIPT.format(python=shlex.quote(str(home / "bin" / "python")), target=target))
                    os.fchmod(file.fileno(), 0o755)


def _link(distributions: Sequence[Distribution], site: Path) -> None:
    """A folder is linked whole unless several share it, so that a native library finds those beside its real place."""
    site.mkdir(parents=True)
    sharers = Counter(top for one in distributions for top in one.tops)
    for one in distributions:
        paths = {top if sharers[top := path.partition("/")[0]] == 1 else path for path in one.files}
        for path in paths:
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (site / path).symlink_to(one.root / path)
