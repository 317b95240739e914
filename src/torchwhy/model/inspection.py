"""What was seen inside a step, a worker's batch or a stretch of start-up. Counts are for one of those.

Inspected code runs slower than usual, so these times serve only to share out what was timed in ordinary steps.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .frame import Frame

Shape = tuple[int, ...]


class Value(NamedTuple):
    name: str
    """The variable's, if it has one."""
    kind: str
    """Its class with its package, such as `numpy.ndarray` or `list`."""
    dtype: str
    """An array's; for a container, the kind of its first item."""
    shape: Shape | None
    """A container's is its length."""

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def is_array(self) -> bool:
        return self.kind in ("torch.Tensor", "torch.Parameter", "numpy.ndarray", "numpy.memmap")


class Looks(NamedTuple):
    """The first runs of a line or a callee, in which its values were compared."""

    times: int = 0
    inputs: int | None = None
    """How many different ones there were. None where they could not be read."""
    results: int | None = None
    given: tuple[Value, ...] = ()
    gives: tuple[Value, ...] = ()
    given_text: bool = False
    """Whether it is given a string or a path."""


class Callee(NamedTuple):
    name: str
    builds: bool
    calls: float
    seconds: float
    looks: Looks
    values: float = 0.0
    """For a method written in C, the sizes of its objects, added up."""


class Operator(NamedTuple):
    """A line's outermost operators of one name, or its nodes of one name in the backward pass."""

    name: str
    backward: bool
    calls: float
    seconds: float
    shapes: tuple[Shape, ...]
    """The operands of the longest call."""
    largest: Shape
    """Of all that it worked on, with the operators inside it."""
    values: float
    """The sum of each call's largest operand."""
    kernel: str
    """The operator inside it that took longest."""
    flops: float
    product_s: float
    """In matrix products and convolutions."""
    moved: float
    moving_s: float
    """In copying, joining and filling."""
    shapes_differ: bool = False
    """Whether another call was seen with other operands."""
    sparse: bool = False
    """Whether a product has a sparse operand. Its shapes and `flops` then overstate the work."""

    @property
    def shape(self) -> Shape:
        """Of the data that it works on: for a layer that is its input, though a weight may be larger."""
        is_layer = self.flops or len(self.shapes) > 2
        return self.shapes[0] if self.shapes and (is_layer or self.largest not in self.shapes) else self.largest


class Table(NamedTuple):
    """A weight that only has rows looked up, and gets a dense gradient."""

    shape: Shape
    values_taken: int


@dataclass(frozen=True, eq=False)
class Line:
    """A statement, as reached through one path of statements."""

    stack: tuple[Frame, ...]
    """Outermost first. The last is at the statement's first line."""
    last_line: int
    parent: int | None
    runs: float
    turns: float = 1.0
    """Its runs for each call of its function."""
    regular: bool = True
    """False if it ran in only one of two steps."""
    uncounted: bool = False
    """Whether it is a long comprehension, whose later turns are not in `runs`."""
    seconds: float = 0.0
    """Without the lines that it calls, and without the backward pass."""
    trains: bool = False
    """Whether it calls for the backward pass."""
    operators: tuple[Operator, ...] = ()
    callees: tuple[Callee, ...] = ()
    uses: frozenset[str] = frozenset()
    """The classes and functions that its names stood for. Some are called in ways that leave no trace."""
    looks: Looks = Looks()  # noqa: RUF009
    grown: tuple[tuple[Value, Value], ...] = ()
    """What it reads that was larger at the last look than at the first."""
    lengths: Shape = ()
    """The first and last, where it calls a model again and again on inputs that are one longer."""
    dtype: str = ""
    builds_unused_graph: bool = False
    abreast: float | None = None
    """How many of its matrix products are at the same depth of the graph, and so do not need one another."""
    tables: tuple[Table, ...] = ()
    zero_s: float = 0.0
    """The part of `backward_s` that is for outputs with a gradient of zero."""
    unheld_s: float = 0.0
    """The part that is for weights which no optimizer holds."""
    cleared_s: float = 0.0
    """The part that is for gradients which are cleared before any update."""
    on_device: tuple[tuple[str, float], ...] = ()
    """By phase, the seconds that a GPU surely spent on what it launched. Inspecting does not slow those."""

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    @cached_property
    def backward_s(self) -> float:
        return sum(one.seconds for one in self.operators if one.backward)


class Padding(NamedTuple):
    """Of a batch, along its second dimension."""

    shape: Shape
    mean: float
    longest: int
    line: int | None = None
    """The one that gave it to the model, if it was not seen as it left a loader."""


@dataclass(frozen=True)
class Inspection:
    of: str
    """`steps`, `worker` or `start-up`."""
    lines: tuple[Line, ...]
    """Parents come before their children."""
    whole: bool = True
    """False if it was cut short within its first step, so that its counts are too low."""
    step: int = 0
    padding: tuple[Padding, ...] = ()
    older_s: float = 0.0
    """The time of the backward pass in the graphs of earlier steps."""
    best_rate: float | None = None
    """The FLOP/s of a large float32 matrix product on the CPU."""
