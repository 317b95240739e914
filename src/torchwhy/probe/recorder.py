"""One process's recording: its facts, its windows, and the thread that samples and writes it."""

from __future__ import annotations

import _thread
import os
import platform
import sys
import threading
import time
from contextlib import suppress
from typing import Any, Callable

from . import installed, records
from .answers import Answerer, Children
from .code import CodeIndex
from .fact_log import FactLog
from .loop import Loop
from .machine import Load, memory_left
from .passive import ByIdentity, plain
from .plain_loop import Facts
from .progress import Progress
from .sampler import Sampler, can_sample
from .schema import Counter, Observation, Phase, Scope, Section, SpanName, Work
from .stacks import RawStack, StackTable, line_at, read_stack
from .timeline import Timeline
from .training_threads import TrainingThreads
from .untimed import UntimedSteps
from .windows import Windows
from .writer import Writer

_FLUSH_S = 1.0
_SETTINGS_EVERY_S = 5.0
_MEMORY_LEFT_EVERY_S = 10.0
_LOAD_EVERY_S = 5.0
_MOST_STOPWATCHES = 1000
_LAUNCHER_WAIT_S = 15.0
_OF_DDP = ("torch/autograd/", "torch/nn/parallel/")


class Recorder:
    def __init__(self, folder: str, started: float | None, step_limit: int) -> None:
        self.folder = folder
        self.loop = Loop(step_limit, self._stop_process, self.note_batch)
        self.loop.on_step.append(self._begin_step)
        self.untimed = UntimedSteps(self.loop, lambda: self.world_size > 1)
        self.untimed.needs_every_step.append(lambda: self.training_threads.counters())
        self.loop.on_early_batch.append(lambda: self.windows.cut_before_early_batch())
        self.loop.on_training_end.append(lambda: self.windows.end_training())
        self.loop.before_timing_changes.append(lambda: self.windows.cut())
        # In a spawned or forked child, nothing is recorded until it turns out to train.
        self.dormant = False
        self.on_wake: list[Callable[[], None]] = []
        self.before_report: list[Callable[[], None]] = []
        # These run as a step begins that opens a new window.
        self.on_window: list[Callable[[], None]] = []
        self.on_finish: list[Callable[[], None]] = []
        # These run on the background thread, and are given the training thread's stack.
        self.on_tick: list[Callable[[RawStack], None]] = []
        # The user's line that made each object. It may be pickled, so nothing can be kept on it.
        self.made_at = ByIdentity()
        self._reset(started)

    def _reset(self, started: float | None) -> None:
        """Begin a new file. Hooks may hold the recorder and its loop, but must ask each time for what is made here."""
        timeline = Timeline(started)
        self.loop.reset(timeline)
        self.writer = Writer(self.folder)
        wall_start = time.time() - (timeline.clock() - timeline.started)
        place = {"pid": os.getpid(), "parent": os.getppid(), "host": platform.node()}
        self.writer.add("header", format=records.FORMAT, started=wall_start, **place)
        self.code = CodeIndex(self.writer)
        self.windows = Windows(self.loop, self.writer)
        self.untimed.reset(self.windows)
        self.training_threads, self._load = TrainingThreads(self.loop, self.claim), Load()
        self._memory_left: dict[str, float] = {}
        self._memory_left_due = self._load_due = 0.0
        self.windows.more_counters += [
            self.training_threads.counters,
            lambda: self._load.latest,
            self._take_memory_left,
        ]
        self._progress, self._children = Progress(self.loop, self.code), Children()
        self._answerer = Answerer(self.folder)
        if started is not None:
            # Nothing was sampled until now, so that time must not be shared out over later samples.
            loose = timeline.current
            timeline.current = timeline.root("until torch was imported", Phase.STARTUP, Scope.STARTUP)
            timeline.switch(loose)
        self.batch_due = self.settings_due = True
        self.world_size = 1
        self._settings_read_at = timeline.started
        self._facts = FactLog(self.loop, self.writer)
        self.windows.on_cut.append(self._facts.end_window)
        self._stopwatches: dict[str, list[float]] = {}
        self._sampler: Sampler | None = None
        self._ticking = True
        self._running = False
        self._stopped = threading.Lock()

    def start(self) -> None:
        if can_sample():
            self._sampler = Sampler(self.loop.timeline, StackTable(self.writer, self.code), lambda: self.loop.thread)
        else:
            self.warn("This Python runs without the GIL, so stacks were not sampled and no line can be named.")
        self.loop.follow_this_thread()
        self._running = True
        self._stopped.acquire()
        # A raw thread, which `threading.enumerate()` does not list and interpreter exit does not wait for.
        _thread.start_new_thread(self._background, ())

    def sample_with(self, poll_device: Callable[[], str | None]) -> bool:
        """Whether there is a sampler to do so."""
        if self._sampler is not None:
            self._sampler.poll_device = poll_device
        return self._sampler is not None

    def note_import(self, under_way: bool) -> None:
        if sampler := self._sampler:
            sampler.note_import(under_way)

    def claim(self) -> bool:
        """Training is happening on this thread. Follow it, unless another one that trains is being followed."""
        loop = self.loop
        if loop.thread == threading.get_ident():
            return True
        if self.dormant:
            self.wake()
            return True
        if not loop.thread or not loop.timeline.current.in_script:
            return False
        if loop.has_run and any(thread.ident == loop.thread for thread in threading.enumerate()):
            return False
        loop.follow_this_thread()
        return True

    def wake(self) -> None:
        """A spawned or forked child has turned out to be a training process."""
        if not self.dormant:
            return
        self.dormant = False
        self._reset(None)
        self.start()
        for callback in self.on_wake:
            callback()

    def _background(self) -> None:
        try:
            Sampler.prepare_thread()
            flush_at = 0.0
            while self._running:
                if self.loop.timeline.clock() >= flush_at:
                    self._tick()
                    self.writer.flush()
                    # More often at first, so that a short run which is killed still leaves something.
                    flush_at = self.loop.timeline.clock() + (_FLUSH_S if self.windows.written > 64 else _FLUSH_S / 5)
                self._sample()
        finally:
            self._stopped.release()

    def line_in(self, stack: RawStack) -> dict[str, Any] | None:
        """The innermost line of the user's."""
        for code, offset in stack:
            if self.code.describe(code.co_filename)[2]:
                return self.code.users_line(code, line_at(code, offset))
        return None

    def _tick(self) -> None:
        try:
            if self._ticking:
                stack = read_stack(self.loop.thread)[0] if self._sampler else []
                span = self._name_of_span(stack)
                self.windows.tick(self.line_in(stack), self._progress.look(span, stack, self.world_size > 1))
                self._children.look(self.loop.steps)
                if self._progress.is_overdue:
                    self._answer(span)
                for callback in self.on_tick:
                    callback(stack)
                if self.loop.steps:
                    self._read_load()
                    self._read_memory_left()
                    self._list_packages()
        except Exception as error:
            self._ticking = False
            self.fail("its notes of progress between windows", error)

    def _name_of_span(self, stack: RawStack) -> str:
        """An untimed step has no span for DDP's waits. It is so fast that a rank which stays in DDP is waiting."""
        in_ddp = self.world_size > 1 and stack and self.code.describe(stack[0][0].co_filename)[1].startswith(_OF_DDP)
        return SpanName.DDP_REDUCE_GRADIENTS if self.untimed.on and in_ddp else self.loop.timeline.current.name

    def _answer(self, span: str) -> None:
        loop = self.loop
        self._answerer.answer_if_asked(
            loop.thread,
            rank=self.fact(Section.WORK, Work.RANK) if self.world_size > 1 else None,
            steps=loop.steps,
            span=span,
            busy=self._progress.is_busy,
            children=self._children.listed(loop.steps),
        )

    def _list_packages(self) -> None:
        """Once training has begun, so that start-up is no slower. The end of a long run could be after an upgrade."""
        if self.fact(Section.OBSERVATIONS, Observation.PACKAGES) is None:
            self.note(Section.OBSERVATIONS, {Observation.PACKAGES: installed.packages()})

    def _read_load(self) -> None:
        """Ever more rarely: the training thread has to hand over the GIL after each call to the system."""
        now = self.loop.timeline.clock()
        if now >= self._load_due:
            self._load_due = now + min(_LOAD_EVERY_S, (now - (self.windows.training_started or now)) / 10)
            self._load.read(self.loop.native_thread)

    def _read_memory_left(self) -> None:
        if time.monotonic() >= self._memory_left_due:
            self._memory_left_due = time.monotonic() + _MEMORY_LEFT_EVERY_S
            if (left := memory_left()) is not None:
                self._memory_left = {Counter.MEMORY_LEFT_BYTES: max(0.0, left)}

    def _take_memory_left(self) -> dict[str, float]:
        """Each reading goes to one window, where it can be set beside the memory in use."""
        left, self._memory_left = self._memory_left, {}
        return left

    def _sample(self) -> None:
        if self._sampler is None:
            time.sleep(0.05)
            return
        try:
            self._sampler.wait_and_sample(self.loop.thread, self.loop.native_thread, self.windows.written > 0)
        except Exception as error:
            self._sampler.close()
            self._sampler = None
            self.fail("the stack sampler", error)

    def _begin_step(self) -> None:
        windows, steps, now = self.windows, self.loop.steps, self.loop.timeline.since
        self.training_threads.note_step()
        if steps >= self.untimed.look_at:
            self.untimed.look()
        windows.weigh_step()
        self.batch_due = now >= windows.cut_due and windows.can_cut()
        if self.batch_due:
            windows.cut_before_step()
            for callback in self.on_window:
                callback()
        # At each power of two, and then by the clock.
        if not steps & (steps - 1) or now > self._settings_read_at + _SETTINGS_EVERY_S:
            self.settings_due = True
            self._settings_read_at = now

    def note(self, section: str, values: dict[str, Any]) -> None:
        """Record those of the facts that have changed."""
        self._facts.note(section, values)

    def fact(self, section: str, name: str) -> Any:
        return self._facts.get(section, name)

    def note_made(self, made: object) -> None:
        if self.loop.thread:
            self.made_at.set(made, self.code.caller())

    def note_rank(self, rank: int, world_size: int) -> None:
        self.world_size = world_size
        self.note(Section.WORK, {Work.RANK: rank, Work.WORLD_SIZE: world_size})
        if world_size > 1:
            attempt = [os.environ.get(name, "") for name in ("MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")]
            self.note(Section.OBSERVATIONS, {Observation.ATTEMPT: "/".join(attempt)})

    def note_batch(self, facts: Facts) -> None:
        """Record a training batch's shapes and, if it is the first of its pass, the facts of its loader."""
        if "batch" in facts:
            self.writer.add("batch", step=self.loop.steps, **facts.pop("batch"))
        for section, values in facts.items():
            self.note(section, values)

    def add_to_stopwatch(self, name: str, seconds: float) -> None:
        """Time a span of the user's own. These may overlap anything, so they stay out of the phases."""
        if name in self._stopwatches or len(self._stopwatches) < _MOST_STOPWATCHES:
            totals = self._stopwatches.setdefault(name, [0, 0.0])
            totals[0] += 1
            totals[1] += seconds

    def warn(self, text: str) -> None:
        self.writer.add("warning", text=text)

    def note_failure(self, error: BaseException | None) -> None:
        if error is not None and not (isinstance(error, SystemExit) and plain(error.code) in (None, 0)):
            stack: RawStack = []
            entry = error.__traceback__
            while entry is not None:
                stack.insert(0, (entry.tb_frame.f_code, entry.tb_lasti))
                entry = entry.tb_next
            self.writer.add("failure", window=self.windows.written, error=type(error).__name__, at=self.line_in(stack))

    def fail(self, part: str, error: BaseException) -> None:
        if os.environ.get(records.ENV_STRICT):
            raise error
        self.warn(f"{records.TURNED_OFF} {part}, so this report may be missing something: {error!r}")

    def mark(self) -> int:
        """Bring the file up to date in mid-run, and give the number of windows in it."""
        if self.loop.thread == threading.get_ident():
            self.untimed.stop()
            if self.loop.timeline.current.in_script:
                self.loop.plain.settle()
            self.loop.timeline.switch(self.loop.timeline.current)
            self._cut()
        self.writer.flush()
        return self.windows.written

    def _cut(self) -> None:
        for callback in self.before_report:
            callback()
        self._list_packages()
        self.windows.cut()
        if self._stopwatches:
            self.writer.add("stopwatches", window=self.windows.written - 1, values=self._stopwatches)
            self._stopwatches = {}

    def finish(self, reason: str = "exit") -> None:
        if not self._running:
            return
        self.untimed.stop()
        self.abandon()
        for callback in self.on_finish:
            callback()
        self.loop.plain.finish(self.windows.end_training, self.loop.has_run or self.loop.early_batches.count > 0)
        self._cut()
        self.writer.add("end", reason=reason, ended=time.time())
        self.writer.flush()
        self._stopped.acquire(timeout=1.0)

    def abandon(self) -> None:
        """Stop without writing, as in a forked child, where the file is the parent's."""
        self._running = False
        self.loop.thread = 0
        self.untimed.put_back()
        if self._sampler is not None:
            self._sampler.close()

    def recover(self) -> None:
        """One of the script's exceptions has cut a hook short."""
        self.untimed.interrupt()
        if not self.untimed.on:
            self.untimed.put_back()
        self.loop.recover()

    def _stop_process(self) -> None:
        # No exception: it would run the script's `finally` blocks and exit handlers, which may save the model.
        try:
            self.finish("step-limit")
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            # Not by the pid alone, which ranks on several hosts can share.
            marker = records.STOP_FILES.replace("*", f"{os.getpid()}-{os.urandom(3).hex()}")
            with open(os.path.join(self.folder, marker), "w") as file:
                file.write(str(self.world_size))
            # The launcher now ends the whole process tree, so that no parent goes on with the script either.
            time.sleep(_LAUNCHER_WAIT_S)
        finally:
            os._exit(0)
