"""Where a value comes from, and changing it there."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import libcst as cst
from libcst import metadata

from . import flags
from .edit import Edit, add_entry, add_keyword, callee, put, spelt
from .file import UNKNOWN, File, NoEdit, argument, inside, keyword, literal, positional, text, the
from .flags import Source
from .script import INSTANTIATE, Script, Site

Placed = tuple[File, cst.CSTNode]
_DEEPEST = 8


def callers(script: Script, file: File, function: cst.FunctionDef) -> list[Site]:
    owner = file.around(function, cst.ClassDef)
    return script.calls(owner.name.value if owner and function.name.value == "__init__" else function.name.value)


def passed_for(script: Script, file: File, parameter: cst.Param) -> Placed:
    """What the calls of its function give it, if they all give the same."""
    function = file.parents[file.parents[parameter]]
    if not isinstance(function, cst.FunctionDef):
        raise NoEdit
    names = [one.name.value for one in (*function.params.posonly_params, *function.params.params)]
    names, name = names[1:] if names[:1] in (["self"], ["cls"]) else names, parameter.name.value
    given: dict[object, Placed] = {}
    for site in callers(script, file, function):
        value = argument(site.call, name, names.index(name) if name in names else len(site.call.args))
        if any(one.star for one in site.call.args) or not (value := value or parameter.default):
            raise NoEdit
        # Two literals that are equal would both have to be changed.
        key = text(value) if literal(value) is UNKNOWN else value
        given[key] = (file if value is parameter.default else site.file, value)
    return the(list(given.values()))


def _assigned(file: File, target: cst.CSTNode) -> cst.BaseExpression | None:
    holder = file.parents[target]
    if isinstance(holder, cst.AssignTarget):
        statement = cst.ensure_type(file.parents[holder], cst.Assign)
        return statement.value if len(statement.targets) == 1 else None
    return holder.value if isinstance(holder, cst.AnnAssign) and holder.target is target else None


def _is_stored(file: File, node: cst.CSTNode) -> bool:
    holder = file.parents[node]
    return isinstance(holder, cst.AssignTarget | cst.AugAssign | cst.AnnAssign) and holder.target is node


def _step_back(script: Script, file: File, node: cst.CSTNode) -> tuple[Placed, list[cst.CSTNode]]:
    """What a variable was given, if only once, and all that read it."""
    if isinstance(node, cst.Name):
        binding = the(file.bindings(node))
        uses: list[cst.CSTNode] = [one.node for one in binding.references]
        if isinstance(binding.node, cst.Param):
            return passed_for(script, file, binding.node), uses
        target = binding.node
    elif isinstance(node, cst.Attribute) and text(node.value) == "self" and (owner := file.around(node, cst.ClassDef)):
        uses = [one for one in inside(owner, cst.Attribute) if one.deep_equals(node)]
        target = the([one for one in uses if _is_stored(file, one)])
        uses.remove(target)
    else:
        raise NoEdit
    if (value := _assigned(file, target)) is None:
        raise NoEdit
    return (file, value), uses


def traced(script: Script, file: File, node: cst.CSTNode) -> Placed:
    """The expression behind a variable, as far back as that is certain."""
    with suppress(NoEdit):
        for _ in range(_DEEPEST):
            (file, node), _uses = _step_back(script, file, node)
    return file, node


def _serve_only(file: File, uses: Iterable[cst.CSTNode], node: cst.CSTNode, scope: cst.CSTNode | None) -> bool:
    """Whether the other uses are the same option elsewhere, a part of the same statement, or only shown."""

    def option(use: cst.CSTNode) -> str | None:
        holder = file.parents.get(use)
        return holder.keyword.value if isinstance(holder, cst.Arg) and holder.keyword else None

    def is_harmless(use: cst.CSTNode) -> bool:
        around = list(file.outwards(use))
        shown = any(isinstance(one, cst.Call) and file.is_named(one.func, "print") for one in around)
        tested = isinstance(around[1], cst.Comparison) and literal(around[1].comparisons[0].comparator) == 0
        tested = tested and file.around(node, cst.Call) in around  # As in `persistent_workers=workers > 0`.
        return use is node or scope in around or shown or tested or (option(use) or UNKNOWN) == option(node)

    return all(map(is_harmless, uses))


def source_of(script: Script, file: File, node: cst.CSTNode, scope: cst.CSTNode | None = None) -> Source:
    """Raises unless it is certain, and serves nothing else. Uses within `scope` are for the same purpose."""
    name = ""
    for _ in range(_DEEPEST):
        if literal(node) is not UNKNOWN:
            return _in_place(file, node, name)
        if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Not):
            return _negated(source_of(script, file, node.expression, scope))
        if isinstance(node, cst.Attribute) and text(node.value) != "self":
            return _of_an_object(script, file, node, scope)
        if isinstance(node, cst.Name) and _is_configured(file, node):
            if not _serve_only(file, [one.node for one in the(file.bindings(node)).references], node, scope):
                raise NoEdit
            return _configured(script, file, node)
        name, (earlier, uses) = text(node), _step_back(script, file, node)
        if not _serve_only(file, uses, node, scope):
            raise NoEdit
        file, node = earlier
    raise NoEdit


def _negated(source: Source) -> Source:
    return Source(UNKNOWN if source.now is UNKNOWN else not source.now, lambda value: source.set(not value))


def _in_place(file: File, node: cst.CSTNode, name: str) -> Source:
    def set_to(value: object) -> Edit:
        code = spelt(file, value)
        return put(file, node, code, f"set {name} to {code}" if name else "")

    return Source(literal(node), set_to)


def _is_configured(file: File, name: cst.Name) -> bool:
    """Whether it is a global that `exec` or `globals()` may overwrite."""
    is_global = any(isinstance(one.scope, metadata.GlobalScope) for one in file.bindings(name))
    return is_global and any(text(call.func) in ("exec", "globals") for call in file.all(cst.Call))


def _configured(script: Script, file: File, name: cst.Name) -> Source:
    """The command shows that the script takes its globals as `--name=value`, by giving one of them so."""
    given = [word[2:].partition("=")[0] for word in script.command if word.startswith("--") and "=" in word]
    if not given or not file.assignments(*given) or literal(_assigned(file, the(file.bindings(name)).node)) is UNKNOWN:
        raise NoEdit
    return flags.with_value(script.command, [f"--{name.value}"], joined=True)


def _of_an_object(script: Script, file: File, node: cst.Attribute, scope: cst.CSTNode | None) -> Source:
    """An attribute of argparse's namespace, Hydra's config or a dataclass."""
    name = node.attr.value
    for other in script.files.values():
        # A function may know the same object by another name.
        alike = (one for one in other.all(cst.Attribute) if one.attr.value == name and text(one.value) != "self")
        same = [one for one in alike if one.deep_equals(node) or isinstance(one.value, cst.Name)]
        if any(_is_stored(other, one) for one in same) or not _serve_only(other, same, node, scope):
            raise NoEdit
    file, root, path = _root(script, file, node)
    if _is_hydras(file, root):
        return flags.from_hydra(script.command, ".".join(path))
    if not isinstance(root, cst.Call) or len(path) > 1:
        raise NoEdit
    if _parses_the_command(script, file, root):
        if script.calls("add_subparsers") or any(keyword(one.call, name) for one in script.calls("set_defaults")):
            raise NoEdit
        return flags.from_argparse(script.command, [one.call for one in script.calls("add_argument")], name)
    return _field(script, Site(file, root), name)


def _root(script: Script, file: File, node: cst.CSTNode) -> tuple[File, cst.CSTNode, list[str]]:
    """The object that a chain of attributes starts from, and their names."""
    path: list[str] = []
    while isinstance(node, cst.Attribute) and len(path) < _DEEPEST:
        path.insert(0, node.attr.value)
        file, node = traced(script, file, node.value)
    return file, node, path


def _is_hydras(file: File, name: cst.CSTNode) -> bool:
    if not isinstance(name, cst.Name) or len(bindings := file.bindings(name)) != 1:
        return False
    parameter = bindings[0].node
    function = file.around(parameter, cst.FunctionDef)
    decorators = function.decorators if function and isinstance(parameter, cst.Param) else ()
    return any(file.calls("hydra.main", within=one) for one in decorators)


def _parses_the_command(script: Script, file: File, call: cst.Call) -> bool:
    """Directly, or as what a function of the script's returns."""
    functions = [(one, found) for one in script.files.values() for found in one.all(cst.FunctionDef)]
    named = [(one, found) for one, found in functions if file.is_named(call.func, found.name.value)]
    parsing: cst.CSTNode = call
    if len(named) == 1 and isinstance(call.func, cst.Name):
        file, function = named[0]
        file, parsing = traced(script, file, the(inside(function, cst.Return)).value or call)
    is_parse = isinstance(parsing, cst.Call) and file.is_named(parsing.func, "parse_args") and not parsing.args
    return is_parse and not call.args


