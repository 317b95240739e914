"""A file's own name for a module, and the place just below its imports."""

import libcst as cst

from .edit import Edit, insert_after, insert_before
from .file import File, NoEdit, inside, text


def _imports(file: File) -> list[cst.SimpleStatementLine]:
    lines = (one for one in file.module.body if isinstance(one, cst.SimpleStatementLine))
    return [line for line in lines if isinstance(line.body[0], cst.Import | cst.ImportFrom)]


def _package(line: cst.SimpleStatementLine) -> str:
    return next((name.value for name in inside(line, cst.Name)), "")


def _bound(file: File, module: str) -> tuple[str, cst.SimpleStatementLine] | None:
    for line in _imports(file):
        for alias in (alias for one in inside(line, cst.Import) for alias in one.names):
            if text(alias.name) == module or (not alias.asname and text(alias.name).startswith(f"{module}.")):
                return alias.evaluated_alias or module, line
    return None


def name_for(file: File, module: str) -> tuple[str, Edit]:
    """With the import to add, if the file has none."""
    if bound := _bound(file, module):
        return bound[0], Edit()
    lines = [line for line in _imports(file) if _package(line) != "__future__"]
    names = (name for name in file.all(cst.Name) if name.value == module)
    if not lines or any(file.bindings(name) for name in names):
        raise NoEdit
    if module != "torch":
        return module, insert_before(file, lines[0], f"import {module}").saying()
    # A script may have to set variables of the environment before torch is loaded.
    if first := next((line for line in lines if _package(line) == module), None):
        return module, insert_before(file, first, f"import {module}").saying()
    return module, insert_after(file, _end_of_imports(file, lines[0]), f"import {module}").saying()


def _end_of_imports(file: File, start: cst.BaseStatement) -> cst.BaseStatement:
    """Past the calls that stand among them, such as `matplotlib.use`."""
    body, imports = file.block(start), _imports(file)
    for statement in body[body.index(start) + 1 :]:
        if statement in imports:
            start = statement
        elif not (isinstance(statement, cst.SimpleStatementLine) and isinstance(statement.body[0], cst.Expr)):
            break
    return start


def at_the_top(file: File, module: str, code: str) -> Edit:
    """Add `module.code` below the imports."""
    name, importing = name_for(file, module)
    bound, lines = _bound(file, module), _imports(file)
    start = bound[1] if bound else next((line for line in lines if _package(line) == module), lines[-1])
    return insert_after(file, _end_of_imports(file, start), f"{name}.{code}", apart=True) + importing
