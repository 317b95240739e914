"""Python loops over every parameter during training: to check for NaN, take norms, or keep an average.

Each turn of the loop launches its own small operations. The rule finds sampled lines that lie inside a loop over
`parameters()`, `state_dict()` or an optimizer's groups. The update itself, by an optimizer or by hand, is not a scan,
and nor is a loop in a module's `forward`.
"""

import ast
from functools import cache

from ...analysis.doing import named
from ...analysis.ledger import Slice, grouped, steady_part
from ...model import Frame
from ...model.code import Code, Loop, iterated
from ...model.fix import Advice, EditSource, Fix
from ...probe.schema import Phase, Scope, SpanName, Work
from ..evidence.syntax import called_names, changes_in_place
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_SOURCES = {"parameters", "named_parameters", "state_dict", "param_groups"}
_BUILT_INS = {"list", "tuple", "dict", "zip", "enumerate", "filter", "sorted", "reversed"}
# Calls that give the items of their arguments, or of the object that they are called on.
_PASS_THROUGH = {*_BUILT_INS, "chain", "items", "values"}
_ARGUMENTS_THAT_SCAN = ("track_grad_norm", "terminate_on_nan", "callbacks")
_LIBRARY_SCANS = {"grad_norm", "detect_nan_parameters", "update_parameters"}


def _gives_parameters(code: Code, file: str, node: ast.AST, hops: int = 2) -> bool:
    inner: list[ast.expr] = []
    match node:
        case ast.Call(func=ast.Attribute(attr=name)) | ast.Attribute(attr=name) if name in _SOURCES:
            return True
        case ast.Subscript(slice=ast.Constant(value="params")):
            return True
        case ast.Call(func=ast.Name(id=name)) if name in _PASS_THROUGH:
            inner = node.args
        case ast.Call(func=ast.Attribute(attr=name, value=owner)) if name in _PASS_THROUGH:
            inner = [owner, *node.args]
        case ast.BinOp():
            inner = [node.left, node.right]
        case ast.ListComp() | ast.GeneratorExp() | ast.DictComp():
            inner = iterated(node)
        case ast.Name() | ast.Attribute() if hops:
            values = code.values_given_to(file, ast.unparse(node))
            return any(_gives_parameters(code, file, value, hops - 1) for value in values)
    return any(_gives_parameters(code, file, part, hops) for part in inner)


def _fix(loop: Loop) -> str:
    called = called_names(loop)
    if called & {"isfinite", "isnan", "isinf"}:
        return "Check the loss alone, or scan every 100th step."
    if called & {"norm", "vector_norm"}:
        return "Do it only on the steps that you log, or in one call, such as the norm that clip_grad_norm_ returns."
    example = "torch._foreach_lerp_ for an average" if changes_in_place(loop) else "the torch._foreach_ functions make"
    return f"Do it less often, or in one call over all tensors, such as {example}."


def _scans(evidence: Evidence) -> dict[Loop | str, list[Slice]]:
    """By the user's loop, or the library's function, longest first."""
    code, has_optimizer = evidence.code, Work.OPTIMIZERS in evidence.run.work

    @cache
    def scan_around(frame: Frame) -> Loop | None:
        if frame.function.endswith("forward"):
            return None
        for loop in code.loops_around(frame):
            if any(_gives_parameters(code, frame.file, over) for over in iterated(loop)):
                is_the_update = not has_optimizer and changes_in_place(loop)
                return None if is_the_update else loop
        return None

    def scan_of(piece: Slice) -> Loop | str | None:
        span = piece.span
        if (
            span.scope != Scope.STEP
            or span.name.endswith(SpanName.OPTIMIZER_STEP_SUFFIX)
            or span.phase == Phase.CHECKPOINT
        ):
            return None
        for frame in piece.stack:
            if frame.user and (loop := scan_around(frame)):
                return loop
            if not frame.user and (name := frame.function.rpartition(".")[2]) in _LIBRARY_SCANS:
                return name
        return None

    # A loop with backward passes in it is the training itself.
    found = grouped(evidence.slices, scan_of).items()
    return {scan: pieces for scan, pieces in found if all(p.span.phase != Phase.BACKWARD for p in pieces)}


def check(evidence: Evidence) -> Claims:
    if not (scans := _scans(evidence)):
        return
    longest, pieces = next(iter(scans.items()))
    tensors, where = evidence.run.work.get(Work.PARAMETER_TENSORS), pieces[0].span.callback
    text = f"A loop{f' in {where}' if where else ''} goes over the {f'{tensors:,} ' if tensors else ''}"
    more = {1: "", 2: ", and so does one more"}.get(len(scans), f", and so do {len(scans) - 1} more")
    text += f"parameter tensors one at a time{more}."
    line = evidence.own_line(pieces)
    fix: Fix
    if isinstance(longest, str):
        scan = next(one for one in steady_part(pieces)[0].stack if one.function.rpartition(".")[2] == longest)
        text += f" It is in {named(scan)}."
        fix = (
            EditSource("Do it on fewer steps.") if line else Advice("Turn off the option or callback that asks for it.")
        )
        line = line or evidence.framework.trainer_argument(*_ARGUMENTS_THAT_SCAN) or evidence.spending_line(pieces)
    else:
        fix = EditSource(_fix(longest))
    yield Claim("Python loops over every parameter", text, fix, line, [one for same in scans.values() for one in same])


def check_functions(table: Table) -> Charges:
    if calls := table.calls_of(r"\b(detect_nan_tensors|detect_nan_parameters|print_nan_gradients|grad_norm)\b"):
        text = f"{calls} It loops over the parameter tensors one at a time."
        fix = (
            "Check the loss alone, or scan every 100th step. Lightning scans under terminate_on_nan and "
            "track_grad_norm, and always did in 0.7.3."
        )
        title = "Every parameter is scanned on each step"
        yield Charge(title, text, fix, table.host_grade, calls.costs, RULE.least_share)


RULE = Rule("parameter-scan", Turn.PATTERN, check, least_share=0.08, tables={TableTurn.FUNCTION: check_functions})
