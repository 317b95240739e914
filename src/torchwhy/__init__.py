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
    "Comparison": "model",
    "Finding": "model",
    "Location": "model",
    "Profiler": "profiler",
    "Recording": "recording",
    "Run": "model",
    "diff": "api",
    "load": "api",
    "record": "recording",
}

notebook.register()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
