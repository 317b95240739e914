"""Whether what a line was seen to do is copying, or the same work again."""

import math
from typing import NamedTuple

from ..model.inspection import Callee, Looks, Shape, Value
from .inside import Inside, LineWork, merged

_COPYING = {
    "copies": ("copy.deepcopy", "copy.copy", "list.copy", "dict.copy", "collections.deque.copy"),
    "joins": tuple(f"numpy.{name}" for name in ("concatenate", "append", "stack", "vstack", "hstack", "insert")),
    "converts": ("numpy.array", "numpy.asarray", "torch.tensor", "torch.as_tensor", "torch.Tensor", "list", "tuple"),
}
_COPYING["copies"] += tuple(f"numpy.{name}" for name in ("copy", "ascontiguousarray", "tile", "repeat", "roll", "pad"))
_COPYING["copies"] += ("numpy.delete", "numpy.ndarray.copy", "numpy.ndarray.flatten", "pandas.DataFrame.copy")
_COPYING["joins"] += ("pandas.concat", "numpy.column_stack", "numpy.dstack")
_COPYING["converts"] += tuple(f"torch.{name}Tensor" for name in ("Float", "Long", "Double", "Int"))
_COPYING["converts"] += ("numpy.ndarray.astype", "numpy.ndarray.tolist", "torch.Tensor.tolist")
_VERBS = {name: verb for verb, names in _COPYING.items() for name in names}
_OPERATOR_VERBS = {"cat": "joins", "stack": "joins", "to": "converts", "zeros": "fills", "zeros_like": "fills"}
_BYTES = {"float64": 8, "int64": 8, "complex64": 8, "float32": 4, "int32": 4, "float16": 2, "bfloat16": 2, "int16": 2}
_BYTES |= {"uint8": 1, "int8": 1, "bool": 1}
_MOSTLY = 0.5
_LARGE = 1000
_SWELLING = 8
_NEARBY = 6
# With fewer, an operator's time is in calling it.
_FEWEST_VALUES_TO_AVOID = 20_000
# A sum over what these make of two tensors can be had from a matrix product, or from `cdist`.
_ALGEBRA = {
    "add",
    "sub",
    "mul",
    "div",
    "pow",
    "square",
    "neg",
    "abs",
    "sum",
    "mean",
    "norm",
    "linalg_vector_norm",
    "cat",
}
_ALGEBRA |= {"linalg_norm", "matmul", "linear", "repeat", "cosine_similarity", "pairwise_distance", "mse_loss", "clone"}
_ALGEBRA |= {"contiguous", "reshape"}
_NUMPY = {f"numpy.{name}" for name in ("sum", "mean", "norm", "absolute", "square", "power", "sqrt", "ndarray.sum")}


class Copy(NamedTuple):
    verb: str
    name: str
    """Of the function or the operator."""
    values: float
    """In a step; 0 where that is not known."""
    dtype: str
    backward: bool = False

    @property
    def bytes(self) -> float:
        return self.values * _BYTES.get(self.dtype, 0)


def copy_in(work: LineWork) -> Copy | None:
    """What it does, if most of its time goes to moving data."""
    if sum(one.moving_s for one in work.operators) >= _MOSTLY * work.seconds > 0:
        first = max(work.operators, key=lambda one: one.moving_s)
        moved = sum(one.moved for one in work.operators) or _size_of_result(work.looks) * work.runs
        verb = "fills" if first.backward else _OPERATOR_VERBS.get(first.name, "copies")
        return Copy(verb, first.name, moved, work.dtype, first.backward)
    copying = [one for one in work.callees if one.name in _VERBS]
    name = copying[0].name if copying else min(work.uses & _VERBS.keys(), default=None)
    others_s = sum(one.seconds for one in work.callees if one.name not in _VERBS)
    others_s += sum(one.seconds for one in work.operators if one.backward or not copying)
    if name is None or others_s > (1 - _MOSTLY) * work.all_seconds:
        return None
    # NumPy's functions and the classes are called with no event, so they cannot be timed apart from the line.
    timed = bool(copying) and (not name.startswith("numpy.") or name.startswith("numpy.ndarray."))
    if timed and sum(one.seconds for one in copying) < _MOSTLY * work.all_seconds:
        return None
    if not timed and ((work.main.frame.function[-1:] == ">" and work.main.turns > 2) or _has_other_work(work)):
        return None
    if copying and copying[0].values:
        return Copy(_VERBS[name], name, copying[0].values, copying[0].looks.given[0].dtype)
    result = next((value for value in work.looks.gives if value.is_array), None)
    if not copying and work.uses & _VERBS.keys() <= incidental(work):
        return None
    return Copy(_VERBS[name], name, result.size * work.runs if result else 0.0, result.dtype if result else "")


def incidental(work: LineWork) -> set[str]:
    """The classes that cannot have made its result, as in `image[tuple(index)]`."""
    return {"list", "tuple"} if any(value.is_array for value in work.looks.gives) else set()