def _field(script: Script, made: Site, name: str) -> Source:
    if given := keyword(made.call, name):
        return source_of(script, made.file, given) if literal(given) is UNKNOWN else _in_place(made.file, given, name)
    classes = [(file, one) for file in script.files.values() for one in file.all(cst.ClassDef)]
    file, owner = the([(file, one) for file, one in classes if made.file.is_named(made.call.func, one.name.value)])
    has_code = any(one.name.value in ("__init__", "__post_init__") for one in inside(owner, cst.FunctionDef))
    if has_code or owner.bases or script.calls("setattr") or any(not one.keyword for one in made.call.args):
        raise NoEdit
    fields = (one for one in inside(owner, cst.Name) if one.value == name and not file.around(one, cst.FunctionDef))
    default = the([value for one in fields if (value := _assigned(file, one))])
    if literal(default) is UNKNOWN:
        raise NoEdit
    return _in_place(file, default, f"{owner.name.value}.{name}")


def set_value(script: Script, file: File, node: cst.CSTNode, value: object, words: str, now: Any = UNKNOWN) -> Edit:
    """At its source, or else here. `now` is what the run recorded: a source that says otherwise is not the source."""
    with suppress(NoEdit):
        source = source_of(script, file, node)
        if now is UNKNOWN or source.now is UNKNOWN or source.now == now:
            edit = Edit() if source.now == value and type(source.now) is type(value) else source.set(value)
            return edit.saying(words) if edit.rewrites and not edit.words else edit
    return put(file, node, spelt(file, value), words)


