"""Puts the device where the loops can import it as `gpu_device`: real CUDA if there is any, or else the stand-in."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
# The stand-in has to be loaded before torch, so the process that runs the loops cannot be the one to ask.
REAL = torch.cuda.is_available()


@cache
def installed():
    """A folder for PYTHONPATH. Its name makes torchwhy take the device for a library, and not for the user's code."""
    source = HERE / "device.cpp"
    key = "real" if REAL else hashlib.sha256(source.read_bytes() + torch.__version__.encode()).hexdigest()[:16]
    in_own_environment = sys.prefix != sys.base_prefix and os.access(sys.prefix, os.W_OK)
    root = Path(sys.prefix) if in_own_environment else _temporary_folder()
    folder = root / "test-gpu" / key / "site-packages"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # xdist's workers all come here.
        if not REAL and not (folder / "libdevice.so").exists():
            _build(source, folder / "libdevice.so")
        # Another worker's loops may be importing it, so it is replaced in one move.
        copy = shutil.copy2(HERE / ("real_device.py" if REAL else "device.py"), folder / "partial")
        os.replace(copy, folder / "gpu_device.py")
    return folder


@cache
def _temporary_folder():
    folder = Path(tempfile.gettempdir()) / f"torchwhy-tests-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _build(source, library):
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if sys.platform != "linux" or torch.backends.cuda.is_built():
        give_up("there is no GPU, and the stand-in needs Linux and torch's CPU build")
    if not shutil.which("g++"):
        give_up("there is no GPU, and building the stand-in needs g++")
    root, partial = Path(torch.__file__).parent, library.with_suffix(".partial")
    options = ["-std=c++20", "-O1", "-shared", "-fPIC", "-isystem", root / "include"]
    linking = [f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", "-lc10", "-ltorch_cpu"]
    result = subprocess.run(["g++", *options, source, *linking, "-o", partial], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    partial.replace(library)
