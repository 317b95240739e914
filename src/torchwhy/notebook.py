"""In IPython, add the `%%torchwhy` magic, and let results display themselves.

Formatters do that from outside, so the model knows of no renderer.
"""

import sys
from contextlib import suppress
from typing import Any


def register() -> None:
    # IPython may not be loaded, or have no shell running, or be an imitation with no formatters.
    with suppress(KeyError, AttributeError):
        shell = sys.modules["IPython"].get_ipython()
        formatter = shell.display_formatter.mimebundle_formatter
        # By name, so that nothing is imported until there is something to show.
        for module, name in (("model.run", "Run"), ("model.comparison", "Comparison"), ("recording", "Recording")):
            formatter.for_type_by_name(f"{__package__}.{module}", name, _bundle)
        shell.register_magic_function(_cell, "cell", "torchwhy")


def _cell(line: str, cell: str) -> Any:
    """Record this cell, and show why it is slow.

    %%torchwhy [-o DIR] [--operators] [--no-inspect]
    """
    from pathlib import Path

    from IPython import get_ipython
    from IPython.core.error import UsageError
    from IPython.display import display

    from .errors import TorchwhyError
    from .launch.folder import unused_folder
    from .recording import record

    shell = get_ipython()
    try:
        options = _options(line)
        statements, value = _compiled(shell, cell)
        folder = options["folder"] and unused_folder(Path(options["folder"]))  # The cell may be run again.
        recording = record(folder, options["operators"], not options["no_inspect"]).__enter__()
    except (TorchwhyError, OSError) as error:
        raise UsageError(str(error)) from None
    try:
        exec(statements, shell.user_global_ns, shell.user_ns)
        return eval(value, shell.user_global_ns, shell.user_ns)
    finally:  # A cell that is interrupted has a report too.
        recording.__exit__(*sys.exc_info())
        display(recording)


def _options(line: str) -> dict[str, Any]:
    import shlex

    import click

    from .errors import TorchwhyError

    flags = [click.Option([name], is_flag=True) for name in ("--operators", "--no-inspect")]
    command = click.Command("%%torchwhy", params=[click.Option(["-o", "folder"]), *flags], add_help_option=False)
    try:
        return command.make_context("%%torchwhy", shlex.split(line, comments=True)).params
    except (click.UsageError, ValueError) as error:
        raise TorchwhyError(f"{error} It takes -o DIR, --operators and --no-inspect.") from None


def _compiled(shell: Any, cell: str) -> tuple[Any, Any]:
    """Its statements, and the expression that it ends with. IPython keeps its text, as for any cell."""
    import ast

    # The magic's own line is the first.
    source = "\n" * (1 + len(cell) - len(cell.lstrip("\n"))) + shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.execution_count, raw_code=source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
    shows = tree.body and isinstance(tree.body[-1], ast.Expr) and not cell.rstrip().endswith(";")
    value = ast.Expression(tree.body.pop().value) if shows else ast.parse("None", mode="eval")
    return shell.compile(tree, name, "exec"), shell.compile(value, name, "eval")


def _bundle(shown: Any) -> dict[str, str]:
    from click import unstyle

    from .errors import TorchwhyError
    from .model import Run
    from .report import formats, html, view

    try:
        result = getattr(shown, "result", shown)
    except TorchwhyError as error:
        return {"text/plain": str(error)}
    subject = [result] if isinstance(result, Run) else result
    return {
        "text/plain": unstyle(formats.render(subject, "text")),
        "text/html": html.render(view.pages(subject), embedded=True),
    }
