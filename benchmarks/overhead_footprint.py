"""What torchwhy adds apart from the step: start-up, memory, the recording's size and the time to report on it."""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from overhead_tools import JOB, TORCHWHY, Job, job_under, running, show, with_interval

DAY = JOB.with_name("overhead_day.py")
MINUTE_S = 60
REPORTS = 5


def startup(options: argparse.Namespace, folder: Path) -> None:
    """Pairs of starts, in alternating order. Importing torch varies by about as much as the target."""
    loop = options.loop or "plain"
    to_first_line, to_third_step = [], []
    for pair in range(options.pairs):
        times = {}
        for name in ("bare", "torchwhy")[:: -1 if pair % 2 else 1]:
            launched = time.time()
            with job_under(name, [loop, 1, "start", 3], folder / f"{pair}-{name}", options) as job:
                times[name] = [moment - launched for moment in job.result()]
        to_first_line.append(times["torchwhy"][0] - times["bare"][0])
        to_third_step.append(times["torchwhy"][1] - times["bare"][1])
    print(f"\nSeconds added to start-up: {loop}")
    show("until the script's first line", with_interval(to_first_line, 2))
    show("until the end of the third step", with_interval(to_third_step, 2), "0.15")


def memory(options: argparse.Namespace, folder: Path) -> None:
    """The resident size of the training process, beside that of a bare one after as many steps."""
    loop = options.loop or "plain"
    words = [loop, 0, "memory", options.steps]
    print(f"\nMemory added to the training process: {loop}")
    with ExitStack() as stack:
        jobs = [stack.enter_context(job_under(name, words, folder / name, options)) for name in ("bare", "torchwhy")]
        for _ in range(2):
            (steps, bare), (_, recorded) = (job.result() for job in jobs)
            show(
                f"after {steps:,.0f} steps", f"{(recorded - bare) / 1e6:.1f} MB on {bare / 1e6:.0f} MB", "about 5, flat"
            )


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
