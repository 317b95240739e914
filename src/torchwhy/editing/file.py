"""One of the user's files, parsed, and questions about its syntax."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import libcst as cst
from libcst import metadata

from ..model import Location

N = TypeVar("N", bound=cst.CSTNode)
T = TypeVar("T")
UNKNOWN: Any = object()


class NoEdit(Exception):
    """There is no edit that is certain to be right."""


def the(found: Sequence[T]) -> T:
    """The only one: a guess between two could be wrong."""
    if len(found) != 1:
        raise NoEdit
    return found[0]


class File:
    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self.content = path, content
        self.module = cst.parse_module(content)
        wrapper = metadata.MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._ranges = wrapper.resolve(metadata.PositionProvider)
        self._scopes = wrapper.resolve(metadata.ScopeProvider)
        self.parents = wrapper.resolve(metadata.ParentNodeProvider)
        self._nodes = list(walk(self.module))

    def all(self, kind: type[N]) -> list[N]:
        return [node for node in self._nodes if isinstance(node, kind)]

    def lines(self, node: cst.CSTNode) -> range:
        return range(self._ranges[node].start.line, self._ranges[node].end.line + 1)

    def locate(self, node: cst.CSTNode) -> Location:
        function = self.around(node, cst.FunctionDef)
        return Location(str(self.path), self.lines(node)[0], function.name.value if function else "<module>")

    def outwards(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The node, and then all that hold it."""
        yield node
        while node in self.parents:
            node = self.parents[node]
            yield node

    def around(self, node: cst.CSTNode, kind: type[N]) -> N | None:
        return next((one for one in self.outwards(node) if isinstance(one, kind)), None)

    def statement(self, node: cst.CSTNode) -> cst.BaseStatement:
        return next(one for one in self.outwards(node) if isinstance(one, cst.BaseStatement))

    def block(self, statement: cst.CSTNode) -> list[cst.BaseStatement]:
        """The statement and its neighbours."""
        parent = self.parents[statement]
        if not isinstance(parent, cst.Module | cst.IndentedBlock):
            raise NoEdit
        return list(parent.body)

    def line_of(self, node: cst.CSTNode) -> cst.SimpleStatementLine:
        """The statement that is nothing but this call or assignment."""
        line = self.statement(node)
        if not isinstance(line, cst.SimpleStatementLine):
            raise NoEdit
        small = the(line.body)
        if node is not (small.value if isinstance(small, cst.Expr) else small):
            raise NoEdit
        return line

    def bindings(self, name: cst.Name) -> list[metadata.Assignment]:
        scope = self._scopes.get(name)
        found = [one for one in (scope[name.value] if scope else ()) if isinstance(one, metadata.Assignment)]
        return sorted(found, key=lambda one: self.lines(one.node)[0])

    def full_name(self, node: cst.CSTNode) -> str:
        """The dotted name, whatever it was imported as. What has no name is left empty, as in `.to`."""
        if isinstance(node, cst.Attribute):
            return f"{self.full_name(node.value)}.{node.attr.value}"
        if not isinstance(node, cst.Name):
            return ""
        scope = self._scopes.get(node)
        names = scope.get_qualified_names_for(node) if scope else ()
        imported = [one.name for one in names if one.source == metadata.QualifiedNameSource.IMPORT]
        return min(imported, default=node.value)

    def is_named(self, node: cst.CSTNode, *endings: str) -> bool:
        return f".{self.full_name(node)}".endswith(tuple(f".{ending}" for ending in endings))

    def calls(self, *endings: str, within: cst.CSTNode | None = None) -> list[cst.Call]:
        found = inside(within, cst.Call) if within else self.all(cst.Call)
        return [call for call in found if self.is_named(call.func, *endings)]

    def assignments(self, *endings: str) -> list[cst.Assign]:
        alone = (one for one in self.all(cst.Assign) if len(one.targets) == 1)
        return [one for one in alone if self.is_named(one.targets[0].target, *endings)]

    @property
    def quote(self) -> str:
        quotes = [one.quote for one in self.all(cst.SimpleString)]
        return "'" if quotes.count("'") > quotes.count('"') else '"'


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """In the order of the source."""
    found: list[cst.CSTNode] = []

    class Collect(cst.CSTVisitor):
        def on_visit(self, node: cst.CSTNode) -> bool:
            found.append(node)
            return True

    node.visit(Collect())
    return iter(found)


def inside(node: cst.CSTNode, kind: type[N]) -> list[N]:
    return [one for one in walk(node) if isinstance(one, kind)]


def text(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


def literal(node: cst.CSTNode | None) -> Any:
    """The value of a number, string, boolean or None. Anything else is UNKNOWN."""
    if not isinstance(node, cst.BaseNumber | cst.SimpleString | cst.Name | cst.UnaryOperation):
        return UNKNOWN
    try:
        return ast.literal_eval(text(node))
    except (ValueError, SyntaxError):
        return UNKNOWN


def keyword(call: cst.Call, name: str) -> cst.BaseExpression | None:
    return next((one.value for one in call.args if one.keyword and one.keyword.value == name), None)


def positional(call: cst.Call) -> list[cst.BaseExpression]:
    return [one.value for one in call.args if not one.keyword and not one.star]


def argument(call: cst.Call, name: str, position: int) -> cst.BaseExpression | None:
    return keyword(call, name) or next(iter(positional(call)[position:]), None)
