"""A report as pages of cards, tables and drawings, which HTML and Markdown both render."""

from collections.abc import Sequence

from ...model import Comparison, Proof, Run
from . import of_comparison, of_proof, of_run
from .blocks import Page


def pages(subject: Sequence[Run] | Comparison | Proof, everything: bool = False) -> list[Page]:
    if isinstance(subject, Comparison):
        return [of_comparison.page(subject, everything)]
    return [of_proof.page(subject)] if isinstance(subject, Proof) else [of_run.page(run) for run in subject]
