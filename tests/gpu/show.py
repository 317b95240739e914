"""Print loops' reports beside their truth. In tests/: python -m gpu.show {loops,trainers,ranks} NAME..."""

import sys
import tempfile
from pathlib import Path

from helpers import invoke

from gpu.install import REAL
from gpu.recorder import Recorder


def main(module, *names):
    scratch = Path(tempfile.mkdtemp(prefix="torchwhy-gpu-"))
    with Recorder(module, scratch, ranks=2 if module == "ranks" else 1) as record:
        for name in names:
            run, *truths = record(name)
            print(f"==== {name}, on {'a real GPU' if REAL else 'the stand-in'}: {run.source}")
            print(invoke("report", run.source).output)
            for rank, truth in enumerate(truths):
                counts = f"{truth.synchronisations} synchronising calls, {truth.violations} violations of a capture"
                print(f"Truth of rank {rank}: {truth.steps} steps, {truth.steady(run)}; {counts}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
