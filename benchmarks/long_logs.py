"""Time `torchwhy report` on long logs that end with a SimpleProfiler table: python benchmarks/long_logs.py"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightning as L
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.profilers import SimpleProfiler

SIZES_MB = (6, 60)
LINES = {
    "plain": "step {step} loss {loss:.4f} lr 0.0003\n",
    "stamped": "[2026-12-01 10:00:00,123][train][INFO] - step {step} | loss {loss:.4f}\n",
    "coloured": "\x1b[32m2026-12-01 10:00:00\x1b[0m | \x1b[1mINFO\x1b[0m | step {step} loss {loss:.4f}\n",
    "progress bar": "\rEpoch 1:  40%|████      | {step}/9000000 [00:12<00:30, 23.1it/s, loss={loss:.3f}]",
}


def table():
    profiler = SimpleProfiler()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    L.Trainer(profiler=profiler, max_epochs=1, accelerator="cpu", **quiet).fit(BoringModel())
    return profiler.summary()


def seconds(file):
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "torchwhy", "report", file], check=True, capture_output=True)
    return time.monotonic() - began


def main():
    ending = f"\n{table()}"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "job.log")
        for name, line in LINES.items():
            for size in SIZES_MB:
                steps = range(size * 10**6 // len(line.format(step=10**5, loss=0.5).encode()))
                file.write_text("".join(line.format(step=step, loss=random.random()) for step in steps) + ending)
                median_s = statistics.median(seconds(file) for _ in range(3))
                print(f"{name}, {file.stat().st_size / 1e6:.0f} MB: {median_s:.2f} s")


if __name__ == "__main__":
    main()
