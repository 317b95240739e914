"""What CUDA's documents promise, asserted of the stand-in. A kernel of `LONG_S` outlasts the checks that follow it."""

import time
from concurrent.futures import ThreadPoolExecutor

import gpu_device as device
import pytest
import torch

LONG_S = 0.3


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def events_time_the_queue():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    device.work(LONG_S)
    start.record()
    device.work(0.05)
    end.record()
    assert not end.query()
    with pytest.raises(RuntimeError, match="completed"):
        start.elapsed_time(end)
    end.synchronize()
    assert start.elapsed_time(end) == pytest.approx(50, abs=0.01)


def a_wait_leaves_the_core_and_the_gil():
    stream, value = torch.cuda.current_stream(), torch.ones((), device="cuda")

    def poll():
        time.sleep(LONG_S / 6)
        torch.cuda.set_device(0)
        with torch.cuda.device(0):
            return stream.query()

    device.work(LONG_S)
    with ThreadPoolExecutor(1) as pool:
        idle, before_s = pool.submit(poll), time.thread_time()
        assert value.item() == 1
        assert time.thread_time() - before_s < LONG_S / 2
    assert not idle.result() and stream.query()


def a_full_queue_holds_the_host():
    first = torch.cuda.Event()
    device.work(LONG_S)
    first.record()
    for _ in range(1000):
        device.work(1e-6)
    assert not first.query()
    for _ in range(30):
        device.work(1e-6)
    assert first.query()


def streams_wait_only_when_told_to():
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        device.work(LONG_S)
        assert (torch.cuda.current_stream(), on_another_thread(torch.cuda.current_stream)) == (side, main)
    assert main.query() and not side.query()
    main.wait_stream(side)
    assert not main.query()
    main.synchronize()
    assert side.query()


def only_some_copies_overlap():
    stream, small, large = torch.cuda.current_stream(), torch.ones(16), torch.ones(1 << 16)
    pinned = large.pin_memory()
    assert pinned.is_pinned() and pinned[5:].is_pinned() and not large.is_pinned()
    device.work(LONG_S)
    small.cuda(non_blocking=True)
    pinned.cuda(non_blocking=True).to("cpu", non_blocking=True)
    assert not stream.query()
    large.cuda(non_blocking=True)
    assert stream.query()
    device.work(0.05)
    pinned.cuda()
    assert stream.query()


def a_capture_runs_nothing():
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        assert not on_another_thread(torch.cuda.is_current_stream_capturing)
        device.work(0.1)
        device.work(0.2)
    assert not torch.cuda.is_current_stream_capturing() and torch.cuda.graph.default_capture_stream.query()
    device.mark("step")
    graph.replay()
    device.mark("between")
    assert not stream.query()


def a_capture_is_disturbed():
    stream, event = torch.cuda.current_stream(), torch.cuda.Event(enable_timing=True)
    event.record()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        on_another_thread(stream.query)
        on_another_thread(event.query)
        torch.cuda.Event().record()
        event.record()


def allocations_retry():
    before = torch.cuda.memory_stats()["num_alloc_retries"]
    device.use_memory(0.5)
    device.fragment_memory(0.001)
    torch.empty(16, device="cuda")
    torch.empty(1 << 20, device="cuda")
    assert torch.cuda.memory_stats()["num_alloc_retries"] == before + 1
    assert torch.cuda.max_memory_allocated() == torch.cuda.get_device_properties(0).total_memory / 2
