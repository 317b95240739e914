"""Hooks on torch's DataLoader."""

from __future__ import annotations

import os
import sys
import weakref
from threading import get_ident
from typing import Any, Callable, Optional, Tuple

from .. import describe, subnormals
from ..answers import answer_in_worker
from ..passive import ByIdentity, attribute, plain
from ..plain_loop import Facts, Pass
from ..recorder import Recorder
from ..schema import Observation, Origin, Phase, Scope, Section, SpanName, Work
from ..timeline import Span
from ..worker import MOST_SAMPLED, WorkerRecorder
from .lengths import DatasetLengths
from .patching import Hooks, Patcher, span_opener
from .step_watcher import StepWatcher

# A pass may be a single step. Describing each one's first batch would then cost a fifth of a millisecond, and a record.
_MOST_FIRST_BATCHES_IN_A_WINDOW = 4


class _IteratorState:
    """What is known of one iterator. Kept beside it, since anything set on it could end up pickled."""

    def __init__(self, iterator: object, facts: Facts, open_first: Callable[[], Span | None] | None) -> None:
        self.iterator = weakref.ref(iterator)
        self.facts = facts
        # With workers, the wait for the first batch recurs with each pass and not with each step.
        self.open_first = open_first


# A fetch under way: its iterator, its pass if the loop is a plain one, and its span if it has one of its own.
_Fetch = Tuple[_IteratorState, Optional[Pass], Optional[Span]]


