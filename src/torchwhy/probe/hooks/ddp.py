"""Time DDP's waits and its search for unused parameters, and count the backward passes that reduce gradients."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from typing import Any, Callable

from ..passive import attribute, items_in, unseen
from ..recorder import Recorder
from ..schema import Observation, Origin, Section, Setting, SpanName
from ..timeline import Span
from .patching import Hooks, Patcher, close_span, span_opener
from .pytorch import TorchHooks
from .rank_waits import RankWaits

_SPANS = (SpanName.DDP_REDUCE_GRADIENTS, SpanName.DDP_BROADCAST_BUFFERS, SpanName.UNUSED_PARAMETER_SEARCH)


class DdpHooks(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher, hooks: TorchHooks, waits: RankWaits) -> None:
        super().__init__(recorder, patcher)
        self._hooks, self._waits = hooks, waits
        # Not a weak dictionary, whose Python torch.compile would try to compile.
        self._models: dict[int, Callable[[], Any]] = {}
        self._just_run: set[int] = set()
        self._after_backward = self._reduced = False
        self._reductions = self._reductions_at_update = self._updates = 0
        self._open_search = span_opener(self._loop, SpanName.UNUSED_PARAMETER_SEARCH, None)
        self._graph_started = patcher.guard("its timing of DDP", self._queue_end_of_graph)
        self._graph_done = patcher.guard("its timing of DDP", self._begin_reduction)
        # Helpers of the constructor and of `forward`, which stay as torch.compile knows them.
        ddp = self._torch.nn.parallel.DistributedDataParallel
        patcher.around(ddp, "_ddp_init_helper", self._created)
        patcher.around(ddp, "_check_sync_bufs_pre_fwd", self._forward)
        patcher.around(ddp, "_post_forward", self._begin_search, close_span)
        patcher.around(ddp, "_distributed_broadcast_coalesced", self._begin_broadcast, waits.end)
        for name in ("_check_sync_bufs_pre_fwd", "_post_forward", "_distributed_broadcast_coalesced"):
            patcher.lift_when_untimed(ddp, name)
        recorder.untimed.unseen.update(_SPANS)
        self._saw_every_update = True
        recorder.untimed.on_resume.append(partial(setattr, self, "_saw_every_update", False))
        waits.when_there_are_ranks(self._follow_steps)
        describe = patcher.guard("its description of DDP", self._describe)
        waits.on_group.append(lambda: recorder.windows.on_cut.append(describe))

    def _follow_steps(self) -> None:
        self._hooks.on_backward.append(self._patcher.guard("its timing of DDP", self._backward))
        self._hooks.on_update.append(self._patcher.guard("its count of reductions", self._update))

    def _begin_broadcast(self, _args: object) -> Span | None:
        return self._waits.begin(SpanName.DDP_BROADCAST_BUFFERS)

    def _created(self, _args: object) -> None:
        if self._waits.may_time():
            self._recorder.note(Section.ORIGINS, {Origin.DDP: self._recorder.code.caller()})

    def _forward(self, args: tuple[Any, ...]) -> None:
        if self._after_backward:
            self._after_backward = False
            self._just_run.clear()
        self._models[id(args[0])] = weakref.ref(args[0])
        self._just_run.add(id(args[0]))

    def _begin_search(self, args: tuple[Any, ...]) -> Span | None:
        return self._open_search() if _searches(args[0]) and self._torch.is_grad_enabled() else None

    def _backward(self, span: Span, args: tuple[Any, ...]) -> None:
        self._after_backward, self._reduced = True, False
        # DDP and Lightning both leave this flag set if they have armed the reducer for this pass.
        if not any(getattr(self._models[key](), "require_forward_param_sync", False) for key in self._just_run):
            return
        self.count_reduction()
        node = unseen(attribute, (items_in(args[0], 1) or args)[0], "grad_fn")
        compiled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
        if node is not None and not compiled:
            handles: list[Any] = []
            handles.append(node.register_hook(lambda *_: self._graph_started(span, handles)))

    def _queue_end_of_graph(self, span: Span, handles: list[Any]) -> None:
        """DDP waits for its reductions in a callback at the end of the graph. One queued now runs just before it."""
        if handles and self._loop.timeline.current is span:
            self._torch.autograd.Variable._execution_engine.queue_callback(
                partial(self._graph_done, span, handles.pop())
            )

    def _begin_reduction(self, span: Span, handle: Any) -> None:
        # This may be autograd's thread, but the training thread is then blocked. Leaving `span` ends this one too.
        handle.remove()
        if self._loop.timeline.current is span:
            span.child(SpanName.DDP_REDUCE_GRADIENTS).__enter__()

    def count_reduction(self) -> None:
        if not self._reduced:
            self._reductions += 1
        self._reduced = True

    def _update(self) -> None:
        if self._reductions > self._reductions_at_update and self._saw_every_update:
            self._updates += 1
            self._reductions_at_update = self._reductions

    def _describe(self) -> None:
        recorder = self._recorder
        observations: dict[str, Any] = {}
        if self._updates:
            observations[Observation.REDUCTIONS_PER_UPDATE] = round(self._reductions_at_update / self._updates, 1)
        models = [model for model in (held() for held in self._models.values()) if model is not None]
        if models:
            recorder.note(Section.SETTINGS, {Setting.DDP_FIND_UNUSED_PARAMETERS: any(map(_searches, models))})
        if searching := [model._get_ddp_logging_data() for model in models if _searches(model)]:
            sizes = [data.get("unused_parameter_size", 0) for data in searching]
            observations[Observation.UNUSED_PARAMETER_BYTES] = min(sizes)
        recorder.note(Section.OBSERVATIONS, observations)


def _searches(ddp: Any) -> bool:
    return bool(ddp.find_unused_parameters and not ddp.static_graph)
