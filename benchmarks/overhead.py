"""Measure what recording costs a step of about 1 ms: python benchmarks/overhead.py

Whole processes drift by more than the cost being measured. So a bare process, a recorded one and a second bare one,
the control, take turns at blocks of steps in random order. The sampling rate falls as a run goes on, so the cost is
given by the time since training began. Each set of processes gives one ratio of total times, and the interval is
Student's t over the sets.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from overhead_job import BLOCK

JOB = Path(__file__).with_name("overhead_job.py")
SETS = 4
T_95 = 3.182  # For SETS - 1 degrees of freedom.
WARM_UP_BLOCKS = 2
PERIODS = {"first 10 s": 10, "10 to 30 s": 30, "30 to 60 s": 60}


def next_block(process: subprocess.Popen) -> float:
    for line in process.stdout:
        if line.startswith("block "):
            return float(line.split()[1])
    raise SystemExit("The job ended early.")


def one_round(processes: dict[str, subprocess.Popen], order: random.Random) -> dict[str, float]:
    seconds = {}
    for name in order.sample(list(processes), len(processes)):
        print(file=processes[name].stdin, flush=True)
        seconds[name] = next_block(processes[name])
    return seconds


def run_set(framework: str, order: random.Random) -> dict[str, list[dict[str, float]]]:
    bare = [sys.executable, str(JOB), framework]
    # The recorded process starts last, so that its clock does not run while the others load.
    commands = {"bare": bare, "control": bare, "torchwhy": [sys.executable, "-m", "torchwhy", "run", "--", *bare]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    processes, rounds = {}, {period: [] for period in PERIODS}
    with tempfile.TemporaryDirectory() as scratch:
        for name, command in commands.items():
            processes[name] = subprocess.Popen(command, cwd=scratch, **pipes)
            next_block(processes[name])
        started = time.monotonic()
        for _ in range(WARM_UP_BLOCKS):
            one_round(processes, order)
        for period, end in PERIODS.items():
            while time.monotonic() < started + end:
                rounds[period].append(one_round(processes, order))
        for process in processes.values():
            process.communicate()
    return rounds


def ratio(sets: list[list[dict[str, float]]], name: str) -> str:
    ratios = [sum(times[name] for times in rounds) / sum(times["bare"] for times in rounds) for rounds in sets]
    mean, margin = statistics.mean(ratios), T_95 * statistics.stdev(ratios) / SETS**0.5
    return f"{name} {mean:.3f} ({mean - margin:.3f} to {mean + margin:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["lightning", "plain"])
    options = parser.parse_args()
    order = random.Random(0)
    for framework in [options.only] if options.only else ["lightning", "plain"]:
        sets = [run_set(framework, order) for _ in range(SETS)]
        blocks = [times["bare"] for one in sets for rounds in one.values() for times in rounds]
        print(f"{framework}: {statistics.mean(blocks) / BLOCK * 1000:.2f} ms a step")
        for period in PERIODS:
            rounds = [one[period] for one in sets]
            print(f"  {period}   {ratio(rounds, 'torchwhy')}   {ratio(rounds, 'control')}", flush=True)


if __name__ == "__main__":
    main()
