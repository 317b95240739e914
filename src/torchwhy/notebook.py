"""Let results display themselves in IPython. Formatters do it from outside, so the model knows of no renderer."""

import sys
from contextlib import suppress
from typing import Any


def register() -> None:
    # IPython may not be loaded, or have no shell running, or be an imitation with no formatters.
    with suppress(KeyError, AttributeError):
        formatter = sys.modules["IPython"].get_ipython().display_formatter.mimebundle_formatter
        # By name, so that nothing is imported until there is something to show.
        for module, name in (("model.run", "Run"), ("model.comparison", "Comparison"), ("recording", "Recording")):
            formatter.for_type_by_name(f"{__package__}.{module}", name, _bundle)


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
