"""Measure the containers, arrays and graphs that the script's variables lead to, without running any of its code."""

from __future__ import annotations

import sys
from collections import deque
from itertools import islice
from types import ModuleType
from typing import Any, Iterable, Iterator, NamedTuple

from ..code import CodeIndex
from ..passive import attribute, is_a, unseen
from .values import is_data, is_exactly, kind_name

_CONTAINERS = (list, dict, deque, set, tuple)
_SCALARS = (str, bytes, bytearray, int, float, bool, type(None))
_MOST_OBJECTS = 10_000
_MOST_NODES = 20_000
_DEEPEST = 6
# A longer container is measured as a whole, and not gone through.
_MOST_ITEMS = 32
_MOST_ATTRIBUTES = 256
_ITEMS_WEIGHED = 4


class Holder(NamedTuple):
    """A variable or an attribute."""

    path: str
    """As the script would write it, such as `self.history['loss']`."""
    name: str
    """The last name in that."""
    file: str
    scope: str
    """The function whose variable it is, or the class whose attribute. Empty for a global."""
    is_attribute: bool = False
    in_dataset: bool = False


class Held(NamedTuple):
    holder: Holder
    kind: str
    length: int
    """A container's items, an array's bytes, or for a `graph` the operations in its longest chain."""
    item: str = ""
    item_bytes: float = 0.0
    with_graph: bool = False
    on_device: bool = False
    most: int | None = None


def variables(values: dict[str, Any], file: str, function: str = "") -> Iterator[tuple[Holder, Any]]:
    for name, value in list(values.items()):
        if type(name) is str and name.isidentifier() and not name.startswith("__"):
            yield Holder(name, name, file, function), value


def _base(value: object) -> Any:
    return next((base for base in _CONTAINERS if is_a(value, base)), None)


def _whole(tensor: object) -> Any:
    """Not a view, whose node may be made only when it is asked for, and then raise."""
    base = attribute(tensor, "_base")
    return tensor if base is None else base


