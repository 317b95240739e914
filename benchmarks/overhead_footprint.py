"""What torchwhy adds apart from the step: start-up, memory, the recording's size and the time to report on it."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from operator import add
from pathlib import Path

from overhead_tools import JOB, TORCHWHY, Job, job_under, running, show, with_interval

DAY = JOB.with_name("overhead_day.py")
MINUTE_S = 60
REPORTS = 5


def startup(options: argparse.Namespace, folder: Path) -> None:
    """Pairs of starts, in alternating order. By the clock, importing torch varies by more than the target.

    So each pair is also started together on one core, where both meet the same noise, and their CPU times are compared.
    """
    words = [options.loop or "plain", 1, "start", 3]
    to_first_line, to_third_step, from_first_line = [], [], []
    for pair in range(options.pairs):
        names, times = ("bare", "torchwhy")[:: -1 if pair % 2 else 1], {}
        for name in names:
            launched = time.time()
            with job_under(name, words, folder / f"{pair}-{name}", options) as job:
                times[name] = [moment - launched for moment in job.result()[:2]]
        to_first_line.append(times["torchwhy"][0] - times["bare"][0])
        to_third_step.append(times["torchwhy"][1] - times["bare"][1])
        with on_one_core(), ExitStack() as stack:
            jobs = [stack.enter_context(job_under(one, words, folder / f"{pair}-{one}-2", options)) for one in names]
            cpu_s = {name: job.result()[2] for name, job in zip(names, jobs, strict=True)}
        from_first_line.append(cpu_s["torchwhy"] - cpu_s["bare"])
    print(f"\nSeconds added to start-up: {words[0]}")
    show("until the script's first line", with_interval(to_first_line, 2))
    show("from there to step 3, in CPU time", with_interval(from_first_line, 2))
    show("those two together", with_interval(list(map(add, to_first_line, from_first_line)), 2), "0.15")
    show("the same by the clock alone", with_interval(to_third_step, 2))


@contextmanager
def on_one_core() -> Iterator[None]:
    """For the processes that are started meanwhile, on Linux."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    if cores:
        os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)


def memory(options: argparse.Namespace, folder: Path) -> None:
    """The resident size of the training process, beside that of a bare one after as many steps."""
    loop = options.loop or "plain"
    words = [loop, 0, "memory", options.steps]
    print(f"\nMemory added to the training process: {loop}")
    with ExitStack() as stack:
        jobs = [stack.enter_context(job_under(name, words, folder / name, options)) for name in ("bare", "torchwhy")]
        for _ in range(2):
            (steps, bare, bare_files), (_, recorded, files) = (job.result() for job in jobs)
            added = f"{(recorded - bare) / 1e6:.1f} MB on {bare / 1e6:.0f} MB"
            show(f"after {steps:,.0f} steps", added, "about 5, flat")
            show("  of that, libraries' shared pages", f"{(files - bare_files) / 1e6:.1f} MB")


def reports(options: argparse.Namespace, folder: Path) -> None:
    loop = options.loop or "lightning"
    # Both recordings are made at once, since only the reports on them are timed.
    with (
        job_under("torchwhy", [loop, 1, "timed", MINUTE_S], folder / "minute", options) as minute,
        running([sys.executable, DAY, loop, options.hours], folder / "day") as day,
    ):
        (samples,) = day.result()
        minute.process.wait()
    print(f"\nA run of one minute: {loop}")
    show_recording(minute, "", "1")
    print(f"\nA simulated run of {options.hours:g} hours, with {samples:,.0f} samples: {loop}")
    show_recording(day, "50", "5")


def show_recording(job: Job, size_target: str, time_target: str) -> None:
    recording, times = job.folder / "recording", []
    for _ in range(REPORTS):
        started = time.perf_counter()
        subprocess.run([*TORCHWHY, "report", recording], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)
    show("recording", f"{sum(file.stat().st_size for file in recording.iterdir()) / 1e6:.1f} MB", size_target)
    show(
        f"report (median and range of {REPORTS})",
        f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})",
        time_target,
    )
