"""Turn torch's state and objects into plain data. Everything here reads passively, and from an allow-list."""

from __future__ import annotations

import os
import sys
from itertools import islice
from operator import attrgetter
from typing import Any, Iterable, Iterator, NamedTuple

from .interrupts import ignoring
from .passive import MISSING, ByIdentity, attribute, is_a, items_in, plain, unseen
from .records import SPEED_VARIABLES
from .schema import Family, Setting, Work

_TORCH_STATE = {
    Setting.ANOMALY_DETECTION: "is_anomaly_enabled",
    Setting.DETERMINISTIC_ALGORITHMS: "are_deterministic_algorithms_enabled",
    Setting.MATMUL_PRECISION: "get_float32_matmul_precision",
    Setting.DEFAULT_DTYPE: "get_default_dtype",
    Setting.THREADS: "get_num_threads",
    Setting.CUDNN_ENABLED: "backends.cudnn.enabled",
    Setting.CUDNN_BENCHMARK: "backends.cudnn.benchmark",
    Setting.CUDNN_DETERMINISTIC: "backends.cudnn.deterministic",
    # The public `allow_tf32` warns on some versions.
    Setting.CUDNN_ALLOW_TF32: "_C._get_cudnn_allow_tf32",
    Setting.MKLDNN_ENABLED: "backends.mkldnn.enabled",
    Setting.VALIDATE_ARGS: "distributions.Distribution._validate_args",
}
_LOADER_OPTIONS = ("batch_size", "num_workers", "persistent_workers", "prefetch_factor", "pin_memory", "drop_last")
_MOST_TENSORS = 16
# For an optimizer that a library has given shards or copies of the weights: a weak reference to their model.
MODEL_BEHIND = ByIdentity()


class _Weight(NamedTuple):
    trainable: bool
    size: int
    dtype: str
    device: Any


def read_attributes(owner: object, family: str, names: Iterable[str]) -> dict[str, Any]:
    """The attributes as a family of facts, whose names have no leading underscore.

    What a version lacks or refuses to give is left out, and so is what only the script's own code could give.
    """
    values = {}
    for name in names:
        with ignoring(Exception):
            value = attribute(owner, name, MISSING)
            if value is not MISSING:
                values[family + name.lstrip("_")] = plain(value)
    return values


def torch_settings(torch: Any) -> dict[str, Any]:
    settings = {}
    for name, path in _TORCH_STATE.items():
        with ignoring(Exception):
            value = attrgetter(path)(torch)
            settings[name] = plain(value() if callable(value) else value)
    settings.update({Family.ENV + name: os.environ[name] for name in SPEED_VARIABLES if name in os.environ})
    settings[Setting.PROCESSES_ON_HOST] = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return settings


def versions() -> dict[str, str]:
    found = {Setting.PYTHON_VERSION: ".".join(map(str, sys.version_info[:3]))}
    standard = getattr(sys, "stdlib_module_names", ())
    library = os.path.dirname(os.__file__)
    for name, module in list(sys.modules.items()):
        # Only plain modules' own dictionaries: any attribute access can set off a lazy import.
        if "." in name or name.startswith("_") or name in standard or type(module) is not type(sys):
            continue
        version, file = vars(module).get("__version__"), vars(module).get("__file__") or ""
        if is_a(version, str) and ("-packages" in file or not file.startswith(library)):
            found[Family.VERSION + name] = plain(version)
    found.pop(Family.VERSION + "torchwhy", None)
    return found


def process_group(torch: Any) -> tuple[int, int] | None:
    """This process's rank, and the world size."""
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def loader_settings(loader: object) -> dict[str, Any]:
    settings = read_attributes(loader, Family.LOADER, _LOADER_OPTIONS)
    # A loader that is given a batch sampler, as Accelerate's are, has defaults where its settings would be.
    batches = attribute(loader, "batch_sampler")
    batches = attribute(batches, "batch_sampler", batches)  # Inside one process's share of them.
    sampling = batches if type(batches).__name__ == "BatchSampler" else loader
    settings.update(read_attributes(sampling, Family.LOADER, ["drop_last"]))
    for name, owner in (("dataset", loader), ("sampler", sampling)):
        value = attribute(owner, name, MISSING)
        if value is not MISSING:
            settings[Family.LOADER + name] = type(value).__name__
    return settings


def tensors_in(torch: Any, batch: object) -> list[tuple[str, list[int]]]:
    found = [unseen(_dtype_and_shape, torch, array) for array in arrays_in(torch, batch)]
    return [one for one in found if one is not None]


def _dtype_and_shape(torch: Any, array: object) -> tuple[str, list[int]] | None:
    if not is_a(array, torch.Tensor):
        base = sys.modules["numpy"].ndarray
        return str(base.dtype.__get__(array)), list(base.shape.__get__(array))
    # A trace would record the look at a size, and `int` would fix a symbolic one for good.
    if attribute(array, "is_nested") or torch._C._get_tracing_state():
        return None
    shape = list(torch.Tensor.shape.__get__(array))
    return (plain(torch.Tensor.dtype.__get__(array)), shape) if all(type(size) is int for size in shape) else None


def arrays_in(torch: Any, batch: object) -> list[Any]:
    kinds = (torch.Tensor, getattr(sys.modules.get("numpy"), "ndarray", torch.Tensor))
    return list(islice(_arrays_in(kinds, batch, 0), _MOST_TENSORS))


