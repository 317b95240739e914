"""Find the lines that add to something which was seen to grow."""

import ast
from collections.abc import Callable, Iterator

from ...model import Frame, Location, Run
from ...model.code import Code
from ...model.memory import Held

_ADDING = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put")


def lines_that_add(held: Held, run: Run, code: Code) -> list[Location]:
    """With none, those that hand it to a call, since the callee knows it by another name."""
    return _lines(held, run, code, _adds) or _lines(held, run, code, _hands_on)


def lines_that_make(held: Held, run: Run, code: Code) -> list[Location]:
    def makes(node: ast.AST, is_it: Callable[[ast.AST], bool]) -> bool:
        return isinstance(node, ast.Assign) and any(map(is_it, node.targets))

    return _lines(held, run, code, makes, recurring=False)


def lines_that_index(held: Held, run: Run, code: Code) -> list[Location]:
    """Or go through it."""

    def indexes(node: ast.AST, is_it: Callable[[ast.AST], bool]) -> bool:
        if isinstance(node, ast.For):
            return is_it(node.iter)
        return isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load) and is_it(node.value)

    return _lines(held, run, code, indexes) or _lines(held, run, code, _hands_on)


def _lines(
    held: Held,
    run: Run,
    code: Code,
    does: Callable[[ast.AST, Callable[[ast.AST], bool]], bool],
    recurring: bool = True,
) -> list[Location]:
    def is_it(node: ast.AST) -> bool:
        while isinstance(node, ast.Subscript):
            node = node.value
        if isinstance(node, ast.Attribute):  # A global is an attribute of its module.
            return node.attr == held.name and (held.is_attribute or not held.scope)
        return isinstance(node, ast.Name) and node.id == held.name and not held.is_attribute

    found = []
    for file in run.code if held.is_attribute else [held.file]:
        for node in code.nodes(file):
            if isinstance(node, ast.stmt | ast.expr) and does(node, is_it):
                frame = Frame(file, "", "", node.lineno, user=True)
                function = code.function_at(frame)
                runs_once = function.rpartition(".")[2] in ("<module>", "__init__") and not code.loops_around(frame)
                if not (recurring and runs_once) and _has_the_key(node, held):
                    found.append(Location(file, node.lineno, function, code.text(file, node.lineno)))
    in_scope = [one for one in found if held.scope in one.function.split(".")]
    return sorted(set(in_scope or found), key=lambda one: (one.file, one.line))


def _has_the_key(node: ast.AST, held: Held) -> bool:
    """False for `history["accuracy"]` where it is `history['loss']` that grows."""
    for part in ast.walk(node):
        if isinstance(part, ast.Subscript) and isinstance(part.slice, ast.Constant):
            owner = getattr(part.value, "id", None) or getattr(part.value, "attr", None)
            is_named = isinstance(part.slice.value, str) and f"{held.name}['" in held.path
            if owner == held.name and is_named:
                return f"{held.name}[{part.slice.value!r}]" in held.path
    return True


def _adds(node: ast.AST, is_it: Callable[[ast.AST], bool]) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _ADDING:
        return is_it(node.func.value)
    if isinstance(node, ast.AugAssign):
        return is_it(node.target)
    if isinstance(node, ast.Assign):
        for target in _targets(node):
            if is_it(target) and (isinstance(target, ast.Subscript) or any(map(is_it, ast.walk(node.value)))):
                return True
    return False


def _targets(node: ast.Assign) -> Iterator[ast.expr]:
    for target in node.targets:
        yield from target.elts if isinstance(target, ast.Tuple) else [target]


def _hands_on(node: ast.AST, is_it: Callable[[ast.AST], bool]) -> bool:
    if not isinstance(node, ast.Call) or getattr(node.func, "id", None) in ("len", "print", "sum"):
        return False
    return any(map(is_it, (*node.args, *(keyword.value for keyword in node.keywords))))
