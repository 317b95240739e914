"""Say in plain words, with figures, what an inspected line was doing."""

import math
from collections.abc import Iterator

from ..model.inspection import Callee, Operator, Value
from ..model.units import counted, dimensions, percent, size
from ..probe.schema import Inspected
from .inside import LineWork
from .waste import Copy, Repeat, copy_in, incidental, largest_read, repeat_in, swelling_in

_MOSTLY_PRODUCTS = 0.6
_NOTABLE = 0.3
_LOPSIDED = 0.75
_SEVERAL = 1.5
_READ_AS_WORDS = {"to", "t", "all", "any", "where"}
_TRIVIAL = {"range", "len", "int", "float", "str", "bool", "enumerate", "zip", "super", "reversed"}
_WORTH_NAMING = 16
_MANY_OPERATORS = 8


def account(work: LineWork, step_s: float | None = None) -> str:
    """A phrase such as "runs 40 times a step and does mul on 32 × 48 values". `step_s` is the line's usual time."""
    copy, repeat = copy_in(work), repeat_in(work)
    what = _copying(work, copy) if copy else _calling(work) or _computing(work, step_s) or _reading(work)
    return "; ".join(filter(None, [" and ".join(filter(None, [how_often(work), what])), repeat and sameness(repeat)]))


def period(work: LineWork) -> str:
    if work.inspection.of == Inspected.START_UP:
        return "in a moment before the first step"
    if work.inspection.of == Inspected.WORKER:
        return "a batch"
    return "a step" if work.main.regular else "in two inspected steps"


def times(work: LineWork, count: float, noun: str = "time") -> str:
    if not work.inspection.whole and work.inspection.of != Inspected.START_UP:
        return f"over {counted(count, noun)} {period(work)}"
    return f"{counted(count if work.main.regular else 2 * count, noun)} {period(work)}"


def how_often(work: LineWork) -> str:
    runs = f"runs {times(work, work.statement_runs)}" if work.statement_runs > _SEVERAL else ""
    if not 0 < work.statement_runs < work.runs:
        return runs
    partly = any(line.uncounted for line in work.own) or not work.inspection.whole
    turns = f"{'over ' * partly}{counted(work.runs / work.statement_runs, 'turn')}"
    return f"{runs}, each a Python loop of {turns}," if runs else f"runs a Python loop of {turns}"


def spoken(name: str) -> str:
    """A class or a function, without a package that says nothing."""
    return name.removeprefix("torch.") if name.startswith("torch.Tensor.") else name


def value_words(value: Value) -> str:
    kind = value.kind.rpartition(".")[2]
    if value.shape is None:
        words = f"a {kind}"
    elif value.is_array:
        words = f"{dimensions(value.shape)} {value.dtype} values"
    elif len(value.shape) == 1:
        holds = {"ndarray": "array", "Tensor": "tensor", "str": "string"}.get(value.dtype.rpartition(".")[2], "item")
        words = f"a {kind} of {counted(value.size, holds)}"
    else:
        words = f"a {dimensions(value.shape)} {kind}"
    return f"{value.name} ({words})" if value.name and value.name[0] != "[" else words


def _copying(work: LineWork, copy: Copy) -> str:
    amount = size(copy.bytes) if copy.bytes else counted(copy.values, "value") if copy.values else "data"
    if copy.backward:
        operator = next(one for one in work.operators if one.name == copy.name)
        shape = f" of {dimensions(operator.largest)} values" if operator.largest else ""
        return f"fills {amount} in backward, in {_operator(operator)}{shape}"
    source = largest_read(work) or next((one for one in work.given if one.size > 1), None)
    return f"{copy.verb} {amount} with {spoken(copy.name)}" + (f", from {value_words(source)}" if source else "")


def sameness(repeat: Repeat) -> str:
    looks, what = repeat.looks, "result" if repeat.by_result else "arguments"
    if repeat.different == 1:
        return f"it had the same {what} in {'both' if looks.times == 2 else f'all {looks.times}'} runs compared"
    return f"it had only {repeat.different} different {what.rstrip('s')}s in {looks.times} runs compared"


def _calling(work: LineWork) -> str:
    """Where the time is in a callee that is not torch's arithmetic."""
    callee = work.callees[0] if work.callees else None
    in_operators = sum(one.seconds for one in work.operators) >= _NOTABLE * work.seconds
    if callee is None or callee.seconds < _NOTABLE * work.all_seconds or (in_operators and not callee.builds):
        return ""
    return call_words(work, callee)


