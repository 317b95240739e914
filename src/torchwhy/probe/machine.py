"""What the machine offers this process, and how the process is faring on it. What cannot be read is left out."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from typing import Any

from .interrupts import ignoring
from .passive import attribute
from .schema import Counter, Setting

# The flags in /proc/cpuinfo, on x86 and on Arm, that mean hardware arithmetic in a dtype.
_FAST_DTYPES = {"bfloat16": {"avx512_bf16", "amx_bf16", "bf16"}, "float16": {"avx512_fp16", "amx_fp16", "asimdhp"}}


def _text(path: str, most: int = 16384) -> str:
    with open(path, "rb", buffering=0) as file:
        return file.read(most).decode("ascii", "replace")


def _cgroups() -> set[str]:
    """A quota may be on this process's own group, as under SLURM or systemd, or on any group above it."""
    groups = {""}
    with ignoring(OSError):
        for line in _text("/proc/self/cgroup").splitlines():
            parts = line.rpartition(":")[2].split("/")
            groups.update("/".join(parts[: depth + 1]) for depth in range(len(parts)))
    return groups


def usable_cores(cgroups: str = "/sys/fs/cgroup") -> float:
    cores: float = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups():
        for files in ([f"{group}/cpu.max"], [f"cpu{group}/cpu.cfs_quota_us", f"cpu{group}/cpu.cfs_period_us"]):
            with ignoring(OSError, ValueError):
                quota, period = map(int, " ".join(_text(f"{cgroups}/{name}") for name in files).split())
                if quota > 0:
                    cores = min(cores, round(quota / period, 2))
    return cores


