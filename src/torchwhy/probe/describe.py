"""Turn torch's state and objects into plain data. Everything here reads only, and only names on an allow-list."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from typing import Any, Iterable, Iterator

from .records import SPEED_VARIABLES

_TORCH_STATE = {
    "anomaly_detection": "is_anomaly_enabled",
    "deterministic_algorithms": "are_deterministic_algorithms_enabled",
    "float32_matmul_precision": "get_float32_matmul_precision",
    "default_dtype": "get_default_dtype",
    "threads": "get_num_threads",
    "cudnn.enabled": "backends.cudnn.enabled",
    "cudnn.benchmark": "backends.cudnn.benchmark",
    "cudnn.deterministic": "backends.cudnn.deterministic",
    # The public `allow_tf32` warns on some versions.
    "cudnn.allow_tf32": "_C._get_cudnn_allow_tf32",
    "mkldnn.enabled": "backends.mkldnn.enabled",
}
_LOADER_OPTIONS = ("batch_size", "num_workers", "persistent_workers", "prefetch_factor", "pin_memory", "drop_last")
_MOST_TENSORS = 16


def plain(value: object) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if abs(value) < float("inf") else str(value)
    return str(getattr(value, "value", value)).replace("torch.", "")


def read_attributes(owner: object, paths: Mapping[str, str], call: bool = False) -> dict[str, Any]:
    """What a version lacks or refuses to give is left out."""
    values = {}
    for name, path in paths.items():
        with suppress(Exception):
            value = attrgetter(path)(owner)
            values[name] = plain(value() if call and callable(value) else value)
    return values


def torch_settings(torch: Any) -> dict[str, Any]:
    settings = read_attributes(torch, _TORCH_STATE, call=True)
    settings.update({f"env.{name}": os.environ[name] for name in SPEED_VARIABLES if name in os.environ})
    settings["processes_on_host"] = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return settings


def versions() -> dict[str, str]:
    found = {"version.python": ".".join(map(str, sys.version_info[:3]))}
    standard = getattr(sys, "stdlib_module_names", ())
    library = os.path.dirname(os.__file__)
    for name, module in list(sys.modules.items()):
        # Only plain modules' own dictionaries: any attribute access can set off a lazy import.
        if "." in name or name.startswith("_") or name in standard or type(module) is not type(sys):
            continue
        version, file = vars(module).get("__version__"), vars(module).get("__file__") or ""
        if isinstance(version, str) and ("-packages" in file or not file.startswith(library)):
            found[f"version.{name}"] = str(version)
    found.pop("version.torchwhy", None)
    return found


def process_group(torch: Any) -> tuple[int, int] | None:
    """This process's rank, and the world size."""
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def loader_settings(loader: Any) -> dict[str, Any]:
    settings = read_attributes(loader, {f"loader.{name}": name for name in _LOADER_OPTIONS})
    settings["loader.dataset"] = type(loader.dataset).__name__
    settings["loader.sampler"] = type(loader.sampler).__name__
    return settings


def dataset_length(torch: Any, dataset: Any) -> int | None:
    # An iterable dataset may find its length by reading itself to the end.
    if not isinstance(dataset, torch.utils.data.IterableDataset):
        with suppress(Exception):
            return len(dataset)
    return None


def tensors_in(torch: Any, batch: object) -> list[tuple[str, list[int]]]:
    return [(plain(array.dtype), [int(size) for size in array.shape]) for array in arrays_in(torch, batch)]


def arrays_in(torch: Any, batch: object) -> list[Any]:
    return list(islice(_arrays_in(torch, batch, 0), _MOST_TENSORS))


def _arrays_in(torch: Any, value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, torch.Tensor) or type(value).__name__ == "ndarray":
        if not getattr(value, "is_nested", False):
            yield value
    elif depth < 4 and isinstance(value, (Mapping, list, tuple)):
        for item in islice(value.values() if isinstance(value, Mapping) else value, _MOST_TENSORS):
            yield from _arrays_in(torch, item, depth + 1)


def parameters(candidates: Iterable[Any]) -> dict[str, Any]:
    trainable = {id(parameter): parameter for parameter in candidates if parameter.requires_grad}.values()
    if not trainable:
        return {}
    return {
        "trainable_parameters": sum(parameter.numel() for parameter in trainable),
        "parameter_tensors": len(trainable),
        "parameter_dtype": "+".join(sorted({plain(parameter.dtype) for parameter in trainable})),
        "device": "+".join(sorted({parameter.device.type for parameter in trainable})),
    }


def cuda_indices(candidates: Iterable[Any]) -> set[int]:
    return {parameter.device.index for parameter in candidates if parameter.device.type == "cuda"}


def autocast_dtype(torch: Any) -> str:
    if hasattr(torch, "get_autocast_dtype"):
        for device in ("cuda", "cpu", "mps", "xpu"):
            with suppress(RuntimeError):
                if torch.is_autocast_enabled(device):
                    return str(plain(torch.get_autocast_dtype(device)))
    elif torch.is_autocast_enabled():
        return str(plain(getattr(torch, "get_autocast_gpu_dtype", lambda: "float16")()))
    elif getattr(torch, "is_autocast_cpu_enabled", bool)():
        return str(plain(torch.get_autocast_cpu_dtype()))
    return "off"