def _arrays_in(kinds: tuple[type, ...], value: object, depth: int) -> Iterator[Any]:
    if is_a(value, *kinds):
        yield value
    elif depth < 4:
        for item in items_in(value, _MOST_TENSORS):
            yield from _arrays_in(kinds, item, depth + 1)


def given_to_module(variables: dict[str, Any]) -> list[Any]:
    """The arguments in the frame of a module's call. Older versions of torch name them `input`."""
    return [variables.get("args", variables.get("input")), variables.get("kwargs")]


def graph_nodes(torch: Any, losses: Iterable[object]) -> Iterator[Any]:
    """Those of the losses' graphs, nearest first."""
    roots = (torch.Tensor.grad_fn.__get__(loss) for loss in losses if is_a(loss, torch.Tensor))
    nodes, seen = [root for root in roots if root is not None], set()
    for node in nodes:
        yield node
        for following, _ in node.next_functions:
            if following is not None and id(following) not in seen:
                seen.add(id(following))
                nodes.append(following)


def weights_of_optimizers(optimizers: Iterable[object]) -> list[Any]:
    groups = [group for optimizer in optimizers for group in items_in(attribute(optimizer, "param_groups"))]
    return [weight for group in groups if is_a(group, dict) for weight in items_in(dict.get(group, "params"))]


def weights_trained_by(optimizer: object) -> list[Any]:
    model = MODEL_BEHIND.get(optimizer)
    return weights_of_optimizers([optimizer]) if model is None else weights_of_module(model())


def weights_of_module(module: object) -> list[Any]:
    """Not `parameters()`, which a subclass may override."""
    return [weight for one in _modules_in(module) for weight in items_in(attribute(one, "_parameters"))]


def has_weights(module: object) -> bool:
    return any(weight is not None for one in _modules_in(module) for weight in items_in(attribute(one, "_parameters")))


def batch_size(torch: Any, module: object, inputs: list[tuple[str, list[int]]]) -> int:
    """The first dimension of a module's inputs, or 0 where that may be something else."""
    shapes = [shape for _, shape in inputs if shape]
    sizes = {shape[0] for shape in shapes}
    one_sample = len(shapes) == 1 and all(len(shape) < 2 and "float" in dtype for dtype, shape in inputs)
    # A graph's nodes with their adjacency, or a sequence with its mask.
    pairwise = len(shapes) > 1 and any(shape == [shape[0]] * 2 for shape in shapes)
    if len(sizes) != 1 or one_sample or pairwise:
        return 0
    for one in _modules_in(module):
        may_put_time_first = attribute(one, "batch_first") is False or is_a(one, torch.nn.RNNCellBase)
        if may_put_time_first:
            return 0
    return sizes.pop()


def _modules_in(module: object) -> Iterator[object]:
    modules, seen = [module], {id(module)}
    for one in modules:
        yield one
        children = [child for child in items_in(attribute(one, "_modules")) if id(child) not in seen]
        modules += children
        seen.update(map(id, children))


def parameters(torch: Any, candidates: Iterable[Any]) -> tuple[dict[str, Any], set[int]]:
    """The facts of the trainable ones, and the indices of the GPUs that any are on."""
    weights = {id(one): one for one in candidates if is_a(one, torch.Tensor)}.values()
    described: list[_Weight] = unseen(list, (_weight(torch, one) for one in weights))
    trainable = [one for one in described if one.trainable]
    facts = {
        Work.TRAINABLE_PARAMETERS: sum(one.size for one in trainable),
        Work.PARAMETER_TENSORS: len(trainable),
        Work.PARAMETER_DTYPE: "+".join(sorted({one.dtype for one in trainable})),
        Work.DEVICE: "+".join(sorted({one.device.type for one in trainable})),
    }
    return facts if trainable else {}, {one.device.index for one in described if one.device.type == "cuda"}


def _weight(torch: Any, weight: Any) -> _Weight:
    base = torch.Tensor
    # A subclass can stand for a tensor on another device.
    said = None if type(weight) is torch.nn.Parameter else attribute(weight, "device")
    device = said if type(said) is torch.device else base.device.__get__(weight)
    size = base.numel(weight) or attribute(weight, "ds_numel", 0)  # DeepSpeed empties a weight between its uses.
    return _Weight(base.requires_grad.__get__(weight), size, plain(base.dtype.__get__(weight)), device)


def size_in_bytes(torch: Any, tensor: object) -> int:
    return int(unseen(torch.Tensor.numel, tensor) * unseen(torch.Tensor.element_size, tensor))


def autocast_dtype(torch: Any) -> str:
    if hasattr(torch, "get_autocast_dtype"):
        for device in ("cuda", "cpu", "mps", "xpu"):
            with ignoring(RuntimeError):
                if torch.is_autocast_enabled(device):
                    return str(plain(torch.get_autocast_dtype(device)))
    elif torch.is_autocast_enabled():
        return str(plain(getattr(torch, "get_autocast_gpu_dtype", lambda: "float16")()))
    elif hasattr(torch, "is_autocast_cpu_enabled") and torch.is_autocast_cpu_enabled():
        return str(plain(torch.get_autocast_cpu_dtype()))
    return "off"
