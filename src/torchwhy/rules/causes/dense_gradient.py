"""A weight's gradient and its update cover far more rows than the batch touched.

In the inspected backward pass, the weight must be reached only through lookups of its rows, as by `nn.Embedding`, and a
step must take at most a tenth of them. The cost is that line's share of the backward pass, and the weight's share, by
its size, of the update.
"""

import math

from ...analysis.inside import LineWork
from ...analysis.ledger import seconds
from ...model.fix import EditSource, Option
from ...model.inspection import Shape
from ...model.units import counted, dimensions
from ...probe.schema import Phase, Work
from ..rule import Claim, Claims, Evidence, Rule, Turn

_MOST_TOUCHED = 0.1
_TAKE_SPARSE_GRADIENTS = {"SGD", "Adagrad", "SparseAdam"}


def _tables(work: LineWork) -> dict[Shape, float]:
    """The most rows that a step takes from a table of each shape."""
    passes = max(1.0, sum(len(line.tables) for line in work.lines) / (_lookups(work) or 1))
    rows: dict[Shape, float] = {}
    for table in (table for line in work.lines for table in line.tables):
        rows[table.shape] = rows.get(table.shape, 0.0) + table.values_taken / (math.prod(table.shape[1:]) or 1) / passes
    for bag in (one for one in work.operators if one.name == "embedding_bag" and len(one.shapes) > 1):
        if bag.shapes[0] in rows:  # Its output has one row for each bag.
            rows[bag.shapes[0]] = math.prod(bag.shapes[1]) * bag.calls
    return rows


def _lookups(work: LineWork) -> float:
    return sum(one.calls for one in work.operators if one.backward and one.name.startswith(("Embedding", "Index")))


def check(evidence: Evidence) -> Claims:
    found = {work: _tables(work) for work in evidence.inside.users_lines()}
    sparse = {
        (work, shape): rows
        for work, tables in found.items()
        for shape, rows in tables.items()
        if rows <= _MOST_TOUCHED * shape[0]
    }
    if not sparse:
        return
    (work, shape), rows = max(sparse.items(), key=lambda item: math.prod(item[0][1]))
    lines = {line for one, _ in sparse for line in one.lines if line.tables}
    in_lookups_s = sum(one.seconds for line in lines for one in line.operators if one.name.startswith(("Emb", "Index")))
    backward = evidence.where(lambda piece: piece.made_by in lines)
    update = evidence.in_phase(Phase.OPTIMIZER)
    weights = evidence.run.work.get(Work.TRAINABLE_PARAMETERS) or math.inf
    of_update = min(1.0, sum(math.prod(shape) for _, shape in sparse) / weights)
    # A line may do more than look rows up. Accumulating the gradient is counted with the lookup.
    others_s = sum(line.backward_s for line in lines) - in_lookups_s
    others_s -= sum(one.seconds for line in lines for one in line.operators if one.name == "AccumulateGrad")
    of_backward = 1 - max(0.0, others_s) / (sum(line.backward_s for line in lines) or 1.0)
    pieces = [*backward, *(update if of_update > 0.3 else ())]
    wasted_s = of_backward * seconds(backward) + (of_update * seconds(update) if of_update > 0.3 else 0.0)
    text = (
        f"Backward fills all {dimensions(shape)} values, and the update goes through them, "
        f"while a step uses at most {counted(rows, 'row')}."
    )
    fix, changes = _fix(evidence, work)
    yield Claim(
        f"A table of {counted(shape[0], 'row')} gets a dense gradient",
        text,
        EditSource(fix, edits=(Option("sparse", True),)),
        evidence.code.locate(work.frame),
        pieces,
        part=wasted_s / (seconds(pieces) or 1.0),
        changes_results=changes,
    )


def _fix(evidence: Evidence, work: LineWork) -> tuple[str, bool]:
    """And whether it changes what is learnt."""
    by_index = not any(one.name.startswith("embedding") for one in work.operators)
    in_bags = any(one.name == "embedding_bag" for one in work.operators)
    made = evidence.code.only_call_of("EmbeddingBag" if in_bags else "Embedding")
    where = f" on line {made.line}" if made and made.file == work.frame.file else ""
    start = (
        "Look the rows up with F.embedding(..., sparse=True)"
        if by_index
        else f"Pass sparse=True to the embedding{where}"
    )
    optimizers = set(evidence.run.work.get(Work.OPTIMIZERS) or ())
    if evidence.calls(lambda span: span.name.startswith("clip_grad_")):
        return f"{start}, leave that weight out of the clipping, and give it to SparseAdam, Adagrad or SGD.", True
    if optimizers and optimizers <= _TAKE_SPARSE_GRADIENTS:
        return f"{start}. {min(optimizers)} takes sparse gradients, if it has no weight decay.", False
    return f"{start}, and give that weight to SparseAdam, Adagrad or SGD.", True


RULE = Rule("dense-gradient", Turn.NEEDLESS, check, least_share=0.25)
