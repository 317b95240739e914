"""Values that the command gives: argparse's flags and Hydra's overrides."""

import ast
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import libcst as cst

from .edit import Command, Edit
from .file import UNKNOWN, NoEdit, keyword, literal, positional, text


class Source(NamedTuple):
    """Where a value comes from."""

    now: Any
    set: Callable[[Any], Edit]


def _start(command: Command) -> int:
    """Where the script's own arguments begin. Those of a shell's line or script are out of reach."""
    if command and not PurePath(command[0]).name.endswith("sh"):
        for at, word in enumerate(command):
            start = at + 1 if word.endswith(".py") else at + 2 if word == "-m" else 0
            if start and "--" not in command[start:]:
                return start
    raise NoEdit


def _parsed(word: str) -> Any:
    try:
        return ast.literal_eval(word)
    except (ValueError, SyntaxError):
        return word


def _given(command: Command, names: Sequence[str]) -> list[int]:
    return [at for at in range(_start(command), len(command)) if command[at].partition("=")[0] in names]


def with_value(command: Command, names: Sequence[str], default: Any = UNKNOWN, joined: bool = False) -> Source:
    """A flag such as `--workers 2` or `--workers=2`."""
    now, name = default, max(names, key=len)
    for at in _given(command, names)[-1:]:
        name, equals, word = command[at].partition("=")
        now, joined = _parsed(word if equals else "".join(command[at + 1 : at + 2])), bool(equals)

    def set_to(value: Any) -> Edit:
        new = (f"{name}={value}",) if joined else (name, str(value))

        def change(old: Command) -> Command:
            at = (_given(old, names) or [len(old)])[-1]
            return (*old[:at], *new, *old[at + (1 if joined else 2) :])

        return Edit((f"run with {' '.join(new)}",), flags=(change,))

    return Source(now, set_to)


def _switch(command: Command, ways: dict[str, bool], default: bool) -> Source:
    """`ways` has the value that each flag stores."""
    given = [command[at] for at in _given(command, list(ways))]

    def set_to(value: Any) -> Edit:
        new = sorted((name for name in ways if ways[name] is value), key=len)[-1:] if value is not default else []
        if not new and value is not default:
            raise NoEdit

        def change(old: Command) -> Command:
            gone = _given(old, list(ways))
            return (*(word for at, word in enumerate(old) if at not in gone), *new)

        return Edit((f"run with {new[0]}" if new else f"run without {' '.join(given)}",), flags=(change,))

    return Source(ways.get(given[-1], UNKNOWN) if given else default, set_to)


def _names(call: cst.Call) -> list[str]:
    return [name for name in map(literal, positional(call)) if isinstance(name, str) and name.startswith("-")]


def _destination(call: cst.Call) -> object:
    if named := keyword(call, "dest"):
        return literal(named)
    names = sorted(_names(call), key=lambda name: not name.startswith("--"))
    return names[0].lstrip("-").replace("-", "_") if names else None


def from_argparse(command: Command, declared: Sequence[cst.Call], attribute: str) -> Source:
    """`declared` has all the calls of `add_argument`."""
    calls = [call for call in declared if _destination(call) == attribute and _names(call)]
    ways: dict[str, bool] = {}
    defaults = []
    for call in calls:
        action, default, kind = (keyword(call, name) for name in ("action", "default", "type"))
        if action is None and len(calls) == 1 and not keyword(call, "nargs") and not keyword(call, "choices"):
            if kind is not None and text(kind) in ("int", "float"):
                return with_value(command, _names(call), literal(default))
            raise NoEdit  # Such as `type=bool`, which takes any word for True.
        if literal(action) in ("store_true", "store_false"):
            stores = literal(action) == "store_true"
            ways |= dict.fromkeys(_names(call), stores)
            defaults.append(literal(default) if default else not stores)
        elif action is not None and text(action).endswith("BooleanOptionalAction"):
            ways |= dict.fromkeys(_names(call), True) | {f"--no-{name[2:]}": False for name in _names(call)}
            defaults.append(literal(default) if default else False)
        else:
            raise NoEdit
    if not defaults or defaults[0] is UNKNOWN:
        raise NoEdit
    return _switch(command, ways, bool(defaults[0]))


def from_hydra(command: Command, key: str, may_be_new: bool = False) -> Source:
    names = [key, f"+{key}", f"++{key}"]
    given = [command[at].partition("=") for at in _given(command, names)]
    name, _, word = given[-1] if given else (f"++{key}" if may_be_new else key, "", "")

    def set_to(value: Any) -> Edit:
        new = f"{name}={str(value).lower() if isinstance(value, bool) else value}"

        def change(old: Command) -> Command:
            if found := _given(old, names):
                return (*old[: found[-1]], new, *old[found[-1] + 1 :])
            # Hydra refuses overrides on both sides of one of its own flags.
            others = [at + 1 for at in range(_start(old), len(old)) if "=" in old[at] and old[at][0] != "-"]
            at = max(others, default=len(old))
            return (*old[:at], new, *old[at:])

        return Edit((f"run with {new}",), flags=(change,))

    return Source({"true": True, "false": False}.get(word, _parsed(word)) if given else UNKNOWN, set_to)
