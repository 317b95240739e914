"""Lightning's searches for a learning rate and a batch size. Each is a fit inside a fit, and a stage of the run."""

from __future__ import annotations

import sys
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any

from ...hooks.patching import Hooks
from ...schema import Phase, Scope, StageKind

if TYPE_CHECKING:
    from ...timeline import Span
    from ..library import Tools

# The callback and its method. Before 1.8 there is no callback, and the tuner calls a function of the same name.
_SEARCHES = {
    StageKind.LEARNING_RATE_SEARCH: ("LearningRateFinder", "lr_find"),
    StageKind.BATCH_SIZE_SEARCH: ("BatchSizeFinder", "scale_batch_size"),
}


class SearchHooks(Hooks):
    def __init__(self, tools: Tools, package: Any) -> None:
        super().__init__(tools.recorder, tools.patcher)
        self._stages = tools.stages
        tuner = sys.modules.get(f"{package.__name__}.tuner.tuning")
        for kind, (callback, method) in _SEARCHES.items():
            owner = getattr(package.callbacks, callback, tuner)
            self._patcher.around(owner, method, partial(self._begin, kind), self._end)

    def _begin(self, kind: str, _args: object) -> tuple[Span | None] | None:
        loop = self._loop
        if loop.thread != get_ident():
            return None
        self._stages.announce(kind)
        if loop.stage is None:
            return (None,)
        # Beside the callback's span and not inside it, where its forward and backward passes would be the callback's.
        outer = loop.timeline.current
        loop.stage.child(kind, Phase.STARTUP, Scope.STARTUP).__enter__()
        return (outer,)

    def _end(self, outer: tuple[Span | None], _result: object, _error: object) -> None:
        self._stages.announce()
        if outer[0] is not None:
            self._loop.timeline.switch(outer[0])
