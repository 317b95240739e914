"""No other rule fits, yet a function, loop or line takes a large share, and is not known to be the model's arithmetic.

Outside the model's phases, that is any line of yours that does not run a module. Inside them, it is a line that keeps
the interpreter busy, waits, calls a library that does not work through torch, or loops over a tensor's elements. A
function's lines are added up, but not those of the training loop itself or of the module's top level. Where a library
runs the loop, the rule names the function of that library which takes a quarter of the time, and not your call of it.
"""

import ast
from collections.abc import Sequence
from dataclasses import replace

from ... import frameworks
from ...analysis.doing import INTERPRETER_BOUND, SMALL_OPERATIONS, callee, callee_named, named
from ...analysis.ledger import Slice, grouped, hottest_line, longest_group, seconds, state_share, steady_part
from ...model import Frame, Row, Span
from ...model.callers import from_outside
from ...model.code import Loop
from ...model.fix import Advice, EditSource
from ...model.units import duration
from ...probe.records import WAITING_FOR_GIL
from ...probe.schema import Phase, SpanName, Work
from ..evidence.syntax import called_names, is_over_first_dimension, reads_elements
from ..evidence.table import MOST, is_bar, largest, short
from ..evidence.waits import uncovered, why_idle
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_BOOKKEEPING_PHASES = {"other", "callbacks", "logging"}
_NOT_ARITHMETIC = ("torch/utils/tensorboard/", "torch/utils/data/", "torch/serialization", "torch/_tensor_str")
# These hand their work to torch without importing it.
_ARITHMETIC = ("torch/", "einops/", "opt_einsum/", "triton/")
_GRADIENTS = ("torch/autograd/", "torch/_functorch/")
_OTHER_ARRAYS = ("numpy", "cv2", "scipy", "pandas")
_LEAST_SHARE_IN_A_LIBRARY = 0.25
_LEAST_SHARE = 0.15
# With no source to read, it takes more to tell Python from operations on very small tensors, which let go of the GIL.
_ONLY_PYTHON = 0.9
_SCRIPT = "The script's own code"
_WAIT_LESS = "Wait less often, or on another thread."
_KEEP_THE_RESULT = "If its input is the same in each step, keep its result. Otherwise, give it less to do."
# Backward takes about twice as long as forward. A wait for a GPU or a frozen part moves that, but seldom this far.
_LOPSIDED = 10
# Their own time is what the rows inside them leave, and is no one's code.
_CONTAINERS = ("epoch", "stage", "batch", "closure", "outer closure")
_LOOK = "`torchwhy run` shows the line, and whether it waits."


def _is_torchs(frame: Frame) -> bool:
    """Whether it is torch's arithmetic, or a trainer's own work, which has rules of its own."""
    return frame.module.startswith((*_ARITHMETIC, *frameworks.MODULES)) and not frame.module.startswith(_NOT_ARITHMETIC)


def _calls_other_library(frames: Sequence[Frame]) -> bool:
    called = [frame for frame in frames if frame.package != "contextlib"]
    return bool(called) and not any((frame.tensors and not frame.in_torch) or _is_torchs(frame) for frame in called)


def _is_candidate(piece: Slice) -> bool:
    if piece.span.phase in (Phase.DATA, Phase.CHECKPOINT, Phase.BACKWARD, Phase.COMPILE) or piece.runs_module:
        return False
    if piece.state in (WAITING_FOR_GIL, "device"):  # The stack of the first is another thread's.
        return False
    # The logging rule has judged these calls, and found them ordinary.
    return not any(span.name == SpanName.SELF_LOG for span in piece.span.path())


def _contended_lines(evidence: Evidence) -> set[Frame]:
    """Those that an earlier rule has blamed for holding the GIL, which the training thread may run too."""
    if evidence.where(lambda piece: piece.state == WAITING_FOR_GIL and piece.stack):
        return set()
    holders = (sample for sample in evidence.run.stacks.get("steady", ()) if sample.state == WAITING_FOR_GIL)
    return {frame for sample in holders for frame in [one for one in sample.stack if one.user][-1:]}


