"""The one way in to the renderers. Each is imported only when it is asked for."""

from collections.abc import Collection, Sequence

from ..model import Comparison, Proof, Run

Subject = Sequence[Run] | Comparison | Proof
ALL_TABLES = ("actions", "functions", "settings")


def render(subject: Subject, form: str, tables: Collection[str] = (), hint: str = "") -> str:
    """`form` is text, json, md or html. `tables` ask for more than the answer, and only text has the `hint`."""
    if form == "json":
        return _as_json(subject)
    if form == "text":
        return _as_text(subject, tables, hint)
    from . import view

    pages = view.pages(subject, everything=bool(tables))
    if form == "html":
        from . import html

        return html.render(pages)
    from . import markdown
    from .privacy import Scrubber

    return markdown.render(pages, Scrubber(_runs(subject)), everything=bool(set(tables) - {"settings"}))


def _runs(subject: Subject) -> Sequence[Run]:
    if isinstance(subject, Comparison):
        return subject.base, subject.new
    return list(filter(None, [subject.run])) if isinstance(subject, Proof) else subject


def _as_json(subject: Subject) -> str:
    from . import as_json

    if isinstance(subject, Comparison):
        return as_json.render_comparison(subject)
    return as_json.render_proof(subject) if isinstance(subject, Proof) else as_json.render(subject)


def _as_text(subject: Subject, tables: Collection[str], hint: str) -> str:
    if isinstance(subject, Comparison):
        from . import comparison_text

        return comparison_text.render(subject, bool(tables), hint)
    if isinstance(subject, Proof):
        from . import proof_text

        return proof_text.render(subject, hint=hint)
    from . import text

    return "\n".join(text.render(run, tables, hint) for run in subject)
