"""What a report says: which sections, in which order, with which sentences and figures. The renderers only draw it."""

from collections.abc import Sequence

from ...model import Comparison, Proof, Run
from ...model.bisection import Bisection
from ...model.repair import Repair
from ..blocks import Block, Page, Section
from . import live, of_bisection, of_comparison, of_proof, of_repair, of_run
from .detail import Detail
from .of_proof import outcome

__all__ = ["Detail", "Subject", "live", "live_page", "outcome", "pages"]

Subject = Sequence[Run] | Comparison | Proof | Repair | Bisection
_A_PAGE = Detail(page=True)


def pages(subject: Subject, detail: Detail = _A_PAGE) -> list[Page]:
    if isinstance(subject, Comparison):
        built = [of_comparison.page(subject, detail)]
    elif isinstance(subject, Proof):
        built = [of_proof.page(subject, detail)]
    elif isinstance(subject, Repair):
        built = [of_repair.page(subject, detail)]
    elif isinstance(subject, Bisection):
        built = [of_bisection.page(subject, detail)]
    else:
        built = [of_run.page(run, detail) for run in subject]
    return [page._replace(blocks=_without_empty(page.blocks)) for page in built]


def live_page(run: Run, status: str) -> Page:
    page = of_run.live_page(run, status)
    return page._replace(blocks=_without_empty(page.blocks))


def _without_empty(blocks: Sequence[Block]) -> list[Block]:
    """So that no builder has to ask whether it has anything to say."""
    pruned = (one._replace(blocks=_without_empty(one.blocks)) if isinstance(one, Section) else one for one in blocks)
    return list(filter(None, pruned))
