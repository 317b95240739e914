"""Python loops over every parameter on each step: to check for NaN, take norms, or keep an average.

Each turn of the loop launches its own small operations. The rule finds sampled lines that lie inside a loop over
`parameters()`, `state_dict()` or an optimizer's groups. The update itself, by an optimizer or by hand, is not a scan.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache

from ...analysis.code import Code, Loop, iterated
from ...analysis.ledger import Slice, grouped
from ...model import Frame
from ..rule import Claim, Evidence, Rule, Turn

_PARAMETERS = re.compile(r"parameters\(|state_dict\(|param_groups|\['params'\]")
_NOT_THE_PARAMETERS = re.compile(r"optim\.|\blen\(|\bsum\(|\bnext\(")
_LIBRARY_SCANS = {"grad_norm", "detect_nan_parameters", "update_parameters"}


def _is_over_parameters(code: Code, file: str, loop: Loop) -> bool:
    for expression in iterated(loop):
        if _PARAMETERS.search(ast.unparse(expression)):
            return True
        names = (ast.unparse(node) for node in ast.walk(expression) if isinstance(node, ast.Name | ast.Attribute))
        values = (ast.unparse(value) for name in names for value in code.values_given_to(file, name))
        if any(_PARAMETERS.search(value) and not _NOT_THE_PARAMETERS.search(value) for value in values):
            return True
    return False


def _fix(text: str) -> str:
    if re.search(r"isfinite|isnan|isinf|nan", text):
        return "Check the loss alone, or scan every 100th step."
    if "norm" in text:
        return "Do it only on the steps that you log, or in one call, such as the norm that clip_grad_norm_ returns."
    return "Do it less often, or in one call over all tensors, such as torch._foreach_lerp_ for an average."


def check(evidence: Evidence) -> Iterator[Claim]:
    code, has_optimizer = evidence.code, "optimizers" in evidence.run.work

    @cache
    def scan_around(frame: Frame) -> Loop | None:
        for loop in code.loops_around(frame):
            if _is_over_parameters(code, frame.file, loop):
                text = ast.unparse(loop)
                trains = ".backward(" in text or (not has_optimizer and re.search(r"[-+]=|\w_\(", text))
                return None if trains else loop
        return None

    def scan_of(piece: Slice) -> Loop | str | None:
        if piece.span.scope != "step" or piece.span.name.endswith(".step") or piece.span.phase == "checkpoint":
            return None
        for frame in piece.stack:
            if frame.user and (loop := scan_around(frame)):
                return loop
            if not frame.user and (name := frame.function.rpartition(".")[2]) in _LIBRARY_SCANS:
                return name
        return None

    scans = grouped(evidence.slices, scan_of)
    if scans:
        largest, pieces = next(iter(scans.items()))
        tensors = evidence.run.work.get("parameter_tensors")
        where = pieces[0].span.callback
        yield Claim(
            "Every parameter is scanned on each step",
            f"A Python loop{f' in {where}' if where else ''} goes over the "
            f"{f'{tensors:,} ' if tensors else ''}parameter tensors one at a time"
            f"{f', and so do {len(scans) - 1} more' if len(scans) > 1 else ''}.",
            _fix(largest if isinstance(largest, str) else ast.unparse(largest)),
            evidence.own_line(pieces) or evidence.trainer_argument("track_grad_norm", "terminate_on_nan", "callbacks"),
            [piece for group in scans.values() for piece in group],
        )


RULE = Rule("parameter-scan", Turn.PATTERN, check, least_share=0.08)