def _stepping_loops(evidence: Evidence) -> set[Loop]:
    """The user's loops whose turns are steps, of training or of an environment."""
    trains = Phase.BACKWARD in evidence.steady.phases

    def marks_a_step(piece: Slice) -> bool:
        acts = piece.runs_module and (piece.span.phase == Phase.ROLLOUT or not trains)
        return acts or piece.span.phase in (Phase.BACKWARD, Phase.OPTIMIZER)

    frames: set[Frame] = set()
    for piece in evidence.where(marks_a_step):
        for frame in piece.stack:
            if frame.in_torch:  # A loop below this is inside the model or the optimizer.
                break
            frames.add(frame)
    return {loop for frame in frames if frame.user for loop in evidence.code.loops_around(frame)}


def _inner_loops(evidence: Evidence, frame: Frame, stepping: set[Loop]) -> list[Loop]:
    loops = [loop for loop in evidence.code.loops_around(frame) if loop not in stepping]
    return [loop for loop in loops if called_names(loop).isdisjoint(("backward", "manual_backward"))]


def _computes_on_host(evidence: Evidence, frame: Frame, python: float, in_module: bool) -> bool:
    syntax = evidence.syntax
    # Operations on very small tensors hold the GIL as pure Python does, and in a module they are still the model.
    if python >= INTERPRETER_BOUND:
        return not (in_module and (syntax.calls_torch(frame) or syntax.may_call_tensors(frame)))
    # In `scores / np.sqrt(width)`, the time is the tensor's.
    operands = [
        side for node in syntax.expressions(frame) if isinstance(node, ast.BinOp) for side in vars(node).values()
    ]
    arrays = [call for call, name in syntax.calls(frame) if name[0] in _OTHER_ARRAYS]
    return any(not (in_module and call in operands) for call in arrays) and not (
        in_module and syntax.calls_torch(frame)
    )


def _is_bookkeeping(piece: Slice, evidence: Evidence) -> bool:
    """Without an optimizer, what lies between the model's phases may be an update by hand. So may a library's call."""
    if piece.span.phase == Phase.OTHER and any(one.tensors and one.in_library for one in piece.called_frames):
        return False
    in_module = any(frame.calls_module for frame in piece.stack)
    outside_model = piece.span.phase in _BOOKKEEPING_PHASES and not (in_module or piece.passes_through(*_GRADIENTS))
    return outside_model and Work.OPTIMIZERS in evidence.run.work and not _may_wait_for_device(evidence)


def _may_wait_for_device(evidence: Evidence) -> bool:
    """Where it was timed, such waits have been taken out."""
    return evidence.run.on_accelerator and not evidence.run.device_phases


def _only_waits(pieces: Sequence[Slice], evidence: Evidence) -> bool:
    return not _may_wait_for_device(evidence) and state_share(pieces, "blocked") >= INTERPRETER_BOUND


def _avoidable(evidence: Evidence, frame: Frame, pieces: list[Slice], loops: list[Loop]) -> list[Slice]:
    """The part of one line's time that is not the model's arithmetic."""
    direct = steady_part([piece for piece in pieces if not piece.called_frames])
    in_module = any(piece.passes_through("torch/nn/modules/module.py") for piece in pieces)
    python = state_share(direct, "python") + state_share(direct, "unknown") / 2
    # A loop over time steps or layers is the model. One that takes single elements out of tensors is not.
    over_elements = (reads_elements(loop) or (is_over_first_dimension(loop) and not in_module) for loop in loops)
    if python >= SMALL_OPERATIONS and (any(over_elements) or evidence.scores_by_element(direct)):
        return [piece for piece in pieces if not piece.span.name.endswith(SpanName.OPTIMIZER_STEP_SUFFIX)]
    whole_line = _computes_on_host(evidence, frame, python, in_module) or _only_waits(direct, evidence)
    in_libraries = _not_arithmetic([piece for piece in pieces if piece.called_frames], evidence)
    kept = [piece for piece in pieces if (whole_line and not piece.called_frames) or _is_bookkeeping(piece, evidence)]
    return list(dict.fromkeys((*in_libraries, *kept)))