def call_words(work: LineWork, callee: Callee) -> str:
    unseen = sorted(work.uses - {one.name for one in work.callees})
    is_wrapper = (
        callee.name not in work.uses and callee.name.count(".") == 1 and callee.name.partition(".")[2].islower()
    )
    name = spoken(unseen[0] if is_wrapper and len(unseen) == 1 and not callee.builds else callee.name)
    if name.endswith(".wrapper"):  # A decorator's, which hides the function's own name.
        name = spoken(unseen[0]) if len(unseen) == 1 else f"a function of {name.partition('.')[0]}"
    words = f"builds a new {name.rpartition('.')[2]}" if callee.builds else f"calls {name}"
    if callee.calls > _SEVERAL * work.runs:
        words += f" {times(work, callee.calls)}"
    given = max(callee.looks.given, key=lambda value: value.size, default=None)
    read = largest_read(work)
    if read and not (given and given.is_array and read.is_array and given.shape != read.shape):
        given = read  # It has a name.
    return words + (f" {'from' if callee.builds else 'on'} {value_words(given)}" if given and given.size > 1 else "")


def rate(work: LineWork, step_s: float | None) -> float | None:
    """Its FLOP/s, if its time is mostly in products."""
    products_s = sum(one.product_s for one in work.operators)
    is_sparse = any(one.sparse for one in work.operators)
    if not (step_s and work.regular) or is_sparse or products_s < _MOSTLY_PRODUCTS * work.seconds:
        return None
    achieved, best = sum(one.flops for one in work.operators) / step_s, work.inspection.best_rate or math.inf
    # Beyond the best, the shapes have overstated the work.
    return achieved if achieved and (achieved <= best or work.dtype != "float32") else None


def _computing(work: LineWork, step_s: float | None) -> str:
    operators = work.operators
    total_s = sum(one.seconds for one in operators)
    forward = [one for one in operators if not one.backward]
    if not total_s or (total_s < _NOTABLE * work.seconds and sum(one.calls for one in operators) < work.runs):
        return ""
    first = max(forward or operators, key=lambda one: one.seconds)
    calls, dtype = sum(one.calls for one in forward), f" {work.dtype}" if work.dtype else ""
    if any(line.on_device for line in work.lines):  # The times are those of the launches, and say little.
        first = max(forward or operators, key=lambda one: (one.flops, one.values))
    if sum(one.product_s for one in operators) >= _MOSTLY_PRODUCTS * total_s:
        first = max(forward or operators, key=lambda one: one.product_s)
        operands = " by ".join(map(dimensions, first.shapes[:2])) or f"up to {dimensions(first.largest)}"
        words = f"does {_counted(first, work)}{_which(first, work)} of {operands}{dtype} values"
        if first.sparse:
            return f"{words}, with a sparse matrix"
        achieved, best = rate(work, step_s), work.inspection.best_rate
        if achieved and best:
            words += f", at {achieved / 1e9:,.0f} GFLOP/s, {percent(achieved / best)} of this CPU's float32 rate"
        return words
    shape = first.shape
    on = f" on {dimensions(shape)}{dtype} values" if shape else ""
    if calls >= _MANY_OPERATORS * work.runs and first.seconds < total_s / 2:
        words = f"does {counted(calls, 'operation')} in all, above all {_operator(first)}{on}"
    else:
        words = f"does {_counted(first, work)}{on and _which(first, work)}{on}"
    return ", ".join([words, *_beyond(work, first, total_s)])


def _beyond(work: LineWork, first: Operator, total_s: float) -> Iterator[str]:
    longest = work.operators[0]
    if longest.backward and longest.seconds > _LOPSIDED * total_s:
        shape = longest.largest
        yield f"but most goes to {_operator(longest)}" + (f" on {dimensions(shape)} values" if shape else "")
    elif (swelling := swelling_in(work)) and swelling != first.largest:
        yield f"by way of {dimensions(swelling)} values"


def _has_several_calls(operator: Operator, work: LineWork) -> bool:
    return operator.calls > _SEVERAL * work.runs


def _counted(operator: Operator, work: LineWork) -> str:
    several = _has_several_calls(operator, work)
    return f"{counted(operator.calls, 'call')} of {_operator(operator)}" if several else _operator(operator)


def _which(operator: Operator, work: LineWork) -> str:
    """Only one call's shapes are kept."""
    return ", one of them" if operator.shapes_differ and _has_several_calls(operator, work) else ""


def _operator(operator: Operator) -> str:
    if operator.backward:
        return operator.name.removesuffix("0").removesuffix("1")
    return f"{operator.name}()" if operator.name in _READ_AS_WORDS else operator.name


def _reading(work: LineWork) -> str:
    """For what leaves no event: NumPy's arithmetic, a search of a list, or a call of a class written in C."""
    read = largest_read(work) or next((value for value in work.given if value.size >= _WORTH_NAMING), None)
    quick = {one.name for one in work.callees if not one.name.startswith("numpy.") or one.name.count(".") > 1}
    called = sorted(work.uses - quick - _TRIVIAL - incidental(work))
    if called:
        return f"calls {' and '.join(map(spoken, called[:2]))}" + (f" on {value_words(read)}" if read else "")
    return f"works on {value_words(read)}" if read else ""
