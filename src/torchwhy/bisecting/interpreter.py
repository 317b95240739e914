"""Ask one of the user's Pythons about itself."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from ..errors import TorchwhyError
from ..launch.command import users_python

_SITE_NAMES = ("site-packages", "dist-packages")
# An editable install of setuptools' may use a finder, and so put nothing on sys.path.
_QUESTION = """
import sys
sys.path = list(filter(None, sys.path))
import importlib.metadata, importlib.util, json, os, platform
origins = [(one, json.loads(one.read_text("direct_url.json") or "{}")) for one in importlib.metadata.distributions()]
edited = [one for one, origin in origins if origin.get("dir_info", {}).get("editable")]
copied = [(one.metadata["Name"], at["url"]) for one, at in origins if "dir_info" in at and one not in edited]
specs = [importlib.util.find_spec(name) for one in edited for name in (one.read_text("top_level.txt") or "").split()]
places = [place for spec in specs if spec for place in spec.submodule_search_locations or [spec.origin]]
print()
print(json.dumps([sys.executable, platform.python_version(), sys.path, list(map(os.path.dirname, places)), copied]))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    version: str
    path: tuple[Path, ...]
    edited: tuple[Path, ...]
    """The folders that hold the packages of editable installs."""
    copied: tuple[tuple[str, Path], ...]
    """The other packages that were installed from a folder, each with that folder."""

    @property
    def release(self) -> str:
        """Such as 3.11."""
        return self.version.rpartition(".")[0]

    @property
    def sites(self) -> list[Path]:
        return [folder for folder in self.path if folder.name in _SITE_NAMES and folder.is_dir()]


def ask(python: str | Path) -> Interpreter:
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    try:
        done = subprocess.run([python, "-c", _QUESTION], env=environment, input=b"", capture_output=True, check=True)
        executable, version, path, edited, copied = json.loads(done.stdout.splitlines()[-1])
    except OSError as error:
        raise TorchwhyError(f"Cannot start {python}: {error.strerror}.") from None
    except (subprocess.CalledProcessError, ValueError, IndexError):
        raise TorchwhyError(f"{python} does not run as Python 3.8 or later does.") from None
    copies = tuple((name, Path(unquote(urlparse(url).path))) for name, url in copied)
    return Interpreter(Path(executable), version, tuple(map(Path, path)), tuple(map(Path, edited)), copies)


def python_of(command: Sequence[str]) -> str:
    """The command's first word, or the Python of the environment which that is a script of."""
    program = Path(shutil.which(command[0]) or command[0]).absolute()
    if program.name.startswith("python"):
        return str(program)
    if program.name == "uv":
        homes = [
            Path(folder, os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv"))
            for folder in (Path.cwd(), *Path.cwd().parents)
        ]
        return next((str(home / "bin" / "python") for home in homes if home.is_dir()), users_python())
    is_in_an_environment = any((program.parents[1] / name).exists() for name in ("pyvenv.cfg", "conda-meta"))
    return str(program.with_name("python")) if is_in_an_environment else users_python()
