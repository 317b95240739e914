"""The stand-in GPU. Import it before torch, whose CPU build then has a `cuda` device that runs behind the host.

It is installed as `gpu_device`. Its public names are the loops' interface, which real_device.py has too. Wherever it
can, it fills in only what a CUDA build has in C, so that torch's own Python code runs above it.
"""

import ctypes
import os
import sys
import time
from ctypes import c_bool, c_char_p, c_double, c_long
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

if "torch" in sys.modules:
    raise ImportError("Import the stand-in before torch, which looks for CUDA only once.")

_PATH = str(Path(__file__).with_name("libdevice.so"))
_RELEASING_GIL, _HOLDING_GIL = ctypes.CDLL(_PATH, ctypes.RTLD_GLOBAL), ctypes.PyDLL(_PATH)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


def _function(name, result=None, *arguments, waits=False):
    function = getattr(_RELEASING_GIL if waits else _HOLDING_GIL, f"stand_in_{name}")
    function.restype, function.argtypes = result, arguments
    return function


_synchronise = _function("synchronise", waits=True)
_wait_for_room = _function("wait_for_room", None, c_long, waits=True)
_forbid_in_capture = _function("forbid_in_capture")
_set_stream = _function("set_stream", None, c_long)
_stream = _function("stream", c_long)
_synchronisations = _function("synchronisations", c_long)
_violations = _function("violations", c_long)
_retries = _function("retries", c_long)
_now = _function("now", c_double)
_pageable_rate = _function("pageable_rate", c_double)
_reset = _function("reset")
_mark = _function("mark")
_time_of_mark = _function("time_of_mark", c_double, c_long)
_time_spent = _function("time_spent", c_double, c_double, c_double, c_bool)
_begin_capture = _function("begin_capture")
_end_capture = _function("end_capture", c_double)
_is_capturing = _function("is_capturing", c_bool)
_join = _function("join", c_bool, c_char_p, c_long, c_long)
_collective = _function("collective", None, c_double)
_launch = _function("launch", None, c_double, waits=True)
_set_product_time = _function("set_product_time", None, c_double)
_set_retry_time = _function("set_retry_time", None, c_double)

_CUDA = 1  # c10's number for the type of device.
_NVML_PERIOD_S = 0.5  # NVML's documents give between a sixth of a second and one.
_marks = []
_freeing = SimpleNamespace(seconds=0.0)
_nvml = SimpleNamespace(installed=False, percent=None)

# A loop may change these. `memory_stats` has the keys of `torch.cuda.memory_stats()`.
memory_stats = {}
properties = SimpleNamespace(
    name="Stand-in",
    major=8,
    minor=0,
    total_memory=40 << 30,
    multi_processor_count=108,
    uuid="00000000-0000-0000-0000-000000000001",
)

# ---- The loops' interface ----

Linear = torch.nn.Linear
Graph = torch.cuda.CUDAGraph


def work(seconds):
    """Launch one kernel of that length."""
    _launch(seconds)


def set_product_time(seconds):
    """A `Linear` makes one product in forward, and in backward one for its weight and one for its input's gradient."""
    _set_product_time(seconds)


def floats_copied_in(seconds):
    """How many take that long to come from pageable memory."""
    return int(seconds * _pageable_rate() / 4)


def use_memory(share):
    used = int(share * properties.total_memory)
    for name in ("allocated_bytes", "active_bytes", "requested_bytes", "reserved_bytes"):
        memory_stats.update({f"{name}.all.current": used, f"{name}.all.peak": used})


def fragment_memory(retry_s):
    """From now on, an allocation of a megabyte or more fails at first, and takes `retry_s` once the device is idle."""
    _set_retry_time(retry_s)


def set_free_time(seconds):
    """How long it takes to hand cached memory back, once the device is idle."""
    _freeing.seconds = seconds


def hold_queries_up():
    """As ROCm may, the driver answers no question about a stream while a thread is waiting for the device."""
    _function("hold_queries_up")()


def fake_nvml(percent=None):
    """NVML is there, and gives `percent`, as if of another GPU or a shared one. With None it tells the truth."""
    _nvml.installed, _nvml.percent = True, percent


def join_ranks(meeting):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    if not _join(os.fsencode(meeting), rank, ranks):
        raise OSError(f"The ranks cannot share {meeting}")


def barrier():
    _collective(0)
    _synchronise()


def parallel(model, reduce_s):
    """DDP, whose reduction takes `reduce_s` once every rank has reached it. No value is exchanged."""

    def reduce(_state, bucket):
        # NCCL works on a stream of its own, which the training stream waits for at the end of the backward pass.
        if bucket.is_last():
            torch.autograd.Variable._execution_engine.queue_callback(lambda: _collective(reduce_s))
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
    model.register_comm_hook(None, reduce)
    return model


def reset():
    """Make ready for another loop."""
    _synchronise()
    _reset()
    _marks.clear()
    set_free_time(0.0)
    _nvml.installed = False
    memory_stats.clear()
    use_memory(0.6)


def mark(kind):
    """A stretch of that kind begins when the device has done all that is queued by now."""
    _marks.append(kind)
    _mark()


def truth():
    """What happened since `reset`. It waits for the device, so call it after the recording."""
    counts = {"synchronisations": _synchronisations(), "violations": _violations()}
    _synchronise()
    times = [_time_of_mark(index) for index in range(len(_marks))]
    stretches = [
        (kind, end - begin, _time_spent(begin, end, False), _time_spent(begin, end, True))
        for kind, (begin, end) in zip(_marks, pairwise(times), strict=False)
    ]
    return {"steps": _marks.count("step"), "stretches": stretches, **counts}