def _not_arithmetic(pieces: Sequence[Slice], evidence: Evidence, below_site: bool = False) -> list[Slice]:
    """Of time in libraries. A function that has torch at hand is taken to use it, unless it waits or runs Python."""
    kept = [piece for piece in pieces if _calls_other_library(piece.below_site if below_site else piece.called_frames)]
    in_tensor_code = (piece for piece in pieces if piece.stack[-1].tensors and not _is_torchs(piece.stack[-1]))
    for same in grouped(in_tensor_code, lambda piece: named(piece.stack[-1])).values():
        steady = steady_part(same)
        updates = longest_group(steady, lambda piece: piece.span.phase) == Phase.OPTIMIZER
        # Each of a library's many small functions has a few samples, which can all be in Python by chance.
        python = state_share(steady, "python") > _ONLY_PYTHON and evidence.share(same) >= _LEAST_SHARE
        if _only_waits(steady, evidence) or (python and not updates):
            kept += same
    return kept


def check(evidence: Evidence) -> Claims:
    contended = _contended_lines(evidence)
    after_a_wait = set(uncovered(evidence))
    candidates = evidence.where(
        lambda one: _is_candidate(one) and one.own_frame not in contended and one not in after_a_wait
    )
    stepping, code = _stepping_loops(evidence), evidence.code
    parts: dict[tuple[str, str, str], list[Slice]] = {}
    for frame, pieces in grouped(candidates, lambda piece: piece.own_frame).items():
        loops, function = _inner_loops(evidence, frame, stepping), code.function_at(frame)
        if not function.startswith("<") and len(loops) == len(code.loops_around(frame)):
            part = f"Code in {function}()", function
        else:  # Lines that only share the training loop have nothing to do with each other.
            start = frame._replace(line=loops[0].lineno) if loops else frame
            part = _SCRIPT if function.startswith("<") else f"Code in {function}()", code.line_key(start)
        parts.setdefault((frame.file, *part), []).extend(_avoidable(evidence, frame, pieces, loops))
    for (_, name, key), pieces in sorted(parts.items(), key=lambda part: -seconds(part[1])):
        if pieces:
            yield _in_your_code(evidence, name, key, pieces)
    yield from _in_libraries(evidence, evidence.on_host(piece for piece in candidates if not piece.own_frame))


def _in_your_code(evidence: Evidence, name: str, key: str, pieces: list[Slice]) -> Claim:
    steady = steady_part(pieces)
    line, called, acts = hottest_line(steady), callee(steady), _phase(steady) == Phase.ROLLOUT
    if state_share(steady, "blocked") > 0.5:
        fix = "Take the wait out, or let several environments wait at once." if acts else _WAIT_LESS
    elif acts:
        fix = "Make it cheaper, or step several environments in one call."
    elif seconds(piece for piece in steady if piece.waits_for_others) > seconds(steady) / 2:
        fix = "If it polls, block until there is work instead."
    elif called and (called.tensors or called.in_torch):
        fix = ""
    elif called and line and not evidence.syntax.discards_result(line):
        fix = _KEEP_THE_RESULT
    elif not called and state_share(steady, "python") >= INTERPRETER_BOUND:
        fix = "Work on whole tensors at once, or do it less often."
    elif not called and state_share(steady, "python") > SMALL_OPERATIONS:
        fix = "Work on whole tensors at once, or call tolist() before reading single elements, or do it less often."
    else:
        fix = "Switch it off if it is not needed, or do it less often or on less data."
    if called and name == _SCRIPT:
        name = f"A call of {named(called)}"
    title = f"{name} takes {evidence.percent(pieces)} of the time"
    text = _described(steady, callee_named(steady)) + why_idle(evidence, pieces)
    return Claim(title, text, EditSource(fix), evidence.own_line(pieces), pieces, key=key)