def _has_other_work(work: LineWork) -> bool:
    called = {one.name for one in work.callees}
    return any(name not in _VERBS and name not in called and "." in name for name in work.uses - _DTYPES)


_DTYPES = {f"numpy.{name}" for name in _BYTES}


def _size_of_result(looks: Looks) -> int:
    return sum(value.size for value in looks.gives if value.is_array)


class Repeat(NamedTuple):
    callee: Callee | None
    """None if it is the line as a whole."""
    looks: Looks
    different: int
    by_result: bool
    """False if only its arguments could be compared."""


def repeat_in(work: LineWork) -> Repeat | None:
    """What comes out the same, run after run."""
    if _is_mostly_one_run(work.paths[work.callers_in(work.main.stack)]):
        return None
    called = work.callees[0] if work.callees and work.callees[0].seconds >= _MOSTLY * work.all_seconds else None
    runs_users_code = any(line.frame.user for line in work.all_lines if line not in work.own)
    for callee, looks in ((called, called.looks if called else Looks()), (None, work.looks)):
        if looks.times < 2 or not looks.gives:
            continue
        few = looks.times // 2
        same_inputs = looks.inputs is not None and looks.inputs <= few
        if looks.results is not None:
            if looks.results <= few and (
                any(map(_is_substantial, looks.gives)) or (same_inputs and not runs_users_code)
            ):
                return Repeat(callee or called, looks, looks.results, True)
            if callee is not None and looks.results > few:
                return None
        # A function of the user's may draw its result at random, or from a state that was not seen.
        elif (
            looks.inputs and same_inputs and ((called and called.builds) or (looks.given_text and not runs_users_code))
        ):
            return Repeat(callee or called, looks, looks.inputs, False)
    return None


def _is_mostly_one_run(path: LineWork) -> bool:
    """As in a loop over unlike layers. That the small ones repeat says nothing of the one that takes the time."""
    if path.statement_runs <= 1:
        return False
    forward = merged(one for line in path.all_lines for one in line.operators if not one.backward)
    return any(one.shapes_differ and math.prod(one.largest) > _MOSTLY * one.values for one in forward[:1])


def _is_substantial(value: Value) -> bool:
    """Two numbers, or two results of a check, can be equal by chance."""
    return (value.size >= 8 and value.dtype != "bool") or (
        value.shape is None and "." in value.kind and not value.kind.startswith("numpy.")
    )


def swelling_in(work: LineWork) -> Shape | None:
    """The shape of a tensor that it makes by broadcasting, if that has far more values than it is given."""
    given = [value for value in work.given if value.is_array and value.shape is not None]
    forward = [one for line in work.own for one in line.operators if not one.backward]
    results = [*work.looks.gives, *(value for one in work.callees if one.name in _NUMPY for value in one.looks.given)]
    shapes = [*(one.largest for one in forward), *(value.shape or () for value in results if value.is_array)]
    largest = max(shapes, key=math.prod, default=())
    calls_more = len(work.all_lines) > len(work.own) or any(one.flops for one in forward if one.largest != largest)
    is_algebra = any(one.name in _ALGEBRA for one in forward) if forward else work.uses <= _NUMPY
    if calls_more or not (given and is_algebra) or len(largest) <= max(2, *(len(one.shape or ()) for one in given)):
        return None
    return largest if math.prod(largest) >= _SWELLING * max(value.size for value in given) else None


def reducing(work: LineWork, inside: Inside) -> list[LineWork]:
    """If it broadcasts: it and the lines after it, up to one that sums the result away, with only algebra between."""
    size, found = math.prod(swelling_in(work) or ()), [work]
    for one in found if size >= _FEWEST_VALUES_TO_AVOID else ():
        # A join or a layer gives it another shape, and it is no smaller for that.
        forward = (operator for operator in one.operators if not operator.backward)
        names = {operator.name for operator in forward if 2 * math.prod(operator.largest) > size}
        if not (names <= _ALGEBRA if one.operators else one.uses <= _NUMPY) or len(one.all_lines) > len(one.own):
            break
        large = {value.name for value in one.looks.gives if value.size >= size}
        if not large:
            return found if one.looks.gives else []
        following = (inside.at(one.frame._replace(line=one.frame.line + after)) for after in range(1, _NEARBY))
        unread = (other for other in following if other and all(other.frame != seen.frame for seen in found))
        readers = filter(None, (other.without(work.left_out) for other in unread))
        found += [other for other in readers if any(value.name in large for value in other.given)][:1]
    return []


def largest_read(work: LineWork) -> Value | None:
    return next((value for value in work.given if value.size >= _LARGE), None)


def growth_in(work: LineWork) -> tuple[Value, Value] | None:
    """What grew under this line, from the first look to the last. The user's own names come first."""
    grown = [pair for line in work.all_lines for pair in line.grown]
    return max(grown, key=lambda pair: (pair[0] in work.given, math.prod(pair[1].shape or ())), default=None)
