"""No other rule fits, yet code that is not the model's arithmetic takes a large share.

Outside the model's phases, that is any line of yours that does not run a module. Inside them, it is a line that keeps
the interpreter busy, waits, calls a library other than torch, or loops over a tensor's elements.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from ...analysis.code import Loop, iterated
from ...analysis.ledger import Slice, grouped, hottest_line, state_share
from ...model import Frame
from ..rule import Claim, Evidence, Rule, Turn

_BOOKKEEPING_PHASES = {"other", "callbacks", "logging"}
_ARITHMETIC = re.compile(r"torch/(?!utils/(tensorboard|data)/|serialization|_tensor_str)|einops/|opt_einsum/|triton/")
_GRADIENTS = ("torch/autograd/", "torch/_functorch/")
_FRAMEWORKS = re.compile(r"(pytorch_)?lightning|accelerate/|transformers/|contextlib")
_OTHER_ARRAYS = re.compile(r"\b(np|numpy|cv2|scipy|pd)\.")
_OPERATES = re.compile(r"\b(torch|F)\.(?!(as_)?tensor\(|from_numpy\(|\w*Tensor\()| @ ")
_READS_ELEMENTS = re.compile(r"\.item\(\)|\.tolist\(\)|\b(float|int|bool)\(\w+\[")
# Small tensor operations hold the GIL for about 40% of their time, and pure Python for nearly all of it.
_INTERPRETER_BOUND = 0.7
_SMALL_OPERATIONS = 0.15


def _calls_other_library(piece: Slice) -> bool:
    called = piece.called_frames
    return bool(called) and not any(_ARITHMETIC.match(f.module) or _FRAMEWORKS.match(f.module) for f in called)


def _is_over_elements(loop: Loop, in_module: bool) -> bool:
    """A loop over time steps or layers is the model. One that takes single elements out of tensors is not."""
    text = ast.unparse(loop)
    if ".backward(" in text or "manual_backward(" in text:
        return False
    tests = (node.test for node in ast.walk(loop) if isinstance(node, ast.If | ast.IfExp))
    if _READS_ELEMENTS.search(text) or any(isinstance(n, ast.Subscript) for test in tests for n in ast.walk(test)):
        return True
    over_batch = any(re.search(r"len\(|size\(0\)|shape\[0\]|zip\(", ast.unparse(over)) for over in iterated(loop))
    return over_batch and not in_module


def _avoidable(evidence: Evidence, frame: Frame, pieces: Sequence[Slice]) -> list[Slice]:
    """The part of one line's time that is not the model's arithmetic."""
    pieces = [piece for piece in pieces if not piece.runs_module and piece.span.phase not in ("backward", "compile")]
    direct = [piece for piece in pieces if not piece.called_frames]
    in_module = any(outer.module == "torch/nn/modules/module.py" for piece in pieces for outer in piece.stack)
    python = state_share(direct, "python") + state_share(direct, "unknown") / 2
    loops = evidence.code.loops_around(frame)
    if python >= _SMALL_OPERATIONS and any(_is_over_elements(loop, in_module) for loop in loops):
        return [piece for piece in pieces if not piece.span.name.endswith(".step")]
    text = evidence.code.text(frame.file, frame.line)
    # Operations on very small tensors hold the GIL as pure Python does, and in a module they are still the model.
    on_host = (python >= _INTERPRETER_BOUND and not (in_module and _OPERATES.search(text))) or _OTHER_ARRAYS.search(
        text
    )
    if evidence.run.on_accelerator:  # Any other time may be a wait for the device.
        return [piece for piece in pieces if _calls_other_library(piece) or (on_host and not piece.called_frames)]
    whole_line = on_host or state_share(direct, "blocked") >= _INTERPRETER_BOUND
    by_hand = "optimizers" not in evidence.run.work
    return [
        piece
        for piece in pieces
        if _calls_other_library(piece)
        or (whole_line and not piece.called_frames)
        or (piece.span.phase in _BOOKKEEPING_PHASES and not by_hand and not piece.passes_through(*_GRADIENTS))
    ]


def check(evidence: Evidence) -> Iterator[Claim]:
    candidates = evidence.where(lambda piece: piece.span.phase not in ("data", "checkpoint"))
    lines = grouped(candidates, lambda piece: piece.own_frame)
    avoidable = [piece for frame, pieces in lines.items() for piece in _avoidable(evidence, frame, pieces)]

    def function_of(piece: Slice) -> tuple[str, str] | None:
        frame = piece.own_frame
        return frame and (frame.file, evidence.code.function_at(frame))

    for (_, function), pieces in grouped(avoidable, function_of).items():
        name = "The script's own code" if function.startswith("<") else f"Code in {function}()"
        phase = next(iter(grouped(pieces, lambda piece: piece.span.phase)))
        library = next(iter(grouped(pieces, _library)))
        if state_share(pieces, "blocked") > 0.5:
            doing, fix = "waiting, as for a file, a lock or a sleep", "Wait less often, or on another thread."
        elif library:
            doing, fix = f"in {library}", "Call it less often, on less data, or keep its result."
        elif state_share(pieces, "python") > _SMALL_OPERATIONS:
            doing = "running Python" if state_share(pieces, "python") > 0.5 else "on many small operations"
            fix = "Work on whole tensors at once, or do it less often."
        else:
            doing, fix = "computing", "Do it less often, or on less data."
        yield Claim(
            f"{name} takes {evidence.percent(pieces)} of the time",
            f"It runs in the {phase} phase but is not the model's arithmetic, and spends most of its time {doing}.",
            fix,
            evidence.code.locate(hottest_line(pieces)),
            pieces,
            key=function,
        )


def _library(piece: Slice) -> str:
    return piece.called_frames[0].module.partition("/")[0].removesuffix(".py") if _calls_other_library(piece) else ""


RULE = Rule("hot-code", Turn.FALLBACK, check, least_share=0.15)