def entry(script: Script, site: Site, name: str) -> Placed | None:
    """What a call is given for a keyword, if anything. Raises if a `**` may hold it."""
    if value := keyword(site.call, name):
        return site.file, value
    for star in (one for one in site.call.args if one.star):
        file, held = traced(script, site.file, star.value)
        choices = [held.body, held.orelse] if isinstance(held, cst.IfExp) else [held]
        if not all(_is_plain_dict(file, one) for one in choices) or _is_changed(site.file, star.value):
            raise NoEdit
        if own := [one for one in _entries_for(file, name) if held in file.outwards(one)]:
            if isinstance(held, cst.IfExp):
                raise NoEdit
            return file, the(own)
    return None


def _entries_for(file: File, name: str) -> list[cst.BaseExpression]:
    """The values that the file's dictionaries have under this key."""
    found = [one.value for one in file.all(cst.DictElement) if literal(one.key) == name]
    return found + [value for call in file.calls("dict", "update") if (value := keyword(call, name))]


def _is_plain_dict(file: File, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Dict):
        return all(isinstance(one, cst.DictElement) for one in node.elements)
    return isinstance(node, cst.Call) and file.is_named(node.func, "dict") and all(one.keyword for one in node.args)


def _is_changed(file: File, name: cst.CSTNode) -> bool:
    """Whether anything but `**` is done with a dictionary."""
    uses = [use.node for one in file.bindings(name) for use in one.references] if isinstance(name, cst.Name) else []
    return any(getattr(file.parents[use], "star", "") != "**" for use in uses)


def _hydras_group(script: Script, site: Site) -> list[str] | None:
    """The key of the config that a call takes its arguments from, as in `instantiate(cfg.trainer)`."""
    instantiates = site.file.is_named(site.call.func, INSTANTIATE)
    for given in positional(site.call)[:1] if instantiates else [one.value for one in site.call.args if one.star]:
        file, root, path = _root(script, *traced(script, site.file, given))
        if _is_hydras(file, root):
            return path
    return None


def set_argument(script: Script, site: Site, name: str, value: object, now: Any = UNKNOWN, position: int = 99) -> Edit:
    if not keyword(site.call, name) and (group := _hydras_group(script, site)) and not isinstance(value, dict):
        return flags.from_hydra(script.command, ".".join([*group, name]), may_be_new=True).set(value)
    code = spelt(site.file, value)
    by_position = [(site.file, one) for one in positional(site.call)[position : position + 1]]
    words = f"pass {name}={code} to {callee(site.call)}"
    try:
        given = by_position[0] if by_position else entry(script, site, name)
    except NoEdit:
        return _add_where_it_is_missing(script, site, name, code, now).saying(words)
    if given is None:
        return add_keyword(site.file, site.call, name, code)
    return set_value(script, *given, value, words, now)


def _add_where_it_is_missing(script: Script, site: Site, name: str, code: str, now: Any) -> Edit:
    """For a `**` that holds the keyword only on another path, as `{"num_workers": 1} if use_cuda else {}` does.

    The run shows that the path was not taken, by a value that none of the file's dictionaries has.
    """
    star = the([one.value for one in site.call.args if one.star])
    file, held = traced(script, site.file, star)
    others = [literal(one) for one in _entries_for(file, name)]
    if now is UNKNOWN or not others or UNKNOWN in others or now in others or not isinstance(star, cst.Name):
        raise NoEdit
    for use in (use.node for one in site.file.bindings(star) for use in one.references):
        call = site.file.around(use, cst.Call)
        is_passed = getattr(site.file.parents[use], "star", "") == "**" and call and callee(call) == callee(site.call)
        if not (is_passed or (call and text(call.func) == f"{star.value}.update")):
            raise NoEdit
    choices = [held.body, held.orelse] if isinstance(held, cst.IfExp) else [held]
    holding = {one for value in _entries_for(file, name) for one in file.outwards(value)}
    missing = the([one for one in choices if one not in holding])
    if not _is_plain_dict(file, missing) or any(keyword(one.call, name) for one in script.calls(callee(site.call))):
        raise NoEdit
    if isinstance(missing, cst.Call):
        return add_keyword(file, missing, name, code)
    return add_entry(file, cst.ensure_type(missing, cst.Dict), name, code)
