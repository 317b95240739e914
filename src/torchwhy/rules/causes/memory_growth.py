"""Memory grows with the steps, in the process, its workers or the GPU.

It must have grown by 60 MB, in each third of a stage or of its second half, and up to the end. What is freed after each
epoch does not count. Meanwhile the probe measures what the script's variables lead to. One of those is named if it
keeps autograd graphs, or accounts for a quarter of the growth. Its line is the statement that adds to it. If none is
named, growth of under 200 MB is only a warning. A dataset's cache or a deque that will be full before memory runs out
is no finding. Workers are reported too if they have copied a long list of Python objects, 60 MB of it between them.
The finding comes first if memory was the likely end of the job, or will run out within an hour.
"""

import signal
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...analysis import growth, warmup
from ...analysis.growth import Growth, Point
from ...model import Location, Run
from ...model.code import Code
from ...model.fix import Advice, EditSource, Fix
from ...model.memory import Census, Held
from ...model.units import counted, duration, size
from ...probe.schema import Counter, Setting, Work
from ..evidence.keepers import lines_that_add, lines_that_index, lines_that_make
from ..rule import Alarm, Alarms, Rule, Turn

_LEAST_BYTES = 60e6
_LEAST_UNEXPLAINED_BYTES = 200e6
_LEAST_EXPLAINED = 0.25
_SOON_S = 3600
_ALL_BUT_FULL = 0.1
_OUT_OF_MEMORY = ("MemoryError", "OutOfMemoryError")
_UNKNOWN = Advice("Look in libraries and native code, as with memray. Inputs of ever new shapes can do this too.")
_DETACH = EditSource("Keep only the values, as with .item() or .detach(), and not the graph.")
_BOUND = EditSource("Keep less, such as a running sum or the last few items, or clear it now and then.")
_AS_ARRAY = EditSource("Keep it in one numpy array or tensor, which workers read without copying it.")


class _Leak(NamedTuple):
    title: str
    growth: Growth
    text: str
    keeper: Held | None
    left: float | None
    """The bytes that can still be had."""
    copies: int = 1


def alarm(run: Run, code: Code) -> Alarms:
    for leak in _leaks(run):
        if _is_a_finding(leak, run):
            yield _alarm_for(leak, run, code)
    yield from _copied_list(run, code)


def _is_a_finding(leak: _Leak, run: Run) -> bool:
    is_large = leak.copies * leak.growth.gained >= _LEAST_UNEXPLAINED_BYTES
    return bool(leak.keeper or is_large or _was_the_end(run, leak.left, leak.growth))


def _leaks(run: Run) -> Iterator[_Leak]:
    windows = warmup.split(run).steady
    # The last window's counters are read after the loop has ended, and freed what it held.
    windows = windows[:-1] if run.complete else windows
    last = next((one.counters for one in reversed(windows) if Counter.MEMORY_LEFT_BYTES in one.counters), {})
    left, leaks = last.get(Counter.MEMORY_LEFT_BYTES), []
    on_gpu = growth.of_windows(windows, Counter.DEVICE_MEMORY_BYTES, _LEAST_BYTES)
    if on_gpu:
        # A step needs room for its peak, beside what is kept between steps.
        peak = max(one.counters.get(Counter.DEVICE_PEAK_BYTES, on_gpu.last.used) for one in windows[-2:])
        room = run.settings[Setting.GPU_MEMORY_BYTES] - peak if Setting.GPU_MEMORY_BYTES in run.settings else None
        keeper = _keeper(run.censuses, on_device=True)
        leaks.append(_Leak("The GPU's memory keeps growing", on_gpu, _pace(on_gpu, run), keeper, room))
    if found := growth.of_windows(windows, Counter.MEMORY_BYTES, _LEAST_BYTES):
        left = left and max(0.0, left - (found.last.used - last.get(Counter.MEMORY_BYTES, found.last.used)))
        keeper = _keeper(run.censuses, on_device=False)
        if not (on_gpu and keeper == leaks[0].keeper):
            leaks.append(_Leak("Memory keeps growing", found, _pace(found, run), keeper, left))
    workers, memory = run.settings.get(Setting.LOADER_NUM_WORKERS) or 1, run.worker_memory
    points = [Point(one.elapsed_s, 0, one.used) for one in memory.readings[1:]]
    if found := growth.steady(points, _LEAST_BYTES / min(2, workers)):
        seconds = found.last.seconds - found.first.seconds
        text = f"One of {counted(workers, 'worker')} grew by {size(found.gained)} in {duration(seconds)}."
        keeper = _keeper(memory.censuses, on_device=False)
        leaks.append(_Leak("The workers' memory keeps growing", found, text, keeper, left, workers))
    return (leak for leak in leaks if not _will_level_off(leak, run))


def _pace(found: Growth, run: Run) -> str:
    each = f"{size(found.gained / found.steps)} a step" if run.counts_steps else f"{size(found.per_second)} a second"
    return f"It grew steadily from {size(found.first.used)} to {size(found.last.used)}, by {each}."


