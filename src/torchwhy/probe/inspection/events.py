"""Read the events of torch's legacy profiler, and reckon from its shapes what work an operator did.

Unlike a function mode or a dispatch mode, that profiler leaves torch on the same code paths. Unlike torch.profiler, it
prints nothing, and attaches nothing to a GPU.
"""

from __future__ import annotations

from math import prod
from typing import Any, Iterator, List

_MOVES = ("copy_", "cat", "_cat", "stack", "fill_", "zero_", "repeat_interleave", "roll", "flip")
_MOVING = frozenset(f"aten::{name}" for name in _MOVES)
# These return a view or set memory aside, however large their operand is.
_FREE = (
    *("view", "reshape", "_unsafe_view", "_reshape_alias", "t", "transpose", "permute", "select", "slice", "narrow"),
    *("expand", "as_strided", "squeeze", "unsqueeze", "unbind", "split", "chunk", "detach", "alias", "to", "flatten"),
    *("empty", "empty_like", "empty_strided", "resize_", "resolve_conj", "resolve_neg", "result_type", "lift_fresh"),
    *("contiguous", "item", "_local_scalar_dense", "is_nonzero", "expand_as", "view_as", "detach_", "unflatten"),
)
_COSTLESS = frozenset(f"aten::{name}" for name in _FREE)
# And these read only as much of their first operand as they are asked for.
_LOOKUPS = frozenset(f"aten::{name}" for name in ("embedding", "embedding_bag", "index", "index_select", "gather"))
# Shapes do not show that a matrix is sparse, but a product asks how many values it has. These have no FLOPs reckoned.
_WITH_A_VECTOR = ("aten::matmul", "aten::mv", "aten::addmv")
Shapes = List[List[int]]


def start(torch: Any) -> None:
    kinds = torch._C._profiler
    flags = [True, False, False, False, False]  # Shapes; no memory, stacks, FLOPs or modules.
    config = kinds.ProfilerConfig(kinds.ProfilerState.CPU, *flags, kinds._ExperimentalConfig())
    torch.autograd._enable_profiler_legacy(config)


class Event:
    """An operator's call. Those inside it are read only if they are asked for, as that is most of the cost."""

    __slots__ = ("_events", "_inside", "began", "ended", "name", "pushed")

    def __init__(self, events: list[tuple[Any, str, int]], first: int, last: int) -> None:
        self.pushed = events[first][0]
        self.name: str = self.pushed.name()
        self.began, self.ended = int(self.pushed.start_us() * 1000), int(events[last][0].start_us() * 1000)
        self._events, self._inside = events, (first + 1, last)

    @property
    def seconds(self) -> float:
        return (self.ended - self.began) / 1e9

    def inside(self) -> Iterator[Event]:
        return _outermost(self._events, *self._inside)

    def first_inside(self) -> Any:
        return self._events[self._inside[0]][0] if self._inside[0] < self._inside[1] else self.pushed


def outermost(of_a_thread: list[Any]) -> Iterator[Event]:
    """One that never ends on this thread, as a collective may not, is passed over."""
    events = [(event, event.kind(), event.handle()) for event in of_a_thread]
    ends = {handle: at for at, (_, kind, handle) in enumerate(events) if kind == "pop"}
    return _outermost([(one, kind, ends.get(handle, -1)) for one, kind, handle in events], 0, len(events))


def _outermost(events: list[tuple[Any, str, int]], at: int, stop: int) -> Iterator[Event]:
    while at < stop:
        _, kind, end = events[at]
        if kind == "push" and at < end < stop:
            yield Event(events, at, end)
            at = end
        at += 1


class Parts:
    """What one call did. Its times are shares of the call's."""

    def __init__(self, event: Event, outputs: dict[str, list[int]]) -> None:
        """`outputs` has the shape of each convolution's output, by those of its input and weight."""
        self.largest: list[int] = []
        self.flops = self.moved = 0
        self.in_products = self.in_moves = 0.0
        self.has_sparse_product = False
        self.kernels: dict[str, float] = {}
        whole_s = event.seconds or 1.0
        waiting = [(event, False, False)]
        for one, in_move, in_product in waiting:
            name, shapes, share = one.name, one.pushed.shapes(), one.seconds / whole_s
            if name == "aten::convolution_backward" and len(shapes) > 2:
                outputs[str(shapes[1:3])] = shapes[0]
            output = outputs.get(str(shapes[:2])) if name == "aten::convolution" else None
            inside = [] if name in _LOOKUPS else list(one.inside())
            flops = 0 if in_product else _flops(name, shapes, output)
            moves = name in _MOVING and not (in_move or in_product)
            if name.startswith("aten::"):
                worked_on = shapes[1:] if name in _LOOKUPS else () if name in _COSTLESS else shapes
                self.largest = max((self.largest, *worked_on), key=prod)
                own = share - sum(part.seconds for part in inside) / whole_s
                self.kernels[name[6:]] = self.kernels.get(name[6:], 0.0) + own
            multiplies = in_product or event.name in _WITH_A_VECTOR
            self.has_sparse_product |= name == "aten::_sparse_mm" or (multiplies and name == "aten::_nnz")
            if flops:
                self.flops, self.in_products = self.flops + flops, self.in_products + share
            if moves:
                self.in_moves += share
                self.moved += prod(shapes[0] or [0]) if shapes else 0
            waiting += [(part, in_move or moves, in_product or bool(flops)) for part in inside]


def _flops(name: str, shapes: Shapes, output: list[int] | None) -> int:
    """Of a matrix product or a convolution. A convolution's output is known from its gradient."""
    if name in ("aten::addmm", "aten::baddbmm"):
        shapes = shapes[1:]
    if name in ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm") and len(shapes) > 1 and shapes[1]:
        return 2 * prod(shapes[0]) * shapes[1][-1]
    if name == "aten::convolution" and output and len(shapes) > 1 and len(output) == len(shapes[1]):
        return _convolution(output, shapes[0], shapes[1])
    if name == "aten::convolution_backward" and len(shapes) > 2:
        return 2 * _convolution(*shapes[:3])  # The gradients of its input and of its weight.
    return 0


def _convolution(output: list[int], given: list[int], weight: list[int]) -> int:
    transposed = len(output) > 2 and (prod(output[2:]) > prod(given[2:]) or weight[:1] != output[1:2])
    return 2 * prod(given if transposed else output) * prod(weight[1:])
