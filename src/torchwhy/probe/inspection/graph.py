"""Find, in the graph of each backward pass, the work that comes to nothing."""

from __future__ import annotations

import sys
import weakref
from bisect import bisect
from functools import partial
from itertools import islice
from math import prod
from typing import Any, Callable, Iterable

from .. import describe
from ..passive import items_in, plain
from .tracer import Tracer
from .values import is_readable

_MOST_NODES = 10_000
# In the tracer's events. Most of it is for reading the node's operators afterwards.
_COST_OF_A_NODE = 25
_MOST_HOOKS = 48
_MOST_VALUES_READ = 1 << 22
_LOOKUPS = ("EmbeddingBackward", "EmbeddingBagBackward", "IndexBackward", "IndexSelectBackward")
_PRODUCTS = ("MmBackward", "AddmmBackward", "BmmBackward", "BaddbmmBackward", "ConvolutionBackward")
_RECURRENT = ("MkldnnRnnLayerBackward", "CudnnRnnBackward")
# What these leave out of the gradient was still needed, to choose from.
_CHOOSING = ("Max", "Min", "Amax", "Amin", "AdaptiveMaxPool", "Topk", "Sort", "Median", "Kthvalue", "MultiMargin")
_GATING = ("Relu", "Clamp", "Threshold", "Hardtanh", "Softmax", "LogSoftmax", "Logsumexp", "Exp", "Abs")
_CHOSEN, _GATED_ROWS, _GATED, _PAST_A_PRODUCT = 1, 2, 4, 8


class _Weight:
    def __init__(self, tensor: Any, state: object) -> None:
        self.tensor, self.state = weakref.ref(tensor), state
        self.waiting: list[_Pass] = []
        """Those whose gradients it holds, with no update since."""


class _Pass:
    def __init__(self) -> None:
        # Each node's number, name and children, and for a leaf the id of its weight.
        self.nodes: list[tuple[int, str, list[int], int | None]] = []
        self.cleared: set[int] = set()
        """The weights whose gradient from this pass was cleared before any update."""


