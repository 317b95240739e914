"""Arithmetic is done whose results never reach the loss or an optimizer.

The inspected steps can show five kinds. Padding: in each batch, even the longest row ends before 60% of the length, or
the mean row before 42%. Outputs that are thrown away: on a CPU, at least 80% of a line's matrix products get a gradient
of exactly zero, no maximum, hinge or comparison chose among them, and the gradient does not vanish along a recurrence.
Gradients for weights that no optimizer holds, then or later, and that do not change. Gradients that are cleared before
any update. And a graph that no backward pass uses, if it takes a third of the step or `autograd.grad` was asked for it.
That one is only suspected, since the result may be needed all the same.
"""

import math
from collections.abc import Callable, Sequence

from ...analysis.account import account
from ...analysis.inside import LineWork
from ...analysis.ledger import seconds
from ...model import Location
from ...model.fix import EditSource
from ...model.inspection import Inspection, Line, Operator, Padding, Value
from ...model.units import dimensions, percent
from ...probe.schema import Phase
from ..rule import Claim, Claims, Evidence, Rule, Turn

_MOST_FOR_THE_LONGEST = 0.6
_MOST_FOR_THE_MEAN = 0.42
_LEAST_ZERO = 0.8
_LEAST_WITH_UNUSED_GRAPH = 0.33
_COVERS = 0.8
_ALL = 0.9999
_MOST_PRODUCTS = 3
_LONG_RECURRENCE = 16
# These leave no node in the graph, or take another output for each sample.
_CHOOSING = {"gt", "ge", "lt", "le", "topk", "sort", "argsort", "kthvalue", "quantile", "gather"}
_PADDERS = ("torch.pad_sequence", "torch.pad", "numpy.pad")


def check(evidence: Evidence) -> Claims:
    if (steps := evidence.inside.steps) is None:
        return
    yield from _padding(evidence, steps)
    yield from _gradients(
        evidence,
        lambda line: line.unheld_s,
        "Gradients are computed for weights that are never updated",
        "No optimizer holds them, and they did not change.",
        "Freeze those weights with requires_grad_(False), or run that part under torch.no_grad().",
    )
    yield from _gradients(
        evidence,
        lambda line: line.cleared_s,
        "Gradients are computed and then thrown away",
        "They are cleared before any optimizer uses them.",
        "Call detach() on this result where it goes into the other loss, or compute it under torch.no_grad().",
    )
    yield from _outputs(evidence, steps)
    yield from _unused_graphs(evidence)


def _has_length(operator: Operator, padding: Sequence[Padding]) -> bool:
    for shape in (operator.largest, *operator.shapes):
        for rows, length, *_ in (one.shape for one in padding):
            if shape[:1] == (rows * length,) or (length in shape[:3] and shape[0] % rows * (rows not in shape) == 0):
                return True
    return False


def _is_a_width(operator: Operator, padding: Sequence[Padding]) -> bool:
    """Whether a layer has a weight for each position, which makes them features or channels."""
    if not operator.name.startswith(("linear", "conv")) or len(operator.shapes) < 2:
        return False
    given, weight = operator.shapes[:2]
    sums_over_it = len(given) == 2 or operator.name != "linear"
    return sums_over_it and any(given[:2] == one.shape[:2] and weight[1:2] == one.shape[1:2] for one in padding)


