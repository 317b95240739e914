"""Tell the slow ways of computing with tensors, mostly by their operators' shapes."""

import ast
import math
from collections.abc import Iterable

from ...model.inspection import Operator, Shape
from .usage import MANY, Usage, called_name, named

PRODUCTS = ("matmul", "mm", "bmm")
CELLS = ("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell")
_VIEWS = ("select", "slice", "unbind", "squeeze", "unsqueeze", "view", "detach")
_TRANSPOSES = ("t", "mT", "transpose", "permute")
_NORMS = ("norm", "linalg_norm", "linalg_vector_norm")
_ELEMENTS = 32
_LONG_SEQUENCE = 128


def _only(operators: Iterable[Operator], *names: str) -> bool:
    return all(one.backward or one.name in names for one in operators)


def _operands(operators: Iterable[Operator]) -> list[Shape]:
    return [shape for one in operators for shape in one.shapes]


def _every_pair(operator: Operator) -> Shape | None:
    """The shape that it makes, if it broadcasts each row of one operand against each row of another."""
    if len(operator.shapes) < 2 or max(map(len, operator.shapes[:2])) < 3:
        return None
    length = max(map(len, operator.shapes[:2]))
    one, other = ((1,) * (length - len(shape)) + shape for shape in operator.shapes[:2])
    crossed = (one[-2], other[-3]) == (1, 1) or (one[-3], other[-2]) == (1, 1)
    shape = tuple(map(max, one, other))
    return shape if crossed and one[-1] == other[-1] > 1 and min(shape[-3:-1]) > 1 else None


def _is_product(node: ast.expr) -> bool:
    return called_name(node) in PRODUCTS or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult))


def _parts(node: ast.expr) -> list[ast.expr]:
    """The operands of an operator, or the object and the arguments of a call."""
    if isinstance(node, ast.Call):
        return [*node.args, *([node.func.value] if isinstance(node.func, ast.Attribute) else [])]
    return [node.left, node.right] if isinstance(node, ast.BinOp) else []


def _diagonals(usage: Usage) -> list[Shape]:
    """The matrices that were made from vectors for this line."""
    vectors = _operands(named(usage.feeding, "diag_embed"))
    vectors += [shape for shape in _operands(named(usage.feeding, "diag")) if len(shape) == 1]
    return [(*shape, shape[-1]) for shape in vectors if shape]


def fetches_single_rows(usage: Usage) -> bool:
    of_tensors = usage.reads("torch.TensorDataset") or any(
        frame.function.startswith("TensorDataset.") for piece in usage.pieces for frame in piece.called_frames
    )
    rows = sum(one.calls for one in usage.ran("select"))
    # A transform or a collate function that works on each row would have to change too.
    plain = _only((one for one in usage.operators if one.calls >= rows / MANY), "select")
    return bool(of_tensors and plain and rows >= _ELEMENTS and usage.ran("stack"))


def reads_elements(usage: Usage) -> bool:
    in_a_loop = usage.work is not None and usage.work.main.turns >= _ELEMENTS
    converts = not usage.uses.isdisjoint(("torch.Tensor.item", "float", "int"))
    reads = usage.ran("item", times=_ELEMENTS) and usage.ran("select", times=_ELEMENTS)
    # A tensor that the loop makes anew each time cannot be converted before it.
    made = {value.name for line in usage.others if line.runs > usage.runs / 2 for value in line.looks.gives}
    kept = any(value.name not in made for value in usage.reads("torch.Tensor", size=_ELEMENTS))
    return bool(in_a_loop and converts and reads and kept) and _only(usage.operators, "select", "item")


def reduces_in_python(usage: Usage) -> bool:
    calls = [call for call in usage.calls("sum", "max", "min", "any", "all") if isinstance(call.func, ast.Name)]
    direct = any(
        len(call.args) == 1 and not isinstance(call.args[0], ast.GeneratorExp | ast.ListComp) for call in calls
    )
    return direct and any(shape and shape[0] >= _ELEMENTS for shape in _operands(usage.ran("unbind")))


def has_short_integer_rows(usage: Usage) -> bool:
    narrow = any(len(shape) == 2 and min(shape) <= 3 for shape in _operands(usage.ran("unique_dim")))
    return usage.on_cpu and narrow and all("int" in value.dtype for value in usage.reads("torch.Tensor"))


def slices_one_tensor(usage: Usage) -> bool:
    filled = {one.largest for one in usage.ran("SelectBackward0", "SliceBackward0", times=2 * MANY)}
    made = {value.name for line in usage.others if line.runs > usage.runs / 2 for value in line.looks.gives}
    sliced = any(value.shape in filled and value.name not in made for value in usage.given)
    # Windows, as in `x[:, :t]`, overlap and cannot be split off.
    return sliced and usage.runs >= 2 * MANY and bool(usage.ran("select", times=usage.runs))


