"""What else the lines under a guard do. A measurement would not show that it had become rarer too."""

from collections.abc import Iterator, Sequence

import libcst as cst

from ..model import Location
from ..probe.schema import Phase
from .file import File, argument, inside, literal, text, walk
from .script import Script
from .values import Placed

SHOWS = (
    "print", "pprint", "log", "debug", "info", "warning", "write", "flush", "log_metric", "log_metrics", "log_dict",
    "add_scalar", "add_scalars", "add_histogram", "add_image", "add_images", "add_text", "add_figure", "set_postfix",
    "set_description",
)  # fmt: skip
_WAITS = ("synchronize", "barrier", "wait_for_everyone")
_SAVES = ("save", "save_checkpoint", "save_file", "save_model", "save_pretrained", "save_state")
_TRAINS = ("step", "backward", "load_state_dict")
_USE_SAVED_FILES = (
    "torch.load", "load_file", "load_state_dict", "shutil.copy", "copy2", "copyfile", "copytree", "shutil.move",
    "rmtree", "rename", "os.replace", "os.remove", "unlink", "link", "symlink", "symlink_to",
)  # fmt: skip
_GOES_WITH = {"logging": (), "save": (*_SAVES, "makedirs", "mkdir"), "eval": ("eval", "train", "append")}
_OTHER_CALLS = {"logging": (*_SAVES, "eval"), "save": ("eval",), "eval": _SAVES}
_OTHER_PHASES = {
    "logging": (Phase.CHECKPOINT, Phase.VALIDATION),
    "save": (Phase.VALIDATION,),
    "eval": (Phase.CHECKPOINT,),
}


