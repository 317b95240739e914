"""Hooks on torch's DataLoader."""

from __future__ import annotations

import sys
import weakref
from contextlib import suppress
from threading import get_ident
from typing import TYPE_CHECKING, Any

from .. import describe
from ..plain_loop import Pass
from ..timeline import Span
from .patching import Patcher, span_opener
from .peek import Peek

if TYPE_CHECKING:
    from ..session import Session


class _Trip:
    """What is known of one iterator. Kept beside it, since anything set on it could end up pickled."""

    def __init__(self, facts: dict[str, dict[str, Any]], awaits_workers: bool) -> None:
        self.facts = facts
        self.awaits_workers = awaits_workers


class LoaderHooks:
    def __init__(self, session: Session, patcher: Patcher, torch: Any, peek: Peek) -> None:
        self._session = session
        self._torch = torch
        self._peek = peek
        self._origins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._trips: weakref.WeakKeyDictionary[Any, _Trip] = weakref.WeakKeyDictionary()
        self._open_fetch = span_opener(session, "DataLoader.__next__", "data")
        self._open_start = span_opener(session, "start loader", "data", "epoch")
        self._open_first = span_opener(session, "first batch from workers", "data", "epoch")
        # Guarded apart, so that an odd dataset or batch costs its description and not the timing.
        self._loader_facts = patcher.guard("its description of loaders", self._describe)
        self._tensors_in = patcher.guard("its description of batches", describe.tensors_in)
        module = sys.modules["torch.utils.data.dataloader"]
        patcher.around(module.DataLoader, "__init__", self._created)
        patcher.around(module.DataLoader, "__iter__", self._begin_iteration, self._end_iteration)
        patcher.around(module._BaseDataLoaderIter, "__next__", self._begin_fetch, self._end_fetch)
        workers = module._MultiProcessingDataLoaderIter
        patcher.time(session, workers, "_shutdown_workers", "stop workers", "data", "epoch")

    def _created(self, args: tuple[Any, ...]) -> None:
        if self._session.recorder.thread:
            with suppress(TypeError):  # A subclass may be unhashable.
                self._origins[args[0]] = self._session.recorder.code.caller()

    def _begin_iteration(self, args: tuple[Any, ...]) -> tuple[Any, bool, Span | None] | None:
        recorder = self._session.recorder
        if recorder.thread != get_ident():
            return None
        self._peek.disarm()
        self._session.torch.recover()
        plain = recorder.timeline.current.in_script
        if plain:
            recorder.stop_if_at_limit()
            recorder.plain.begin_iteration()
        return args[0], plain, self._open_start()

    def _end_iteration(self, token: tuple[Any, bool, Span | None], iterator: Any, _error: object) -> None:
        loader, plain, span = token
        if span is not None:
            span.__exit__()
        if iterator is not None:
            self._trips[iterator] = _Trip(self._loader_facts(loader) or {}, bool(loader.num_workers))
        if plain:
            self._session.recorder.plain.end_iteration(iterator)

    def _begin_fetch(self, args: tuple[Any, ...]) -> tuple[_Trip | None, Pass | None, Span | None] | None:
        recorder = self._session.recorder
        if recorder.thread != get_ident():
            return None
        if self._peek.armed:
            self._peek.disarm()
        if recorder.timeline.current.phase == "optimizer":
            self._session.torch.recover()
        trip = self._trips.get(args[0])
        one = span = None
        if recorder.timeline.current.in_script:
            if recorder.step_limit:
                recorder.stop_if_at_limit()
            one = recorder.plain.begin_fetch(args[0], self._torch.is_grad_enabled())
        if trip is not None and trip.awaits_workers:
            trip.awaits_workers = False
            span = self._open_first()
        elif one is None:
            span = self._open_fetch()
        return trip, one, span

    def _end_fetch(self, token: tuple[_Trip | None, Pass | None, Span | None], batch: Any, error: object) -> None:
        trip, one, span = token
        recorder = self._session.recorder
        if span is not None:
            span.__exit__()
        if one is not None:
            recorder.plain.end_fetch(one, got_batch=error is None)
        if error is not None or (one is None and (span is None or span.phase != "data")):
            return
        if (recorder.batch_due or (trip and trip.facts)) and (one is None or one.unused_batches == 1):
            facts = {"batch": {"tensors": self._tensors_in(self._torch, batch) or []}}
            if trip is not None:
                facts, trip.facts = {**facts, **trip.facts}, {}
            if one is None:
                recorder.note_batch(facts)
            else:
                one.facts = facts  # Noted only if a backward pass shows that this is a training batch.
        if self._peek.attempts_left and recorder.windows.steps:
            self._peek.arm()

    def _describe(self, loader: Any) -> dict[str, dict[str, Any]]:
        facts = {
            "settings": describe.loader_settings(loader),
            "work": {"dataset_length": describe.dataset_length(self._torch, loader.dataset)},
        }
        with suppress(TypeError):
            facts["origins"] = {"loader": self._origins.get(loader)}
        return facts