def _keeper(censuses: Sequence[Census], on_device: bool) -> Held | None:
    """From the last census that shows one."""
    for census in reversed(censuses):
        weighed = [one for one in census.held if one.on_device == on_device and one.kind != "graph"]
        heaviest = max(weighed, key=lambda one: one.gained_bytes, default=None)
        if heaviest and heaviest.gained_bytes >= _LEAST_EXPLAINED * census.grown_bytes:
            return heaviest
        # The size of a graph cannot be read. One step's may be longer than another's, but not by so much.
        graphs = [one for one in census.held if one.with_graph and one.kind != "graph"]
        graphs += [one for one in census.held if one.kind == "graph" and one.length - one.before >= census.steps / 2]
        if graphs:
            return graphs[0]
    return None


def _will_level_off(leak: _Leak, run: Run) -> bool:
    held = leak.keeper
    if held is None or held.with_graph or _was_the_end(run, leak.left, leak.growth):
        return False
    is_cache = held.in_dataset and held.kind.endswith(("dict", "Dict"))
    most = held.most or (run.work.get(Work.DATASET_LENGTH) if is_cache else None)
    if not most or held.length > most:
        return False
    return leak.left is None or leak.copies * (most - held.length) * held.item_bytes < leak.left


def _alarm_for(leak: _Leak, run: Run, code: Code) -> Alarm:
    held, lines = leak.keeper, lines_that_add(leak.keeper, run, code) if leak.keeper else []
    sentences = [leak.text, _what(held, run), _also(lines)]
    seconds_left = None if leak.left is None else leak.left / (leak.copies * leak.growth.per_second)
    was_the_end = _was_the_end(run, leak.left, leak.growth)
    if was_the_end:
        sentences.append("Running out of memory was the likely end of the job.")
    elif _was_killed(run):
        unless = "" if leak.left is None else f", if it had a limit that is not seen here: {size(leak.left)} was left"
        sentences.append(f"The job was then killed, so running out of memory was the likely end{unless}.")
    elif leak.left is not None and seconds_left is not None:
        sentences.append(f"At this rate the {size(leak.left)} that is left runs out in {duration(seconds_left)}.")
    fix: Fix = _UNKNOWN if held is None else _DETACH if held.with_graph else _BOUND
    if held and not lines:
        fix = Advice(f"No line of yours was found that adds to it. Look for an option that bounds `{held.name}`.")
    urgent = was_the_end or _was_killed(run) or (seconds_left is not None and seconds_left < _SOON_S)
    return Alarm(leak.title, " ".join(filter(None, sentences)), fix, next(iter(lines), None), urgent)


def _what(held: Held | None, run: Run) -> str:
    if held is None:
        return "What holds it cannot be seen from outside." if run.attached else "No variable was seen to hold it."
    if held.kind == "graph":
        return f"`{held.path}` keeps the autograd graph of every step, which had {held.length:,} operations in a row."
    if held.item == "byte":
        return f"`{held.path}` is an array that had grown to {size(held.length)}."
    each = "with their autograd graphs" if held.with_graph else f"of about {size(held.item_bytes)} each"
    return f"`{held.path}` is a growing {held.kind}, which had {counted(held.length, 'item')} ({held.item}) {each}."


def _also(lines: Sequence[Location]) -> str:
    others = ", ".join(f"{one.file.rpartition('/')[2]}:{one.line}" for one in lines[1:4])
    return f"It is also added to at {others}." if others else ""


def _was_killed(run: Run) -> bool:
    return run.exit_status in (-signal.SIGKILL, 128 + signal.SIGKILL)


def _was_the_end(run: Run, left: float | None, found: Growth) -> bool:
    if run.failure in _OUT_OF_MEMORY or run.killed_for_memory:
        return True
    # It went on growing for up to a few seconds after the last reading.
    is_full = left is not None and left < _ALL_BUT_FULL * found.last.used + 3 * found.per_second
    return is_full and (_was_killed(run) or run.failure == "RuntimeError")


def _copied_list(run: Run, code: Code) -> Alarms:
    readings, workers = run.worker_memory.readings, run.settings.get(Setting.LOADER_NUM_WORKERS) or 1
    held = next((one for one in run.worker_memory.long_lists if not one.item.startswith(("torch.", "numpy."))), None)
    if held is None or len(readings) < 2:
        return
    first, last = readings[0], readings[-1]
    copied = min(last.private - first.private - max(0.0, last.used - first.used), held.length * held.item_bytes)
    if workers * copied < _LEAST_BYTES:
        return
    read_at = "".join(f", at line {one.line}," for one in lines_that_index(held, run, code)[:1])
    text = (
        f"`{held.path}` is a {held.kind} of {held.length:,} Python objects. A worker that reads one{read_at} writes "
        f"its reference count, and so gets a copy of its page. One of {counted(workers, 'worker')} had copied "
        f"{size(copied)} after {duration(last.elapsed_s)}, and each can come to {size(held.length * held.item_bytes)}."
    )
    location = next(iter(lines_that_make(held, run, code)), None)
    yield Alarm("The workers' memory grows as they copy a list", text, _AS_ARRAY, location, run.killed_for_memory)


def warn(run: Run, found: bool) -> Iterator[str]:
    if run.imported or found:
        return
    for leak in _leaks(run):
        yield f"{leak.title}. {leak.text} {_what(None, run)}"
    if run.killed_for_memory:
        yield "The kernel killed a process for want of memory while this job ran, so that was its likely end."


RULE = Rule("memory-growth", Turn.MEMORY, alarm=alarm, warn=warn)
