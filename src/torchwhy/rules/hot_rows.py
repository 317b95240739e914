"""`hot-code` in another profiler's table: a row that takes much of the time, and that no other rule explains."""

from dataclasses import replace

from ..model import Row, Span
from ..model.units import duration
from ..probe.schema import Phase
from .evidence.table import MOST, is_bar, largest, short
from .rule import Charge, Charges, Table

LEAST_SHARE = 0.15
# Backward takes about twice as long as forward. A wait for a GPU or a frozen part moves that, but seldom this far.
_LOPSIDED = 10
# Their own time is what the rows inside them leave, and is no one's code.
_CONTAINERS = ("epoch", "stage", "batch", "closure", "outer closure")
_LOOK = "`torchwhy run` shows the line, and whether it waits."


def check_hooks(table: Table) -> Charges:
    hooks = table.free(lambda span: span.phase in (Phase.CALLBACKS, Phase.LOGGING) and not is_bar(span), fewest_calls=2)
    if hooks and table.run.format != "trace":
        yield replace(_slow_hook(table, table.action(largest(hooks))), least_share=LEAST_SHARE)


def check_rows(table: Table) -> Charges:
    if span := table.most_of_the_loop():
        yield from _in_the_loop(table, span)
    for span in table.most_of_the_run("shutdown"):
        row = table.action(span.name)
        text = f"{table.took(row)} It runs after the last step."
        fix = "Make its work cheaper, or do it in a job of its own."
        yield Charge(_title(row), text, fix, "measured", outside_s=table.timed[span].seconds, phase=Phase.SHUTDOWN)
    yield from _in_no_phase(table)


def _title(row: Row) -> str:
    return f"{short(row.name)} takes much of the time"


def _in_the_loop(table: Table, span: Span) -> Charges:
    role, row = table.role(span.name), table.action(span.name)
    if role in _CONTAINERS or (role == "optimizer" and span.phase != Phase.OPTIMIZER):
        return
    if role in ("evaluation", "outer evaluation") and table.evaluation:
        return  # The model's work is all that such a loop is for.
    if role in ("forward", "outer forward", "backward"):
        yield from _lopsided(table, span, row)
    elif role == "optimizer":
        yield from _slow_update(table, span)
    elif span.phase == Phase.TRANSFER or role == "evaluation to device":
        text = table.took(row) + ("" if table.on_cpu else " On a GPU, a copy may be waiting for the model.")
        fix = f"Move any work on the batch into the dataset. On a GPU, give the loader pin_memory=True. {_LOOK}"
        yield Charge(_title(row), text, fix, table.grade(stalls_device=False), table.rest_of(row.name))
    else:
        yield _slow_hook(table, row)


def _slow_hook(table: Table, row: Row) -> Charge:
    text = table.took(row) + ("" if table.on_cpu else " On a GPU, it may be waiting for the model.")
    if row.name.startswith("on_"):
        text += " This row holds that hook of the module and of every callback."
    fix = f"Make its work cheaper{', or do it less often' if (row.calls or 0) > 1 else ''}. {_LOOK}"
    return Charge(_title(row), text, fix, table.grade(stalls_device=False), table.rest_of(row.name))


def _lopsided(table: Table, span: Span, row: Row) -> Charges:
    """Forward or backward is the largest row of a sound run, so it is a sign only if it dwarfs the rest of the step."""
    other, may_hold = {
        "forward": ("backward", "work that needs no gradient, such as metrics, preprocessing or a frozen model"),
        "backward": ("forward", "a large dense gradient, or a wait for other ranks"),
    }[span.phase]
    other_s = table.run.phases.get(other)
    # Under manual optimization there is no backward row and no optimizer's, and forward rightly has the whole step.
    around = [table.action(one.name).total_s for one in span.path() if table.role(one.name) in ("optimizer", "closure")]
    if other_s is None and around:
        other_s = max(0.0, max(around) - row.total_s)
    if other_s is None or row.total_s <= _LOPSIDED * other_s:
        return
    if table.lost_s > row.total_s:
        may_hold = f"a hook whose row is cut off, {may_hold}"
    text = (
        f"{table.took(row)} That is over {_LOPSIDED} times as long as {other}, and in most models the two are "
        f"alike. It may hold {may_hold}.{'' if table.on_cpu else ' Or the host waits there for a GPU.'}"
    )
    yield Charge(_title(row), text, f"The table cannot see inside it. {_LOOK}", "suspected", table.rest_of(row.name))


def _slow_update(table: Table, span: Span) -> Charges:
    own_s = table.spans[span].seconds
    if own_s > table.lost_s:  # Otherwise it may be the time of a hook whose row is cut off.
        title = "The optimizer's update takes much of the time"
        doubt = "" if table.on_cpu else " On a GPU, it may be waiting for backward, as it does under mixed precision."
        text = f"Apart from the rows inside it, {short(span.name)} took {duration(own_s)}.{doubt}"
        fix = f"If your optimizer has fused=True or foreach=True, try it. {_LOOK}"
        yield Charge(title, text, fix, table.grade(stalls_device=False), table.rest_of(span.name))


def _in_no_phase(table: Table) -> Charges:
    """The user's own actions, and hooks that can be called from anywhere. The table does not say what holds them."""
    run = table.run
    loop_s = table.whole_s or 0.0
    all_s = max(loop_s, run.wall_s or sum(run.phases.values()))
    # Most of the run, or most of the loop and too long to be outside it.
    least_s = table.most_of(min(all_s, max(loop_s, (all_s - loop_s) / MOST)) if loop_s or run.wall_s else None)
    if least_s is None or (row := _unplaced_row(table, least_s)) is None:
        return
    if earlier := next((found for found in table.findings if (found.cost_s or 0.0) > least_s), None):
        table.add_evidence(earlier, table.took(row))
        return
    text = f"{table.took(row)} The table does not say what it holds, which may be the model's own work."
    charge = Charge(_title(row), text, f"Make its work cheaper. {_LOOK}", "suspected")
    yield replace(charge, outside_s=row.total_s) if row.total_s > loop_s else replace(charge, costs={"": row.total_s})


def _unplaced_row(table: Table, least_s: float) -> Row | None:
    rows = [row for row in table.run.rows if row.kind in ("action", "span") and row.total_s > least_s]
    rows = [row for row in rows if table.role(row.name) in (None, "anywhere") and not _holds_the_steps(table, row)]
    # Two rows that each have most of the time overlap, and the shorter says more.
    row = min(rows, key=lambda row: row.total_s, default=None)
    return None if row is None or table.recurs(row.name) else row


def _holds_the_steps(table: Table, row: Row) -> bool:
    """It is about as long as the loop, and there is no room for it beside the steps."""
    run, role = table.run, "evaluation" if table.evaluation else "batch"
    steps_s = max((one.total_s for one in table.actions if table.role(one.name) == role), default=0.0)
    overlaps = steps_s + row.total_s > (run.wall_s or sum(run.phases.values()))
    return overlaps and 0 < steps_s <= row.total_s <= (table.whole_s or steps_s) / MOST
