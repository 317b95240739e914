"""Updating or computing metrics takes a large share.

The rule counts samples inside torchmetrics and `sklearn.metrics`. Calling a metric object both updates it and computes
it for that batch, and computing usually costs more. A metric that gets slower as its state piles up is left to
`growing-cost`.
"""

import ast

from ...analysis.ledger import Slice, grouped, hottest_line, longest_group, seconds
from ...model.callers import left_to, library_calling
from ...model.code import Loop
from ...model.fix import EditSource
from ...probe.schema import Phase, Scope, SpanName
from ..evidence.syntax import called_names
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_LIBRARIES = ("torchmetrics/", "sklearn/metrics/", "torcheval/metrics/", "ignite/metrics/")
_BASE_CLASSES = ("Metric", "MetricCollection")
_HELPERS = ("_", "<", "wrap")
_TITLE = "Metrics take much of the time"


def _metric(piece: Slice) -> str | None:
    frames = [frame for frame in piece.stack if frame.module.startswith(_LIBRARIES) or frame.user]
    first = next((index for index, frame in enumerate(frames) if not frame.user), len(frames))
    names = (frame.function.partition(".")[0] for frame in frames[first:] if not frame.module.endswith("/metric.py"))
    return next((name for name in names if name not in _BASE_CLASSES and not name.startswith(_HELPERS)), None)


def _computes_in_a_loop(evidence: Evidence, computing: list[Slice]) -> bool:
    """Whether `compute` is called in the very loop that calls `update`."""
    frame = hottest_line(computing)
    loops = evidence.code.loops_around(frame) if frame else []
    return (
        bool(loops)
        and {"update", "compute"} <= called_names(loops[-1])
        and not any(
            "update" in called_names(inner)
            for inner in ast.walk(loops[-1])
            if isinstance(inner, Loop) and inner is not loops[-1]
        )
    )


def check(evidence: Evidence) -> Claims:
    # Lightning keeps each logged value in a metric of its own, which is a cost of logging.
    pieces = [
        piece
        for piece in evidence.on_host(evidence.where(lambda piece: piece.passes_through(*_LIBRARIES)))
        if piece.span.phase != Phase.LOGGING or (piece.span.name != SpanName.SELF_LOG and _metric(piece))
    ]
    if not pieces or evidence.accumulates(hottest_line(pieces)):
        return
    by_name = grouped(pieces, _metric)
    computing = [piece for piece in pieces if any(frame.function.endswith("compute") for frame in piece.stack)]
    scope = longest_group(pieces, lambda piece: piece.span.scope)
    is_an_object = any(piece.passes_through("torchmetrics/metric.py") for piece in computing)
    line = evidence.own_line(pieces)
    if is_an_object and _computes_in_a_loop(evidence, computing) and seconds(computing) > seconds(pieces) / 2:
        fix = "compute() is called for every batch. Call only update() in the loop, and compute() once after it."
    elif scope != Scope.STEP:
        fix = "Compute it on fewer samples, or less often."
    elif is_an_object and seconds(computing) > seconds(pieces) / 3:
        fix = "Call metric.update() in the step, and compute() once an epoch."
    else:
        fix = "Compute it once an epoch, on fewer samples, or only in validation."
    shares = [f"{name} ({evidence.percent(group)})" for name, group in list(by_name.items())[:3]]
    text = f"The time is in {', '.join(shares) or 'the metrics library'}."
    library = library_calling(pieces, *_LIBRARIES)
    trains = library == evidence.framework.library_at(line)
    yield Claim(_TITLE, text, left_to(library if trains else None, "score less often", EditSource(fix)), line, pieces)


def check_functions(table: Table) -> Charges:
    if calls := table.calls_of(
        r"\bmetric\.py:\d+\((wrapped_func|_forward_\w+_state_update)\)", without_causes=("host-sync",)
    ):
        text = f"{calls} That is torchmetrics updating or computing."
        fix = "Pass validate_args=False to the metric. If a step calls it, or its compute(), call only update() there."
        yield Charge(_TITLE, text, fix, table.host_grade, calls.costs, least_share=0.1)


RULE = Rule("metrics", Turn.PATTERN, check, least_share=0.12, tables={TableTurn.CALLER: check_functions})
