"""Run `torchwhy bisect` on planted slowdowns of about 1.3 times, and on the same changes with none planted.

    python benchmarks/searches.py [--searches 10] [releases] [commits] [sound-releases] [sound-commits]

Each search has its own seed, which picks the package, the first slow release or commit, and a broken one.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import planted

KINDS = ("releases", "commits", "sound-releases", "sound-commits")


def places(chance, count, is_sound):
    """The broken one is not next to the first slow one, where only a range could be given."""
    first_slow = chance.randint(1, count)
    broken = chance.choice([one for one in range(1, count) if one not in (first_slow - 1, first_slow)])
    return None if is_sound else first_slow, broken


def prepare(kind, folder, chance):
    """GOOD, BAD and the right culprit."""
    if kind.endswith("commits"):
        first_slow, broken = places(chance, 50, kind != "commits")
        commits = planted.plant_commit(folder, first_slow, broken)
        return commits[0], "HEAD", first_slow and {"commit": commits[first_slow], "good": commits[first_slow - 1]}
    package, (first_slow, broken) = chance.choice(planted.PACKAGES), places(chance, 19, kind != "releases")
    planted.plant_release(folder, package, first_slow, broken)
    right = first_slow and {
        "package": package.replace("_", "-"),
        "good": f"1.{first_slow - 1}",
        "bad": f"1.{first_slow}",
    }
    return "good.txt", "bad.txt", right


def search(kind, seed):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "project")
        folder.mkdir()
        good, bad, right = prepare(kind, folder, random.Random(seed))
        words = ["bisect", "--good", good, "--bad", bad, "--yes", "--format", "json", "--", sys.executable, "train.py"]
        variables = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder / "wheels")}
        began = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", "torchwhy", *words], cwd=folder, env=variables, capture_output=True
        )
    if done.returncode:
        sys.exit(done.stderr.decode())
    found = json.loads(done.stdout)
    is_right = found["culprit"] == right and len(found["culprits"]) <= 1
    low, high = found["interval"]
    outcome = "right" if is_right else f"WRONG, {found['culprits']}"[:300]
    causes = [finding["cause"] for finding in found["findings"]] or found["warnings"]
    print(
        f"{kind} {seed}: {outcome}, ratio {found['ratio']:.2f} ({low:.2f} to {high:.2f}), "
        f"{found['runs']} runs, {len(found['skipped'])} skipped, {time.monotonic() - began:.0f} s, {causes}",
        flush=True,
    )
    return is_right, found["runs"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=KINDS, metavar="KIND")
    parser.add_argument("--searches", type=int, default=10)
    options = parser.parse_args()
    for kind in options.kinds:
        rights, runs = zip(*(search(kind, seed) for seed in range(options.searches)), strict=True)
        print(f"{kind}: {sum(rights)} of {len(rights)} right, in {min(runs)} to {max(runs)} runs", flush=True)


if __name__ == "__main__":
    main()
