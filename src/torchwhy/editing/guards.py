"""The `if step % N == 0` that spaces out a line of a plain loop."""

from collections.abc import Iterator

import libcst as cst

from ..model import Location
from ..probe.schema import Work
from .edit import Edit, put, wrap
from .file import UNKNOWN, File, NoEdit, inside, literal, positional, text, the
from .script import Script
from .values import callers, source_of

_DEEPEST = 4


def space_out(
    script: Script, at: Location | None, times: int, seen: int | None, at_last: bool
) -> tuple[int, int, str, Edit]:
    """The old and new interval, what they count, and the edit.

    `seen` is the interval that the run showed, and `at_last` keeps the line in the loop's last turn.
    """
    file = script.file(at)
    statements = [one for one in file.all(cst.BaseStatement) if at and at.line in file.lines(one)]  # type: ignore[type-abstract]
    path = list(_up_to_the_loop(script, file, the(statements[-1:]), _DEEPEST))
    for file, node in path:
        if isinstance(node, cst.If) and (tests := list(_remainders(node.test))):
            if node.orelse:  # That would then run more often.
                raise NoEdit
            remainder = the(tests)
            old, edit = _lengthen(script, file, node, remainder.right, times, seen)
            return old, old * times, _unit(remainder.left), edit
    file, statement = path[-1]
    loop = file.parents[file.parents[statement]]
    if not isinstance(loop, cst.For) or not isinstance(statement, cst.SimpleStatementLine):
        raise NoEdit
    counter, last = _counter(file, loop, has_length=Work.DATASET_LENGTH in script.run.work)
    if at_last and last is None:  # The trained model might never be saved.
        raise NoEdit
    test = f"{text(counter)} % {times} == 0" + (f" or {text(counter)} == {last}" if at_last else "")
    return 1, times, _unit(counter), wrap(file, _with_its_fellows(script, file, statement), f"if {test}")


def _up_to_the_loop(script: Script, file: File, node: cst.CSTNode, depth: int) -> Iterator[tuple[File, cst.CSTNode]]:
    """The statements around this one and around the call of its function, as far as one that also trains."""
    for outer in file.outwards(node):
        if isinstance(outer, cst.BaseStatement) and script.trains_in(file, outer):
            if outer is node:
                raise NoEdit
            return
        if isinstance(outer, cst.FunctionDef) and depth:
            loops = (cst.For, cst.While)
            sites = [
                site for site in callers(script, file, outer) if any(site.file.around(site.call, one) for one in loops)
            ]
            caller, call = the(sites)
            yield from _up_to_the_loop(script, caller, caller.statement(call), depth - 1)
            return
        if isinstance(outer, cst.BaseStatement):
            yield file, outer
    raise NoEdit


def _remainders(test: cst.BaseExpression) -> Iterator[cst.BinaryOperation]:
    """Those that it requires to be zero."""
    match test:
        case cst.BooleanOperation(left=left, right=right):
            yield from (*_remainders(left), *_remainders(right))
        case cst.Comparison(left=value, comparisons=[cst.ComparisonTarget(operator=cst.Equal(), comparator=other)]):
            if isinstance(value, cst.BinaryOperation) and isinstance(value.operator, cst.Modulo):
                if literal(other) != 0:  # As in `i % 100 == 99`, whose two numbers go together.
                    raise NoEdit
                yield value
        case cst.UnaryOperation(operator=cst.Not(), expression=cst.BinaryOperation(operator=cst.Modulo()) as value):
            yield value


def _lengthen(
    script: Script, file: File, guard: cst.If, node: cst.CSTNode, times: int, seen: int | None
) -> tuple[int, Edit]:
    try:
        source = source_of(script, file, node, guard)
    except NoEdit:
        # The body may divide by it, to get a mean since the last time.
        if seen is None or any(one.deep_equals(node) for one in inside(guard.body, type(node))):
            raise
        return seen, put(file, node, f"({times} * {text(node)})")
    old = seen if source.now is UNKNOWN else source.now
    if (
        not isinstance(old, int)
        or old < 1
        or (literal(node) == old > 1 and old in map(literal, inside(guard.body, cst.Integer)))
    ):
        raise NoEdit
    return old, source.set(old * times)


def _unit(counter: cst.CSTNode) -> str:
    return "epoch" if any("epoch" in name.value.lower() for name in inside(counter, cst.Name)) else "step"


def _counter(file: File, loop: cst.For, has_length: bool) -> tuple[cst.CSTNode, str | None]:
    """And its last value, where that is plain."""
    over = loop.iter
    if isinstance(over, cst.Call) and file.is_named(over.func, "tqdm") and positional(over):
        over = positional(over)[0]
    if isinstance(over, cst.Call) and file.is_named(over.func, "enumerate") and isinstance(loop.target, cst.Tuple):
        is_plain = has_length and len(over.args) == 1 and isinstance(over.args[0].value, cst.Name | cst.Attribute)
        counter, last = loop.target.elements[0].value, f"len({text(over.args[0].value)}) - 1" if is_plain else None
    elif isinstance(over, cst.Call) and file.is_named(over.func, "range", "trange") and len(positional(over)) in (1, 2):
        counter, last = loop.target, _less_one(positional(over)[-1])
    else:
        raise NoEdit
    if not isinstance(counter, cst.Name) or counter.value == "_":
        raise NoEdit
    return counter, last


def _less_one(end: cst.BaseExpression) -> str | None:
    if isinstance(end, cst.Integer):
        return str(end.evaluated_value - 1)
    if isinstance(end, cst.BinaryOperation) and isinstance(end.operator, cst.Add) and literal(end.right) == 1:
        return text(end.left)
    return f"{text(end)} - 1" if isinstance(end, cst.Name | cst.Attribute) else None


def _with_its_fellows(script: Script, file: File, statement: cst.SimpleStatementLine) -> list[cst.BaseStatement]:
    """With its neighbours that call the same object, or that read what it assigns. Nothing else may read that."""

    def receiver(line: cst.BaseStatement) -> str | None:
        match line:
            case cst.SimpleStatementLine(body=[cst.Expr(value=cst.Call(func=called))]):
                is_method = isinstance(called, cst.Attribute) and not file.full_name(called).startswith("torch.")
                return text(called).rpartition(".")[0] if is_method else text(called)
        return None

    block = file.block(statement)
    start = end = block.index(statement)
    names = [name for one in inside(statement, cst.AssignTarget) for name in inside(one, cst.Name)]
    readers = {file.statement(use.node) for name in names for one in file.bindings(name) for use in one.references}
    own = receiver(statement)
    while own and start and receiver(block[start - 1]) == own:
        start -= 1
    while block[end + 1 :] and (block[end + 1] in readers or (own and receiver(block[end + 1]) == own)):
        end += 1
    found = block[start : end + 1]
    # A scheduler or a test for stopping that is given the result would then run less often too.
    only_shown = all(receiver(one) and not file.calls("step", within=one) for one in found if one is not statement)
    if (
        not (own or names)
        or not only_shown
        or readers - set(found)
        or any(script.trains_in(file, one) for one in found)
    ):
        raise NoEdit
    return found
