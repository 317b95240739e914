"""Measure what torchwhy costs, beside other profilers: python benchmarks/overhead.py

The parts are `steps` (the ratio of step times), `startup`, `memory` and `reports` (after a minute and after a simulated
day). With none named, all run. To tune the probe, a subset takes a minute:

    python benchmarks/overhead.py steps --loop lightning --step 1 --tool torchwhy --sets 1 --seconds 20

Install pyinstrument, py-spy and traceml-ai in a folder of their own, and name it with --peers.
"""

import argparse
import compileall
import os
import platform
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import overhead_footprint
import overhead_steps
from overhead_tools import TOOLS

PARTS = {
    "steps": overhead_steps.measure,
    "startup": overhead_footprint.startup,
    "memory": overhead_footprint.memory,
    "reports": overhead_footprint.reports,
}


def positive(kind: type):
    def parse(text: str):
        if not 0 < kind(text) < float("inf"):
            raise ValueError(text)
        return kind(text)

    parse.__name__ = f"positive {kind.__name__}"
    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    add("--loop", "--only", choices=overhead_steps.LOOPS, help="default: all for steps, else as each part says")
    add("--step", type=int, choices=[1, 25], help="the step's size in ms (default: both)")
    add("--tool", action="append", choices=TOOLS, help="may be repeated (default: all)")
    add("--seconds", type=positive(float), default=60, help="how long each set of processes runs (default: 60)")
    add("--sets", type=positive(int), default=3, help="sets of processes for each loop and step (default: 3)")
    add("--pairs", type=positive(int), default=20, help="pairs of starts (default: 20)")
    add("--steps", type=positive(int), default=1_000_000, help="the length of the run for memory (default: 1000000)")
    add("--hours", type=positive(float), default=24, help="the length of the simulated run (default: 24)")
    add("--peers", type=Path, metavar="FOLDER", help="where `pip install --target` put the other profilers")
    add("--keep", type=Path, metavar="FOLDER", help="keep the recordings and logs in this new folder")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}: choose from {', '.join(PARTS)}")
    if options.peers and not options.peers.is_dir():
        parser.error(f"{options.peers} is not a folder")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} already exists")
    return options


def main() -> None:
    options = parse_options()
    os.environ["OMP_NUM_THREADS"] = "1"
    # As pip does for a wheel. With PYTHONDONTWRITEBYTECODE, each process would compile a checkout again.
    compileall.compile_dir(Path(find_spec("torchwhy").origin).parent, quiet=2)
    started = time.monotonic()
    print(
        f"{platform.system()} on {os.cpu_count()} {platform.machine()} cores, load {os.getloadavg()[0]:.1f}; "
        f"Python {platform.python_version()}, torch {version('torch')}, Lightning {version('lightning')}. "
        "Intervals are 95%."
    )
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        for part in dict.fromkeys(options.parts or PARTS):
            folder = (options.keep or Path(scratch)).absolute() / part
            folder.mkdir(parents=True)
            PARTS[part](options, folder)
    print(f"\nThat took {(time.monotonic() - started) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
