"""Time and peak memory of reading a Kineto trace.

    python benchmarks/traces.py TRACE --hta PYTHON     beside HolisticTraceAnalysis, which PYTHON has installed
    python benchmarks/traces.py TRACE --grow 1000      alone, on the trace repeated to that many megabytes

Each figure is of a whole process, imports included, as a user would wait for it.
"""

import argparse
import gzip
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
"""
# A child starts with its parent's peak, so the command is started by a process that has done nothing else.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(command):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", MEASURE, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, int(done.stdout) * RSS_UNIT / 1e6


def grow(source, target, megabytes):
    content = source.read_bytes()
    events = json.loads(gzip.decompress(content) if source.suffix == ".gz" else content)["traceEvents"]
    timed = [event for event in events if event.get("ph") == "X"]
    length = max(event["ts"] + event["dur"] for event in timed) - min(event["ts"] for event in timed)
    with target.open("w") as file:
        file.write('{"traceEvents": [{}')
        while file.tell() < megabytes * 1e6:
            for event in timed:
                event["ts"] += length + 1
            file.write("," + json.dumps(timed)[1:-1])
        file.write("]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--hta", metavar="PYTHON")
    parser.add_argument("--grow", type=int, metavar="MB")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.grow:
            trace = Path(folder) / "grown.json"
            grow(arguments.trace, trace, arguments.grow)
        else:
            trace = Path(shutil.copy(arguments.trace, folder))
        commands = {"torchwhy": [sys.executable, "-m", "torchwhy", "report", trace]}
        if arguments.hta:
            commands["HolisticTraceAnalysis"] = [arguments.hta, "-c", HTA, folder]
        # In turns, so that a change in the machine's load falls on both.
        rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(arguments.rounds)]
    medians = {name: [statistics.median(one[name][part] for one in rounds) for part in (0, 1)] for name in commands}
    for name, (seconds, megabytes) in medians.items():
        print(f"{name:<24}{seconds:7.2f} s{megabytes:7.0f} MB")
    if arguments.hta:
        (our_s, our_mb), (their_s, their_mb) = medians.values()
        print(f"{their_s / our_s:.1f}x as fast, in {our_mb / their_mb:.2f} of the memory")


if __name__ == "__main__":
    main()
