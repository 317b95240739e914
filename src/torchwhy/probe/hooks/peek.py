"""Look once at the model as it is called: its inputs, and the autocast state, which is gone by the backward pass.

A module hook would take every module off torch's fast path, show in tracebacks and make torch.compile warn. A profile
function that removes itself at the first module call does none of that.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from .. import describe

if TYPE_CHECKING:
    from ..session import Session
    from .patching import Patcher

# Python runs slower under a profile function, so each attempt is cut short.
_MOST_EVENTS = 20_000
_MOST_ATTEMPTS = 6


class Peek:
    def __init__(self, session: Session, patcher: Patcher, torch: Any) -> None:
        self._session = session
        self._torch = torch
        self._module_call = torch.nn.Module._call_impl.__code__
        self._look = patcher.guard("its look at the model's inputs", self._describe)
        self._callback = self._on_event
        self._events_left = 0
        self.attempts_left = _MOST_ATTEMPTS
        self.armed = False
        patcher.on_undo(self.disarm)

    def reset(self) -> None:
        self.attempts_left = _MOST_ATTEMPTS

    def arm(self) -> None:
        if self.attempts_left and not self.armed and sys.getprofile() is None:
            self.attempts_left -= 1
            self._events_left = _MOST_EVENTS
            self.armed = True
            sys.setprofile(self._callback)

    def disarm(self) -> None:
        self.armed = False
        if sys.getprofile() is self._callback:
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, _argument: object) -> None:
        self._events_left -= 1
        if frame.f_code is self._module_call and event == "call" and self._torch.is_grad_enabled():
            self.disarm()
            self.attempts_left = 0
            self._look(frame.f_locals)
        elif self._events_left <= 0:
            self.disarm()

    def _describe(self, local: dict[str, Any]) -> None:
        inputs = describe.tensors_in(self._torch, [local.get("args", local.get("input")), local.get("kwargs")])
        work = {"autocast": describe.autocast_dtype(self._torch), "model_inputs": inputs}
        if not self._session.torch.optimizers:
            work.update(describe.parameters(local["self"].parameters()))
        self._session.recorder.note("work", work)