def memory_left(cgroups: str = "/sys/fs/cgroup") -> float | None:
    """The bytes that can still be had, of the machine's and under each limit. Cached files count as free."""

    def figures(path: str) -> dict[str, int]:
        return {words[0]: int(words[1]) for words in map(str.split, _text(path).splitlines())}

    left = []
    with ignoring(OSError, ValueError, LookupError):
        left.append(figures("/proc/meminfo")["MemAvailable:"] * 1024)
    for group in _cgroups():
        for folder, limit, used in ((group, "max", "anon"), (f"memory{group}", "limit_in_bytes", "total_rss")):
            with ignoring(OSError, ValueError, LookupError):
                files = f"{cgroups}/{folder}/memory"
                left.append(int(_text(f"{files}.{limit}")) - figures(f"{files}.stat")[used])
    with ignoring(OSError, ValueError, LookupError, ImportError):
        import resource

        if (most := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            left.append(most - int(_text("/proc/self/statm").split()[0]) * os.sysconf("SC_PAGE_SIZE"))
    return min(left, default=None)


def kills_for_memory(cgroups: str = "/sys/fs/cgroup") -> int:
    """How many processes the kernel has killed for want of memory, in this cgroup or else on the machine."""
    files = [f"{cgroups}/{group}/memory.events" for group in sorted(_cgroups(), key=len, reverse=True)]
    for path in (*files, "/proc/vmstat"):
        with ignoring(OSError, ValueError):
            words = _text(path).split()
            return int(words[words.index("oom_kill") + 1])
    return 0


def own_memory() -> tuple[int, int] | None:
    """The bytes that are not a file's, and those that no other process shares. It takes about 10 ms for each GB."""
    with ignoring(OSError, ValueError, LookupError):
        rows = map(str.split, _text("/proc/self/smaps_rollup").splitlines()[1:])
        sizes = {words[0]: int(words[1]) * 1024 for words in rows}
        return sizes["Anonymous:"], sizes["Private_Dirty:"]
    return None


def hardware(torch: Any) -> dict[str, Any]:
    facts: dict[str, Any] = {Setting.USABLE_CORES: usable_cores()}
    with ignoring(OSError):
        flags = set(_text("/proc/cpuinfo").split())
        facts[Setting.CPU_FAST_DTYPES] = [dtype for dtype, needed in _FAST_DTYPES.items() if flags & needed]
    # From the driver's files: asking torch could initialise CUDA.
    hidden = _hides_all("CUDA_VISIBLE_DEVICES") or _was_given_no_gpu()
    with ignoring(OSError):
        facts[Setting.GPU_PRESENT] = not hidden and any(
            name[:6] == "nvidia" and name[6:].isdigit() for name in os.listdir("/dev")
        )
    rocm = getattr(torch.version, "hip", None)
    facts[Setting.GPU_SUPPORTED_BY_TORCH] = bool(torch.version.cuda or rocm)
    if rocm:
        hidden = hidden or _hides_all("HIP_VISIBLE_DEVICES") or _hides_all("ROCR_VISIBLE_DEVICES")
        facts[Setting.GPU_PRESENT] = not hidden and os.path.exists("/dev/kfd")
    elif sys.platform == "darwin" and hasattr(torch.backends, "mps") and torch.backends.mps.is_available():
        facts[Setting.GPU_PRESENT] = facts[Setting.GPU_SUPPORTED_BY_TORCH] = True
        facts[Setting.GPU_DEVICE] = "mps"
    if torch.cuda.is_initialized() and torch.version.cuda:
        facts[Setting.GPU_CAPABILITY] = torch.cuda.get_device_capability()[0]
    return facts


def _hides_all(variable: str) -> bool:
    """The list ends at its first entry that is no index or UUID, such as -1, or SLURM's NoDevFiles."""
    first = os.environ.get(variable, "0").strip()
    return not (first[:1].isdigit() or first.startswith(("GPU-", "MIG-")))


def _was_given_no_gpu() -> bool:
    """SLURM leaves the device files of a node's GPUs in sight of a job that asked for none."""
    given = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE")
    return "SLURM_JOB_ID" in os.environ and os.environ.keys().isdisjoint(given)


def native_thread_id() -> int:
    return threading.get_native_id() if hasattr(threading, "get_native_id") else 0


def cpu_clock(native_thread: int) -> int:
    """Linux's id for a thread's clock. `pthread_getcpuclockid` can crash if the thread has ended."""
    return ~native_thread << 3 | 6


def thread_cpu_s(native_thread: int | None) -> float:
    return _read_clock(cpu_clock(native_thread)) if native_thread else 0.0


def _read_clock(clock: int) -> float:
    try:
        return time.clock_gettime(clock) if sys.platform == "linux" else 0.0
    except OSError:
        return 0.0


def is_runnable(native_thread: int) -> bool | None:
    """Whether a thread is running or waiting for a core, if that can be read."""
    with ignoring(OSError), open(f"/proc/self/task/{native_thread}/stat", "rb", buffering=0) as file:
        return file.read(128).rpartition(b")")[2].startswith(b" R")
    return None


def scheduling(native_thread: int) -> tuple[float, float, float, int] | None:
    """The time, a thread's CPU time and waits for a core until then, and how often it has been given one."""
    with ignoring(OSError, ValueError), open(f"/proc/self/task/{native_thread}/schedstat", "rb", buffering=0) as file:
        # Before the read, since it can take long to get the GIL back.
        now, cpu_s = time.perf_counter(), thread_cpu_s(native_thread)
        _, waited, turns = map(int, file.read(128).split())
        return now, cpu_s, waited / 1e9, turns
    return None


class Load:
    """How busy the usable CPUs are, and how much of that is this process and its workers."""

    def __init__(self, cgroups: str = "/sys/fs/cgroup") -> None:
        self.latest: dict[str, float] = {}
        self._cgroups = cgroups
        self._cpus: set[str] = set()
        self._quota_files: list[str] | None = None
        self._workers: dict[int, float] = {}
        self._ended_workers_s = 0.0

    def read(self, native_thread: int) -> None:
        """On the background thread, as this is slow on a large machine."""
        process = sys.modules.get("multiprocessing.process")
        # A child of multiprocessing cannot tell its parent's other children from other programs.
        if sys.platform != "linux" or getattr(process, "_parent_process", None) is not None:
            return
        with ignoring(OSError, ValueError, IndexError):
            # Chosen once, since the counts of other CPUs could not be subtracted from the earlier ones.
            usable = self._cpus = self._cpus or {f"cpu{number}" for number in os.sched_getaffinity(native_thread)}
            lines = (line.split(None, 8) for line in _text("/proc/stat", 128 * (1 + (os.cpu_count() or 1))).split("\n"))
            # The columns are user, nice, system, idle, iowait, irq and softirq.
            ticks = [[int(word) for word in line[1:8]] for line in lines if line and line[0] in usable]
            idle, tick_s = sum(one[3] + one[4] for one in ticks), 1 / os.sysconf("SC_CLK_TCK")
            values = {
                Counter.LOAD_READ_AT_S: time.monotonic(),
                Counter.CPUS_BUSY_S: (sum(map(sum, ticks)) - idle) * tick_s,
                Counter.CPUS_IDLE_S: idle * tick_s,
                Counter.OWN_CPU_S: time.process_time() + self._workers_s(list(getattr(process, "_children", ()))),
                Counter.THROTTLED_S: self._throttled_s(),
            }
            if len(ticks) == len(usable):
                self.latest = {name: round(value, 3) for name, value in values.items()}

    def _workers_s(self, children: list[object]) -> float:
        pids = filter(None, (attribute(attribute(child, "_popen"), "pid") for child in children))
        alive = {pid: cpu_s for pid in pids if (cpu_s := _read_clock(~pid << 3 | 2))}
        self._ended_workers_s += sum(cpu_s for pid, cpu_s in self._workers.items() if pid not in alive)
        self._workers = alive
        # The system counts children that came and went between two readings, but not those of a fork server.
        return sum(alive.values()) + max(self._ended_workers_s, sum(os.times()[2:4]))

    def _throttled_s(self) -> float:
        if self._quota_files is None:
            paths = (f"{self._cgroups}/{kind}{group}/cpu.stat" for group in _cgroups() for kind in ("", "cpu"))
            self._quota_files = list(filter(os.path.exists, set(map(os.path.normpath, paths))))
        seconds = 0.0
        for path in self._quota_files:
            words = _text(path).split()
            counts = dict(zip(words[::2], map(int, words[1::2])))
            seconds += counts.get("throttled_usec", 0) / 1e6 + counts.get("throttled_time", 0) / 1e9
        return seconds


def counters(native_thread: int) -> dict[str, float]:
    values: dict[str, float] = {Counter.FULL_COLLECTIONS: gc.get_stats()[-1]["collections"]}
    with ignoring(OSError, ValueError, IndexError):
        values[Counter.MEMORY_BYTES] = int(_text("/proc/self/statm").split()[1]) * os.sysconf("SC_PAGE_SIZE")
        values[Counter.WAITED_FOR_CORE_S] = int(_text(f"/proc/self/task/{native_thread}/schedstat").split()[1]) / 1e9
    with ignoring(OSError, ValueError, LookupError):
        of_files = int(_text("/proc/self/status").partition("RssFile:")[2].split(None, 1)[0]) * 1024
        values[Counter.HELD_BYTES] = max(0, values[Counter.MEMORY_BYTES] - of_files)
    return values


def other_profilers(torch: Any, own_profile_function: object) -> list[str]:
    names = []
    for kind, function in (("profiler", sys.getprofile()), ("tracer", sys.gettrace())):
        if function is not None and function is not own_profile_function:
            module = attribute(attribute(function, "__func__", function), "__module__") or type(function).__module__
            if not module.startswith(f"{__package__}."):
                names.append(f"{module.partition('.')[0]} ({kind})")
    monitoring = getattr(sys, "monitoring", None)
    if monitoring is not None:
        tools = (tool for tool in range(6) if monitoring.get_tool(tool) and monitoring.get_events(tool))
        names += [f"{monitoring.get_tool(tool)} (profiler)" for tool in tools]
    if torch.autograd._profiler_enabled():
        names.append("torch.profiler")
    tracemalloc = sys.modules.get("_tracemalloc")
    if tracemalloc is not None and tracemalloc.is_tracing():
        names.append("tracemalloc")
    return names
