"""Time torch.compile, and keep it from compiling the probe."""

from __future__ import annotations

import sys
from functools import lru_cache
from types import CodeType
from typing import Any, Iterator

from ..inspection.inspection import in_backward
from ..masking import mask_text
from ..recorder import Recorder
from ..schema import Observation, Origin, Phase, Section
from ..timeline import Span
from . import patching
from .pytorch import TorchHooks

# Their functions are Python, which dynamo would try to compile too.
_CALLED_BY_THE_PROBE = ("dis", "inspect", "collections")
_SPAN = "torch.compile"


def install(recorder: Recorder, patcher: patching.Patcher, hooks: TorchHooks, is_late: bool, dynamo: Any) -> None:
    """If it `is_late`, dynamo was imported before the recording began, and may have compiled something already."""
    compiler = getattr(sys.modules["torch"], "compiler", None)

    @lru_cache(maxsize=None)
    def hide_the_probe() -> None:
        # After a graph break dynamo compiles whatever frame runs next. In ours it would add graphs and warnings.
        # Marking them takes 2 MB, so it is left until there is a need.
        for code in _probe_code():
            dynamo.eval_frame.skip_code(code)

    def expect_compiling(_args: object = None) -> None:
        hide_the_probe()
        # Compiled code may check that a function is still the same one, so no hook can come and go.
        recorder.untimed.is_ruled_out = True
        hooks.cuda.waits.remove()
        hooks.untraceable.remove()

    def expect_tracing(_args: object = None) -> None:
        patching.being_traced = getattr(compiler, "is_dynamo_compiling", None) or dynamo.is_compiling
        expect_compiling()

    # Every optimizer imports dynamo, so only the start of a compilation shows that the real question has to be asked.
    if hasattr(dynamo.convert_frame, "transform_code_object"):
        patcher.around(dynamo.convert_frame, "transform_code_object", expect_tracing)
    else:
        expect_tracing()
    # Sooner than that, dynamo lists the methods of tensors, once and for all.
    context = getattr(dynamo.eval_frame, "OptimizeContext", None)
    patcher.around(context, "__init__", expect_compiling)
    if is_late or context is None:
        hide_the_probe()

    open_span = patching.span_opener(recorder.loop, _SPAN, Phase.COMPILE)
    compiling: list[Span] = []

    note_recompilation = patcher.guard("its reading of why torch.compile recompiled", _note_recompilation)

    def begin(_args: object) -> None:
        hooks.stop_watching()
        note_recompilation(recorder, dynamo)
        span = open_span() or _open_in_backward(recorder)
        if span is not None:
            compiling.append(span)

    def end(_args: object) -> None:
        if compiling and recorder.loop.timeline.current is compiling[-1]:
            compiling.pop().__exit__()
            hooks.step_watcher.resume()

    # Not registered as callbacks, which `torch._dynamo.reset()` would remove.
    handler = getattr(getattr(dynamo, "callback", None), "CompilationCallbackHandler", None)
    if handler is not None:
        patcher.around(handler, "run_start_callbacks", begin)
        patcher.around(handler, "run_end_callbacks", end)
    else:
        patcher.time(recorder.loop, dynamo.convert_frame, "_compile", _SPAN, Phase.COMPILE)


def _open_in_backward(recorder: Recorder) -> Span | None:
    """On a GPU the backward pass is compiled on autograd's thread, while the training thread waits for it."""
    current = recorder.loop.timeline.current
    if not recorder.loop.thread or current.phase != Phase.BACKWARD or not in_backward():
        return None
    span = current.child(_SPAN, Phase.COMPILE)
    span.__enter__()
    return span


def _note_recompilation(recorder: Recorder, dynamo: Any) -> None:
    failures = {code: reasons for code, reasons in dynamo.utils.guard_failures.items() if reasons}
    if failures:
        code = max(failures, key=lambda code: len(failures[code]))
        last = failures[code][-1]
        # The newest failure may list one for each earlier compilation, but they differ only in their values.
        reason = str(getattr(last, "reason", last)).strip().splitlines()[0][:300]
        at = recorder.code.users_line(code, code.co_firstlineno) or recorder.code.caller()
        recorder.note(Section.OBSERVATIONS, {Observation.RECOMPILE_REASON: mask_text(reason)})
        recorder.note(Section.ORIGINS, {Origin.RECOMPILED: at})


def _probe_code() -> Iterator[CodeType]:
    package = __name__.rpartition(".hooks.")[0] + "."
    for name, module in list(sys.modules.items()):
        if name.startswith(package) or name in _CALLED_BY_THE_PROBE:
            for value in list(vars(module).values()):
                if getattr(value, "__module__", None) == name:
                    for member in vars(value).values() if isinstance(value, type) else [value]:
                        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
                        yield from _nested(getattr(function, "__code__", None))


def _nested(code: object) -> Iterator[CodeType]:
    if isinstance(code, CodeType):
        yield code
        for constant in code.co_consts:
            yield from _nested(constant)