class LoaderHooks(Hooks):
    def __init__(
        self, recorder: Recorder, patcher: Patcher, step_watcher: StepWatcher, end_failed_update: Callable[[], None]
    ) -> None:
        super().__init__(recorder, patcher)
        loop, torch = self._loop, self._torch
        self._step_watcher = step_watcher
        self._end_failed_update = end_failed_update
        self._sampled_worker = 0
        self.on_first_worker: Callable[[WorkerRecorder], object] = id
        self._first_origin: Any = None
        self._handed_on = ByIdentity()
        # The pass through a loader that wraps torch's, while it fetches.
        self._outer: Pass | None = None
        self._settings, self._iterators = ByIdentity(), ByIdentity()
        self._workers: set[int] = set()
        self._window = self._first_batches = 0
        self._lengths = DatasetLengths(patcher, torch)
        # One call less than a look in `_iterators`, at every step.
        self._latest: _IteratorState | None = None
        self._open_fetch = span_opener(loop, SpanName.NEXT_BATCH, Phase.DATA)
        self._open_start = span_opener(loop, SpanName.START_LOADER, Phase.DATA, Scope.EPOCH)
        self._open_workers = span_opener(loop, SpanName.START_WORKERS, Phase.DATA, Scope.EPOCH)
        self._open_first_from_new = span_opener(loop, SpanName.FIRST_BATCH_FROM_NEW_WORKERS, Phase.DATA, Scope.EPOCH)
        self._open_first = span_opener(loop, SpanName.FIRST_BATCH_FROM_WORKERS, Phase.DATA, Scope.EPOCH)
        # Guarded apart, so that an odd dataset or batch costs its description and not the timing.
        self._loader_facts = patcher.guard("its description of loaders", self._describe)
        self._first_batch_facts = patcher.guard("its description of datasets", self._describe_dataset)
        self._tensors_in = patcher.guard("its description of batches", describe.tensors_in)
        self._look_for_subnormals = patcher.guard("its search for subnormal floats", self._find_subnormals)
        with patcher.feature("its sampling of loader workers"):
            fetcher = sys.modules["torch.utils.data._utils.fetch"]._BaseDatasetFetcher
            patcher.around(fetcher, "__init__", self._worker_ready)
        with patcher.feature("its stacks of stalled workers"):
            # The first call that a worker makes, so that a hang in `worker_init_fn` shows too.
            signals = sys.modules["torch.utils.data._utils.signal_handling"]
            patcher.around(signals, "_set_worker_signal_handlers", lambda _args: answer_in_worker(recorder.folder))
        module = sys.modules[torch.utils.data.DataLoader.__module__]
        with patcher.feature("its timing of loaders"):
            patcher.around(module.DataLoader, "__init__", self._created)
            patcher.around(module.DataLoader, "__iter__", self._begin_iteration, self._end_iteration)
            patcher.around(module._BaseDataLoaderIter, "__next__", self._begin_fetch, self._end_fetch)
            patcher.lift_when_untimed(module._BaseDataLoaderIter, "__next__")
            recorder.untimed.unseen.add(SpanName.NEXT_BATCH)
        with patcher.feature("its timing of the end of loader workers"):
            workers = module._MultiProcessingDataLoaderIter
            patcher.time(loop, workers, "_shutdown_workers", SpanName.STOP_WORKERS, Phase.DATA, Scope.EPOCH)

    def _worker_ready(self, _args: object) -> None:
        worker = self._torch.utils.data.get_worker_info()
        if worker is not None and worker.id == 0 and self._sampled_worker != os.getpid():
            self._sampled_worker = os.getpid()
            recorder = WorkerRecorder.start(self._recorder.folder, worker.dataset)
            # A rank's first two, since one may be for a check of the validation. Later ones would slow timed steps.
            if recorder and not self._loop.steps and recorder.number < 2 * int(os.environ.get("LOCAL_WORLD_SIZE", "1")):
                self.on_first_worker(recorder)

    def _find_subnormals(self, batch: object) -> None:
        subnormals.note(self._recorder, self._torch, "inputs", describe.arrays_in(self._torch, batch))

    def _created(self, args: tuple[Any, ...]) -> None:
        if self._loop.thread:
            self._recorder.made_at.set(args[0], self._first_origin or self._recorder.code.caller())

    def begin_remake(self, args: tuple[Any, ...]) -> bool:
        """A method is given a loader. Until it returns, a new loader is a framework's copy of that one."""
        self._first_origin = self._recorder.made_at.get(args[1])
        return True

    def end_remake(self, *_: object) -> None:
        self._first_origin = None

    def begin_wrapped_fetch(self, args: tuple[Any, ...]) -> Pass | None:
        """A plain loop asks for a batch from an iterator that wraps torch's, and fetches at a pace of its own."""
        loop, batches = self._loop, args[0]
        if loop.thread != get_ident():
            return None
        self._end_failed_update()
        if not loop.timeline.current.in_script:
            return None
        loop.stop_if_at_limit()
        if not self._handed_on.get(batches):
            self._handed_on.set(batches, True)
            loop.plain.begin_iteration()
            loop.plain.end_iteration(batches)
        self._outer = loop.plain.begin_fetch(batches, self._torch.is_grad_enabled())
        return self._outer

    def end_wrapped_fetch(self, plain_pass: Pass, _batch: object, error: object) -> None:
        self._outer = None
        self._loop.plain.end_fetch(plain_pass, got_batch=error is None)

    def _begin_iteration(self, args: tuple[Any, ...]) -> tuple[Any, bool, Span | None] | None:
        loop = self._loop
        if loop.thread != get_ident():
            return None
        self._step_watcher.pause()
        self._end_failed_update()
        loop.early_batches.begin_pass()
        in_script = loop.timeline.current.in_script
        if in_script:
            loop.stop_if_at_limit()
            loop.plain.begin_iteration()
        loader = args[0]
        new_workers = bool(plain(attribute(loader, "num_workers"))) and attribute(loader, "_iterator") is None
        if new_workers and not plain(attribute(loader, "persistent_workers")):
            self._recorder.note(Section.ORIGINS, {Origin.RESTARTING_LOADER: self._recorder.made_at.get(loader)})
        elif new_workers and self._settings.get(loader) is not None:
            self._recorder.note(Section.OBSERVATIONS, {Observation.WORKERS_DISCARDED: True})
        span = self._open_workers() if new_workers else self._open_start()
        return loader, in_script, span

    def _end_iteration(self, token: tuple[Any, bool, Span | None], iterator: Any, _error: object) -> None:
        loader, in_script, span = token
        if span is not None:
            span.__exit__()
        if iterator is not None:
            self._latest = None
            open_first = self._open_first_from_new if span and span.name == SpanName.START_WORKERS else self._open_first
            has_workers = plain(attribute(loader, "num_workers"))
            facts = self._loader_facts(loader, iterator) or {}
            self._iterators.set(iterator, _IteratorState(iterator, facts, open_first if has_workers else None))
        if in_script:
            self._loop.plain.end_iteration(iterator)

    def _begin_fetch(self, args: tuple[Any, ...]) -> _Fetch | None:
        loop = self._loop
        if loop.thread != get_ident():
            return None
        if self._step_watcher.wanted:
            self._step_watcher.pause()
        if loop.timeline.current.phase == Phase.OPTIMIZER:
            self._end_failed_update()
        current = loop.timeline.current
        state = self._latest
        if state is None or state.iterator() is not args[0]:
            state = self._latest = self._iterators.get(args[0]) or _IteratorState(args[0], {}, None)
        plain_pass = span = None
        if current.in_script:
            if loop.step_limit:
                loop.stop_if_at_limit()
            plain_pass = loop.plain.begin_fetch(args[0], self._torch.is_grad_enabled())
        if state.open_first is not None:
            span, state.open_first = state.open_first(), None
        elif plain_pass is None and current.phase != Phase.DATA:
            span = self._open_fetch()
        elif plain_pass is None and not (self._recorder.batch_due or self._step_watcher.wanted or state.facts):
            return None  # The framework is timing this fetch, and there is nothing to learn from its batch.
        return state, plain_pass, span

    def _end_fetch(self, token: _Fetch, batch: Any, error: object) -> None:
        state, plain_pass, span = token
        if span is not None:
            span.__exit__()
        if plain_pass is not None:
            self._loop.plain.end_fetch(plain_pass, got_batch=error is None)
        if self._step_watcher.wanted:
            self._step_watcher.on_fetched()
        if plain_pass is None and error is None and not self._loop.steps:
            self._count_evaluated_batch(batch, state)
        if error is not None or (plain_pass is None and (span or self._loop.timeline.current).phase != Phase.DATA):
            return
        wanted = self._recorder.batch_due or state.facts
        if wanted and (plain_pass is None or plain_pass.unused_batches == 1):
            self._note_batch(batch, state, plain_pass or self._outer)

    def _count_evaluated_batch(self, batch: object, state: _IteratorState) -> None:
        loop = self._loop
        if loop.stage is not None and loop.timeline.current.scope == Scope.EVALUATION:
            loop.early_batches.saw(id(state))
            if state.facts:
                loop.early_batches.facts = self._batch_facts(batch, state)

    def _batch_facts(self, batch: object, state: _IteratorState) -> Facts:
        facts: Facts = {}
        is_described_first = bool(state.facts) and self._admits_first_batch()
        if is_described_first or self._recorder.batch_due:
            facts["batch"] = {"tensors": self._tensors_in(self._torch, batch) or []}
        if is_described_first:
            self._look_for_subnormals(batch)
        if state.facts:
            facts.update(state.facts)
            facts.update(self._first_batch_facts(state.iterator()) or {})
            state.facts = {}
        return facts

    def _admits_first_batch(self) -> bool:
        window = self._recorder.windows.written
        self._window, self._first_batches = window, self._first_batches + 1 if window == self._window else 1
        return self._first_batches <= _MOST_FIRST_BATCHES_IN_A_WINDOW or not self._loop.steps

    def _note_batch(self, batch: object, state: _IteratorState, plain_pass: Pass | None) -> None:
        facts = self._batch_facts(batch, state)
        if plain_pass is None:
            self._recorder.note_batch(facts)
        else:  # Noted only if a backward pass shows that this is a training batch.
            plain_pass.facts = {**(plain_pass.facts or {}), **facts}
            if not self._loop.steps:
                self._loop.early_batches.facts = dict(plain_pass.facts)

    def _describe(self, loader: object, iterator: object) -> Facts:
        if self._settings.get(loader) is None:
            self._settings.set(loader, describe.loader_settings(loader))
        origins = {Origin.LOADER: self._recorder.made_at.get(loader)}
        facts = {Section.SETTINGS: self._settings.get(loader), Section.ORIGINS: origins}
        # A worker cannot tell whether its loader is for training, so a training batch names the worker.
        for worker in attribute(iterator, "_workers", [])[:1]:
            if len(self._workers) < MOST_SAMPLED or worker.pid in self._workers:
                self._workers.add(worker.pid)
                facts[Section.OBSERVATIONS] = {Observation.TRAINING_WORKER: worker.pid}
        return facts

    def _describe_dataset(self, iterator: object) -> Facts:
        """Once a batch has come, since a sampler asks for the length only then."""
        return {Section.WORK: {Work.DATASET_LENGTH: self._lengths.of(attribute(iterator, "_dataset"))}}
