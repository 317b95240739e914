"""The `if step % N == 0` that spaces out a line of a plain loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import libcst as cst

from ..model import Location
from ..probe.schema import Phase
from .edit import Edit, put, rewrite, wrap
from .file import UNKNOWN, File, NoEdit, inside, literal, text, the, walk
from .intervals import accumulation, epoch_steps, longer
from .loops import Ending, Loop, counter_of, loop_around, mentions, starts_again, tests_around
from .script import Script
from .spaced import SHOWS, Spaced, targets
from .values import callers, source_of

_DEEPEST = 4
_MEASURED_WITHIN = 0.1
_STEERS = "The script acts on the validation's result, so it may stop elsewhere or keep another model as the best."


def space_out(
    script: Script, at: Location | None, what: str, times: int, least: int, steps_apart: float | None
) -> tuple[int, int, str, Edit]:
    """The old and new interval, what they count, and the edit.

    `least` is the interval to aim for if `times` gives a shorter one, and `steps_apart` is what the run showed.
    """
    if at is None:
        raise NoEdit
    file = script.file(at)
    statements = [one for one in file.all(cst.BaseStatement) if at.line in file.lines(one)]  # type: ignore[type-abstract]
    path = list(_up_to_the_loop(script, file, the(statements[-1:]), _DEEPEST))
    guards = (one for one in path if isinstance(one[1], cst.If) and list(_remainders(one[1].test)))
    file, top = next(guards, path[-1])
    loop_file, loop = path[-1][0], loop_around(*path[-1])
    below = path[: path.index((file, top))]
    functions = [one for one in below if isinstance(one[1], cst.FunctionDef)]
    if isinstance(top, cst.If) and (remainders := list(_remainders(top.test))):
        if top.orelse:  # That would then run more often.
            raise NoEdit
        remainder, counter = the(remainders), None
        counted: cst.CSTNode = remainder.left
        work: list[cst.BaseStatement] = list(top.body.body) if isinstance(top.body, cst.IndentedBlock) else [top]
        body: list[cst.CSTNode] = [top.body]
        seen = _whole(steps_apart / _steps_a_count(script, loop_file, loop, counted)) if steps_apart else None
        old, set_to = _interval(script, file, top, remainder.right, seen)
        if _divides_a_sum_by_a_constant(file, top, remainder.right):
            raise NoEdit
    elif isinstance(top, cst.SimpleStatementLine | cst.For) and file.parents[file.parents[top]] is loop:
        remainder, counter = None, counter_of(script, file, loop)
        work = [top] if isinstance(top, cst.For) else _with_its_fellows(script, file, top)
        counted, body, old = cst.parse_expression(counter.name), [*work], 1
    else:
        raise NoEdit
    spaced = Spaced(script, what, at, [*((file, one) for one in body), *functions])
    if spaced.does_other_work() or (what == "save" and spaced.may_be_missed(loop_file, loop)):
        raise NoEdit
    at_last, after = None, Edit()
    if what != "logging":
        # The line's own test, as in `if evaluate() < best`, comes after the work.
        conditions = [one for _, one in below[1:] if isinstance(one, cst.If)]
        conditions += [one for _, part in functions if what == "save" for one in inside(part, cst.If)]
        around = list(tests_around(file, remainder or top, loop))
        ending = Ending(file, loop, _names_in(counted), [*(one.test for one in conditions), *around], functions)
        with suppress(NoEdit):
            at_last = ending.test(counter or counter_of(script, file, loop))
        after = Edit() if at_last else ending.once_more(top, work, around)
    steps_each = (steps_apart and _whole(steps_apart / old)) or _steps_a_count(script, loop_file, loop, counted)
    # A counter that starts again in each epoch would never get to a longer interval.
    epoch = epoch_steps(script.whole) if script.whole.epochs > 1 else math.inf
    most = epoch if steps_each < epoch and starts_again(loop_file, loop, _names_in(counted)) else math.inf
    new = longer(script.whole, old, max(times, least // old), steps_each, lambda new: new * steps_each <= most)
    if remainder:
        edit = set_to(new) + _or_else(file, remainder, at_last)
    else:
        edit = wrap(file, work, f"if {text(counted)} % {new} == 0" + (f" or {at_last}" if at_last else ""))
    edit = (counter.making if counter else Edit()) + edit + after
    caveat = _STEERS if what == "eval" and spaced.steers() else ""
    return old, new, _unit(counted), replace(edit, cycle_steps=new * steps_each, caveat=caveat)


def _whole(number: float) -> int | None:
    return round(number) if abs(number - round(number)) < _MEASURED_WITHIN * number else None


def _divides_a_sum_by_a_constant(file: File, guard: cst.If, interval: cst.CSTNode) -> bool:
    """As in `log(total / 100)` and then `total = 0`, whose mean would be wrong with another interval."""
    carried = {text(one) for one in targets(guard.body)}
    summed = {text(one.target) for one in file.all(cst.AugAssign)}
    follows = set() if literal(interval) is not UNKNOWN else {text(interval)}
    divisions = [one for one in inside(guard.body, cst.BinaryOperation) if isinstance(one.operator, cst.Divide)]
    sums = (one for one in divisions if mentions(one.left, carried))
    return bool(carried & summed) and any(not (mentions(one, follows) or mentions(one.right, summed)) for one in sums)


def _names_in(counted: cst.CSTNode) -> set[str]:
    """Of `step + 1`, or of `self.step`."""
    dotted = [text(one) for one in inside(counted, cst.Attribute)][:1]
    return set(dotted or map(text, inside(counted, cst.Name)))


def _steps_a_count(script: Script, file: File, loop: Loop, counter: cst.CSTNode) -> int:
    def has_a_loop_around(phase: str) -> bool:
        stack = next((one.stack for one in script.samples(phase) if one.stack), ())
        loops = [
            (script.files.get(frame.file), one.lineno) for frame in stack for one in script.code.loops_around(frame)
        ]
        return (file, file.lines(loop)[0]) in loops and len(set(loops[loops.index((file, file.lines(loop)[0])) :])) > 1

    if _unit(counter) == "epoch" or has_a_loop_around(Phase.OPTIMIZER):
        return epoch_steps(script.whole)
    # A counter that is not the loop's own may count updates.
    own = {text(one) for one in inside(loop.target, cst.Name)} if isinstance(loop, cst.For) else set()
    counts_batches = own.intersection(map(text, inside(counter, cst.Name))) and not has_a_loop_around(Phase.BACKWARD)
    return 1 if counts_batches else accumulation(script.run)


def _or_else(file: File, remainder: cst.BinaryOperation, test: str | None) -> Edit:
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
    return "epoch" if all("epoch" in name.lower() for name in _names_in(counter)) else "step"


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