def targets(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """All that is assigned to within it."""
    for one in walk(node):
        if isinstance(one, cst.AssignTarget | cst.AugAssign | cst.AnnAssign | cst.NamedExpr | cst.For):
            yield from _unpacked(one.target)


def _unpacked(target: cst.CSTNode) -> list[cst.CSTNode]:
    if isinstance(target, cst.Tuple | cst.List):
        return [one for element in target.elements for one in _unpacked(element.value)]
    return [target]


class Spaced:
    """The statements under a guard, and the functions between them and the finding's line."""

    def __init__(self, script: Script, what: str, at: Location, parts: Sequence[Placed]) -> None:
        self._script, self._what, self._at, self._parts = script, what, at, parts
        self._nodes = {node: file for file, part in parts for node in walk(part)}
        self._functions = [part for _, part in parts if isinstance(part, cst.FunctionDef)]

    def does_other_work(self) -> bool:
        others = (*_TRAINS, *_OTHER_CALLS[self._what])
        frames = {frame for one in self._script.samples(*_OTHER_PHASES[self._what]) for frame in one.stack}
        seen = {(self._script.files.get(frame.file), frame.line) for frame in frames}
        return (
            any(file.calls(*others, within=part) for file, part in self._reached())
            or any((file, line) in seen for file, part in self._parts for line in file.lines(part))
            or not all(self._belongs(file, node) for node, file in self._nodes.items())
            or (self._what != "eval" and any(self._outlives(*one) for one in self._assigned()))
        )

    def may_be_missed(self, file: File, loop: cst.BaseStatement) -> bool:
        """Whether the loop, or what follows it, may use a file that would no longer be saved in each turn."""
        outermost = [one for one in file.outwards(loop) if isinstance(one, cst.For | cst.While)][-1]
        start, scope = file.lines(outermost)[0], file.around(loop, cst.FunctionDef)
        calls = (one for one in file.all(cst.Call) if file.around(one, cst.FunctionDef) is scope)
        later = [(file, one) for one in calls if file.lines(one)[0] >= start]
        users = self._reached([(file, loop)] if self._saves_to_one_file(file, outermost) else later)
        return any(file.calls(*_USE_SAVED_FILES, within=part) for file, part in users)

    def _saves_to_one_file(self, file: File, loop: cst.CSTNode) -> bool:
        """Then the last save, which is kept, is all that there is after the loop."""
        saves = [
            site.call for site in self._script.calls_at(self._at, "torch.save") if loop in file.outwards(site.call)
        ]
        path = argument(saves[0], "f", 1) if saves else None
        return path is not None and {text(one) for one in targets(loop)}.isdisjoint(map(text, walk(path)))

    def steers(self) -> bool:
        """Whether a validation's result is compared, or is used afterwards for more than showing it."""
        results = [*self._assigned()]
        results += [
            (file, call.func.value)
            for file, part in self._parts
            for call in file.calls("append", within=part)
            if isinstance(call.func, cst.Attribute)
        ]
        uses = [(file, use) for file, target in results for use in _reads(file, target)]
        own = [(file, node) for node, file in self._nodes.items() if isinstance(node, cst.Call)]
        return (
            any(_decides(file, node) for file, node in (*uses, *(one for one in own if self._is_the_line(*one))))
            or any(self._outlives(*one) for one in results)
            or any(inside(part, cst.Global) or inside(part, cst.Nonlocal) for _, part in self._reached())
        )

    def _reached(self, parts: Sequence[Placed] = ()) -> list[Placed]:
        """With the script's functions that they may call."""
        found = list(parts or self._parts)
        functions = [(file, one) for file in self._script.files.values() for one in file.all(cst.FunctionDef)]
        for file, part in found:
            called = {file.full_name(call.func).rpartition(".")[2] for call in inside(part, cst.Call)}
            called -= {"train"}  # A module's method, whose name the script's own loop often has too.
            found += [one for one in functions if one[1].name.value in called and one not in found]
        return found

    def _is_the_line(self, file: File, node: cst.CSTNode) -> bool:
        return file is self._script.file(self._at) and self._at.line in file.lines(node)

    def _belongs(self, file: File, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.Expr) and isinstance(node.value, cst.Call):
            own = [one.name.value for one in self._functions]
            known = file.is_named(node.value.func, *SHOWS, *_WAITS, *_GOES_WITH[self._what], *own)
            return known or self._is_the_line(file, node) or self._calls_as_the_line(node.value)
        if isinstance(node, cst.Return):
            return file.around(node, cst.FunctionDef) in self._nodes
        return not isinstance(node, cst.Break | cst.Continue | cst.Raise | cst.Assert)

    def _calls_as_the_line(self, call: cst.Call) -> bool:
        return any(call.func.deep_equals(one.call.func) for one in self._script.calls_at(self._at)[:1])

    def _assigned(self) -> Iterator[Placed]:
        """Apart from the sums that are put back to nothing."""
        for file, part in self._parts:
            for target in targets(part):
                statement = file.around(target, cst.Assign)
                values = _unpacked(statement.value) if statement else None
                if values is None or any(literal(one) != 0 for one in values):
                    yield file, target

    def _outlives(self, file: File, target: cst.CSTNode) -> bool:
        if isinstance(target, cst.Name):
            return any(use not in self._nodes and not _is_shown(file, use) for use in _reads(file, target))
        while isinstance(target, cst.Attribute | cst.Subscript):
            target = target.value
        # It is a part of an object, which is its own only if it was made here.
        bindings = file.bindings(target) if isinstance(target, cst.Name) else []
        made = [file.around(one.node, cst.Assign) for one in bindings]
        return not made or any(one not in self._nodes for one in made)


def _reads(file: File, target: cst.CSTNode) -> list[cst.CSTNode]:
    if isinstance(target, cst.Name):
        return [use.node for one in file.bindings(target) for use in one.references]
    return [one for one in file.all(type(target)) if one.deep_equals(target) and one is not target]


def _is_shown(file: File, node: cst.CSTNode) -> bool:
    return any(isinstance(one, cst.Call) and file.is_named(one.func, *SHOWS) for one in file.outwards(node))


def _decides(file: File, node: cst.CSTNode) -> bool:
    around = list(file.outwards(node))
    return any(
        isinstance(one, cst.Comparison)
        or (isinstance(one, cst.If | cst.IfExp | cst.While) and one.test in around)
        or (isinstance(one, cst.Call) and text(one.func) in ("min", "max"))
        for one in around
    )
