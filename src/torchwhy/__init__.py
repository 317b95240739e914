"""Find out why your PyTorch or Lightning training is slow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import notebook
from .errors import TorchwhyError
from .version import __version__

if TYPE_CHECKING:
    from .api import diff, load
    from .model import Comparison, Finding, Location, Run
    from .profiler import Profiler
    from .recording import Recording, record

__all__ = [
    "Comparison",
    "Finding",
    "Location",
    "Profiler",
    "Recording",
    "Run",
    "TorchwhyError",
    "__version__",
    "diff",
    "load",
    "record",
]

# Loaded on first use: Profiler needs Lightning, and `torchwhy run` should start the script without delay.
_HOMES = {
    "api": ("diff", "load"),
    "model": ("Comparison", "Finding", "Location", "Run"),
    "profiler": ("Profiler",),
    "recording": ("Recording", "record"),
}

notebook.register()


def load_ipython_extension(_shell: object) -> None:
    """For `%load_ext torchwhy`."""
    notebook.register()


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
