"""The spans in which a rank waits for others: whose they are, which threads may open them, and what they come to."""

from __future__ import annotations

from threading import get_ident
from types import FrameType
from typing import Any, Callable

from ..code import PROBE_FOLDER
from ..recorder import Recorder
from ..schema import Family, Section, SpanKind
from ..timeline import Span
from ..windows import Windows, keeps_wait_of
from .patching import Hooks, Patcher
from .pytorch import TorchHooks
from .sites import open_wait

# These only pass a collective on. It is the business of whoever called them.
_GO_BETWEENS = (
    "torch.distributed.c10d_logger",
    "torch.distributed.distributed_c10d",
    "torch.distributed._functional_collectives",
    "torch._ops",
    "torch._dynamo.eval_frame",
    "typing_extensions",
    "warnings",
    "contextlib",
    "deepspeed.comm.comm",
    "deepspeed.comm.torch",
    "deepspeed.comm.ccl",
)
# By how a module's name begins. The collectives of any other are the script's own.
_OWNERS = {
    SpanKind.FSDP: ("torch.distributed.fsdp.", "torch.distributed._composable.fsdp."),
    SpanKind.DDP: ("torch.nn.parallel.", "torch.distributed.algorithms.", "torch.distributed.optim."),
    SpanKind.DTENSOR: ("torch.distributed.tensor.", "torch.distributed._tensor."),
    SpanKind.DEEPSPEED: ("deepspeed.",),
    SpanKind.COMPILED: ("torch._inductor.", "torch._functorch.", "torch.fx."),
}
# The script's own lines decide on these, so each line has its own span.
_BY_LINE = (SpanKind.COLLECTIVE, SpanKind.DTENSOR)


def asker(frame: FrameType) -> FrameType:
    """The frame that asked for a collective, from one that makes the call."""
    while frame.f_back and (module_of(frame) in _GO_BETWEENS or frame.f_code.co_filename.startswith(PROBE_FOLDER)):
        frame = frame.f_back
    return frame


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "torch.fx.graph"))  # The code that fx makes of a graph has no module.


def owner_of(frame: FrameType) -> str:
    """The kind of span for a collective that this frame asks for."""
    module = module_of(frame)
    for kind, packages in _OWNERS.items():
        if module.startswith(packages):
            return kind
    return SpanKind.COLLECTIVE


class RankWaits(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher, hooks: TorchHooks) -> None:
        super().__init__(recorder, patcher)
        self._hooks = hooks
        self._on_first_group: list[Callable[[], None]] = []
        self.on_group: list[Callable[[], None]] = []
        # A forked child has windows of its own, and is watched only once it has joined a group itself.
        self._watched: Windows | None = None
        self._backward: Span | None = None
        # Before torch 1.13 nothing tells autograd's threads from others, and their waits are not timed.
        self._graph_task: Callable[[], int] = getattr(self._torch._C, "_current_graph_task_id", lambda: -1)
        self._largest: dict[str, int] = {}
        self._waits: list[tuple[int, float]] = []
        self._wait_spans: list[int] = []
        self._spans_seen, self._waited_s, self._last_step = 0, 0.0, 0

    def when_there_are_ranks(self, install: Callable[[], None]) -> None:
        if self._watched is None:
            self._on_first_group.append(install)
        else:
            install()

    def watch(self) -> None:
        """Join the steps' hooks only once there are other ranks, so that a run of one process pays nothing."""
        distributed, recorder = self._torch.distributed, self._recorder
        if not distributed.is_initialized() or not self._loop.thread:
            return
        recorder.note_rank(distributed.get_rank(), distributed.get_world_size())
        if recorder.world_size < 2 or self._watched is recorder.windows:
            return
        guard, first = self._patcher.guard, self._watched is None
        if first:
            self._hooks.on_backward.append(self._note_backward)
            self._loop.on_step.append(guard("its timing of waits", self._step))
        self._watched = recorder.windows
        self._wait_spans, self._spans_seen, self._waited_s = [], 0, 0.0
        recorder.windows.on_cut.append(guard("its description of collectives", self._describe))
        for callback in self._on_first_group * first + self.on_group:
            callback()

    def _note_backward(self, span: Span, _args: object) -> None:
        self._backward = span

    def may_time(self) -> bool:
        """On a GPU the backward pass runs on a thread of autograd's, which stands in for the blocked training thread.

        The threads that run a collective's callbacks have no graph, and run beside the training thread.
        """
        loop = self._loop
        if self._watched is not self._recorder.windows or not loop.thread:
            return False
        return loop.thread == get_ident() or (loop.timeline.current is self._backward and self._graph_task() != -1)

    def begin(self, label: str, caller: FrameType | None = None, size: int | None = None) -> Span | None:
        """`size` is in bytes. A wait inside another is a part of that one."""
        if not self.may_time():
            return None
        span = open_wait(self._recorder, label, caller if label.startswith(_BY_LINE) else None)
        if size is not None:
            # A collective of objects is as large as the tensors that it sends them in.
            site = self._loop.timeline.current.name
            if site.startswith(_BY_LINE):
                self._largest[site] = max(self._largest.get(site, 0), size)
        return span

    def end(self, span: Span, _result: object = None, _error: object = None) -> None:
        # Had the training thread moved on, another thread's exit would put it back in the backward pass.
        if self._loop.thread == get_ident() or self._loop.timeline.current is span:
            span.__exit__()

    @staticmethod
    def wants_size(label: str) -> bool:
        return label.startswith(_BY_LINE)

    def largest_size(self) -> int:
        return max(self._largest.values(), default=0)

    def _step(self) -> None:
        """Keep the wait in single steps, to see who is late in each."""
        timeline, step = self._loop.timeline, self._loop.steps
        new_spans = timeline.spans[self._spans_seen :]
        self._wait_spans += [span.id for span in new_spans if span.name.startswith(SpanKind.WAITS)]
        self._spans_seen = len(timeline.spans)
        before, self._waited_s = self._waited_s, sum(timeline.seconds[span] for span in self._wait_spans)
        follows, self._last_step = step - self._last_step <= 1, step  # Or untimed steps lie between.
        if follows and (keeps_wait_of(step) or self._recorder.untimed.is_picking):
            self._waits.append((step, round(self._waited_s - before, 6)))

    def _describe(self) -> dict[str, Any]:
        self._recorder.note(Section.OBSERVATIONS, {Family.BYTES + name: size for name, size in self._largest.items()})
        waits, self._waits = self._waits, []
        return {"waits": waits} if waits else {}
