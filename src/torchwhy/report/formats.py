"""The one way in to the renderers. Those of Markdown and HTML are imported only when they are asked for."""

import math
import shlex
from collections.abc import Collection, Sequence

from ..model import Comparison, Proof, Run
from ..model.bisection import Bisection
from ..model.repair import Repair
from . import as_json, text, view
from .blocks import Card
from .layout import printable
from .view import Detail, Subject

ALL_TABLES = ("actions", "functions", "settings")


def render(subject: Subject, form: str, tables: Collection[str] = (), hint: str = "") -> str:
    """`form` is text, json, md or html. `tables` ask for more than the answer, and only text has the `hint`."""
    if form == "json":
        return as_json.render(subject)
    pages = view.pages(subject, Detail(page=form != "text", tables=tables))
    if form == "text":
        return text.render(pages, hint)
    if form == "html":
        from . import html

        return html.render(pages)
    from . import markdown
    from .privacy import Scrubber

    return markdown.render(pages, Scrubber(_runs(subject)), everything=bool(set(tables) - {"settings"}))


def render_live(run: Run, status: str, rows: float = math.inf) -> str:
    """The screen of `watch`. On one with too few rows, a finding has only its title and its line."""
    page = view.live_page(run, status)
    if (whole := text.render([page])).count("\n") <= rows:
        return whole
    blocks = [one._replace(text="", fix="") if isinstance(one, Card) else one for one in page.blocks]
    return text.render([page._replace(blocks=blocks)])


def render_live_line(run: Run) -> str:
    return printable(view.live.line(run))


def render_stall(run: Run, folder: str) -> str:
    """What is said while the job hangs."""
    page = view.pages([run], Detail(page=False))[0]._replace(title="torchwhy: the job has stalled, and is left running")
    return text.render([page], f"More: torchwhy report {shlex.quote(folder)} --all")


def _runs(subject: Subject) -> Sequence[Run]:
    if isinstance(subject, Comparison):
        return subject.base, subject.new
    if isinstance(subject, Proof | Repair | Bisection):
        return [subject.run] if subject.run else []
    return subject
