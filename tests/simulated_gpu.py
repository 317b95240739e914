"""An asynchronous device with a known timeline, which stands in for `torch.cuda` on the tests' fake clock."""

import torch
from torch import nn

LAUNCH_S = 1e-4
LONGEST_QUEUE_S = 0.3


class GpuParameter(nn.Parameter):
    device = torch.device("cuda", 0)


class SimulatedGpu:
    def __init__(self, clock, monkeypatch, nvml=True):
        self.clock = clock
        self.free_at = self.busy_s = 0.0
        self.events_made = self.events_recorded = self.allocations = 0
        self.in_use = 2e9
        self.capturing = False
        self._last_reading = (clock.now, 0.0)
        gpu = self

        class Event:
            def __init__(self, enable_timing):
                gpu.events_made += 1
                self.at = None

            def record(self, stream):
                assert not gpu.capturing
                assert self.at is None or self.query(), "reused while still queued"
                gpu.events_recorded += 1
                clock.spend(5e-6)
                self.at = max(clock.now, gpu.free_at)

            def query(self):
                assert not gpu.capturing
                return self.at <= clock.now

            def elapsed_time(self, other):
                assert self.query() and other.query()
                return (other.at - self.at) * 1000 * 1.00005  # Its clock drifts.

            def synchronize(self):
                raise AssertionError("the probe must never wait")

        class Result(torch.Tensor):
            is_cuda = True

            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                if function.__name__ in ("item", "__bool__", "__float__", "tolist", "cpu"):
                    gpu.drain()
                return super().__torch_function__(function, types, args, kwargs)

        def synchronize():
            gpu.drain()

        def empty_cache():
            gpu.drain()
            clock.spend(0.01)
            gpu.allocations += 12

        self.result = torch.ones(()).as_subclass(Result)
        fakes = {
            "Event": Event,
            "is_initialized": lambda: True,
            "current_device": lambda: 0,
            "current_stream": lambda _index: "stream",
            "is_current_stream_capturing": lambda: self.capturing,
            "get_device_name": lambda _index: "Simulated",
            "memory_stats": self._memory_stats,
            "utilization": self._utilisation if nvml else lambda _index: __import__("no_such_pynvml"),
            "synchronize": synchronize,
        }
        for name, fake in fakes.items():
            monkeypatch.setattr(torch.cuda, name, fake)
        for owner in (torch.cuda, torch.cuda.memory):
            monkeypatch.setattr(owner, "empty_cache", empty_cache)

    def launch(self, seconds, kernels=1):
        for _ in range(kernels):
            self.clock.spend(max(LAUNCH_S, self.free_at - self.clock.now - LONGEST_QUEUE_S))
            self.free_at = max(self.clock.now, self.free_at) + seconds / kernels
        self.busy_s += seconds

    def drain(self):
        self.clock.spend(max(0.0, self.free_at - self.clock.now) + 2e-5)

    def _memory_stats(self, _index):
        return {
            "allocated_bytes.all.current": self.in_use,
            "allocated_bytes.all.peak": self.in_use + 1e9,
            "segment.all.allocated": self.allocations,
        }

    def _utilisation(self, _index):
        (then, before), now = self._last_reading, self.clock.now
        self._last_reading = (now, self.busy_s - max(0.0, self.free_at - now))
        return round(100 * (self._last_reading[1] - before) / (now - then or 1))

    def model(self, forward_s=0.01, backward_s=0.02, update_s=0.005, kernels=5):
        """A module and its optimizer, whose passes take this long on the device."""
        gpu = self

        class Pass(torch.autograd.Function):
            @staticmethod
            def forward(_context, weight):
                gpu.launch(forward_s, kernels)
                return weight.sum()

            @staticmethod
            def backward(_context, gradient):
                gpu.launch(backward_s, kernels)
                return gradient.expand(2)

        class Network(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = GpuParameter(torch.ones(2))

            def forward(self, _batch):
                return Pass.apply(self.weight)

        class Update(torch.optim.Optimizer):
            def step(self, closure=None):
                if closure:
                    closure()
                gpu.launch(update_s)

        network = Network()
        return network, Update(network.parameters(), {})
