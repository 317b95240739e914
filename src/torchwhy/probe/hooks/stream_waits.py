"""Time the places where a GPU's training stream is made to wait for collectives on other streams.

The host passes them at once, but a wait's span has an event at each end, and nothing else is queued between the two.
"""

from __future__ import annotations

import sys

from ..recorder import Recorder
from ..schema import SpanKind
from ..timeline import Span
from .patching import Hooks, Patcher
from .rank_waits import RankWaits, owner_of

_REDUCTION = ""
# The functions that make it wait, and what for. In these libraries' others, a side stream waits for the training one.
_WAITS = {
    SpanKind.FSDP: {
        # FSDP2
        "foreach_all_gather_copy_out": "all_gather",
        "post_backward": _REDUCTION,
        "_wait_for_post_backward": _REDUCTION,
        "finalize_backward": _REDUCTION,
        "_root_post_backward_final_callback": _REDUCTION,
        # FSDP1
        "_pre_forward_unshard": "all_gather",
        "_pre_backward_hook": "all_gather",
        "wait": "all_gather",
        "_post_backward_final_callback": _REDUCTION,
    },
    SpanKind.DEEPSPEED: {"fetch_sub_module": "all_gather", "average_tensor": "reduce_scatter"},
}


class StreamHooks(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher, waits: RankWaits) -> None:
        super().__init__(recorder, patcher)
        self._waits = waits
        self.last_reduction = "reduce_scatter"
        """Of FSDP's gradients. It is an all_reduce where the shards have replicas."""
        waits.when_there_are_ranks(self._install)

    def _install(self) -> None:
        for name in ("wait_event", "wait_stream"):
            self._patcher.around(self._torch.cuda.Stream, name, self._begin, self._waits.end)

    def _begin(self, _args: object) -> Span | None:
        caller = sys._getframe(2)
        owner = owner_of(caller)
        kind = _WAITS.get(owner, {}).get(caller.f_code.co_name)
        return None if kind is None else self._waits.begin(owner + (kind or self.last_reduction))
