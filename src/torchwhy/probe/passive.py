"""Read the script's objects without running any of its code.

A property, `__getattr__`, `__len__`, `__iter__`, `__hash__` or `__repr__` may draw a random number, load a file or
count its calls. Even `isinstance` asks an object for its `__class__`, which makes a lazy proxy do its work.
"""

from __future__ import annotations

import enum
import inspect
import os
import sys
import weakref
from collections import UserDict, UserList
from contextlib import nullcontext
from functools import cached_property
from itertools import islice, repeat
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType
from typing import Any, Callable, TypeVar

# Their own properties are read. They count as libraries even where they run from a checkout. Integrations add more.
FRAMEWORKS = {"torch", "numpy"}
MISSING: Any = object()
Result = TypeVar("Result")


def is_a(value: object, *kinds: type) -> bool:
    # `issubclass` would ask a kind's metaclass, which may be the script's own.
    return any(map(type.__subclasscheck__, kinds, repeat(type(value))))


def is_of_a_framework(definition: type | FunctionType) -> bool:
    # A function's `__module__` may have been copied from the one that it overrides.
    home = definition.__globals__.get("__name__") if type(definition) is FunctionType else definition.__module__
    return type(home) is str and home.partition(".")[0] in FRAMEWORKS


def attribute(owner: object, name: str, default: Any = None) -> Any:
    """A stored value, or what C code or a framework's property gives. A method comes as its function."""
    found = inspect.getattr_static(owner, name, MISSING)
    if found is MISSING:
        return default
    kind = type(found)
    if kind is GetSetDescriptorType or kind is MemberDescriptorType:
        return found.__get__(owner)
    if kind is property or kind is cached_property:
        getter = found.fget if kind is property else found.func
        return getter(owner) if type(getter) is FunctionType and is_of_a_framework(getter) else default
    if kind is FunctionType or kind is MethodDescriptorType or not any("__get__" in vars(one) for one in kind.__mro__):
        return found
    return default


def items_in(value: Any, most: int | None = None) -> list[Any]:
    """What a list, a tuple or a dictionary stores. Any other container could only be asked."""
    if is_a(value, UserDict, UserList):
        value = attribute(value, "data")
    if is_a(value, dict):
        return list(islice(dict.values(value), most))
    base: Any = list if is_a(value, list) else tuple
    return list(islice(base.__iter__(value), most)) if is_a(value, base) else []


def plain(value: Any) -> Any:
    """The value as JSON can hold it, or else the name of its class."""
    if is_a(value, enum.Enum):
        return plain(attribute(value, "_value_"))
    if value is None or type(value) is bool:
        return value
    if is_a(value, int):
        return int.__int__(value)
    if is_a(value, str):
        return "".join([value, ""])
    if is_a(value, float):
        return float.__float__(value) if float.__abs__(value) < float("inf") else float.__repr__(value)
    kind = type(value)
    if (kind.__module__, kind.__name__) in (("torch", "dtype"), ("datetime", "timedelta")):
        return str(value).replace("torch.", "")
    return plain(value.item()) if kind.__module__ == "numpy" and kind.__name__ != "ndarray" else kind.__name__


def path_in(value: Any) -> str | None:
    """The path that a string or one of pathlib's own classes gives."""
    if is_a(value, str):
        return str(plain(value))
    return os.fspath(value) if type(value).__module__.partition(".")[0] == "pathlib" else None


def unseen(function: Callable[..., Result], *args: Any) -> Result:
    """Call it so that no tensor subclass, function mode or dispatch mode is told of what it does.

    Not a context manager of ours: an interruption inside one could leave them off for the script.
    """
    core = sys.modules["torch"]._C
    dispatch: Any = getattr(core, "_DisableTorchDispatch", None)
    with core.DisableTorchFunction(), (dispatch if hasattr(dispatch, "__enter__") else nullcontext)():
        return function(*args)


class ByIdentity:
    """Values kept beside objects, without keeping those alive.

    A weak dictionary would call their `__hash__` and `__eq__`. It also runs Python as each one dies, where an
    exception from a signal handler is discarded.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Callable[[], Any], Any]] = {}
        self._prune_at = 8

    def get(self, key: object) -> Any:
        entry = self._entries.get(id(key))
        return entry[1] if entry is not None and entry[0]() is key else None

    def set(self, key: object, value: object) -> None:
        """Nothing is kept for an object that cannot be referred to weakly."""
        if len(self._entries) >= self._prune_at:
            self._entries = {number: entry for number, entry in self._entries.items() if entry[0]() is not None}
            self._prune_at = 8 + 2 * len(self._entries)
        if type(key).__weakrefoffset__:
            self._entries[id(key)] = (weakref.ref(key), value)

    def keys(self) -> list[Any]:
        return [key for key in (entry[0]() for entry in self._entries.values()) if key is not None]
