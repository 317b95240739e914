"""The lines that make the optimizer and the model, and those of the forward pass."""

from contextlib import suppress
from itertools import pairwise, takewhile
from typing import NamedTuple

import libcst as cst

from ..probe.schema import Phase, Work
from .file import File, NoEdit, inside, text, the
from .script import Script, Site
from .values import passed_for

_MOVES = ("to", "cuda", "cpu", "float", "double", "half", "bfloat16")
_DEEPEST = 8


class Model(NamedTuple):
    file: File
    name: str
    statements: tuple[cst.BaseStatement, ...]
    """Those that make, move and wrap it, in order."""


def optimizers(script: Script, *classes: str) -> list[Site]:
    """The calls of torch's own classes, of those that the run used. With no names, any."""
    used = [name for name in script.run.work.get(Work.OPTIMIZERS) or () if name in classes or not classes]
    return [site for site in script.calls(*used) if site.file.full_name(site.call.func).startswith("torch.optim.")]


def trained(script: Script) -> list[Model]:
    """The modules whose parameters an optimizer is given or, failing that, that are put in training mode."""
    asked = [Site(file, one) for file, call in optimizers(script) for one in file.calls("parameters", within=call)]
    for sites in (asked, [site for site in script.calls("train") if not site.call.args], script.calls("parameters")):
        found = []
        for file, call in sites:
            with suppress(NoEdit):
                found += [_made(script, file, call.func.value)] if isinstance(call.func, cst.Attribute) else []
        if found:
            return list(dict.fromkeys(found))
    raise NoEdit


def _made(script: Script, file: File, node: cst.CSTNode) -> Model:
    for _ in range(_DEEPEST):
        if isinstance(node, cst.Attribute) and text(node.value) != "self":
            node = node.value  # A part of the model stands for the whole.
        elif isinstance(node, cst.Name) and (bound := file.bindings(node)) and isinstance(bound[0].node, cst.Param):
            file, node = passed_for(script, file, bound[0].node)
        else:
            break
    name = text(node)
    if isinstance(node, cst.Name):
        targets = [one.node for one in file.bindings(node)]
    else:
        owner = file.around(node, cst.ClassDef)
        targets = [one.target for one in (inside(owner, cst.AssignTarget) if owner else ()) if text(one.target) == name]
    if not targets or not isinstance(file.parents[targets[0]], cst.AssignTarget | cst.AnnAssign):
        raise NoEdit
    first = file.statement(targets[0])
    for outer in list(file.outwards(first)):  # Each branch may make it in its own way.
        if isinstance(outer, cst.If) and outer.orelse and any(outer.orelse in file.outwards(one) for one in targets):
            first = outer

    def changes_it(statement: cst.BaseStatement) -> bool:
        moves = (call for call in file.calls(*_MOVES, within=statement) if text(call.func).rpartition(".")[0] == name)
        return any(statement in file.outwards(one) for one in targets) or any(moves)

    training = [one.name.value for one in file.all(cst.FunctionDef) if script.trains_in(file, one)]

    def is_set_up(statement: cst.BaseStatement) -> bool:
        calls = (call for call in file.calls(*training, within=statement) if isinstance(call.func, cst.Name))
        return not (script.trains_in(file, statement) or any(calls) or isinstance(statement, cst.For | cst.While))

    block = file.block(first)
    later = (one for one in block[block.index(first) + 1 :] if not isinstance(one, cst.FunctionDef | cst.ClassDef))
    return Model(file, name, (first, *filter(changes_it, takewhile(is_set_up, later))))


def forward_pass(script: Script) -> tuple[File, list[cst.BaseStatement]]:
    """The statements from the first that was seen to compute with gradients to the last, just above `backward`."""
    file, call = the([site for site in script.calls("backward") if script.trains_in(*site)])
    frames = [one for sample in script.samples(Phase.FORWARD) for one in pairwise(sample.stack)]
    seen = [caller for caller, called in frames if called.calls_module]
    seen += [frame for one in script.run.inspections for line in one.lines if line.backward_s for frame in line.stack]
    lines = {frame.line for frame in seen if script.files.get(frame.file) is file}
    backward = file.statement(call)
    block = file.block(backward)
    above = block[: block.index(backward)]
    names = {one.value for one in inside(call, cst.Name)}

    def computes(statement: cst.BaseStatement) -> bool:
        given = {name.value for one in inside(statement, cst.AssignTarget) for name in inside(one, cst.Name)}
        return bool(lines.intersection(file.lines(statement)) or given & names)

    found = [at for at, statement in enumerate(above) if computes(statement)]
    statements = above[found[0] : found[-1] + 1] if found else []
    if not any(lines.intersection(file.lines(one)) for one in statements):
        raise NoEdit
    if any(script.trains_in(file, one) for one in statements):
        raise NoEdit
    return file, statements
