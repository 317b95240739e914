"""The interface of device.py, on real CUDA. It is installed as `gpu_device` in that one's place.

The work is `torch.cuda._sleep`, so the true busy time is the sum of what was asked for. That leaves out copies and
torch's own small kernels. What cannot be arranged on real hardware raises NotImplementedError, which skips the loop.
"""

import os
import time
from itertools import pairwise
from types import SimpleNamespace

import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))

_state = SimpleNamespace(cycles_per_s=0.0, product_s=0.0, asked_s=0.0, ballast=None)
_marks = []


def _timed_event():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _calibrate(cycles=100_000_000):
    for _ in range(3):  # Until the clock speed has settled.
        start = _timed_event()
        torch.cuda._sleep(cycles)
        end = _timed_event()
        end.synchronize()
    return cycles / (start.elapsed_time(end) / 1000)


def _sleep(seconds):
    torch.cuda._sleep(int(seconds * _state.cycles_per_s))


def work(seconds):
    _state.asked_s += seconds
    _sleep(seconds)


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(context, output, backward_products):
        context.backward_products = backward_products
        work(_state.product_s)
        return output.clone()

    @staticmethod
    def backward(context, gradient):
        work(context.backward_products * _state.product_s)
        return gradient, None


class Linear(torch.nn.Linear):
    def forward(self, inputs):
        return _Products.apply(super().forward(inputs), 1 + inputs.requires_grad)


class Graph(torch.cuda.CUDAGraph):
    """Work that is asked for in a capture is done at each replay instead."""

    def capture_begin(self, *arguments, **options):
        self.asked_before_s = _state.asked_s
        super().capture_begin(*arguments, **options)

    def capture_end(self):
        super().capture_end()
        self.seconds, _state.asked_s = _state.asked_s - self.asked_before_s, self.asked_before_s

    def replay(self):
        _state.asked_s += self.seconds
        super().replay()


def set_product_time(seconds):
    _state.product_s = seconds


def floats_copied_in(seconds):
    sample = torch.ones(1 << 24)
    for _ in range(3):
        began = time.perf_counter()
        sample.cuda()
    return int(len(sample) * seconds / (time.perf_counter() - began))


def use_memory(share):
    _state.ballast = None
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    free, total = torch.cuda.mem_get_info()
    _state.ballast = torch.empty(int(min(share * total, 0.9 * free)), dtype=torch.uint8, device="cuda")


def fragment_memory(retry_s):
    raise NotImplementedError("only the stand-in's allocator can be made to retry")


def set_free_time(seconds):
    raise NotImplementedError("only the stand-in's time to free memory can be set")


def hold_queries_up():
    """Real hardware does as it does."""


def fake_nvml(percent=None):
    raise NotImplementedError("only the stand-in's NVML can be faked")


def join_ranks(meeting):
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("nccl", init_method=f"file://{meeting}", rank=rank, world_size=ranks)


def barrier():
    dist.barrier()
    torch.cuda.synchronize()


def parallel(model, reduce_s):
    network = torch.cuda.Stream()

    def reduce(_state, bucket):
        # NCCL's stream waits for the current one, so a sleep there lengthens the reduction and not the backward pass.
        network.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(network):
            _sleep(reduce_s * bucket.is_last())
            reduced = dist.all_reduce(bucket.buffer(), dist.ReduceOp.AVG, async_op=True)
            return reduced.get_future().then(lambda done: done.value()[0])

    model = torch.nn.parallel.DistributedDataParallel(model)
    model.register_comm_hook(None, reduce)
    return model


def reset():
    use_memory(0.6)
    _state.cycles_per_s, _state.product_s = _calibrate(), 0.0
    _marks.clear()


def mark(kind):
    _marks.append((kind, _timed_event(), _state.asked_s))


def truth():
    """The waits for other ranks and the counts are not known here."""
    torch.cuda.synchronize()
    stretches = [
        (kind, begin.elapsed_time(end) / 1000, after_s - before_s, None)
        for (kind, begin, before_s), (_, end, after_s) in pairwise(_marks)
    ]
    steps = sum(kind == "step" for kind, *_ in _marks)
    return {"steps": steps, "stretches": stretches, "synchronisations": None, "violations": None}