class Census:
    def __init__(self, code: CodeIndex) -> None:
        self._code = code
        self._torch: Any = sys.modules["torch"]
        self._array: Any = getattr(sys.modules.get("numpy"), "ndarray", self._torch.Tensor)
        self._nodes_left = _MOST_NODES
        self._with_graph = self._on_device = False

    def take(self, roots: Iterable[tuple[Holder, Any]]) -> dict[Holder, Held]:
        """Each object goes by its shortest path."""
        return unseen(self._take, roots)

    def _take(self, roots: Iterable[tuple[Holder, Any]]) -> dict[Holder, Held]:
        found: dict[Holder, Held] = {}
        seen: set[int] = set()
        queue = deque((holder, value, 0) for holder, value in roots)
        while queue and len(seen) < _MOST_OBJECTS:
            holder, value, depth = queue.popleft()
            if is_exactly(value, *_SCALARS) or id(value) in seen or is_exactly(value, self._torch.nn.Parameter):
                continue
            seen.add(id(value))
            if (held := self._measured(holder, value)) is not None and held.length:
                found[holder] = held
            if depth < _DEEPEST:
                queue.extend((inner, part, depth + 1) for inner, part in self._parts(holder, value))
        return found

    def _parts(self, holder: Holder, value: Any) -> Iterator[tuple[Holder, Any]]:
        if is_a(value, dict) and dict.__len__(value) <= _MOST_ITEMS:
            for at, (key, item) in enumerate(list(dict.items(value))):
                # A key may be anything of the user's, so only one that looks like a name is recorded.
                is_a_name = type(key) is str and len(key) <= 16 and key.replace("/", "_").isidentifier()
                yield holder._replace(path=f"{holder.path}[{repr(key) if is_a_name else f'#{at}'}]"), item
        elif is_exactly(value, list, tuple) and len(value) <= _MOST_ITEMS:
            yield from ((holder._replace(path=f"{holder.path}[{at}]"), item) for at, item in enumerate(value[:]))
        elif is_a(value, ModuleType):
            stored = vars(ModuleType)["__dict__"].__get__(value)
            if type(file := stored.get("__file__")) is str and self._code.describe(file)[2]:
                yield from variables(stored, self._code.describe(file)[0])
        elif is_a(value, type) or (is_data(value) and not is_a(value, self._torch.Tensor, self._array, *_CONTAINERS)):
            yield from self._attributes(holder, value)

    def _attributes(self, holder: Holder, value: Any) -> Iterator[tuple[Holder, Any]]:
        kind: Any = value if is_a(value, type) else type(value)
        module = type.__dict__["__module__"].__get__(kind)
        home = sys.modules.get(module) if type(module) is str else None
        file = vars(home).get("__file__") if type(home) is ModuleType else None
        path, _, is_users = self._code.describe(file) if type(file) is str else ("", "", False)
        stored = dict(type.__dict__["__dict__"].__get__(kind)) if is_users else {}
        if value is not kind and type(own := attribute(value, "__dict__")) is dict:
            stored.update(own)
        if is_a(value, self._torch.nn.Module):
            stored.update(stored.pop("_modules", {}))
        in_dataset = holder.in_dataset or is_a(value, self._torch.utils.data.Dataset)
        scope = type.__dict__["__name__"].__get__(kind)
        for name, part in islice(stored.items(), _MOST_ATTRIBUTES):
            # A module has a dozen empty dictionaries for hooks.
            if type(name) is str and not name.startswith("__") and not (is_a(part, dict) and not dict.__len__(part)):
                yield Holder(f"{holder.path}.{name}", name, path or holder.file, scope, True, in_dataset), part

    def _measured(self, holder: Holder, value: Any) -> Held | None:
        self._with_graph = self._on_device = False
        kind = kind_name(type(value))
        if is_a(value, self._torch.Tensor, self._array):
            size = self._bytes(value, 0)
            if self._with_graph:
                return Held(holder, "graph", self._chain(attribute(_whole(value), "grad_fn")), with_graph=True)
            return Held(holder, kind, size, "byte", 1.0, on_device=self._on_device)
        base = _base(value)
        if base is None or not (length := base.__len__(value)):
            return None
        items = self._newest(base, value)
        weight = sum(self._bytes(item, 0) for item in items) / len(items)
        most = vars(deque)["maxlen"].__get__(value) if base is deque else None
        return Held(holder, kind, length, kind_name(type(items[0])), weight, self._with_graph, self._on_device, most)

    @staticmethod
    def _newest(base: Any, value: Any) -> list[Any]:
        if base is tuple or base is set:
            return list(islice(base.__iter__(value), _ITEMS_WEIGHED))
        return list(islice(reversed(dict.values(value)) if base is dict else base.__reversed__(value), _ITEMS_WEIGHED))

    def _bytes(self, value: Any, depth: int) -> int:
        """Roughly what it keeps alive. A view keeps the whole of what it is a view of."""
        tensor = self._torch.Tensor
        if is_a(value, tensor):
            whole = _whole(value)
            self._with_graph |= attribute(whole, "grad_fn") is not None
            self._on_device |= getattr(attribute(whole, "device"), "type", "cpu") != "cpu"
            return int(tensor.numel(whole) * tensor.element_size(whole))
        if is_a(value, self._array):
            whole = self._array.base.__get__(value)
            return self._bytes(whole, depth) if is_a(whole, self._array) else int(self._array.nbytes.__get__(value))
        if is_exactly(value, *_SCALARS):
            return sys.getsizeof(value)
        if depth >= 3 or not is_data(value):
            return 0
        if (base := _base(value)) is None:
            stored = attribute(value, "__dict__")
            return self._bytes(stored, depth) if type(stored) is dict else 0
        items = list(islice(dict.values(value) if base is dict else base.__iter__(value), 2 * _ITEMS_WEIGHED))
        sampled = sum(self._bytes(item, depth + 1) for item in items)
        return int(base.__sizeof__(value) + sampled * base.__len__(value) / (len(items) or 1))

    def _chain(self, node: Any) -> int:
        """Back along the oldest input of each operation."""
        length = 0
        while node is not None and self._nodes_left:
            length, self._nodes_left = length + 1, self._nodes_left - 1
            inputs = [one for one, _ in node.next_functions if one is not None]
            node = min(inputs, key=lambda one: getattr(one, "_sequence_nr", int)(), default=None)
        return length
