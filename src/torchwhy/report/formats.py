"""The one way in to the renderers. Each is imported only when it is asked for."""

from collections.abc import Collection, Sequence

from ..model import Comparison, Proof, Run

Subject = Sequence[Run] | Comparison | Proof
ALL_TABLES = ("actions", "functions", "settings")


def render(subject: Subject, form: str, tables: Collection[str] = (), hint: str = "") -> str:
    """`form` is text, json, md or html. `tables` are those to give in full, and only text ends with the `hint`."""
    if form == "json":
        return _as_json(subject)
    return _as_text(subject, tables, hint)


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
