"""Memory grows with the steps, in the process, its workers or the GPU.

It must have grown by 60 MB, in each third of a stage or of its second half, and up to the end. What is freed after each
epoch does not count, nor do mapped files.

Meanwhile the probe measures what the script's variables lead to. One of those is named if it keeps autograd graphs, or
accounts for a quarter of the growth. Its line is the statement that adds to it. If none is named, growth of under 200
MB is only a warning. A dataset's cache or a deque that will be full before memory runs out is no finding. Workers are
reported too if they have copied a long list of Python objects, 60 MB of it between them. The finding comes first if
memory was the likely end of the job, or will run out within an hour.
"""

import signal
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...analysis import growth, warmup
from ...analysis.growth import LEAST_BYTES, Growth, Point
from ...model import Location, Run, Window
from ...model.code import Code
from ...model.fix import Advice, EditSource, Fix
from ...model.memory import Census, Held
from ...model.units import counted, duration, size
from ...probe.schema import Counter, Setting, Work
from ..evidence.keepers import lines_that_add, lines_that_index, lines_that_make
from ..rule import Alarm, Alarms, Rule, Turn

_LEAST_UNEXPLAINED_BYTES = 200e6
_LEAST_EXPLAINED = 0.25
_MOST_EXPLAINED = 8
_SOON_S = 3600
_ALL_BUT_FULL = 0.1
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
    errors: tuple[str, ...] = ("MemoryError",)
    """Those that the script gets when it runs out."""
    is_sure: bool = True


def alarm(run: Run, code: Code) -> Alarms:
    for leak in _leaks(run):
        if _is_a_finding(leak, run):
            yield _alarm_for(leak, run, code)
    yield from _copied_list(run, code)


def _is_a_finding(leak: _Leak, run: Run) -> bool:
    is_large = leak.copies * leak.growth.gained >= _LEAST_UNEXPLAINED_BYTES
    return leak.is_sure and bool(leak.keeper or is_large or _was_the_end(run, leak))


def _leaks(run: Run) -> Iterator[_Leak]:
    windows = warmup.split(run).steady
    # The last window's counters are read after the loop has ended, and freed what it held.
    windows = windows[:-1] if run.complete else windows
    left = _left(run, windows)
    on_gpu, on_host = _on_gpu(run, windows), _on_host(run, windows, left)
    if on_gpu and on_host and on_host.keeper and on_host.keeper == on_gpu.keeper:
        on_host = None
    leaks = (on_gpu, on_host, _in_workers(run, left))
    return (leak for leak in leaks if leak and not _will_level_off(leak, run))


def _left(run: Run, windows: Sequence[Window]) -> float | None:
    """At the end of the last of these. It is read only now and then."""
    readings = [one.counters for one in run.windows if Counter.MEMORY_LEFT_BYTES in one.counters]
    if not (readings and windows):
        return None
    since = windows[-1].counters.get(Counter.HELD_BYTES, 0) - readings[-1].get(Counter.HELD_BYTES, 0)
    return max(0.0, readings[-1][Counter.MEMORY_LEFT_BYTES] - max(0.0, since))


def _on_gpu(run: Run, windows: Sequence[Window]) -> _Leak | None:
    if not (found := growth.of_windows(windows, Counter.DEVICE_MEMORY_BYTES, LEAST_BYTES)):
        return None
    # A step needs room for its peak, beside what is kept between steps.
    peak = max(one.counters.get(Counter.DEVICE_PEAK_BYTES, found.last.used) for one in windows[-2:])
    left = run.settings[Setting.GPU_MEMORY_BYTES] - peak if Setting.GPU_MEMORY_BYTES in run.settings else None
    title, keeper = "The GPU's memory keeps growing", _keeper(run.censuses, on_device=True)
    return _Leak(title, found, _pace(found, run), keeper, left, errors=("OutOfMemoryError",))