def _padding(evidence: Evidence, steps: Inspection) -> Claims:
    if not steps.padding:
        return
    # Of a batch's tensors, those that are padded to its greatest length decide what the model costs.
    greatest = max(one.shape[1] for one in steps.padding)
    batches = [one for one in steps.padding if one.shape[1] >= greatest / 2]
    if any(_is_a_width(one, batches) for line in steps.lines for one in line.operators):
        return
    longest = max(one.longest / one.shape[1] for one in batches)
    mean = sum(one.mean for one in batches) / sum(one.shape[1] for one in batches)
    if longest > _MOST_FOR_THE_LONGEST and mean > _MOST_FOR_THE_MEAN:
        return
    operators = [one for line in steps.lines if line.backward_s for one in line.operators]
    affected = sum(one.seconds for one in operators if _has_length(one, batches))
    part = affected / (sum(one.seconds for one in operators) or 1.0)
    first = max(batches, key=lambda one: one.shape[1])
    text = (
        f"A batch is {dimensions(first.shape)}, but its rows use {first.mean:,.0f} of the {first.shape[1]:,} positions "
        f"on average, and the longest {first.longest:,}. The model computes on the padding too."
    )
    if longest <= _MOST_FOR_THE_LONGEST:
        fix, unused = "Pad each batch only to its longest row (for a tokenizer, padding=True).", 1 - longest
    else:
        fix, unused = "Put rows of similar length in the same batch (bucketing), or pack them, to pad less.", 1 - mean
    pieces = evidence.in_phase(Phase.FORWARD, Phase.BACKWARD)
    at = _padding_line(evidence, steps, batches)
    yield Claim("Most of each batch is padding", text, EditSource(fix), at, pieces, part=part * unused, key="padding")


def _padding_line(evidence: Evidence, steps: Inspection, batches: Sequence[Padding]) -> Location | None:
    """The line that pads, where that is plain."""
    code, lengths = evidence.code, {one.shape[1] for one in batches}
    if asked := code.only_setting_of("padding", unless=True):
        return asked

    def has_length(values: Sequence[Value]) -> bool:
        return any(value.is_array and not lengths.isdisjoint((value.shape or ())[:2]) for value in values)

    works = [work for work in evidence.inside.users_lines() if not any(line.backward_s for line in work.all_lines)]
    makers = [one for one in works if any(name in _PADDERS for name in one.uses)]
    makers = makers or [one for one in works if has_length(one.looks.gives) and not has_length(one.given)][::-1]
    if makers:
        return code.locate(makers[0].frame)
    stacks = (steps.lines[one.line].stack for one in batches if one.line is not None)
    call = next((frame for stack in stacks for frame in reversed(stack) if frame.user and not frame.drives), None)
    return code.only_use_of("pad", "pad_sequence") or evidence.framework.loader_line() or code.locate(call)


def _covering_line(evidence: Evidence, amounts: dict[Line, float], prefers_call: bool) -> LineWork | None:
    """The deepest line of the user's that has nearly all of these beneath it; or else the one with most."""
    covered = {work: sum(amounts.get(line, 0.0) for line in work.all_lines) for work in evidence.inside.users_lines()}
    most = max(covered.values(), default=0.0)
    whole = [work for work, amount in covered.items() if amount >= _COVERS * most > 0]
    pure = [work for work in whole if covered[work] >= _COVERS * sum(line.backward_s for line in work.all_lines)]
    # Where the wasted part and the rest are first joined is where a user would put `detach()` or `no_grad()`.
    useful = (
        work for work, amount in covered.items() if amount < sum(one.backward_s for one in work.all_lines) * _COVERS
    )
    functions = {work.frame[:3] for work in useful}
    joining = [work for work in pure if work.frame[:3] in functions]
    return next(iter((joining[::-1] or pure if prefers_call else []) or whole[::-1]), None)


def _gradients(evidence: Evidence, wasted: Callable[[Line], float], title: str, why: str, fix: str) -> Claims:
    steps = evidence.inside.steps
    lines = {line: wasted(line) for line in (steps.lines if steps else ()) if wasted(line) and line.backward_s}
    pieces = evidence.where(lambda piece: piece.made_by in lines)
    if pieces:
        wasted_s = sum(
            one.seconds * min(1.0, lines[one.made_by] / one.made_by.backward_s) for one in pieces if one.made_by
        )
        part = wasted_s / (seconds(pieces) or 1.0)
        of_backward = wasted_s / (seconds(evidence.in_phase(Phase.BACKWARD)) or 1.0)
        work = _covering_line(evidence, lines, prefers_call=True)
        text = f"{percent(of_backward)} of the backward pass is for the gradients of weights used here. {why}"
        yield Claim(
            title, text, EditSource(fix), evidence.code.locate(work.frame if work else None), pieces, part, key=title
        )


