"""A loop makes many calls on tensors so small that the calls cost more than the arithmetic.

The rule takes each loop of yours inside the inspected step, with all that it calls, forward and backward. The loop must
run torch's operators at least 60 times a step, and their arithmetic, reckoned from their shapes, must be under half of
its time. Its turns must not need one another, by the autograd graph and by what they assign to, so that one call could
do them all. A recurrence is named only if it works on single numbers, or is mostly a cell that has a fused layer.
"""

import ast
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...analysis.account import times
from ...analysis.inside import Callers, LineWork, merged
from ...analysis.ledger import Slice, seconds
from ...model.code import Loop
from ...model.fix import EditSource
from ...model.inspection import Line, Operator
from ...model.units import counted, dimensions
from ..evidence.loops import carries_state
from ..rule import Claim, Claims, Evidence, Rule, Turn

_FEWEST_TURNS = 4
_FEWEST_RUNS = 8
_LONG = 64
_NEARLY_ALL = 0.8
_FEWEST_OPERATORS = 60
# Slower than any recent core, so that arithmetic is not taken for overhead.
_VALUES_A_SECOND = 1.5e9
_FLOPS_A_SECOND = 4e10
_MOST_ARITHMETIC = 0.5
# A small operator takes a few microseconds, and a small layer some tens. Beyond this, the time is something else's.
_LONGEST_CALL_S = 1e-4
# About how much longer a small operator takes while it is inspected.
_PROFILED = 2
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
# Their inspected time, against the loop's usual time. With less, the loop's cost is in other code.
_LEAST_IN_OPERATORS = 0.3
_SINGLE_NUMBERS = 2
_FUSED = {"lstm_cell": "LSTM", "gru_cell": "GRU", "rnn_tanh_cell": "RNN", "rnn_relu_cell": "RNN"}
_FUSED |= {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN"}
_VECTORISE = "Replace the loop with one call on the whole batch or tensor: stack its inputs, or add a dimension."
_ONE_AT_A_TIME = (
    "Give nn.LSTM the whole sequence in one call. If each step's input needs the last step's output, use nn.LSTMCell."
)


def _loops(evidence: Evidence) -> dict[Loop, list[LineWork]]:
    """Outermost first, without those whose turns are steps."""
    steps = evidence.inside.steps.lines if evidence.inside.steps else ()
    holding = {frame for line in steps if line.trains for frame in line.stack if frame.user}
    stepping = {loop for frame in holding for loop in evidence.code.loops_around(frame)}
    loops: dict[Loop, list[LineWork]] = {}
    for work in evidence.inside.users_lines():
        for loop in evidence.code.loops_around(work.frame):
            if loop not in stepping:
                loops.setdefault(loop, []).append(work)
    return {loop: _for_small_callers(works) for loop, works in loops.items()}


def _for_small_callers(works: list[LineWork]) -> list[LineWork]:
    """One caller may give the loop large tensors, whose time another's many small turns would hide."""
    operators: dict[Callers, list[Operator]] = defaultdict(list)
    for work in works:
        for callers, path in work.paths.items():
            operators[callers] += (one for line in path.all_lines for one in line.operators)
    large = {
        callers
        for callers, some in operators.items()
        if sum(one.seconds for one in some) > _PROFILED * _LONGEST_CALL_S * sum(one.calls for one in some)
    }
    # Where all are large, the loop may still step an LSTM.
    return list(filter(None, (work.without(large) for work in works))) or works


def _turns(loop: Loop, works: Sequence[LineWork]) -> tuple[LineWork, float, float]:
    """The line that runs once in each turn, its runs a step, and its runs each time that the loop does."""
    inside = [work for work in works if work.frame.line > loop.lineno] if isinstance(loop, ast.For | ast.While) else []
    if not inside:
        return works[0], works[0].runs, max(line.turns for line in works[0].own)
    first = min(inside, key=lambda work: work.frame.line)
    return first, first.statement_runs, first.own[0].turns


def _in_another_library(piece: Slice) -> bool:
    first = next((frame for frame in piece.called_frames if frame.in_library), None)
    return first is not None and not (piece.made_by or first.tensors or first.package == "numpy")


def _inside(evidence: Evidence, loop: Loop, works: Sequence[LineWork]) -> tuple[list[Line], list[Slice]]:
    """Before Python 3.12 a comprehension has a frame, which tells it from the rest of its statement."""
    # What it spends in decoding or parsing would not go with the loop.
    pieces = [piece for piece in evidence.on_host(evidence.under(*works)) if not _in_another_library(piece)]
    own = [line for work in works for line in work.own]
    inner = [line for line in own if line.frame.function.endswith(_COMPREHENSIONS)]
    if inner and not isinstance(loop, ast.For | ast.While):
        own, functions = inner, {line.frame[:3] for line in inner}
        pieces = [piece for piece in pieces if any(frame[:3] in functions for frame in piece.forward_stack)]
    return evidence.inside.beneath(own, lambda line: True), pieces


def _cure(loop: Loop, lines: Sequence[Line], operators: Sequence[Operator]) -> str | None:
    products = [(sum(one.product_s for one in line.operators), line.abreast) for line in lines if line.abreast]
    in_turn = sum(time for time, abreast in products if abreast < 2) > sum(time for time, _ in products) / 2
    if not (in_turn or carries_state(loop)):
        return _VECTORISE
    forward = [one for one in operators if not one.backward]
    if forward[0].name in _FUSED and forward[0].seconds > 0.7 * sum(one.seconds for one in forward):
        return f"If its inputs are known beforehand, give nn.{_FUSED[forward[0].name]} the whole sequence in one call."
    if sum(one.values for one in forward) <= _SINGLE_NUMBERS * sum(one.calls for one in forward):
        return "Each turn needs the last, so do all of the batch in each turn, or use plain numbers from tolist()."
    return None


def _steps_an_lstm(operators: Sequence[Operator]) -> bool:
    """On a CPU, each call of the layer prepares its weights anew, which a sequence of one does not repay."""
    forward = [one for one in operators if not one.backward]
    first = forward[0]
    is_single = (
        first.kernel.startswith("mkldnn_rnn") and 1 in next(iter(first.shapes), ())[:2] and first.calls >= _FEWEST_RUNS
    )
    return is_single and first.seconds > sum(one.seconds for one in forward) / 3


def check(evidence: Evidence) -> Claims:
    """Of nested loops, a long inner one that has nearly all the time is the one to rewrite."""
    found = list(_claims(evidence))
    for at, (claim, runs) in enumerate(found):
        pieces, least_s = set(claim.slices), _NEARLY_ALL * seconds(claim.slices)
        inner = (other for other, more in found[at + 1 :] if more >= _LONG * runs and pieces.issuperset(other.slices))
        if not any(seconds(other.slices) >= least_s for other in inner):
            yield claim


def _claims(evidence: Evidence) -> Iterator[tuple[Claim, float]]:
    """Each with its loop's turns in a step."""
    for loop, works in _loops(evidence).items():
        lines, pieces = _inside(evidence, loop, works)
        operators = merged(one for line in lines for one in line.operators)
        first, runs, turns = _turns(loop, works)
        calls = sum(one.calls for one in operators if not one.backward)
        if turns < _FEWEST_TURNS or max(work.runs for work in works) < _FEWEST_RUNS or calls < _FEWEST_OPERATORS:
            continue
        step_s, all_calls = evidence.step_s(pieces), sum(one.calls for one in operators)
        arithmetic_s = sum(one.values / _VALUES_A_SECOND + one.flops / _FLOPS_A_SECOND for one in operators)
        if not first.regular:  # Its counts are not those of a usual step, so they are held against its own time.
            step_s = sum(one.seconds for one in operators) / _PROFILED
        small = evidence.run.on_accelerator or arithmetic_s < _MOST_ARITHMETIC * step_s
        in_operators = sum(one.seconds for one in operators) >= _LEAST_IN_OPERATORS * step_s
        fits = small and in_operators and step_s < _LONGEST_CALL_S * all_calls
        cure = _cure(loop, lines, operators) if fits else None
        if cure := (_ONE_AT_A_TIME if _steps_an_lstm(operators) else cure):
            worked = max(operators, key=lambda one: (not one.backward, bool(one.largest), one.seconds))
            shape = worked.shape
            values = f"{dimensions(shape)} values" if math.prod(shape) > 1 else "single values"
            text = (
                f"The loop runs {times(first, runs)}, and makes {counted(calls, 'call')} of torch's operators, "
                f"such as {worked.name} on {values}. The calls cost more than their arithmetic"
                + (", and each is gone through again in backward." if all_calls > calls else ".")
            )
            at = evidence.code.locate(first.frame, loop.lineno)
            key = evidence.code.line_key(first.frame._replace(line=loop.lineno))
            claim = Claim(
                "A Python loop runs many tiny operations",
                text,
                EditSource(cure),
                at,
                pieces,
                key=key,
                says_what_it_does=True,
            )
            yield claim, runs


RULE = Rule("small-operations", Turn.WASTE, check, least_share=0.25, describes=True)
