"""A logger, `self.log` or printing is slow, or too frequent.

The rule uses the timed `logging` phase, less the progress bar, and samples in `print` and the `logging` module. A line
that also computes what it prints does not count. A few values passed to `self.log` are ordinary use of Lightning, and
count as `framework-overhead`. Where a library makes the calls, the finding says so, and points at that library's line.
"""

import ast
from collections.abc import Sequence

from ... import frameworks
from ...analysis.doing import named
from ...analysis.ledger import Slice, grouped, longest_group, seconds, state_share, steady_part
from ...model import Frame
from ...model.fix import Advice, EditSource, Fix, SetOption
from ...model.units import duration
from ...probe.schema import Phase, Scope, Setting, SpanKind, SpanName
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_PRINTS = {
    "print",
    "pprint.pprint",
    *(f"sys.{to}.{call}" for to in ("stdout", "stderr") for call in ("write", "flush")),
}
_MAKES_TEXT = {"format", "join", "str", "repr", "round", "len", "int", "float", "item", "time"}
_FORMATS_TENSORS = "torch/_tensor_str.py"
_PRINTERS = (_FORMATS_TENSORS, "logging/__init__.py", "loguru/", "pprint.py")
_ORDINARY_VALUES = 4
_SELF_LOG, _PRINTING = SpanName.SELF_LOG, "printing"
_USUAL_INTERVAL = 50


def _kind(evidence: Evidence, piece: Slice) -> str | None:
    if piece.span.phase == Phase.LOGGING and not piece.span.name.startswith((SpanKind.CALLBACK, SpanName.TQDM)):
        names = [span.name for span in piece.span.path() if span.phase == Phase.LOGGING]
        logger = next((name for name in reversed(names) if name.startswith(SpanKind.LOGGER)), names[-1])
        if logger == _SELF_LOG or logger.startswith(SpanKind.TRAINER):
            return _SELF_LOG
        return logger.removeprefix(SpanKind.LOGGER).partition(".")[0]
    if piece.passes_through(*_PRINTERS):
        return _PRINTING if piece.own_frame or _librarys_call(piece) else None
    if piece.own_frame is None or piece.called_frames:
        return None
    return _PRINTING if _only_prints(evidence, piece.own_frame, piece.state) else None


def _only_prints(evidence: Evidence, frame: Frame, state: str) -> bool:
    """`print` has no frame, so its time cannot be told from that of any work in its arguments."""
    names = [name for _, name in evidence.syntax.calls(frame)]
    others = [name[-1] for name in names if ".".join(name) not in _PRINTS]
    operates = any(isinstance(node, ast.BinOp | ast.Compare) for node in evidence.syntax.expressions(frame))
    return len(others) < len(names) and _MAKES_TEXT.issuperset(others) and not (operates and state == "native")


def _librarys_call(piece: Slice) -> Frame | None:
    """The line that logs, if it is in a library that runs the loop or is run by the Trainer, and not the user's."""
    if piece.own_frame:
        return None
    frames = piece.called_frames
    ends = [at for at, frame in enumerate(frames) if frame.module.startswith(_PRINTERS) or _is_a_logger(frame, piece)]
    callers = [frame for frame in frames[: ends[0] if ends else 0] if frame.in_library]
    return next((frame for frame in reversed(callers) if not frame.module.startswith(frameworks.MODULES)), None)


def _is_a_logger(frame: Frame, piece: Slice) -> bool:
    """Whether this is the call that the span times."""
    name = frame.function.rpartition(".")[2]
    return name in ("log", "log_dict") or name.startswith("add_") or piece.span.name.endswith(f".{name}")


def _write_less(evidence: Evidence, pieces: Sequence[Slice]) -> Fix:
    flushes = [piece for piece in pieces if any(frame.function.endswith("flush") for frame in piece.stack)]
    also = ", and do not flush each time" if seconds(flushes) > seconds(pieces) / 4 else ""
    now = evidence.run.settings.get(Setting.TRAINER_LOG_EVERY_N_STEPS)
    if isinstance(now, int) and now >= _USUAL_INTERVAL and not evidence.own_line(pieces):
        return SetOption.provable("log_every_n_steps", 5 * now, f"Write every $value steps{also}.")
    return SetOption.provable("log_every_n_steps", _USUAL_INTERVAL, f"Write every 50th step or once an epoch{also}.")


def check(evidence: Evidence) -> Claims:
    kinds = grouped(evidence.on_host(evidence.slices), lambda piece: _kind(evidence, piece))
    calls = evidence.calls(lambda span: span.name == _SELF_LOG and span.scope == Scope.STEP)
    values = calls / evidence.steady.steps
    if values <= _ORDINARY_VALUES:
        kinds.pop(_SELF_LOG, None)
    if not kinds:
        return
    pieces = [piece for group in kinds.values() for piece in group]
    main = next(iter(kinds))
    steady = steady_part(kinds[main])
    costs = ", ".join(f"{kind} {duration(evidence.step_s(group))}" for kind, group in list(kinds.items())[:3])
    waits = ", mostly waiting" if state_share(steady_part(pieces), "blocked") > 0.5 else ""
    text, line = f"In each step: {costs}{waits}.", evidence.own_line(steady)
    fix: Fix
    by_library = [piece for piece in steady if _librarys_call(piece)]
    caller = longest_group(by_library, _librarys_call)
    if caller and seconds(by_library) > seconds(piece for piece in steady if piece.stack) / 2:
        given = f", which gives self.log {values:.0f} values a step" if main == _SELF_LOG else ""
        text += f" The calls are in a library: {named(caller)}{given}."
        fix, line = Advice(f"If {caller.package} has an option to log less, use it."), evidence.code.locate(caller)
    elif main == _PRINTING:
        tensors = any(piece.passes_through(_FORMATS_TENSORS) for piece in steady)
        fix = EditSource(f"Print every 100th step{', and plain numbers rather than whole tensors' if tensors else ''}.")
    elif main == _SELF_LOG:
        fix = EditSource(
            f"self.log is given {values:.0f} values a step. Log fewer, or call it only on the steps that are written."
        )
    else:
        fix = _write_less(evidence, steady)
    yield Claim("Logging takes much of the time", text, fix, line, pieces)


def check_functions(table: Table) -> Charges:
    if calls := table.calls_of(r"\blog_metrics\b", without_causes=("host-sync", "metrics")):
        text, fix = f"{calls} The loop waits while it writes.", "Raise log_every_n_steps, or log fewer values."
        yield Charge("A logger takes much of the time", text, fix, table.host_grade, calls.costs, least_share=0.1)


RULE = Rule("logging", Turn.PHASE, check, least_share=0.12, sampled=False, tables={TableTurn.CALLER: check_functions})
