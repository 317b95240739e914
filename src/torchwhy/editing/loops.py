"""A plain loop's counter, and how work that is spaced out by it is still done when the loop ends."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import libcst as cst

from ..probe.schema import Work
from .edit import Edit, rewrite
from .file import File, NoEdit, inside, literal, positional, text, the, walk
from .script import Script
from .spaced import targets
from .values import Placed, traced

Loop = cst.For | cst.While
_MOST_STATEMENTS_REPEATED = 3
_LAZY = ("zip", "iter", "map", "filter", "enumerate", "chain", "cycle", "islice")


class Counter(NamedTuple):
    name: str
    last: str | None = None
    """Its last value, where that is plain."""
    making: Edit = Edit()


def loop_around(file: File, node: cst.CSTNode) -> Loop:
    return the([one for one in list(file.outwards(node))[1:] if isinstance(one, Loop)][:1])


def counter_of(script: Script, file: File, loop: Loop) -> Counter:
    """The loop's own, or one that its body adds 1 to, or else a new one."""
    with suppress(NoEdit):
        return _own_counter(script, file, loop)
    lines = (one.body[0] for one in loop.body.body if isinstance(one, cst.SimpleStatementLine))
    adding = (one for one in lines if isinstance(one, cst.AugAssign) and isinstance(one.operator, cst.AddAssign))
    if counted := [text(one.target) for one in adding if literal(one.value) == 1]:
        return Counter(counted[0])
    return _new_counter(script, file, loop)


def _own_counter(script: Script, file: File, loop: Loop) -> Counter:
    if not isinstance(loop, cst.For):
        raise NoEdit
    over, (_, made) = loop.iter, traced(script, file, loop.iter)
    is_beside = made in file.parents and file.around(made, cst.FunctionDef) is file.around(loop, cst.FunctionDef)
    if is_beside and isinstance(made, cst.Call) and file.is_named(made.func, "tqdm", "trange"):
        over = made
    over = _without_a_bar(file, over)
    if isinstance(over, cst.Call) and file.is_named(over.func, "enumerate") and isinstance(loop.target, cst.Tuple):
        name = loop.target.elements[0].value
        last = _last_index(script, file, over.args[0].value) if len(over.args) == 1 else None
    elif isinstance(over, cst.Call) and file.is_named(over.func, "range", "trange") and len(positional(over)) in (1, 2):
        name, last = loop.target, _less_one(positional(over)[-1])
    else:
        raise NoEdit
    if not isinstance(name, cst.Name) or name.value in ("_", *map(text, targets(loop.body))):
        raise NoEdit
    return Counter(name.value, last)


def _new_counter(script: Script, file: File, loop: Loop) -> Counter:
    if not isinstance(loop, cst.For):
        raise NoEdit
    holds_the_steps = any(isinstance(one, Loop) and script.trains_in(file, one) for one in walk(loop.body))
    holds_the_steps = holds_the_steps or not file.calls("backward", within=loop.body)
    names = ("epoch", "epoch_index") if holds_the_steps else ("step", "batch_index")
    # An attribute of that name, as in `optimizer.step`, is another thing.
    taken = {one.value for one in file.all(cst.Name) if getattr(file.parents[one], "attr", None) is not one}
    name = the([one for one in names if one not in taken][:1])
    is_bare = isinstance(loop.target, cst.Tuple) and not loop.target.lpar
    items, over = f"({text(loop.target)})" if is_bare else text(loop.target), _without_a_bar(file, loop.iter)
    if items == "_" and isinstance(over, cst.Call) and file.is_named(over.func, "range") and len(over.args) == 1:
        new, last = {"target": cst.Name(name)}, _less_one(positional(over)[0])
    else:
        counting = cst.parse_statement(f"for {name}, {items} in enumerate({text(loop.iter)}): pass")
        new, last = {part: getattr(counting, part) for part in ("target", "iter")}, _last_index(script, file, over)
    return Counter(name, last, rewrite(file, loop, lambda old: [old.with_changes(**new)], f"count the loop in {name}"))


