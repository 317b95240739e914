"""Sample as fast as possible under heavy garbage collection: python benchmarks/soak.py [--seconds 600]

On Python 3.11, a collection that starts while another thread's frames are being walked can run a finalizer that lets
go of the GIL, and the process then crashes. This provokes that: deep stacks that keep changing, a collection at every
30th allocation, and finalizers that sleep. With --unguarded the stack is walked the obvious way, which shows whether
the soak can crash this interpreter at all.
"""

import argparse
import faulthandler
import gc
import platform
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable

MAIN_THREAD = threading.get_ident()


class Garbage:
    next_wait = 0.0

    def __init__(self) -> None:
        self.cycle = self

    def __del__(self) -> None:
        # While a collection waits here no other can start, so waits are rationed, and kept for the probe's threads.
        if threading.get_ident() != MAIN_THREAD and time.monotonic() > Garbage.next_wait:
            time.sleep(1e-4)
            Garbage.next_wait = time.monotonic() + 1e-3


def descend(depth: int) -> None:
    if depth:
        descend(depth - 1)
    else:
        Garbage()


def walk_unguarded(thread: int, first: Iterable[object]) -> tuple[list, dict]:
    list(first)
    stack, frame = [], sys._current_frames().get(thread)
    while frame is not None:
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return stack, {}


def soak(seconds: float, unguarded: bool) -> None:
    import psutil
    import torch

    import torchwhy
    from torchwhy.probe import sampler

    faulthandler.enable()
    sampler._FASTEST_S = sampler._SLOWEST_S = 1e-4
    if unguarded:
        sampler.read_stack = walk_unguarded
    weight, chance, steps, sizes = torch.ones(1, requires_grad=True), random.Random(0), 0, []
    thresholds = gc.get_threshold()
    with tempfile.TemporaryDirectory() as folder:
        with torchwhy.record(folder) as recording:
            gc.freeze()  # Or the time would go to full collections of torch's own objects.
            gc.set_threshold(30, 5, 5)
            for _ in range(2):
                end = time.monotonic() + seconds / 2
                while time.monotonic() < end:
                    for _ in range(100):
                        descend(chance.randrange(600))
                    (weight * 2).backward()
                    steps += 1
                    assert gc.isenabled(), "the script found the collector off"
                sizes.append(psutil.Process().memory_info().rss / 1e6)
            gc.set_threshold(*thresholds)
        run = recording.result
    samples = sum(sample.hits for window in run.windows for sample in window.samples)
    collections = sum(generation["collections"] for generation in gc.get_stats())
    assert run.steps == steps, f"{run.steps} of {steps} steps were recorded"
    assert samples > 20 * seconds, f"only {samples} samples were taken"
    assert not [warning for warning in run.warnings if "turned off" in warning], run.warnings
    print(f"{steps:,} steps, {samples:,} samples and {collections:,} collections in {seconds:g} s.")
    print(f"Resident size: {sizes[0]:.0f} MB half way, {sizes[1]:.0f} MB at the end.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--unguarded", action="store_true")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        soak(options.seconds, options.unguarded)
        return
    try:
        status = subprocess.run([sys.executable, *sys.argv, "--child"], timeout=options.seconds * 2 + 120).returncode
    except subprocess.TimeoutExpired:
        sys.exit("The soak hung.")
    if status:
        sys.exit(f"The soak crashed with signal {-status}." if status < 0 else "The soak failed.")
    print(f"Python {platform.python_version()} passed the soak.")


if __name__ == "__main__":
    main()
