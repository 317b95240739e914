"""Turn a side into the packages that it asks for."""

from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..analysis import packages
from ..errors import TorchwhyError
from ..model import Run
from .distributions import Environment, installed_in
from .interpreter import Interpreter, ask
from .lock_files import read_lock
from .requirement_files import read_requirements
from .sides import Given
from .wanted import Wanted, pinned

_LARGEST_FILE = 16_000_000
# `pip freeze` leaves these out.
TOOLS = ("pip", "setuptools", "wheel")


def read_wanted(side: Given, python: Interpreter, base: Environment) -> Wanted:
    """`base` is what `python` has."""
    try:
        if side.run:
            return _of_recording(side.run, base)
        if side.python:
            return _of_environment(ask(side.python), python)
        assert side.file
        return _of_file(side.file, python, base)
    except OSError as error:
        raise TorchwhyError(f"Cannot read {side.name}: {error.strerror}.") from None
    except TorchwhyError as error:
        raise TorchwhyError(f"Cannot read {side.name}: {str(error).removesuffix('.')}.") from None


def _of_file(file: Path, python: Interpreter, base: Environment) -> Wanted:
    if not file.is_file():
        raise TorchwhyError("it is a pipe or a device. Save it as a file first")
    if file.stat().st_size > _LARGEST_FILE:
        raise TorchwhyError(f"it is over {_LARGEST_FILE // 10**6} MB, which is too large for a list of packages")
    if file.suffix in (".yml", ".yaml"):
        raise TorchwhyError("conda's files are not read. Give the environment's folder, or what `pip freeze` prints")
    if wanted := read_lock(file, python, base):
        return wanted
    wanted = read_requirements(file, python)
    # Only `pip freeze` and its like name all that torch itself needs.
    needs = {"torch", *(one.name for one in base["torch"].requirements(python))} if "torch" in base else {"torch"}
    is_pinned = all(one.url or pinned(one) for one in wanted.requirements.values())
    wanted.is_complete = is_pinned and len(needs) > 1 and all(map(wanted.names, needs - set(TOOLS)))
    for line in wanted.constraints:
        if canonicalize_name(Requirement(line).name) in base:
            wanted.add(line)
    return wanted


def _of_environment(own: Interpreter, python: Interpreter) -> Wanted:
    """Its files are used as they are, unless they were built for another Python."""
    installed = installed_in(own.path)
    wanted = Wanted(is_complete=True, installed=installed if own.release == python.release else {})
    for name, one in installed.items():
        if wanted.installed or one.is_release:
            wanted.add(f"{name}==={one.version}" if wanted.installed else f"{name}=={one.version}")
        else:
            wanted.left.append(name)
    return wanted


def _of_recording(run: Run, base: Environment) -> Wanted:
    recorded = dict(packages.listed(run))
    wanted = Wanted(is_complete=bool(recorded))
    if not recorded:  # It knows only the modules that were imported.
        for module, one in packages.imported(run).items():
            owners = [had for had in base.values() if {module, f"{module}.py"} & had.tops]
            if len(owners) == 1:
                recorded[owners[0].name] = one._replace(is_release=owners[0].is_release)
    if not recorded:
        raise TorchwhyError("the recording does not say which packages it ran with")
    for name, one in recorded.items():
        if one.is_release or (name in base and base[name].version == one.version):
            wanted.add(f"{name}=={one.version}")
        else:
            wanted.left.append(name)
    return wanted
