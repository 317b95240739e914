"""The `if step % N == 0` that spaces out a line of a plain loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import libcst as cst

from ..model import Location
from ..probe.schema import Phase, Work
from .edit import Edit, put, rewrite, wrap
from .file import UNKNOWN, File, NoEdit, inside, literal, positional, text, the, walk
from .intervals import accumulation, epoch_steps, longer
from .script import Script
from .spaced import SHOWS, Spaced, targets
from .values import Placed, callers, source_of

_DEEPEST = 4
_STEERS = "The script acts on the validation's result, so it may stop elsewhere or keep another model as the best."
Loop = cst.For | cst.While


def space_out(
    script: Script, at: Location | None, what: str, times: int, least: int, seen: int | None
) -> tuple[int, int, str, Edit]:
    """The old and new interval, what they count, and the edit.

    `least` is the interval to aim for if `times` gives a shorter one, and `seen` is the one that the run showed.
    """
    if at is None:
        raise NoEdit
    file = script.file(at)
    statements = [one for one in file.all(cst.BaseStatement) if at.line in file.lines(one)]  # type: ignore[type-abstract]
    path = list(_up_to_the_loop(script, file, the(statements[-1:]), _DEEPEST))
    guards = (one for one in path if isinstance(one[1], cst.If) and list(_remainders(one[1].test)))
    file, top = next(guards, path[-1])
    loop_file, loop = path[-1][0], _loop_around(*path[-1])
    below = path[: path.index((file, top))]
    functions = [one for one in below if isinstance(one[1], cst.FunctionDef)]
    if isinstance(top, cst.If) and (remainders := list(_remainders(top.test))):
        if top.orelse:  # That would then run more often.
            raise NoEdit
        remainder = the(remainders)
        counter: cst.CSTNode = remainder.left
        body: list[cst.CSTNode] = [top.body]
        old, set_to = _interval(script, file, top, remainder.right, seen)
    elif isinstance(top, cst.SimpleStatementLine) and file.parents[file.parents[top]] is loop:
        remainder, fellows = None, _with_its_fellows(script, file, top)
        counter, body, old = _counter(script, file, loop)[0], [*fellows], 1
    else:
        raise NoEdit
    spaced = Spaced(script, what, at, [*((file, one) for one in body), *functions])
    if spaced.does_other_work():
        raise NoEdit
    at_last = ""
    if what != "logging":
        # The line's own test, as in `if evaluate() < best`, comes after the work.
        conditions = [one for _, one in below[1:] if isinstance(one, cst.If)]
        conditions += [one for _, part in functions if what == "save" for one in inside(part, cst.If)]
        tests = [one.test for one in conditions] + list(_tests_around(file, remainder or top, loop))
        at_last = _at_last(script, file, loop, counter, tests, functions)
    steps_each = _steps_a_count(script, loop_file, loop, counter)
    new = longer(script.run, old, max(times, least // old), steps_each)
    if remainder:
        edit = set_to(new) + _or_else(file, remainder, at_last)
    else:
        edit = wrap(file, fellows, f"if {text(counter)} % {new} == 0" + (at_last and f" or {at_last}"))
    caveat = _STEERS if what == "eval" and spaced.steers() else ""
    return old, new, _unit(counter), replace(edit, cycle_steps=new * steps_each, caveat=caveat)


def _loop_around(file: File, node: cst.CSTNode) -> Loop:
    return the([one for one in list(file.outwards(node))[1:] if isinstance(one, Loop)][:1])


def _steps_a_count(script: Script, file: File, loop: Loop, counter: cst.CSTNode) -> int:
    def has_a_loop_around(phase: str) -> bool:
        stack = next((one.stack for one in script.samples(phase) if one.stack), ())
        loops = [
            (script.files.get(frame.file), one.lineno) for frame in stack for one in script.code.loops_around(frame)
        ]
        return (file, file.lines(loop)[0]) in loops and len(set(loops[loops.index((file, file.lines(loop)[0])) :])) > 1

    if _unit(counter) == "epoch" or has_a_loop_around(Phase.OPTIMIZER):
        return epoch_steps(script.run)
    # A counter that is not the loop's own may count updates.
    own = {text(one) for one in inside(loop.target, cst.Name)} if isinstance(loop, cst.For) else set()
    counts_batches = own.intersection(map(text, inside(counter, cst.Name))) and not has_a_loop_around(Phase.BACKWARD)
    return 1 if counts_batches else accumulation(script.run)


def _tests_around(file: File, node: cst.CSTNode, loop: Loop) -> Iterator[cst.CSTNode]:
    """What else must hold for this to be reached in a turn of the loop."""
    around = list(file.outwards(node))
    if loop not in around:  # Its function does not know when the loop ends.
        raise NoEdit
    for one in around[1 : around.index(loop)]:
        if isinstance(one, cst.BooleanOperation) and isinstance(one.operator, cst.And):
            yield one.right if one.left in around else one.left
        elif isinstance(one, cst.If) and one.test not in around:
            yield one.test


def _at_last(
    script: Script,
    file: File,
    loop: Loop,
    counted: cst.CSTNode,
    tests: Sequence[cst.CSTNode],
    functions: Sequence[Placed],
) -> str:
    """The test for the loop's last turn. Raises unless the line is sure to be reached in it."""
    counter, last = _counter(script, file, loop)
    jumps = [one for one in walk(loop.body) if isinstance(one, cst.Break | cst.Continue)]
    leaves = any(_loop_around(file, one) is loop for one in jumps) or inside(loop.body, cst.Return)
    changing = {text(one) for part in (loop.body, *(one for _, one in functions)) for one in targets(part)}
    if (
        last is None
        or leaves
        or file.calls("exit", "quit", within=loop.body)
        or {text(one) for one in inside(counted, cst.Name)} != {text(counter)}
        or _mentions(cst.parse_expression(f"{text(counter)}, {last}"), changing)
    ):
        raise NoEdit
    changing |= {text(one) for one in inside(cst.ensure_type(loop, cst.For).target, cst.Name)}
    changing |= {one.name.value for _, function in functions for one in inside(function, cst.Param)} - {"self"}
    if any(_mentions(test, changing) and not _only_skips_the_first(test, counter) for test in tests):
        raise NoEdit
    return f"{text(counter)} == {last}"