def _could_skip(line: Line, later: Sequence[Line]) -> bool:
    """Not in a whole block or a graph's propagation, nor where the outputs were needed to choose among them."""
    products = [one for one in line.operators if one.flops and not one.backward]
    by_adjacency = any(len(shape) == 2 and shape[0] == shape[1] for one in products for shape in one.shapes[:1])
    rows = min((math.prod(one.shapes[0][:-1]) for one in products if one.shapes), default=0)
    choosing = (one for other in later for one in other.operators if one.name in _CHOOSING)
    chosen = any(math.prod(next(iter(one.shapes), ())) >= rows for one in choosing)
    return sum(one.calls for one in products) <= _MOST_PRODUCTS * line.runs and not (by_adjacency or chosen)


def _is_a_long_recurrence(line: Line) -> bool:
    products = sum(one.calls for one in line.operators if one.flops and not one.backward)
    return bool(line.abreast and products / line.abreast >= _LONG_RECURRENCE)


def _outputs(evidence: Evidence, steps: Inspection) -> Claims:
    def products_s(line: Line) -> float:
        return sum(one.seconds for one in line.operators if one.backward and one.flops)

    # A gradient can vanish along it, and is then zero for all that fed it, though the loss needs those results.
    if any(line.zero_s > products_s(line) / 2 and _is_a_long_recurrence(line) for line in steps.lines):
        return
    mostly_zero = (at for at, line in enumerate(steps.lines) if line.zero_s >= _LEAST_ZERO * products_s(line) > 0)
    lines = {
        steps.lines[at]: steps.lines[at].zero_s for at in mostly_zero if _could_skip(steps.lines[at], steps.lines[at:])
    }
    work = _covering_line(evidence, lines, prefers_call=False)
    if work is None:
        return
    statements = filter(None, dict.fromkeys(evidence.inside.at(line.frame) for line in lines))
    pieces = evidence.under(*(one.unless(lambda path: lines.keys().isdisjoint(path.own)) for one in statements))
    zero = min(1.0, sum(lines.values()) / sum(map(products_s, lines)))
    largest = max(
        (one.shapes[0] for line in lines for one in line.operators if one.backward and one.shapes), key=math.prod
    )
    text = (
        f"Of the {dimensions(largest)} values that it computes, {percent(zero)} get a gradient of zero: "
        f"they are masked, ignored or sliced away before the loss. This line {account(work)}."
    )
    fix, whole = "Select the rows or positions that are needed first, and compute only those.", zero > _ALL
    if whole:  # A weight may be on a schedule, and rise later.
        fix = f"None of it counted at step {steps.step + 2}, as under a weight of zero. Skip it while that is so."
    at, title = evidence.code.locate(work.frame), "Most of a line's output is never used"
    yield Claim(title, text, EditSource(fix), at, pieces, zero, suspected=whole, key="outputs")


def _unused_graphs(evidence: Evidence) -> Claims:
    for work in evidence.inside.users_lines():
        products = [(one.product_s, line.builds_unused_graph) for line in work.all_lines for one in line.operators]
        unused = sum(time for time, is_unused in products if is_unused) > _COVERS * sum(time for time, _ in products)
        if not unused or any(line.backward_s for line in work.all_lines):
            continue
        pieces = evidence.under(work.unless(lambda path: not any(one.builds_unused_graph for one in path.all_lines)))
        in_backward = any(piece.span.phase == Phase.BACKWARD for piece in pieces)
        # `autograd.grad` builds a graph only if it is asked to.
        asked_for = any(
            name.endswith("Backward0") for name in (one.name for line in work.own for one in line.operators)
        )
        if (asked_for or evidence.share(pieces) >= _LEAST_WITH_UNUSED_GRAPH) and pieces and not in_backward:
            text = "This line records a graph for autograd, and no backward pass goes through it."
            fix = "If the step does not need its result, skip it. Otherwise, compute it without a graph."
            at = evidence.code.locate(work.frame)
            title = "A result never reaches the loss"
            yield Claim(title, text, EditSource(fix), at, pieces, suspected=True, key="graph")


RULE = Rule("discarded-work", Turn.NEEDLESS, check, least_share=0.2)
