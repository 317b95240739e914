"""No other rule fits, yet a function, loop or line takes a large share, and is not known to be the model's arithmetic.

Outside the model's phases, that is any line of yours that does not run a module. Inside them, it is a line that keeps
the interpreter busy, waits, calls a library that does not work through torch, or loops over a tensor's elements. A
function's lines are added up, but not those of the training loop itself or of the module's top level. Where a library
runs the loop, the rule names the function of that library which takes a quarter of the time, and not your call of it.
"""

import ast
from collections.abc import Sequence

from ... import frameworks
from ...analysis.doing import INTERPRETER_BOUND, SMALL_OPERATIONS, callee, callee_named, named
from ...analysis.ledger import Slice, grouped, hottest_line, longest_group, seconds, state_share, steady_part
from ...model import Frame
from ...model.callers import from_outside
from ...model.code import Loop
from ...model.fix import Advice, EditSource
from ...probe.records import WAITING_FOR_GIL
from ...probe.schema import Phase, SpanName, Work
from ..evidence.syntax import called_names, is_over_first_dimension, reads_elements
from ..evidence.waits import uncovered, why_idle
from ..hot_rows import LEAST_SHARE, check_hooks, check_rows
from ..rule import Claim, Claims, Evidence, Rule, TableTurn, Turn

_BOOKKEEPING_PHASES = {"other", "callbacks", "logging"}
_NOT_ARITHMETIC = ("torch/utils/tensorboard/", "torch/utils/data/", "torch/serialization", "torch/_tensor_str")
# These hand their work to torch without importing it.
_ARITHMETIC = ("torch/", "einops/", "opt_einsum/", "triton/")
_GRADIENTS = ("torch/autograd/", "torch/_functorch/")
_OTHER_ARRAYS = ("numpy", "cv2", "scipy", "pandas")
_LEAST_SHARE_IN_A_LIBRARY = 0.25
# With no source to read, it takes more to tell Python from operations on very small tensors, which let go of the GIL.
_ONLY_PYTHON = 0.9
_SCRIPT = "The script's own code"
_WAIT_LESS = "Wait less often, or on another thread."
_KEEP_THE_RESULT = "If its input is the same in each step, keep its result. Otherwise, give it less to do."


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
        python = state_share(steady, "python") > _ONLY_PYTHON and evidence.share(same) >= LEAST_SHARE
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
    elif not called and _is_in_small_operations(steady):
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


def _is_in_small_operations(pieces: Sequence[Slice]) -> bool:
    """Line by line, since one long call beside a loop of Python has the same share of Python in all."""
    lines = grouped(pieces, lambda piece: piece.site).values()
    in_such_lines = sum(seconds(line) for line in lines if state_share(line, "python") > SMALL_OPERATIONS)
    return in_such_lines > seconds(pieces) / 2


def _described(pieces: Sequence[Slice], called: str) -> str:
    if waits := state_share(pieces, "blocked") > 0.5:
        doing = f"waiting in {called}" if called else "waiting, as for a file, a lock or a sleep"
    elif called:
        doing = f"in {called}"
    elif _is_in_small_operations(pieces):
        doing = "running Python" if state_share(pieces, "python") > 0.5 else "on many small operations"
    else:
        doing = "computing"
    phase = _phase(pieces)
    # Where the model runs, Python and small operations may be a part of it.
    apart = not called and (phase in _BOOKKEEPING_PHASES or state_share(pieces, "python") > _ONLY_PYTHON or waits)
    but = " but is not the model's arithmetic" if apart else ""
    return f"It runs in the {phase} phase{but}, and spends most of its time {doing}."


_TABLES = {TableTurn.HOOK: check_hooks, TableTurn.ROW: check_rows}
RULE = Rule(
    "hot-code", Turn.FALLBACK, check, least_share=LEAST_SHARE, tables=_TABLES, describes=True, needs_timers=False
)
