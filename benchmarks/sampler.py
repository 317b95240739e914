"""Compare the sampled share of 1 ms bursts of pure Python with their timed share: python benchmarks/sampler.py"""

import statistics
import tempfile
import time

import torch
from overhead_tools import with_interval

import torchwhy

SECONDS = 8
# One recording has about 450 samples, so its share is out by some points by chance.
RECORDINGS = 8


def burst() -> None:
    end = time.perf_counter() + 0.001
    while time.perf_counter() < end:
        pass


def measure(products: int) -> tuple[float, float]:
    weight, matrix = torch.ones(1, requires_grad=True), torch.randn(256, 256)
    timed_s = 0.0
    with tempfile.TemporaryDirectory() as folder:
        with torchwhy.record(folder) as run:
            (weight * 2).backward()
            end = time.perf_counter() + SECONDS
            while time.perf_counter() < end:
                for _ in range(8):
                    started = time.perf_counter()
                    burst()
                    timed_s += time.perf_counter() - started
                    for _ in range(products):
                        matrix @ matrix
                (weight * 2).backward()
        sampled_s = sum(row.total_s for row in run.result.rows if row.name.startswith("burst ("))
    return timed_s / SECONDS, sampled_s / SECONDS


if __name__ == "__main__":
    torch.set_num_threads(1)
    for count in (12, 5, 2):
        shares = [measure(count) for _ in range(RECORDINGS)]
        errors = [100 * (sampled - timed) for timed, sampled in shares]
        print(
            f"timed {statistics.mean(timed for timed, _ in shares):.1%}; sampled less timed, in points: "
            f"{with_interval(errors, 1)}, and at worst {max(errors, key=abs):.1f}",
            flush=True,
        )