def _without_a_bar(file: File, over: cst.BaseExpression) -> cst.BaseExpression:
    is_bar = isinstance(over, cst.Call) and file.is_named(over.func, "tqdm")
    return positional(over)[0] if isinstance(over, cst.Call) and is_bar and positional(over) else over


def _last_index(script: Script, file: File, over: cst.BaseExpression) -> str | None:
    """Only the loader itself is known to have a length."""
    has_length = Work.DATASET_LENGTH in script.run.work and isinstance(over, cst.Name | cst.Attribute)
    file, made = traced(script, file, over)
    is_lazy = isinstance(made, cst.GeneratorExp) or (isinstance(made, cst.Call) and file.is_named(made.func, *_LAZY))
    return f"len({text(over)}) - 1" if has_length and not is_lazy else None


def starts_again(file: File, loop: Loop, counted: set[str]) -> bool:
    """Whether a count in these names may go back to its start with each epoch."""
    outermost = [one for one in file.outwards(loop) if isinstance(one, Loop)][-1]
    function = file.around(loop, cst.FunctionDef)
    over_batches = isinstance(loop, cst.For) and not file.calls("range", "trange", within=loop.iter)
    # Where a function has only the loop over the batches, it is called once an epoch.
    each_epoch = function if function and over_batches and outermost is loop else outermost
    kept_up = {text(one.target) for one in inside(loop.body, cst.AugAssign)}
    if len(counted) == 1 and counted <= kept_up:
        return any(text(one.target) in counted for one in inside(each_epoch, cst.AssignTarget))
    return len(counted) == 1 and (over_batches or outermost is not loop)


def _less_one(end: cst.BaseExpression) -> str | None:
    if isinstance(end, cst.Integer):
        return str(end.evaluated_value - 1)
    if isinstance(end, cst.BinaryOperation) and isinstance(end.operator, cst.Add) and literal(end.right) == 1:
        return text(end.left)
    return f"{text(end)} - 1" if isinstance(end, cst.Name | cst.Attribute) else None


def tests_around(file: File, node: cst.CSTNode, loop: Loop) -> Iterator[cst.CSTNode]:
    """What else must hold for this to be reached in a turn of the loop."""
    around = list(file.outwards(node))
    if loop not in around:  # Its function does not know when the loop ends.
        raise NoEdit
    for one in around[1 : around.index(loop)]:
        if isinstance(one, cst.BooleanOperation) and isinstance(one.operator, cst.And):
            yield one.right if one.left in around else one.left
        elif isinstance(one, cst.If) and one.test not in around:
            yield one.test


