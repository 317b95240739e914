"""Changes to syntax trees, which keep the formatting around them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import libcst as cst

from .file import File, NoEdit, inside, text, the

Command = tuple[str, ...]
_LONGEST_LINE = 120


@dataclass(frozen=True)
class Rewrite:
    file: File
    node: cst.CSTNode
    change: Callable[[Any], Any]
    """Gives the node's replacement. For a statement, that is a list of them."""


@dataclass(frozen=True)
class Edit:
    words: tuple[str, ...] = ()
    """Each of its parts, such as "pass fused=True to AdamW"."""
    rewrites: tuple[Rewrite, ...] = ()
    flags: tuple[Callable[[Command], Command], ...] = ()
    cycle_steps: int = 0
    caveat: str = ""
    """These two are a candidate's, and are set once the parts have been added up."""

    def __add__(self, other: "Edit") -> "Edit":
        return Edit(self.words + other.words, self.rewrites + other.rewrites, self.flags + other.flags)

    def saying(self, *words: str) -> "Edit":
        return replace(self, words=words)

    def contents(self) -> dict[File, bytes]:
        """Of the files that it changes."""
        files = dict.fromkeys(one.file for one in self.rewrites)
        new = {file: file.module.visit(_Apply(self.rewrites)).bytes for file in files}
        return {file: content for file, content in new.items() if content != file.content}


class _Apply(cst.CSTTransformer):
    def __init__(self, rewrites: Sequence[Rewrite]) -> None:
        super().__init__()
        self._changes: dict[cst.CSTNode, list[Callable[[Any], Any]]] = defaultdict(list)
        for one in rewrites:
            self._changes[one.node].append(one.change)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.Module | cst.IndentedBlock):
            return self._block(original_node.body, updated_node)
        if not isinstance(original_node, cst.BaseStatement):
            for change in self._changes.get(original_node, ()):
                updated_node = change(updated_node)
        return updated_node

    def _block(self, originals: Sequence[cst.CSTNode], block: Any) -> Any:
        """The comments and blank lines above a statement that goes are handed on to the next."""
        body: list[Any] = []
        above: list[cst.EmptyLine] = []
        for original, statement in zip(originals, block.body, strict=True):
            if any(line.comment for line in above) or not statement.leading_lines:
                statement = statement.with_changes(leading_lines=[*above, *statement.leading_lines])
            new = [statement]
            for change in self._changes.get(original, ()):
                statement = new[0] if new else statement
                new[:1] = change(statement) if new else []
            above = [] if new else list(statement.leading_lines)
            body += new
        comments = [line for line in above if line.comment]
        return block.with_changes(body=body, footer=[*comments, *block.footer])


def together(edits: Iterable[Edit]) -> Edit:
    return sum(edits, Edit())


def rewrite(file: File, node: cst.CSTNode, change: Callable[[Any], Any], words: str = "") -> Edit:
    return Edit((words,) if words else (), (Rewrite(file, node, change),))


def spelt(file: File, value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{spelt(file, key)}: {spelt(file, one)}" for key, one in value.items()) + "}"
    return f"{file.quote}{value}{file.quote}" if isinstance(value, str) else repr(value)


def put(file: File, node: cst.CSTNode, code: str, words: str = "") -> Edit:
    return rewrite(file, node, lambda _old: cst.parse_expression(code), words)


def add_keyword(file: File, call: cst.Call, name: str, code: str) -> Edit:
    """On a line of its own if the last argument has one, or would leave it too little room."""
    tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
    new = cst.Arg(cst.parse_expression(code), cst.Name(name), tight)
    last_line = file.content.splitlines()[file.lines(call.args[-1].value if call.args else call)[-1] - 1]
    is_full = len(last_line) + len(f", {name}={code}") > _LONGEST_LINE

    def add(old: cst.Call) -> cst.Call:
        if not old.args:
            return old.with_changes(args=[new])
        *others, last = old.args
        if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
            last = last.with_changes(value=last.value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]))
        gaps = [old.whitespace_before_args, *(_gap_after(one) for one in others)]
        breaks = [gap for gap in gaps if isinstance(gap, cst.ParenthesizedWhitespace)]
        one_a_line = gaps[-1] in breaks
        end, has_comma = _gap_after(last), isinstance(last.comma, cst.Comma)
        gap: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
        if breaks and (one_a_line or is_full):
            gap = breaks[-1].with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
            if isinstance(end, cst.ParenthesizedWhitespace):  # A comment stays with the argument that it is about.
                gap = gap.with_changes(first_line=end.first_line)
                end = end.with_changes(first_line=cst.TrailingWhitespace())
        last = last.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=cst.SimpleWhitespace(""))
        ending = {"comma": cst.Comma(whitespace_after=end)} if has_comma else {"whitespace_after_arg": end}
        return old.with_changes(args=[*others, last, new.with_changes(**ending)])

    return rewrite(file, call, add, f"pass {name}={code} to {callee(call)}")


def add_entry(file: File, dictionary: cst.Dict, name: str, code: str) -> Edit:
    """As the first, which leaves each comment beside its own entry."""
    new = cst.DictElement(cst.parse_expression(spelt(file, name)), cst.parse_expression(code))

    def add(old: cst.Dict) -> cst.Dict:
        gaps = (old.lbrace.whitespace_after, *map(_gap_after, old.elements[:-1]))
        breaks = [gap for gap in gaps if isinstance(gap, cst.ParenthesizedWhitespace)]
        gap = breaks[0].with_changes(first_line=cst.TrailingWhitespace(), empty_lines=()) if breaks else None
        comma = cst.Comma(whitespace_after=gap or cst.SimpleWhitespace(" "))
        return old.with_changes(elements=[new.with_changes(comma=comma), *old.elements] if old.elements else [new])

    return rewrite(file, dictionary, add)