def writes_parts(usage: Usage) -> bool:
    return bool(usage.ran("CopySlices", times=2 * MANY) and usage.ran("copy_", times=2 * MANY))


def gathers_rows(usage: Usage) -> bool:
    counts = [value.size for value in usage.given if value.dtype == "int64" and len(value.shape or ()) == 1]
    sources = [one.shapes[0] for one in usage.ran("index") if one.shapes and len(one.shapes[0]) > 1]
    rows = {(count, *source[1:]) for count in counts for source in sources}
    return usage.on_cpu and not rows.isdisjoint(_operands(usage.ran("IndexBackward0")))


def subtracts_every_pair(usage: Usage) -> bool:
    for shape in filter(None, map(_every_pair, named(usage.nearby, "sub"))):
        own = any(shape in (_every_pair(one), *one.shapes) for one in usage.operators)
        on_it = {one.name for one in usage.nearby if not one.backward and shape in one.shapes}
        is_distance = on_it in ({"pow", "sum"}, {"square", "sum"}, {"abs", "sum"}, *({name} for name in _NORMS))
        if own and is_distance and shape[-1] >= MANY:
            return True
    return False


def compares_every_pair(usage: Usage) -> bool:
    return any(map(_every_pair, usage.ran("cosine_similarity")))


def multiplies_by_diagonal(usage: Usage) -> bool:
    """A diagonal that is added to, as in a Laplacian, is no longer one."""
    multiplied = not set(_diagonals(usage)).isdisjoint(_operands(usage.ran(*PRODUCTS)))
    return multiplied and not any(len(shape) > 1 for shape in _operands(named(usage.feeding, "add", "sub")))


def keeps_the_diagonal(usage: Usage) -> bool:
    taken = any(len(shape) > 1 for shape in _operands(usage.ran("diag", "diagonal", "trace")))
    return taken and any(_is_product(one) for call in usage.calls("diag", "diagonal", "trace") for one in _parts(call))


def multiplies_by_inverse(usage: Usage) -> bool:
    return any(
        called_name(one) in ("inverse", "inv") for node in filter(_is_product, usage.nodes) for one in _parts(node)
    )


def has_diagonal_covariance(usage: Usage) -> bool:
    matrices = {value.shape for one in usage.called("torch.MultivariateNormal") for value in one.looks.given}
    filled = any(
        len(shape) > 1 for shape in _operands(one for one in usage.feeding[len(usage.operators) :] if one.name == "add")
    )
    added = any(
        isinstance(node, ast.BinOp) and any("diag" in called_name(one) for one in _parts(node)) for node in usage.nodes
    )
    return not (filled or added or matrices.isdisjoint(_diagonals(usage)))


def attends_by_hand(usage: Usage) -> bool:
    """With dropout, the fused kernel draws other numbers, and on a CPU is not used."""
    names = [one.name for line in usage.others for one in line.callees] + list(usage.uses)
    if not any(name.lower().endswith("softmax") for name in names):
        return False
    for shape in _operands(named(usage.nearby, "softmax")):
        if len(shape) >= 3 and min(shape[-2:]) >= _LONG_SEQUENCE:
            products = named(usage.nearby, *PRODUCTS, "einsum")
            dropped = any(
                shape in one.shapes and one.kernel not in ("", "dropout") for one in named(usage.nearby, "dropout")
            )
            # A view does no work, so whatever time it shows is the machine's.
            working = [one for one in usage.operators if one.name not in (*_VIEWS, *_TRANSPOSES) and not one.backward]
            on_scores = (one for one in working if math.prod(one.largest) == math.prod(shape) or one in products)
            queries = any(len(one) == len(shape) and one[:-1] == shape[:-1] for one in _operands(products))
            in_it = sum(one.seconds for one in on_scores) >= sum(one.seconds for one in working) / 2 > 0
            if sum(one.calls for one in products) >= 2 * usage.runs and queries and in_it and not dropped:
                return True
    return False


def only_steps_a_cell(usage: Usage) -> bool:
    """Any other arithmetic in the loop may feed the cell's output back into it."""
    in_loop = [one for line in usage.others if line.runs > usage.runs / 2 for one in line.operators]
    long = usage.work is not None and usage.work.main.turns >= MANY
    fed_back = any(value in usage.gives for value in usage.arguments(*map(called_name, usage.nodes)))
    return (
        long
        and bool(usage.ran(*CELLS))
        and not fed_back
        and _only((*usage.operators, *in_loop), *CELLS, *_VIEWS, "zeros")
    )


def packs_on_cpu(usage: Usage) -> bool:
    given = (value.kind for one in usage.called("torch.LSTM") for value in one.looks.given)
    return usage.on_cpu and "torch.PackedSequence" in given