def _on_host(run: Run, windows: Sequence[Window], left: float | None) -> _Leak | None:
    """An older recording counts the pages of mapped files too, so its growth may be no leak."""
    is_sure = any(Counter.HELD_BYTES in one.counters for one in windows)
    if not (found := growth.of_windows(windows, Counter.HELD_BYTES if is_sure else Counter.MEMORY_BYTES, LEAST_BYTES)):
        return None
    keeper = _keeper(run.censuses, on_device=False)
    return _Leak("Memory keeps growing", found, _pace(found, run), keeper, left, is_sure=is_sure)


def _in_workers(run: Run, left: float | None) -> _Leak | None:
    workers, memory = run.settings.get(Setting.LOADER_NUM_WORKERS) or 1, run.worker_memory
    points = [Point(one.elapsed_s, 0, one.used) for one in memory.readings[1:]]
    if not (found := growth.steady(points, LEAST_BYTES / min(2, workers))):
        return None
    seconds = found.last.seconds - found.first.seconds
    text = f"One of {counted(workers, 'worker')} grew by {size(found.gained)} in {duration(seconds)}."
    leak = _Leak("The workers' memory keeps growing", found, text, _keeper(memory.censuses, False), left, workers)
    if run.settings.get(Setting.LOADER_PERSISTENT_WORKERS) or _was_the_end(run, leak):
        return leak
    # Once an epoch has ended, that is known to have been soon enough.
    return (
        None
        if run.epochs > (0 if run.steps_before else 1)
        else leak._replace(text=f"{text} It is freed only when the epoch ends.")
    )


def _pace(found: Growth, run: Run) -> str:
    each = f"{size(found.gained / found.steps)} a step" if run.counts_steps else f"{size(found.per_second)} a second"
    return f"It grew steadily from {size(found.first.used)} to {size(found.last.used)}, by {each}."


def _keeper(censuses: Sequence[Census], on_device: bool) -> Held | None:
    """The latest that has grown twice in a row: a list that is cleared now and then may do so once."""
    for before, census in reversed(list(pairwise(censuses)) or [(one, one) for one in censuses]):
        held = [one for one in census.held if one.path in {earlier.path for earlier in before.held}]
        # Views of one large tensor each seem to keep all of it.
        weighed = [one for one in held if one.gained_bytes <= _MOST_EXPLAINED * census.grown_bytes]
        weighed = [one for one in weighed if one.on_device == on_device and one.kind != "graph"]
        heaviest = max(weighed, key=lambda one: one.gained_bytes, default=None)
        if heaviest and heaviest.gained_bytes >= _LEAST_EXPLAINED * census.grown_bytes:
            return heaviest
        # The size of a graph cannot be read. One step's may be longer than another's, but not by so much.
        graphs = [one for one in held if one.with_graph and one.kind != "graph"]
        graphs += [one for one in held if one.kind == "graph" and one.length - one.before >= census.steps / 2]
        if graphs:
            return graphs[0]
    return None


def _will_level_off(leak: _Leak, run: Run) -> bool:
    held = leak.keeper
    if held is None or held.with_graph or _was_the_end(run, leak):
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
    was_the_end = _was_the_end(run, leak)
    if was_the_end:
        sentences.append("Running out of memory was the likely end of the job.")
    elif _was_killed(run) and "MemoryError" in leak.errors:
        unless = "" if leak.left is None else f", if it had a limit that is not seen here: {size(leak.left)} was left"
        sentences.append(f"The job was then killed, so running out of memory was the likely end{unless}.")
    elif leak.left is not None and seconds_left is not None:
        where = " on the machine" if run.attached else ""
        sentences.append(
            f"At this rate the {size(leak.left)} that is left{where} runs out in {duration(seconds_left)}."
        )
    fix: Fix = _UNKNOWN if held is None else _DETACH if held.with_graph else _BOUND
    if run.attached:
        fix = Advice("Start the job with `torchwhy run`, which names what is kept and its line.")
    elif held and not lines:
        fix = Advice(f"No line of yours was found that adds to it. Look for an option that bounds `{held.name}`.")
    urgent = was_the_end or _was_killed(run) or (seconds_left is not None and seconds_left < _SOON_S)
    title = f"{leak.title} on rank {run.work[Work.RANK]}" if run.ranks[1:] else leak.title
    return Alarm(title, " ".join(filter(None, sentences)), fix, next(iter(lines), None), urgent)


