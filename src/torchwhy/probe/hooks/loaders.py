"""Hooks on torch's DataLoader."""

from __future__ import annotations

import sys
import weakref
from contextlib import suppress
from threading import get_ident
from typing import TYPE_CHECKING, Any, Callable

from .. import describe
from ..plain_loop import Pass
from ..recorder import Recorder
from ..timeline import Span
from .patching import Patcher, span_opener
from .peek import Peek

if TYPE_CHECKING:
    from ..session import Session


class _Trip:
    """What is known of one iterator. Kept beside it, since anything set on it could end up pickled."""

    def __init__(self, loader: Any) -> None:
        self.loader = weakref.ref(loader)
        self.awaits_workers = bool(loader.num_workers)
        self.described = False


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
        plain = recorder.plain.in_charge
        if plain:
            recorder.stop_if_at_limit()
            recorder.plain.begin_iteration()
        return args[0], plain, self._open_start()

    def _end_iteration(self, token: tuple[Any, bool, Span | None], iterator: Any, _error: object) -> None:
        loader, plain, span = token
        if span is not None:
            span.__exit__()
        if iterator is not None:
            self._trips[iterator] = _Trip(loader)
        if plain:
            self._session.recorder.plain.end_iteration(iterator)

    def _begin_fetch(self, args: tuple[Any, ...]) -> tuple[_Trip | None, Pass | None, Span | None] | None:
        recorder = self._session.recorder
        if recorder.thread != get_ident():
            return None
        if self._peek.armed:
            self._peek.disarm()
        self._session.torch.recover()
        trip = self._trips.get(args[0])
        one = span = None
        if recorder.plain.in_charge:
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
        if (recorder.batch_due or (trip and not trip.described)) and (one is None or one.unused_batches == 1):
            facts = self._facts(trip, describe.tensors_in(self._torch, batch))
            if one is None:
                facts(recorder)
            else:
                one.facts = facts  # Noted only if a backward pass shows that this is a training batch.
        if self._peek.attempts_left and recorder.windows.steps:
            self._peek.arm()

    def _facts(self, trip: _Trip | None, tensors: object) -> Callable[[Recorder], None]:
        loader = trip.loader() if trip and not trip.described else None
        settings, work, origins = {}, {}, {}
        if trip is not None:
            trip.described = True
        if loader is not None:
            settings = describe.loader_settings(loader)
            work = {"dataset_length": describe.dataset_length(self._torch, loader.dataset)}
            with suppress(TypeError):
                origins = {"loader": self._origins.get(loader)}

        def note(recorder: Recorder) -> None:
            recorder.writer.add("batch", step=recorder.windows.steps, tensors=tensors)
            for kind, values in (("settings", settings), ("work", work), ("origins", origins)):
                recorder.note(kind, values)

        return note
