"""One inspection, from putting its hooks in place to writing what it saw."""

from __future__ import annotations

import os
import sys
from functools import partial, reduce
from mmap import mmap
from threading import get_ident
from time import perf_counter, time_ns
from typing import Any, Callable, Iterable

from .. import machine
from ..code import PROBE_FOLDER, CodeIndex
from ..passive import unseen
from ..stacks import frame_record, line_at
from ..writer import Writer
from . import events, operators
from .graph import Graphs
from .inputs import Inputs
from .sites import Site
from .tracer import Tracer, asks_who_watches, frames_from
from .watchdog import Watchdog

_MOST_SITES_WRITTEN = 400
_MOST_ADDED_S = 0.6
_NOISE = 1.2
_SIDE_OF_TEST_PRODUCT = 512
_NEEDED = (
    *("_C._current_graph_task_id", "_C._get_tracing_state", "_C._has_storage", "_C._autograd._enable_record_function"),
    *("autograd._get_sequence_nr", "autograd._enable_profiler_legacy", "autograd._disable_profiler_legacy"),
    *("_C._profiler._ExperimentalConfig", "_C.DisableTorchFunction"),
)


def lacking(torch: Any) -> str | None:
    """A private name that an inspection needs, and this torch has not got."""
    found = {path: reduce(lambda owner, name: getattr(owner, name, None), path.split("."), torch) for path in _NEEDED}
    return next((path for path in found if found[path] is None), None)


def is_free() -> bool:
    """Whether no debugger, tracer or profiler is at work on this thread, and it is not inside a backward pass."""
    torch = sys.modules["torch"]
    codes = (frame.f_code for frame in frames_from(sys._getframe(1)))
    watched = sys.gettrace() is not None or sys.getprofile() is not None
    watched = watched or any(asks_who_watches(code) for code in codes if not code.co_filename.startswith(PROBE_FOLDER))
    traced = torch._C._get_tracing_state() or compiles_backward()
    return not (watched or traced or machine.other_profilers(torch, None) or in_backward())


def compiles_backward() -> bool:
    """Hooks on the nodes would then be compiled into a new graph."""
    return bool(getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False))


def in_backward() -> bool:
    """The engine would undo a change to the thread's profiler as it leaves."""
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