def _what(held: Held | None, run: Run) -> str:
    if held is None:
        return "What holds it cannot be seen from outside." if run.attached else "No variable was seen to hold it."
    if held.kind == "graph":
        return (
            f"`{held.path}` keeps the autograd graph of every step: together they were {held.length:,} operations deep."
        )
    if held.item == "byte":
        return f"`{held.path}` is a {held.kind} that had grown to {size(held.length)}."
    each = "with their autograd graphs" if held.with_graph else f"of about {size(held.item_bytes)} each"
    return f"`{held.path}` is a growing {held.kind}, which had {counted(held.length, 'item')} ({held.item}) {each}."


def _also(lines: Sequence[Location]) -> str:
    others = ", ".join(f"{one.file.rpartition('/')[2]}:{one.line}" for one in lines[1:4])
    return f"It is also added to at {others}." if others else ""


def _was_killed(run: Run) -> bool:
    return run.exit_status in (-signal.SIGKILL, 128 + signal.SIGKILL)


def _was_killed_for_memory(run: Run) -> bool:
    """The kernel's count may be the whole machine's, so a process of this job has to have been killed too."""
    has_lost_a_child = (run.exit_status or 0) > 0 and (not run.complete or run.failure == "RuntimeError")
    return run.killed_for_memory and (_was_killed(run) or has_lost_a_child)


def _was_the_end(run: Run, leak: _Leak) -> bool:
    if run.failure in leak.errors:
        return True
    # It went on growing for up to a few seconds after the last reading.
    margin = _ALL_BUT_FULL * leak.growth.last.used + 3 * leak.growth.per_second
    is_full = leak.left is not None and leak.left < margin
    on_host = "MemoryError" in leak.errors
    return (on_host and _was_killed_for_memory(run)) or (
        is_full and (_was_killed(run) or run.failure == "RuntimeError")
    )


def _copied_list(run: Run, code: Code) -> Alarms:
    readings, workers = run.worker_memory.readings, run.settings.get(Setting.LOADER_NUM_WORKERS) or 1
    held = next((one for one in run.worker_memory.long_lists if not one.item.startswith(("torch.", "numpy."))), None)
    if held is None or len(readings) < 2:
        return
    first, last = readings[0], readings[-1]
    copied = min(last.private - first.private - max(0.0, last.used - first.used), held.length * held.item_bytes)
    if workers * copied < LEAST_BYTES:
        return
    read_at = "".join(f", at line {one.line}," for one in lines_that_index(held, run, code)[:1])
    # Pages also become a worker's own when its parent writes to them. A library's dataset has no line to show.
    if not read_at and (held.file in run.code or not held.in_dataset):
        return
    text = (
        f"`{held.path}` is a {held.kind} of {held.length:,} Python objects. A worker that reads one{read_at} writes "
        f"its reference count, and so gets a copy of its page. One of {counted(workers, 'worker')} had come to own "
        f"{size(copied)} more after {duration(last.elapsed_s)}, and the list has {size(held.length * held.item_bytes)}."
    )
    location = next(iter(lines_that_make(held, run, code)), None)
    yield Alarm("The workers' memory grows as they copy a list", text, _AS_ARRAY, location, _was_killed_for_memory(run))


def warn(run: Run, found: bool) -> Iterator[str]:
    if run.imported or found:
        return
    for leak in _leaks(run):
        yield f"{leak.title}. {leak.text} {_what(None, run) if leak.is_sure else 'That may be mapped files.'}"
    if _was_killed_for_memory(run):
        yield "The kernel killed a process for want of memory while this job ran, so that was its likely end."


RULE = Rule("memory-growth", Turn.MEMORY, alarm=alarm, warn=warn)
