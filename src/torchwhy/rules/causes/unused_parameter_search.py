"""DDP's `find_unused_parameters` is on, and no parameter is unused.

The search walks the autograd graph on every step, adds a reduction of its own, and keeps DDP from ordering its buckets
well. That no parameter is unused is DDP's own record on every rank, from the first ten steps and each hundredth. The
walk is timed; where it is only 1% of the time, or the wait for gradients is 10%, the cause is suspected. For another
profiler's report, the log around the table has to have DDP's own warning of it.
"""

from collections.abc import Iterator

from ...model.units import duration
from ..rule import Claim, Evidence, Rule, Turn

_LEAST_SHARE = 0.04
_PLAUSIBLE_SEARCH = 0.01
_PLAUSIBLE_WAIT = 0.1


def check(evidence: Evidence) -> Iterator[Claim]:
    run = evidence.run
    if run.signs.get("unused_parameter_bytes") != 0 or run.signs.get("has_unused_parameters"):
        return
    search = evidence.where(lambda piece: piece.span.name == "search for unused parameters")
    waits = [piece for piece in evidence.waits if piece.span.name == "[DDP]reduce gradients"]
    timed = evidence.share(search) >= _LEAST_SHARE
    if not timed and evidence.share(search) < _PLAUSIBLE_SEARCH and evidence.share(waits) < _PLAUSIBLE_WAIT:
        return
    fix, location = "Leave find_unused_parameters off.", run.origins.get("ddp")
    if evidence.lightning:
        fix, location = (
            "Pass strategy=DDPStrategy(find_unused_parameters=False).",
            evidence.trainer_argument("strategy"),
        )
    yield Claim(
        "DDP searches for unused parameters, and finds none",
        f"The search takes {duration(evidence.step_s(search))} a step, and adds a reduction to each backward pass.",
        f"{fix} If a parameter does go unused, DDP will stop and say so.",
        evidence.code.only_line_with("find_unused_parameters")
        or evidence.code.argument(location, "find_unused_parameters"),
        search if timed else [*search, *waits, *evidence.where(lambda piece: piece.span.phase == "backward")],
        part=1.0 if timed else 0.2,
        unpriced=not timed,
    )


RULE = Rule("unused-parameter-search", Turn.SETTING, check, least_share=_LEAST_SHARE, sampled=False)