# ---- What a CUDA build of torch has ----


class _Stream(torch.Stream):
    """torch's class cannot be kept, since operators take a stream only if it is a `torch.Stream`."""

    def __new__(cls, device=None, priority=0, **identity):
        return super().__new__(cls, **identity) if identity else super().__new__(cls, "cuda", priority=priority)

    @property
    def cuda_stream(self):
        return self.stream_id

    def wait_event(self, event):
        event.wait(self)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def record_event(self, event=None):
        event = event or torch.cuda.Event()
        event.record(self)
        return event


class _EventBase:
    def __new__(cls, enable_timing=False, **_options):
        event = object.__new__(cls)
        event._event = torch.Event("cuda", enable_timing=enable_timing)
        event._timed = enable_timing
        return event

    def __init__(self, *_arguments, **_options):
        pass

    @property
    def cuda_event(self):
        return self._event.event_id

    @property
    def device(self):
        return torch.device("cuda", 0) if self.cuda_event else None

    def record(self, stream):
        if not self._timed:  # The device counts the others.
            _forbid_in_capture()
        _wait_for_room(stream.stream_id)  # `torch.Event` would keep the GIL while the queue is full.
        self._event.record(stream)

    def wait(self, stream):
        self._event.wait(stream)

    def query(self):
        return self._event.query()

    def elapsed_time(self, end):
        return self._event.elapsed_time(end._event)

    def synchronize(self):
        self._event.synchronize()


class _GraphBase:
    """The values are computed once, in the capture. A replay only takes the time."""

    def __new__(cls, _keep_graph=False):
        return object.__new__(cls)

    def __init__(self, keep_graph=False):
        self._seconds = None

    def capture_begin(self, pool=None, capture_error_mode="global"):
        if not _stream():
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        _begin_capture()

    def capture_end(self):
        self._seconds = _end_capture()

    def replay(self):
        if self._seconds is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        _launch(self._seconds)

    def reset(self):
        self._seconds = None


def _fill(placeholder, model):
    """The CPU build derives its classes from placeholders that only raise."""
    for name, member in vars(model).items():
        if name not in ("__dict__", "__weakref__", "__module__", "__doc__"):
            setattr(placeholder, name, member)


def _nested_memory_stats(_device):
    retries = _retries()
    counts = {"num_alloc_retries": retries, "num_device_alloc": retries, "num_device_free": retries, "num_ooms": 0}
    nested = {}
    for key, value in {**counts, "num_sync_all_streams": retries, **memory_stats}.items():
        *groups, name = key.split(".")
        level = nested
        for group in groups:
            level = level.setdefault(group, {})
        level[name] = value
    return nested


def _utilization(device=None):
    if not _nvml.installed:
        raise ModuleNotFoundError("nvidia-ml-py does not seem to be installed or it can't be imported.")
    if _nvml.percent is not None:
        return _nvml.percent
    # NCCL's kernel runs while it waits for other ranks, so NVML counts that too.
    now = _now()
    running_s = sum(_time_spent(now - _NVML_PERIOD_S, now, waiting) for waiting in (False, True))
    return round(100 * running_s / _NVML_PERIOD_S)


def _empty_cache():
    _synchronise()  # cudaFree waits for the device.
    time.sleep(_freeing.seconds)


def _set_device(index):
    if index > 0:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return 0


def _list_with_driver(path=".", listdir=os.listdir):
    return [*listdir(path), "nvidia0"] if path == "/dev" else listdir(path)


_fill(torch._C._CudaEventBase, _EventBase)
_fill(torch._C._CUDAGraph, _GraphBase)
# torch.compile keeps these in a dictionary, and the functions of ctypes cannot be hashed.
vars(torch._C).update(
    _cuda_init=lambda: None,
    _cuda_getDeviceCount=lambda: 1,
    _cuda_getDevice=lambda: 0,
    _cuda_setDevice=_set_device,
    _cuda_synchronize=lambda: _synchronise(),
    _cuda_getCurrentStream=lambda _device: (_stream(), 0, _CUDA),
    _cuda_getDefaultStream=lambda _device: (0, 0, _CUDA),
    _cuda_getCurrentRawStream=lambda _device: _stream(),
    _cuda_setStream=lambda stream_id, **_device: _set_stream(stream_id),
    _cuda_isCurrentStreamCapturing=lambda: _is_capturing(),
    _cuda_memoryStats=_nested_memory_stats,
    _cuda_emptyCache=_empty_cache,
    _cuda_clearCublasWorkspaces=lambda: None,
    _host_emptyCache=lambda: None,
)
vars(torch.cuda).update(
    Stream=_Stream,
    utilization=_utilization,
    default_generators=(torch.default_generator,),
    _cudart=SimpleNamespace(),
    _queued_calls=[],  # Checks of the build against the hardware.
    _device_count_nvml=lambda: 1,
    _exchange_device=_set_device,
    _maybe_exchange_device=lambda index: _set_device(index),  # torch.compile tells the two apart.
    _get_device_properties=lambda _device: properties,
)
torch.cuda.streams.Stream = _Stream
torch.cuda.graphs._cuda_isCurrentStreamCapturing = torch._C._cuda_isCurrentStreamCapturing
torch.version.cuda = "13.0"
os.listdir = _list_with_driver
# DDP's statistics need a CUDA timer, which this build lacks.
dist.Logger.set_runtime_stats_and_log = lambda _logger: None
reset()
