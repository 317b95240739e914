"""The step time under each profiler, as a ratio to the step time with none.

Whole processes drift by more than the cost being measured. So a bare process, a second one as the control, and one
under each profiler pass a baton: they take turns at blocks of steps, in random order. Each stretch of 2.5 s gives one
ratio of total times, and the interval is Student's t over the stretches of all sets of processes. That leaves out
whatever differs from one process to the next; the control shows how much that is. The costly profilers get one set of
their own, since their helper processes would disturb the small differences.
"""

import argparse
import random
import statistics
import time
from bisect import bisect
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from overhead_tools import TOOLS, Job, JobFailed, job_under, show, with_interval

BLOCKS = {1: 20, 25: 2}
# The sizes of step for each loop, in ms.
LOOPS = {"lightning": (1, 25), "plain": (1, 25), "short-epochs": (1,), "workers": (1,), "ranks": (1,)}
WIDTHS = range(32, 2080, 16)
WARM_UP_STEPS = 12
STRETCH_S = 2.5
# torchwhy's sampling rate falls as a run goes on, so its cost is also given by the time since training began.
PERIODS = {"first 10 s": (0, 10), "10 to 30 s": (10, 30), "from 30 s": (30, float("inf"))}
TARGETS = {1: "1.01", 25: "1.005"}

Round = tuple[float, dict[str, float]]


def measure(options: argparse.Namespace, folder: Path) -> None:
    widths: dict[tuple[str, int], int] = {}
    for loop in [options.loop] if options.loop else LOOPS:
        names = [name for name in options.tool or TOOLS if loop == "lightning" or not TOOLS[name].lightning_only]
        for step_ms in [options.step] if options.step else LOOPS[loop]:
            sized_as = (loop if loop == "lightning" else "plain", step_ms)
            if sized_as not in widths:
                widths[sized_as] = width_for(*sized_as, folder, options)
            words = [loop, f"{step_ms}:{widths[sized_as]}", "baton", BLOCKS[step_ms]]
            for costly in (False, True) if loop in ("lightning", "plain") else (False,):
                if group := [name for name in dict.fromkeys(names) if TOOLS[name].costly == costly]:
                    homes = [folder / f"{loop}-{step_ms}-{'costly' if costly else n}" for n in range(options.sets)]
                    compare(words, step_ms, group, homes[:1] if costly else homes, options)


def width_for(loop: str, step_ms: int, folder: Path, options: argparse.Namespace) -> int:
    """The widest network whose step takes no longer than that here. The cost is a share, so it depends on the step."""

    def step_s(width: int) -> float:
        words = [loop, f"{step_ms}:{width}", "baton", BLOCKS[step_ms]]
        with job_under("bare", words, folder / f"sizing-{loop}-{step_ms}-{width}", options) as job:
            job.result()
            return statistics.median(job.turn() for _ in range(15))

    return WIDTHS[max(0, bisect(WIDTHS, step_ms / 1000, key=step_s) - 1)]


def compare(words: list, step_ms: int, names: list[str], folders: list[Path], options: argparse.Namespace) -> None:
    order, failures = random.Random(0), {}
    sets = [run_set(words, step_ms, names, folder, options, order, failures) for folder in folders]
    step_s = statistics.mean(times["bare"] for rounds in sets for _, times in rounds)
    print(f"\nStep time over that with no profiler: {words[0]}, {step_s * 1000:.2f} ms a step, sets: {len(sets)}")
    show("no profiler (the control)", ratio(sets, "control"))
    for name in names:
        if name in failures:
            show(TOOLS[name].title, f"not measured: {failures[name]}")
        elif name == "torchwhy":
            show(name, ratio(sets, name), TARGETS[step_ms])
            if options.seconds > 10:
                show_periods(sets, name)
        else:
            show(TOOLS[name].title, ratio(sets, name))


def show_periods(sets: list[list[Round]], name: str) -> None:
    for period, (start, end) in PERIODS.items():
        within = [[one for one in rounds if start <= one[0] < end] for rounds in sets]
        if all(within):
            show(f"  {period}", ratio(within, name))


def run_set(
    words: list,
    step_ms: int,
    names: list[str],
    folder: Path,
    options: argparse.Namespace,
    order: random.Random,
    failures: dict[str, str],
) -> list[Round]:
    jobs: dict[str, Job] = {}

    def attempt(name: str, action):
        try:
            return action(name)
        except JobFailed as error:
            if name not in TOOLS:
                raise SystemExit(f"The job failed with no profiler: {error}") from None
            failures[name] = str(error)
            jobs.pop(name, None)

    def one_round() -> dict[str, float]:
        due = list(jobs)
        return {name: attempt(name, lambda name: jobs[name].turn()) for name in order.sample(due, len(due))}

    with ExitStack() as stack:

        def start(name: str) -> None:
            jobs[name] = stack.enter_context(job_under(name, words, folder / name, options))

        for name in ["bare", "control", *(name for name in names if name not in failures)]:
            attempt(name, start)
        # Each waits before its first step, so torchwhy's sampler does not slow down while the others load.
        for name in list(jobs):
            attempt(name, lambda name: jobs[name].result())
        started, rounds = time.monotonic(), []
        for _ in range(1 + WARM_UP_STEPS // BLOCKS[step_ms]):
            one_round()
        end = time.monotonic() + options.seconds
        while time.monotonic() < end:
            rounds.append((time.monotonic() - started, one_round()))
    return rounds


def ratio(sets: list[list[Round]], name: str) -> str:
    """Each stretch weighs alike, so that a spell in which the machine is slow does not outweigh the rest."""
    stretches = [list(one) for rounds in sets for _, one in groupby(rounds, lambda one: one[0] // STRETCH_S)]
    whole = [one for one in stretches if len(one) >= statistics.median(map(len, stretches)) / 2]
    return with_interval([sum(each[name] for _, each in one) / sum(each["bare"] for _, each in one) for one in whole])
