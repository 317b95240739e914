"""See how time and memory grow with ten times the steps, hot lines and ranks: python benchmarks/growth.py

The steps and the lines are a real job's. The ranks are synthetic, as in many_ranks.py. Times are CPU seconds.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from many_ranks import write_manifest, write_rank
from overhead_tools import TORCHWHY

JOB = """
import os, resource, time, torch

def forward(values):
{lines}
    return values.sum()

torch.set_num_threads(1)
weight = torch.nn.Parameter(torch.eye({width}))
optimizer = torch.optim.SGD([weight], lr=0.0)
for _ in range({steps}):
    optimizer.zero_grad()
    forward(torch.ones({width}, {width})).backward()
    optimizer.step()
print(time.process_time() - time.thread_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
LINE = "    values = values @ weight"


def record(folder: Path, steps: int, lines: int, width: int) -> dict[str, float]:
    script = folder.with_suffix(".py")
    script.write_text(JOB.format(steps=steps, lines="\n".join([LINE] * lines), width=width))
    commands = [sys.executable, script], [*TORCHWHY, "run", "-o", folder, script]
    done = [subprocess.run(command, capture_output=True, text=True, check=True) for command in commands]
    (bare_s, bare_kb), (threads_s, peak_kb) = (map(float, one.stdout.split()) for one in done)
    return {"probe's threads, s": threads_s - bare_s, "added to the job, MB": (peak_kb - bare_kb) / 1000}


def write_ranks(folder: Path, ranks: int) -> dict[str, float]:
    write_manifest(folder)
    for rank in range(ranks):
        write_rank(folder, rank, ranks, lambda rank, _: 0.05 * (rank == ranks - 1))
    return {}


def report(folder: Path) -> dict[str, float]:
    with subprocess.Popen([*TORCHWHY, "report", folder], stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"There is no report on {folder.name}.")
    return {
        "recording, MB": sum(path.stat().st_size for path in folder.iterdir()) / 1e6,
        "report, s": used.ru_utime + used.ru_stime,
        "report, MB": used.ru_maxrss / 1000,
    }


WORK = {
    "steps": (30_000, lambda folder, steps: record(folder, steps, 1, 4)),
    "hot lines": (100, lambda folder, lines: record(folder, 150, lines, 128)),
    "ranks": (100, write_ranks),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, (amount, make) in WORK.items():
            folders = {size: Path(scratch, f"{name}-{size}") for size in (amount, 10 * amount)}
            few, many = ({**make(folder, size), **report(folder)} for size, folder in folders.items())
            print(f"\n{amount:,} and {10 * amount:,} {name}")
            for figure, value in few.items():
                print(f"  {figure:<24}{value:8.2f}{many[figure]:8.2f}{many[figure] / value:7.1f}×", flush=True)