def _mentions(node: cst.CSTNode, names: set[str]) -> bool:
    return any(text(one) in names for one in walk(node) if isinstance(one, cst.Name | cst.Attribute))


def _only_skips_the_first(test: cst.CSTNode, counter: cst.CSTNode) -> bool:
    match test:
        case cst.Comparison(left=left, comparisons=[cst.ComparisonTarget(operator=operator, comparator=other)]):
            is_later = isinstance(operator, cst.GreaterThan | cst.GreaterThanEqual | cst.NotEqual)
            return is_later and text(left) == text(counter) and literal(other) in (0, 1)
    return text(test) == text(counter)


def _or_else(file: File, remainder: cst.BinaryOperation, test: str) -> Edit:
    """Add this way to pass the guard, unless it has it."""
    guard, is_zero = cst.ensure_type(file.statement(remainder), cst.If), file.parents[remainder]
    if not test or test in map(text, inside(guard.test, cst.Comparison)):
        return Edit()
    holder = file.parents[is_zero]
    binds_tighter = isinstance(holder, cst.BooleanOperation) and isinstance(holder.operator, cst.And)

    def widen(old: cst.BaseExpression) -> cst.BaseExpression:
        either = cst.BooleanOperation(old, cst.Or(), cst.parse_expression(test))
        return either.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]) if binds_tighter else either

    return rewrite(file, is_zero, widen, f"add `or {test}`")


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
            yield file, outer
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


def _interval(
    script: Script, file: File, guard: cst.If, node: cst.CSTNode, seen: int | None
) -> tuple[int, Callable[[int], Edit]]:
    """As it is now, and how to set it to a multiple of that."""
    try:
        source = source_of(script, file, node, guard)
    except NoEdit:
        # The body may divide by it, to get a mean since the last time.
        if seen is None or any(one.deep_equals(node) for one in inside(guard.body, type(node))):
            raise
        return seen, lambda new: put(file, node, f"({new // seen} * {text(node)})")
    old = seen if source.now is UNKNOWN else source.now
    if not isinstance(old, int) or old < 1 or (literal(node) == old > 1 and old in map(literal, walk(guard.body))):
        raise NoEdit
    return old, source.set


def _unit(counter: cst.CSTNode) -> str:
    return "epoch" if any("epoch" in name.value.lower() for name in inside(counter, cst.Name)) else "step"


def _counter(script: Script, file: File, loop: Loop) -> tuple[cst.CSTNode, str | None]:
    """And its last value, where that is plain."""
    if not isinstance(loop, cst.For):
        raise NoEdit
    over, has_length = loop.iter, Work.DATASET_LENGTH in script.run.work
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
    """With its neighbours that log to the same object, or that read what it assigns. Nothing else may read that."""

    def receiver(line: cst.BaseStatement) -> str | None:
        match line:
            case cst.SimpleStatementLine(body=[cst.Expr(value=cst.Call(func=called))]):
                is_method = isinstance(called, cst.Attribute) and file.is_named(called, *SHOWS)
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
