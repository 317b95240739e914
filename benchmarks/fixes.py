"""Run `torchwhy fix` on some scripts, and race each patch apart from it.

    python benchmarks/fixes.py [--budget 10m] [--peer] JOB...

A job is a script that needs nothing else, such as those in fix_jobs/, or a folder that is ready to run, with its
command in command.txt. With --peer, train-doctor's `fix` is run too, in a copy of the folder. It has to be installed.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TORCHWHY = [sys.executable, "-m", "torchwhy"]
RACE_STEPS = 100


def timed(command, folder):
    began = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed in {folder}:\n{done.stderr[-2000:]}")
    return done.stdout, time.monotonic() - began


def copy_beside(folder, scratch):
    """A script may read its data from `..`."""
    copy = Path(tempfile.mkdtemp(prefix="copy-", dir=folder.parent))
    scratch.append(copy)
    return shutil.copytree(folder, copy, symlinks=True, ignore=shutil.ignore_patterns(".torchwhy"), dirs_exist_ok=True)


def folder_for(script, scratch):
    scratch.append(Path(tempfile.mkdtemp()))
    folder = scratch[-1] / script.stem
    folder.mkdir()
    shutil.copy(script, folder / "train.py")
    (folder / "command.txt").write_text(shlex.join([sys.executable, "train.py"]))
    return folder


def race(folder, command, repair, scratch):
    patched = copy_beside(folder, scratch)
    if repair["patch"]:
        timed(["git", "apply", repair["patch_file"]], patched)
    new = f"cd {shlex.quote(str(patched))} && {shlex.join(repair['command'] or command)}"
    options = ["--steps", str(RACE_STEPS), "--format", "json"]
    raced = json.loads(timed([*TORCHWHY, "race", shlex.join(command), new, *options], folder)[0])
    low, high = raced["interval"]
    print(f"  raced apart: {1 / raced['overall_ratio']:.2f}x, training {raced['training']}")
    print(f"  the steps alone: {1 / raced['ratio']:.2f}x ({1 / high:.2f} to {1 / low:.2f})")


def measure(folder, budget, peer, scratch):
    command = shlex.split((folder / "command.txt").read_text())
    _, recording_s = timed([*TORCHWHY, "run", "--", *command], folder)
    text, fixing_s = timed([*TORCHWHY, "fix", "--yes", "--budget", budget, "--format", "json"], folder)
    repair = json.loads(text)
    print(f"{folder.name}: recorded in {recording_s:.0f} s, and fix took {fixing_s:.0f} s")
    for one in repair["experiments"]:
        gain = f"{one['speedup']:.2f}x in {one['pairs']} pairs" if one["speedup"] else one["problem"]
        print(f"  {'kept' if one['kept'] else 'not kept'}: {one['change']}, {gain}, training {one['training']}")
    for sentence in (*repair["untried"], *repair["warnings"]):
        print(f"  {sentence}")
    if repair["speedup"]:
        print(repair["patch"] or "", end="")
        low, high = repair["interval"]
        print(f"  claimed: {repair['speedup']:.2f}x ({low:.2f} to {high:.2f}), training {repair['training']}")
        race(folder, command, repair, scratch)
    else:
        print(f"  no patch{', as it did not hold in the last race' if repair['whole'] else ''}")
    if peer:
        said, peer_s = timed(
            [sys.executable, "-m", "train_doctor", "fix", "--", *command], copy_beside(folder, scratch)
        )
        print(f"  train-doctor took {peer_s:.0f} s, and said:\n{said}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", type=Path)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--peer", action="store_true")
    arguments, copies = parser.parse_args(), []
    try:
        for one in arguments.jobs:
            folder = one.resolve() if one.is_dir() else folder_for(one, copies)
            measure(folder, arguments.budget, arguments.peer, copies)
    finally:
        for copy in reversed(copies):
            shutil.rmtree(copy)