class Inspection:
    def __init__(self, of: str, index: CodeIndex, allowance: int, guard: Callable[..., Any]) -> None:
        torch = self._torch = sys.modules["torch"]
        self.of, self._index = of, index
        self.thread, self.process = get_ident(), os.getpid()
        self._observe = torch._C._autograd._enable_record_function
        self.tracer = tracer = Tracer(index, allowance, guard, self._observe)
        tracer.nodes_made = torch.autograd._get_sequence_nr
        self.graphs, self._inputs = Graphs(tracer, guard), Inputs(tracer)
        # A range that began under this profiler and ended under the script's would crash it, so none is seen to begin.
        opens_range = id(torch.autograd.profiler.record_function.__enter__.__code__)
        tracer.on_call[opens_range] = lambda _: tracer.observe(False)
        tracer.on_return[opens_range] = lambda *_: tracer.observe(True)
        self._events: list[list[Any]] = []
        self._watchdog, self._step_s = Watchdog(partial(setattr, tracer, "events_left", 0)), 0.0
        self._allowance, self._has_room = allowance, True
        self._turn_began = self._turns_ended = 0
        self.undo: list[Callable[[], object]] = []
        """The steps that take it out again. Most call nothing of ours, so no failure of ours can prevent them."""

    def start(self, step_s: float) -> None:
        """`step_s` is how long a step has been taking."""
        self._step_s = step_s * _NOISE
        self.undo.append(partial(setattr, self._watchdog, "running", False))
        self._watchdog.start(self._step_s + _MOST_ADDED_S)
        stop = iter(self._torch.autograd._disable_profiler_legacy, None)
        events.start(self._torch)
        self.undo += [partial(next, map(self._events.extend, stop)), partial(self._observe, True)]
        self.undo += [partial(setattr, self.tracer, "running", False), self.tracer.stop, self.graphs.after_backward]
        self.tracer.start()

    def before_backward(self, losses: object) -> None:
        if (site := self.tracer.current) is not None:
            site.trains = True
            self.tracer.untraced(self.graphs.before_backward, losses)
            # In a plain loop the first pass is of a forward pass that was not seen, so its operators say nothing.
            self.tracer.observe(self.graphs.saw_a_whole_pass or self._turns_ended > 0)

    def after_backward(self) -> None:
        self.tracer.observe(True)
        self.graphs.after_backward()

    def end_turn(self) -> bool:
        """Whether that was the last."""
        self._turns_ended += 1
        if self._turns_ended == 1:
            self.tracer.turn, self._turn_began = 1, time_ns()
            in_time = self._watchdog.spent_s() < self._step_s + _MOST_ADDED_S / 2
            self._has_room = in_time and self.tracer.events_left > self._allowance / 2
            self._watchdog.allowed_s += self._step_s
        return self._turns_ended > 1 or self.has_seen_enough()

    def has_seen_enough(self) -> bool:
        """With no room for a second turn, it goes on only for the backward pass that belongs to the first."""
        return not self._has_room and self.graphs.saw_a_whole_pass

    def write(self, writer: Writer, optimizers: Iterable[object] = (), **facts: Any) -> None:
        tracer = self.tracer
        attribution = operators.Attribution(tracer, self._turn_began, unseen(self.graphs.wasted, optimizers))
        attribution.add(self._events)
        self._note_graph(attribution)
        self._inputs.note_growth()
        kept = {site: at for at, site in enumerate(_worth_writing(tracer.sites))}
        frames: dict[tuple[int, int], int] = {}
        frame_records, lines = [], []
        for site in kept:
            stack = []
            for depth, (code, offset) in enumerate(site.stack):
                if not code.co_filename.startswith(PROBE_FOLDER):
                    key = id(code), line_at(code, offset) if depth else site.line
                    if key not in frames:
                        frames[key] = len(frames)
                        frame_records.append(frame_record(self._index, code, key[1]))
                    stack.append(frames[key])
            lines.append({"stack": stack[::-1], "parent": site.parent and kept[site.parent], **site.as_record()})
        writer.add(
            "inspection",
            of=self.of,
            turns=self._turns_ended,
            backward_turns=len(attribution.backward_turns),
            all_operators=attribution.whole,
            older_s=round(attribution.older_s, 7),
            frames=frame_records,
            lines=lines,
            padding=[{**one, "site": kept.get(one["site"])} for one in self._inputs.padding],
            **facts,
        )

    def release(self) -> None:
        """Free the bulk of it now. It is in reference cycles, and would wait for a full collection."""
        for gathered in (self._events, self.tracer.switches, self.tracer.sites):
            gathered.clear()
        self.graphs.release()
        self._watchdog.end()

    def _note_graph(self, attribution: operators.Attribution) -> None:
        switches = self.tracer.switches
        for (time, number, site), (_, following, _) in zip(switches, switches[1:]):
            if site is not None and following > number and time <= self._turn_began:
                site.add_fact("nodes", following - number)
        for number, dtype in self.graphs.dtypes.items():
            if (site := attribution.site_of_node(number)) is not None:
                site.facts.setdefault("dtype", dtype)
        depths: dict[Site | None, list[int]] = {}
        for number, depth in self.graphs.depths.items():
            depths.setdefault(attribution.site_of_node(number), []).append(depth)
        for site, found in depths.items():
            if site is not None:
                site.facts["abreast"] = round(len(found) / len(set(found)) / max(1, len(attribution.backward_turns)), 1)
        for number, table in self.graphs.tables.items():
            if (site := attribution.site_of_node(number)) is not None:
                site.facts.setdefault("tables", []).append(table)

    def best_rate(self) -> float:
        """The FLOP/s of a float32 matrix product on the CPU, with the script's threads."""
        return unseen(_best_rate, self._torch)


def _best_rate(torch: Any) -> float:
    side = _SIDE_OF_TEST_PRODUCT
    # Not from the script's allocator, which would keep the memory, and keep more of the script's from then on.
    given, result = torch.frombuffer(mmap(-1, 8 * side**2), dtype=torch.float32).fill_(1).view(2, side, side)
    times: list[float] = []
    while len(times) < 3 or (len(times) < 8 and sum(times) < 0.03):
        began = perf_counter()
        torch.mm(given, given, out=result)  # Autocast leaves a call with `out` alone.
        times.append(perf_counter() - began)
    return 2 * side**3 / min(times)


def _worth_writing(sites: list[Site]) -> list[Site]:
    """The longest and those around them, with parents first. The user's count for more."""
    longest = sorted(sites, key=lambda site: -site.seconds * (100 if site.user else 1))[:_MOST_SITES_WRITTEN]
    kept: set[Site] = set()
    for last in (*longest, *(site for site in sites if "lengths" in site.facts or site.trains)):
        site: Site | None = last
        while site is not None and site not in kept:
            kept.add(site)
            site = site.parent
    return [site for site in sites if site in kept]