def _in_libraries(evidence: Evidence, pieces: list[Slice]) -> Claims:
    """Acting is what such a library is for, and its environments are not the user's to change."""
    placed = [one for one in pieces if one.site and not _is_torchs(one.site) and one.span.phase != Phase.ROLLOUT]
    for function, same in grouped(placed, lambda piece: piece.site and named(piece.site)).items():
        # Without torch at hand, the function's own time is no arithmetic either.
        own = [one for one in same if one.site and not one.below_site and not one.site.tensors]
        kept = list(dict.fromkeys((*own, *_not_arithmetic(same, evidence, below_site=True))))
        if evidence.share(kept) >= _LEAST_SHARE_IN_A_LIBRARY:
            steady = steady_part(kept)
            text = f"{_described(steady, callee_named(steady, True))} The library calls it, and not your code."
            title = f"{function} takes {evidence.percent(kept)} of the time"
            fix = Advice(from_outside(longest_group(kept, lambda one: one.site and one.site.package) or function))
            yield Claim(title, text, fix, evidence.spending_line(kept), kept, key=function)


def _phase(pieces: Sequence[Slice]) -> str | None:
    return longest_group(pieces, lambda piece: piece.span.phase)


def _described(pieces: Sequence[Slice], called: str) -> str:
    if waits := state_share(pieces, "blocked") > 0.5:
        doing = f"waiting in {called}" if called else "waiting, as for a file, a lock or a sleep"
    elif called:
        doing = f"in {called}"
    elif state_share(pieces, "python") > SMALL_OPERATIONS:
        doing = "running Python" if state_share(pieces, "python") > 0.5 else "on many small operations"
    else:
        doing = "computing"
    phase = _phase(pieces)
    # Where the model runs, Python and small operations may be a part of it.
    apart = not called and (phase in _BOOKKEEPING_PHASES or state_share(pieces, "python") > _ONLY_PYTHON or waits)
    but = " but is not the model's arithmetic" if apart else ""
    return f"It runs in the {phase} phase{but}, and spends most of its time {doing}."


def check_hooks(table: Table) -> Charges:
    hooks = table.free(lambda span: span.phase in ("callbacks", "logging") and not is_bar(span), fewest_calls=2)
    if hooks and table.run.format != "trace":
        yield replace(_slow_hook(table, table.action(largest(hooks))), least_share=_LEAST_SHARE)


def check_rows(table: Table) -> Charges:
    if span := table.most_of_the_loop():
        yield from _in_the_loop(table, span)
    for span in table.most_of_the_run("shutdown"):
        row = table.action(span.name)
        text = f"{table.took(row)} It runs after the last step."
        fix = "Make its work cheaper, or do it in a job of its own."
        yield Charge(_title(row), text, fix, "measured", outside_s=table.timed[span].seconds, phase="shutdown")
    yield from _in_no_phase(table)


def _title(row: Row) -> str:
    return f"{short(row.name)} takes much of the time"


def _in_the_loop(table: Table, span: Span) -> Charges:
    role, row = table.role(span.name), table.action(span.name)
    if role in _CONTAINERS or (role == "optimizer" and span.phase != "optimizer"):
        return
    if role in ("evaluation", "outer evaluation") and table.evaluation:
        return  # The model's work is all that such a loop is for.
    if role in ("forward", "outer forward", "backward"):
        yield from _lopsided(table, span, row)
    elif role == "optimizer":
        yield from _slow_update(table, span)
    elif span.phase == "transfer" or role == "evaluation to device":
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


_TABLES = {TableTurn.HOOK: check_hooks, TableTurn.ROW: check_rows}
RULE = Rule(
    "hot-code", Turn.FALLBACK, check, least_share=_LEAST_SHARE, tables=_TABLES, describes=True, needs_timers=False
)
