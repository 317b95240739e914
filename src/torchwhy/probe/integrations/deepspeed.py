"""DeepSpeed."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from threading import get_ident
from typing import Any

from ..describe import MODEL_BEHIND
from ..hooks.patching import span_opener
from ..passive import attribute
from ..schema import Phase, Scope, Section, SpanKind, SpanName, Work
from ..timeline import Span
from .library import Calls, Library, Tools

_ENGINE = "deepspeed.runtime.engine"
_STEP = "DeepSpeedEngine" + SpanName.OPTIMIZER_STEP_SUFFIX


def _hook_engine(tools: Tools, module: Any) -> None:
    recorder, loop = tools.recorder, tools.recorder.loop
    open_step = span_opener(loop, _STEP, Phase.OPTIMIZER)

    def begin_step(args: tuple[Any, ...]) -> Span | None:
        """One update, though ZeRO steps its optimizer once for each group of parameters."""
        optimizer, model = attribute(args[0], "basic_optimizer"), attribute(args[0], "module")
        if model is not None and MODEL_BEHIND.get(optimizer) is None:
            MODEL_BEHIND.set(optimizer, weakref.ref(model))
        if loop.thread != get_ident() or not loop.timeline.current.in_script:
            return open_step()
        # Accelerate and Fabric drive the engine themselves, and have their own ways to set things.
        if recorder.fact(Section.WORK, Work.FRAMEWORK) is None:
            recorder.note(Section.WORK, {Work.FRAMEWORK: "deepspeed"})
        span = loop.timeline.root(_STEP, Phase.OPTIMIZER, Scope.STEP)
        loop.plain.begin_training_call(span, partial(id, args[0]), after_forward=False)
        return span

    def end_step(span: Span, _result: object, _error: object) -> None:
        if span.parent is not None:
            span.__exit__()
            return
        loop.plain.back_to_script()
        if loop.plain.step_may_be_over():
            loop.stop_if_at_limit()

    tools.patcher.around(module.DeepSpeedEngine, "step", begin_step, end_step)


def _hook_collectives(tools: Tools, module: Any) -> None:
    """Above its backends, since those for shared memory and oneCCL do not go through torch.distributed."""
    if tools.collectives is not None:
        tools.collectives.time_those_of(module, "inference_all_reduce")


def _hook_zero(name: str, tools: Tools, module: Any) -> None:
    """With overlap_comm on a GPU, the last gradients are sent on a side stream, and the host then waits for that."""
    if tools.collectives is None:
        return
    waits, cuda = tools.collectives.waits, sys.modules["torch"].cuda

    def begin(args: tuple[Any, ...]) -> Span | None:
        on_a_stream = attribute(args[0], "overlap_comm") is True and cuda.is_initialized()
        return waits.begin(SpanKind.DEEPSPEED + "reduce_scatter") if on_a_stream else None

    def hook() -> None:
        with tools.patcher.feature("its timing of ZeRO's last reduction"):
            tools.patcher.around(getattr(module, name), "independent_gradient_partition_epilogue", begin, waits.end)

    waits.when_there_are_ranks(hook)


LIBRARY = Library(
    timed=(
        Calls(_ENGINE, "DeepSpeedEngine", "allreduce_gradients", "DeepSpeedEngine.allreduce_gradients", Phase.BACKWARD),
        Calls(_ENGINE, "DeepSpeedEngine", "save_checkpoint", SpanName.DEEPSPEED_SAVE, Phase.CHECKPOINT),
    ),
    hooks={
        _ENGINE: _hook_engine,
        "deepspeed.comm.comm": _hook_collectives,
        "deepspeed.runtime.zero.stage_1_and_2": partial(_hook_zero, "DeepSpeedZeroOptimizer"),
        "deepspeed.runtime.zero.stage3": partial(_hook_zero, "DeepSpeedZeroOptimizer_Stage3"),
    },
    packages=("deepspeed",),
    model_wrappers={"DeepSpeedEngine": "module"},
)