class Ending:
    """Of a loop whose turns are counted in `counted`. Raises if one of `tests` may fail in the last turn alone.

    `functions` are those between the loop and the work.
    """

    def __init__(
        self, file: File, loop: Loop, counted: set[str], tests: Sequence[cst.CSTNode], functions: Sequence[Placed]
    ) -> None:
        self._file, self._loop, self._counted = file, loop, counted
        self._assigned = {text(one) for part in (loop.body, *(one for _, one in functions)) for one in targets(part)}
        changing = self._assigned | {text(one) for one in inside(getattr(loop, "target", cst.Pass()), cst.Name)}
        changing |= {one.name.value for _, function in functions for one in inside(function, cst.Param)} - {"self"}
        if any(mentions(test, changing) and not self._only_skips_the_first(test) for test in tests):
            raise NoEdit
        if inside(loop.body, cst.Return) or file.calls("exit", "quit", within=loop.body):
            raise NoEdit
        jumps = (one for one in walk(loop.body) if isinstance(one, cst.Break | cst.Continue))
        self._jumps = [one for one in jumps if loop_around(file, one) is loop]

    def test(self, counter: Counter) -> str | None:
        """For the last turn, where the work is sure to be reached in it."""
        if counter.last is None or self._jumps or self._counted != {counter.name}:
            return None
        is_fixed = not mentions(cst.parse_expression(f"{counter.name}, {counter.last}"), self._assigned)
        return f"{counter.name} == {counter.last}" if is_fixed else None

    def once_more(self, guarded: cst.CSTNode, work: Sequence[cst.BaseStatement], tests: Sequence[cst.CSTNode]) -> Edit:
        """Repeat the work after the loop, under those of its guard's `tests` that do not change."""
        file, loop = self._file, self._loop
        if file.parents[guarded] is not loop.body or not self._goes_on_after_it() or self._may_lack_a_name(work):
            raise NoEdit
        if len(work) > _MOST_STATEMENTS_REPEATED or not all(isinstance(one, cst.SimpleStatementLine) for one in work):
            raise NoEdit
        again: list[cst.BaseStatement] = [one.with_changes(leading_lines=()) for one in work]
        if fixed := [text(one) for one in tests if not self._only_skips_the_first(one)]:
            again = [cst.parse_statement(f"if {' and '.join(fixed)}: pass").with_changes(body=cst.IndentedBlock(again))]
        block = file.block(loop)
        after = block[block.index(loop) + 1 :][: len(again)]
        if "".join(map(text, after)).split() == "".join(map(text, again)).split():
            return Edit()
        return rewrite(file, loop, lambda old: [old, *again], "do it once more after the loop")

    def _goes_on_after_it(self) -> bool:
        """Whenever the training is done, and only then: a model whose loss is NaN is not to be saved."""
        file, loop = self._file, self._loop
        is_endless = isinstance(loop, cst.While) and literal(loop.test) in (True, 1)
        raises = inside(loop.body, cst.Raise) or any(getattr(one, "handlers", ()) for one in file.outwards(loop))
        has_an_end = bool(self._jumps) or not is_endless
        return has_an_end and not (raises or loop.orelse) and all(map(self._ends_by_count, self._jumps))

    def _may_lack_a_name(self, work: Sequence[cst.BaseStatement]) -> bool:
        """One that the loop deletes, or that it alone sets while a resumed run may not enter it."""
        file, loop = self._file, self._loop
        names = [name for one in work for name in inside(one, cst.Name)]
        deleted = {name.value for one in inside(loop.body, cst.Del) for name in inside(one, cst.Name)}
        if isinstance(loop, cst.While):
            is_entered = literal(loop.test) in (True, 1)
        else:
            is_entered = not file.calls("range", "trange", within=loop.iter)
        bindings = ([file.statement(one.node) for one in file.bindings(name)] for name in names)
        set_in_it = (one and one[0] not in work and loop in file.outwards(one[0]) for one in bindings)
        return any(name.value in deleted for name in names) or (not is_entered and any(set_in_it))

    def _ends_by_count(self, jump: cst.CSTNode) -> bool:
        condition = self._file.around(jump, cst.If)
        if not isinstance(jump, cst.Break) or condition is None or self._file.parents[condition] is not self._loop.body:
            return False
        is_plain = isinstance(condition.test, cst.Comparison) and condition.body in self._file.outwards(jump)
        return is_plain and mentions(condition.test, self._counted)

    def _only_skips_the_first(self, test: cst.CSTNode) -> bool:
        match test:
            case cst.Comparison(left=left, comparisons=[cst.ComparisonTarget(operator=operator, comparator=other)]):
                is_later = isinstance(operator, cst.GreaterThan | cst.GreaterThanEqual | cst.NotEqual)
                return is_later and text(left) in self._counted and literal(other) in (0, 1)
        return text(test) in self._counted


def mentions(node: cst.CSTNode, names: set[str]) -> bool:
    return any(text(one) in names for one in walk(node) if isinstance(one, cst.Name | cst.Attribute))