class Graphs:
    def __init__(self, tracer: Tracer, guard: Callable[..., Any]) -> None:
        self._torch: Any = sys.modules["torch"]
        self._tracer, self._guard = tracer, guard
        self._passes: list[_Pass] = []
        self._weights: dict[int, _Weight] = {}
        self._hooks: list[Any] = []
        self._nodes_seen = 0
        self.saw_a_whole_pass = False
        self.on_maker: Callable[[int], None] | None = None
        """Given the number of a site, as the backward pass comes to the nodes that it made."""
        self._zeros: dict[int, float] = {}
        self.dtypes: dict[int, str] = {}
        self.depths: dict[int, int] = {}
        """For a product, the longest chain of products that leads to it."""
        self.tables: dict[int, tuple[list[int], int]] = {}
        """For a node that looks up rows of a weight: the weight's shape, and how many values it took."""

    def before_backward(self, losses: object) -> None:
        nodes = list(islice(describe.graph_nodes(self._torch, items_in(losses, 16) or [losses]), _MOST_NODES + 1))
        self._nodes_seen = len(nodes)
        if not nodes or len(nodes) > _MOST_NODES:
            return
        names = [type(node).__name__ for node in nodes]
        numbers = [-1 if name == "AccumulateGrad" else node._sequence_nr() for node, name in zip(nodes, names)]
        places = {id(node): at for at, node in enumerate(nodes)}
        children = [[places[id(one)] for one, _ in node.next_functions if one is not None] for node in nodes]
        this = _Pass()
        weights = [self._weight(node, this) if number < 0 else None for node, number in zip(nodes, numbers)]
        self._passes.append(this)
        this.nodes = list(zip(numbers, names, children, weights))
        if numbers[0] >= self._tracer.switches[0][1]:  # Its forward pass was seen.
            self.saw_a_whole_pass = True
            self._find_tables(nodes, this)
            self._find_depths(this)
            # A device's gradients come on another thread, and cannot be read.
            if not self._torch.cuda.is_initialized():
                self._watch_products(nodes, this)
            elif self.on_maker is not None:
                self._watch_makers(nodes, numbers, self.on_maker)

    def _watch_makers(self, nodes: list[Any], numbers: list[int], on_maker: Callable[[int], None]) -> None:
        """The engine runs the newest node first, so a line's nodes come together."""
        switches, last = self._tracer.switches, None
        made = [number for _, number, _ in switches]
        for at in sorted(range(len(nodes)), key=lambda at: -numbers[at]):
            site = switches[bisect(made, numbers[at]) - 1][2] if numbers[at] >= made[0] else None
            if site is not None and site.timed_as != last:
                self._hooks.append(nodes[at].register_prehook(partial(_call, on_maker, site.timed_as)))
                last = site.timed_as

    def after_backward(self) -> None:
        self._tracer.events_left -= _COST_OF_A_NODE * self._nodes_seen
        self._nodes_seen = 0
        while self._hooks:
            self._hooks.pop().remove()

    def release(self) -> None:
        """`torch.utils.swap_tensors` refuses a tensor that is referred to weakly."""
        self._weights.clear()

    def before_update(self, optimizer: object) -> None:
        for weight in describe.weights_of_optimizers([optimizer]):
            if id(weight) in self._weights:
                self._weights[id(weight)].waiting = []

    def _weight(self, node: Any, this: _Pass) -> int | None:
        tensor = node.variable
        if type(tensor) is not self._torch.nn.Parameter:
            return None
        weight = self._weights.get(id(tensor))
        if weight is None or weight.tensor() is not tensor:
            weight = self._weights[id(tensor)] = _Weight(tensor, self._state(tensor))
        if tensor.grad is None:
            while weight.waiting:
                weight.waiting.pop().cleared.add(id(tensor))
        weight.waiting.append(this)
        return id(tensor)

    def _state(self, tensor: Any) -> object:
        """An update through `.data` leaves the version alone."""
        readable = is_readable(tensor) and tensor.is_contiguous()
        return tensor._version, tensor.detach().view(-1)[:8].tolist() if readable else None

    def _find_tables(self, nodes: list[Any], this: _Pass) -> None:
        shared = {at for _, name, children, _ in this.nodes if not name.startswith(_LOOKUPS) for at in children}
        for node, (number, name, children, _) in zip(nodes, this.nodes):
            outputs = getattr(node, "_input_metadata", None) if number >= 0 else None
            if not outputs:
                continue
            self.dtypes[number] = plain(outputs[0].dtype)
            dense = name.startswith(_LOOKUPS) and not getattr(node, "_saved_sparse", False)
            if dense and children and children[0] not in shared and this.nodes[children[0]][3] is not None:
                self.tables[number] = list(nodes[children[0]].variable.shape), prod(outputs[0].shape)

    def _find_depths(self, this: _Pass) -> None:
        depths = [0] * len(this.nodes)
        for at in sorted(range(len(depths)), key=lambda at: this.nodes[at][0]):
            number, name, children, _ = this.nodes[at]
            depths[at] = max((depths[child] for child in children), default=0)
            if name.startswith((*_PRODUCTS, *_RECURRENT)):
                depths[at] = self.depths[number] = depths[at] + 1

    def _watch_products(self, nodes: list[Any], this: _Pass) -> None:
        marks = [0] * len(nodes)
        # A node is made after those that it takes from, so this order has it before them.
        for at in sorted(range(len(nodes)), key=lambda at: -this.nodes[at][0]):
            number, name, children, _ = this.nodes[at]
            mark = marks[at]
            if name.startswith(_PRODUCTS):
                if not mark & (_CHOSEN | _GATED_ROWS) and len(self._hooks) < _MOST_HOOKS:
                    by_rows = bool(mark & _GATED) or name.startswith("Convolution")
                    hook = self._guard(partial(self._tracer.untraced, self._count_zeros, number, by_rows))
                    self._hooks.append(nodes[at].register_prehook(hook))
                mark |= _PAST_A_PRODUCT
            elif name.startswith(_CHOOSING):
                mark |= _CHOSEN
            elif name.startswith(_GATING):
                hinge = not mark & _PAST_A_PRODUCT and name.startswith(_GATING[:4])
                mark |= _GATED | (_GATED_ROWS if hinge else 0)
            for child in children:
                marks[child] |= mark

    def _count_zeros(self, number: int, by_rows: bool, gradients: tuple[Any, ...]) -> None:
        """An output whose gradient is zero has not reached the loss."""
        gradient = gradients[0]
        if is_readable(gradient) and gradient.dim() > 1:
            self._zeros[number] = _zero_share(gradient, by_rows)

    def wasted(self, optimizers: Iterable[object]) -> dict[int, dict[str, float]]:
        """By a node's number, the share of its work that each kind of waste takes."""
        held = set(map(id, describe.weights_of_optimizers(optimizers)))
        tensors = {key: weight.tensor() for key, weight in self._weights.items() if key not in held}
        idle = {key for key, one in tensors.items() if one is not None and self._state(one) == self._weights[key].state}
        found: dict[int, dict[str, float]] = {number: {"zero_s": share} for number, share in self._zeros.items()}
        for one in self._passes:
            if not held.isdisjoint(weight for *_, weight in one.nodes):
                for name, weights in (("unheld_s", idle), ("cleared_s", one.cleared)):
                    for number, share in _only_for(one, weights, halves=weights is idle):
                        found.setdefault(number, {})[name] = share
        return found


def _call(on_maker: Callable[[int], None], line: int, _gradients: object) -> None:
    on_maker(line)


def _zero_share(gradient: Any, by_rows: bool) -> float:
    """A gate such as ReLU zeroes single values, so past one only whole rows count."""
    sample = gradient.detach()[:: gradient.numel() // _MOST_VALUES_READ | 1] != 0
    if by_rows:
        sample = sample.any(-1) if sample.dim() < 4 else sample.flatten(1).any(1)
    return 1 - float(sample.sum()) / int(sample.numel())


def _only_for(one: _Pass, weights: set[int], halves: bool) -> Iterable[tuple[int, float]]:
    """The nodes that serve only these weights. With `halves`, also the products that do half their work for one."""
    useless = [False] * len(one.nodes)
    for at in sorted(range(len(one.nodes)), key=lambda at: one.nodes[at][0]) if weights else ():
        number, name, children, weight = one.nodes[at]
        useless[at] = weight in weights if number < 0 else bool(children) and all(useless[c] for c in children)
        if number >= 0 and useless[at]:
            yield number, 1.0
        elif halves and name.startswith(_PRODUCTS) and any(useless[child] for child in children[1:]):
            yield number, 0.5
