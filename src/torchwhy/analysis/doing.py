"""Say in plain words what some slices of time were spent on, from their frames and the thread's state."""

from collections import defaultdict
from collections.abc import Sequence

from ..model import Frame, Run
from ..probe.records import WAITING_FOR_GIL
from .ledger import Slice, longest_group, seconds, state_share

# Small tensor operations hold the GIL for about 40% of their time, and pure Python for nearly all of it.
INTERPRETER_BOUND = 0.7
SMALL_OPERATIONS = 0.15
_PLUMBING = ("contextlib.py", "functools.py", "torch/utils/_contextlib.py", "torch/_jit_internal.py")


def short_name(function: str) -> str:
    """A closure goes by its own name, and a comprehension or lambda by the function around it."""
    return next((name for name in reversed(function.split(".<locals>.")) if not name.startswith("<")), "code")


def named(frame: Frame) -> str:
    """A library's function."""
    return f"{frame.package}'s {short_name(frame.function)}"


def _method(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def _is_public(frame: Frame) -> bool:
    return "<locals>" not in frame.function and (_method(frame)[:1] != "_" or _method(frame)[-2:] == "__")


def _is_telling(frame: Frame) -> bool:
    if frame.module.startswith(("<", *_PLUMBING)) or frame.calls_module or frame.function.startswith("<"):
        return False
    if frame.function == "Module.__call__" or len(short_name(frame.function)) == 1:
        return False
    # torch's private helpers and wrappers say less than the public function above them.
    return not frame.in_torch or _is_public(frame)


def _callees(pieces: Sequence[Slice], below_site: bool) -> list[Frame]:
    """In the package that was called, the functions that have most of the time, outermost first."""
    times: dict[str, float] = defaultdict(float)
    frames: dict[str, tuple[int, Frame]] = {}
    for piece in sorted(pieces, key=lambda piece: piece.seconds):
        chain = list(filter(_is_telling, piece.below_site if below_site else piece.called_frames))
        # torch may only be passing the call on to a library's module or dataset.
        package = next((frame.package for frame in (*filter(lambda one: one.in_library, chain), *chain)), None)
        functions = {named(one): (at, one) for at, one in reversed(list(enumerate(chain))) if one.package == package}
        frames |= functions
        for name in functions:
            times[name] += piece.seconds
    half_s = seconds(pieces) / 2
    return [frame for _, frame in sorted(frames[name] for name, time in times.items() if time > half_s)]


def callee(pieces: Sequence[Slice], below_site: bool = False) -> Frame | None:
    """The function that the line called, past wrappers of the same name. In torch, the deepest: the layer at work."""
    chain = _callees(pieces, below_site)
    chain = list(filter(_is_public, chain)) or chain
    return next((one for one in reversed(chain) if one.in_torch or _method(one) == _method(chain[0])), None)


def callee_named(pieces: Sequence[Slice], below_site: bool = False) -> str:
    """With the deepest function too, where the call is one that could do anything, as a model's or a dataset's is."""
    called = callee(pieces, below_site)
    if called is None:
        return ""
    deepest = _callees(pieces, below_site)[-1]
    adds = deepest != called and (called.tensors or _method(called).startswith("__"))
    return named(called) + (f", down in {short_name(deepest.function)}" if adds else "")


def activity(pieces: Sequence[Slice], run: Run) -> str:
    state = longest_group(pieces, lambda piece: piece.state)
    if longest_group(pieces, lambda piece: piece.span.waits_for or "") == "ranks":
        return "communicating, or waiting for other ranks"
    if state == "device":
        return "the GPU's work"
    if state == WAITING_FOR_GIL:
        return "another thread is holding the GIL"
    if state == "blocked":
        return "waiting"
    if state == "collecting":
        return "collecting garbage"
    if state == "unknown":
        return "running"
    python = state_share(pieces, "python")
    if python >= INTERPRETER_BOUND:
        return "running Python"
    if run.on_accelerator and not run.device_phases:
        return "computing, or waiting for the GPU"
    return "running Python and native code" if python > 2 * SMALL_OPERATIONS else "computing"
