"""On a real GPU, measure what recording costs and how true its device times are: python benchmarks/gpu.py

Each loop runs in pairs of blocks, with and without a recording, in random order. The true time of a phase comes from a
third run that synchronises after each, and the true busy time from the kernels in torch.profiler's trace. That comes
last, since CUPTI stays attached and would slow the rest.
"""

import random
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import torchwhy

PAIRS = 6
STEPS = 300
PHASES = ("forward", "backward", "optimizer")
# Width of the layers, seconds to load a batch, and whether the loss is read on each step.
LOOPS = {
    "busy GPU": (4096, 0.0, False),
    "busy GPU, loss read": (4096, 0.0, True),
    "slow loader": (4096, 0.05, False),
    "small kernels": (64, 0.0, True),
}


def make_loop(width, load_s, reads):
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(6))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    inputs = torch.randn(2048, width, device="cuda")

    def collate(_samples):
        if load_s:
            time.sleep(load_s)
        return inputs

    def loop(steps=STEPS, after=lambda _phase: None):
        """Seconds a step, leaving out the first third."""
        for step, batch in enumerate(DataLoader(range(steps), collate_fn=collate)):
            if step == steps // 3:
                torch.cuda.synchronize()
                began = time.perf_counter()
            after("data")
            loss = model(batch).square().mean()
            after("forward")
            loss.backward()
            after("backward")
            optimizer.step()
            optimizer.zero_grad()
            after("optimizer")
            if reads:
                loss.item()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) / (steps - steps // 3)

    return loop


def synchronised_phases(loop):
    times, last = {}, time.perf_counter()

    def after(phase):
        nonlocal last
        torch.cuda.synchronize()
        before, last = last, time.perf_counter()
        times.setdefault(phase, []).append(last - before)

    loop(30, after)
    return {phase: statistics.median(times[phase]) for phase in PHASES}


def measure(name, loop, scratch):
    truth, ratios = synchronised_phases(loop), []
    for pair in range(PAIRS):
        recording, times = torchwhy.record(scratch / f"{name} {pair}"), {}
        for recorded in random.sample([False, True], 2):
            with recording if recorded else nullcontext():
                times[recorded] = loop()
        ratios.append(times[True] / times[False])
    run = recording.result
    causes = [finding.cause for finding in run.findings]
    print(f"{name}: limited by the {run.limited_by}, findings {causes}")
    print(f"  recorded over plain {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")
    for phase in PHASES:
        print(f"  {phase:<10} {run.device_phases[phase] * 1000:7.2f} ms, synchronised {truth[phase] * 1000:7.2f} ms")
    return run


def kernels_s(loop, steps=30):
    """In a step."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        loop(steps)
    on_device = (one for one in profile.events() if one.device_type == torch.autograd.DeviceType.CUDA)
    return sum(one.time_range.elapsed_us() for one in on_device) / 1e6 / steps


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        sys.exit()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        loops = {name: make_loop(*options) for name, options in LOOPS.items()}
        runs = {name: measure(name, loop, Path(folder)) for name, loop in loops.items()}
    for loop_name, result in runs.items():
        by_kernels = kernels_s(loops[loop_name]) / result.steady.step_s
        print(f"{loop_name}: busy {result.device_busy:.0%}, by its kernels {by_kernels:.0%}")