def _gap_after(item: Any) -> Any:
    if isinstance(item.comma, cst.Comma):
        return item.comma.whitespace_after
    return item.whitespace_after_arg if isinstance(item, cst.Arg) else cst.SimpleWhitespace("")


def callee(call: cst.Call) -> str:
    return call.func.attr.value if isinstance(call.func, cst.Attribute) else text(call.func)


def remove_item(file: File, value: cst.CSTNode, words: str) -> Edit:
    """Take an argument out of its call, or an element out of its list."""
    item = file.parents[value]
    holder = file.parents[item]
    field = "args" if isinstance(holder, cst.Call) else "elements"

    def remove(old: Any) -> Any:
        items = list(getattr(old, field))
        at = next((at for at, one in enumerate(items) if one.value.deep_equals(value) and _key(one) == _key(item)), -1)
        if at < 0:
            raise NoEdit
        gone = items.pop(at)
        if items and at == len(items):
            before, end = _gap_after(items[-1]), _gap_after(gone)
            if isinstance(before, cst.ParenthesizedWhitespace) and before.first_line.comment:
                end = before.with_changes(last_line=getattr(end, "last_line", before.last_line))
                items[-1] = items[-1].with_changes(comma=cst.Comma(whitespace_after=end))
            else:
                ending = {"whitespace_after_arg": gone.whitespace_after_arg} if field == "args" else {}
                items[-1] = items[-1].with_changes(comma=gone.comma, **ending)
        return old.with_changes(**{field: items})

    return rewrite(file, holder, remove, words)


def _key(item: cst.CSTNode) -> str:
    return item.keyword.value if isinstance(item, cst.Arg) and item.keyword else ""


def insert_after(file: File, statement: cst.BaseStatement, code: str, apart: bool = False) -> Edit:
    new = cst.parse_statement(code).with_changes(leading_lines=[cst.EmptyLine(indent=False)] * apart)
    return rewrite(file, statement, lambda old: [old, new], f"add {code}")


def insert_before(file: File, statement: cst.BaseStatement, code: str) -> Edit:
    """Above its comments, and below the blank lines that set it apart."""
    file.block(statement)

    def insert(old: Any) -> list[Any]:
        lines = list(old.leading_lines)
        blank = next((at for at, line in enumerate(lines) if line.comment), len(lines))
        new = cst.parse_statement(code).with_changes(leading_lines=lines[:blank])
        return [new, old.with_changes(leading_lines=lines[blank:])]

    return rewrite(file, statement, insert, f"add {code}")


def remove_lines(file: File, nodes: Sequence[cst.CSTNode]) -> Edit:
    """Remove these calls or assignments, and each `if` that is there only for them."""
    lines = {node: file.statement(node) for node in nodes}
    shared = [node for node, line in lines.items() if isinstance(line, cst.SimpleStatementLine) and line.body[1:]]
    gone: list[cst.CSTNode] = [file.line_of(node) for node in nodes if node not in shared]
    for statement in gone:
        holder = file.parents.get(file.parents[statement])
        is_bare = isinstance(holder, cst.If) and not holder.orelse and not isinstance(file.parents[holder], cst.If)
        if is_bare and isinstance(holder, cst.If) and holder not in gone and set(file.block(statement)) <= set(gone):
            only_asks = inside(holder.test, cst.Call) == file.calls("is_available", within=holder.test)
            gone += [holder] if only_asks and not inside(holder.test, cst.NamedExpr) else []
    edit = together(rewrite(file, one, lambda _old: []) for one in gone)
    edit += together(_remove_beside_others(file, node) for node in shared)
    return edit.saying(*(f"remove {text(node)}" for node in nodes))


def _remove_beside_others(file: File, node: cst.CSTNode) -> Edit:
    """From a line such as `del loss; gc.collect()`."""
    if not isinstance(file.parents[node], cst.Expr):
        raise NoEdit

    def remove(old: Any) -> list[Any]:
        kept = [one for one in old.body if not (isinstance(one, cst.Expr) and one.value.deep_equals(node))]
        *others, last = kept or [cst.Pass()]
        return [old.with_changes(body=[*others, last.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)])]

    return rewrite(file, file.statement(node), remove)


def unwrap(file: File, block: cst.With, words: str) -> Edit:
    """Put the body of a `with` in its place."""
    if the(block.items).asname or not isinstance(block.body, cst.IndentedBlock):
        raise NoEdit

    if any(line.comment for line in block.body.footer):  # It would have no statement to stay with.
        raise NoEdit

    def lift(old: Any) -> list[Any]:
        first, *rest = old.body.body
        beside = [cst.EmptyLine(comment=old.body.header.comment)] if old.body.header.comment else []
        return [first.with_changes(leading_lines=[*old.leading_lines, *beside, *first.leading_lines]), *rest]

    return rewrite(file, block, lift, words)


def wrap(file: File, statements: Sequence[cst.BaseStatement], header: str) -> Edit:
    """Indent these neighbours under an `if` or a `with`."""
    first, *rest = statements
    body = cst.IndentedBlock([first.with_changes(leading_lines=()), *rest])
    new = cst.parse_statement(f"{header}: pass").with_changes(body=body)
    edit = rewrite(file, first, lambda old: [new.with_changes(leading_lines=old.leading_lines)], f"add `{header}:`")
    # Their comments have moved with them, and must not be handed on as well.
    bare = (rewrite(file, one, lambda old: [old.with_changes(leading_lines=())]) for one in rest)
    return edit + together(bare) + together(rewrite(file, one, lambda _old: []) for one in rest)
