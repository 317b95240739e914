"""Two runs that take turns, as real processes."""

import itertools
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from built import build
from helpers import TORCHWHY, environment, slow, snapshot, wait_until, write_script

import torchwhy
from torchwhy.experiment import job
from torchwhy.experiment.guard import Guard
from torchwhy.experiment.measure import Bench
from torchwhy.experiment.rerun import Blocks, RerunFailed, Side, Variant, rerun_in_turns, trial_of
from torchwhy.model.candidate import Candidate
from torchwhy.probe import machine

JOB = """\
import os, subprocess, sys, time

import torch

BEFORE
weight = torch.randn(4, requires_grad=True)
for step in range(STEPS):
    (weight @ torch.randn(4)).backward()
    weight.data -= 0.01 * weight.grad
    DURING
    time.sleep(0.02)
"""
FOLDER = Path(".torchwhy/bench")


def script(before="", during="pass", steps=20):
    write_script(JOB.replace("BEFORE", before).replace("DURING", during).replace("STEPS", str(steps)), "train.py")


def both():
    FOLDER.mkdir(parents=True)
    sides = [
        Side(name, Variant([sys.executable, "train.py", name], Path.cwd()), FOLDER.absolute() / name) for name in "AB"
    ]
    return rerun_in_turns(sides, Guard(FOLDER), 13, Blocks(1, 10, [False], turn=4), 600.0)


def alive():
    processes = psutil.process_iter(["cmdline", "cwd", "status"])
    here = (one for one in processes if one.info["cwd"] == str(Path.cwd()) and one.info["status"] != "zombie")
    return [one for one in here if "train.py" in (one.info["cmdline"] or ())]


def test_one_works_at_a_time_and_its_clock_leaves_out_the_others():
    helper = "helper = subprocess.Popen(['sleep', '100'])\nimport psutil\nopen(sys.argv[1], 'w').write(str(helper.pid))"
    # A process that has been told to stop is listed as running until it gets a core to stop on.
    settled = "next(s for s in iter(psutil.Process(int(open('B').read())).status, None) if s != 'running')"
    other = f"{settled} if step > 1 and sys.argv[1] == 'A' else ''"
    script(helper, f"print(time.time(), sys.argv[1], {other}, flush=True); time.sleep(0.5 * (sys.argv[1] == 'B'))")
    before = snapshot()
    quick, slower = (trial_of(run)["blocks"][0] for run in both())
    lines = sorted(line.split() for name in "AB" for line in (FOLDER / f"{name}.log").read_text().splitlines())
    turns = [(name, len(list(steps))) for name, steps in itertools.groupby(line[1] for line in lines)]
    assert turns[:6] == [("A", 1), ("B", 1), ("A", 4), ("B", 4), ("A", 4), ("B", 4)]
    assert {line[2] for line in lines if line[2:]} == {"stopped"}
    # B slept for 4 s between A's first timed step and its last.
    assert max(quick) < 4 and min(slower) > 5
    assert snapshot() == before and not alive()


@pytest.mark.parametrize("name", "AB")
def test_one_that_crashes_is_named_and_the_other_is_ended(name):
    script("open('model.pt', 'w')", f"assert step < 6 or sys.argv[1] != {name!r}")
    with pytest.raises(RerunFailed, match=f"^{name} exited with status 1"):
        both()
    assert not alive() and not Path("model.pt").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_does_not_outlive_torchwhy(number):
    script(during="step == 3 and open('model.pt', 'w') and time.sleep(100)")
    code = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import test_turns; test_turns.both()"
    with subprocess.Popen([sys.executable, "-c", code], env=environment(), stderr=subprocess.DEVNULL) as launcher:
        wait_until(Path("model.pt").exists)
        assert len(alive()) == 2
        launcher.send_signal(number)
    wait_until(lambda: not alive() and not Path("model.pt").exists())


@pytest.mark.parametrize(
    "clash", ["os.mkdir('out')", slow("torch.manual_seed(os.path.exists('out')); open('out', 'w')")]
)
def test_a_script_that_cannot_run_beside_itself_is_run_alone(clash):
    script(clash)
    subprocess.run([*TORCHWHY, "run", "-o", "rec", "train.py"], env=environment(), check=True, capture_output=True)
    Path("out").rmdir() if Path("out").is_dir() else Path("out").unlink()
    recorded = job.job_of(torchwhy.load("rec"), None, None)
    FOLDER.mkdir(parents=True)
    bench, variant, edits = Bench(FOLDER, [recorded.variant], print), recorded.variant, [Candidate("a=1", "", 0.0)]
    assert recorded.fits_twice()
    measured = bench.measure_while(variant, variant, recorded, edits, lambda so_far: len(so_far.runs) < 2, brief=True)
    assert (measured.method, measured.training.verdict, bench.may_take_turns) == ("runs", "identical", False)


def test_two_runs_need_room_a_cpu_and_one_rank(monkeypatch):
    def fits(left, **work):
        monkeypatch.setattr(machine, "memory_left", lambda: left)
        run = build()
        windows = tuple(replace(window, counters={"memory_bytes": 1e9}) for window in run.windows)
        run = replace(run, windows=windows, work={**run.work, **work})
        return job.RecordedJob(run, run.steady, None, 100).fits_twice()

    assert fits(8e9)
    assert not (fits(3e9) or fits(None) or fits(8e9, device="cuda") or fits(8e9, world_size=2))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize(("folder", "limit", "used"), [(".", "max", "anon"), ("memory", "limit_in_bytes", "total_rss")])
def test_a_containers_limit_counts(folder, limit, used):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "memory.stat").write_text(f"file 700\n{used} 300\n")
    Path(folder, f"memory.{limit}").write_text("1000\n")
    assert machine.memory_left(".") == 700
    Path(folder, f"memory.{limit}").write_text("max\n")
    assert machine.memory_left(".") > 1e6
