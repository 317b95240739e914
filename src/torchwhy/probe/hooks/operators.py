"""Run torch.profiler over a few steady steps, for time by operator and by module."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .patching import Patcher

if TYPE_CHECKING:
    from ..session import Session


class OperatorHooks:
    def __init__(self, session: Session, patcher: Patcher, torch: Any) -> None:
        self._session = session
        self._patcher = patcher
        self._torch = torch
