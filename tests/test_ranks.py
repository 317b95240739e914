"""Real gloo processes on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import JOBS, TORCHWHY, causes, environment, invoke, torchwhy
from pytest import approx

from torchwhy import load
from torchwhy.probe.picks import shared_pick_after

OF_RANKS = {"straggler", "accumulation-sync", "extra-collectives", "unused-parameter-search"}
FAULTS = {
    "faultless": None,
    "late": ("straggler", "# upload"),
    "late_input": ("straggler", "time.sleep(load_s)"),
    "late_fsdp": ("straggler", "time.sleep(0.15"),
    "asynchronous": ("straggler", "time.sleep(0.08"),
    "accumulation": ("accumulation-sync", ".backward()"),
    "accumulation_fixed": None,
    "accumulation_fsdp": ("accumulation-sync", ".backward()"),
    "accumulation_fsdp1": ("accumulation-sync", ".backward()"),
    "collectives": ("extra-collectives", "all_reduce(value)"),
    "search": ("unused-parameter-search", "find_unused_parameters=True"),
    "search_needed": None,
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def start(*command, cwd=None, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment(**variables), **pipes)


def outputs(processes):
    try:
        return [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.terminate()


def run_pair(folder, script, *names):
    meeting = {"WORLD_SIZE": "2", "LOCAL_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = (sys.executable, JOBS / script, *names)
    ranks = [start(*command, cwd=folder, RANK=rank, LOCAL_RANK=rank, **meeting) for rank in "01"]
    printed = outputs(ranks)
    assert [rank.returncode for rank in ranks] == [0, 0], printed
    return printed


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    printed = run_pair(folder, "ranks.py", *FAULTS, "fast_with_a_collective", "compiled")
    assert "rank 0 sees 2 ranks" in printed[0]
    return folder


@pytest.mark.parametrize(("name", "fault"), FAULTS.items())
def test_each_fault_and_its_near_miss(jobs, name, fault):
    run = load(jobs / name)
    assert [(rank.rank, rank.steps, rank.complete) for rank in run.ranks] == [(0, 24, True), (1, 24, True)]
    assert sum(run.phases.values()) == approx(run.wall_s)
    found = {finding.cause: finding for finding in run.findings if finding.cause in OF_RANKS}
    if name != "faultless" and not (fault and fault[0] == "straggler"):
        found.pop("straggler", None)  # These steps are all arithmetic, so a busy machine can make a rank late.
    assert list(found) == ([fault[0]] if fault else [])
    if fault:
        assert fault[1] in found[fault[0]].location.source


def test_waiting_is_told_apart_from_work(jobs):
    run = load(jobs / "late")
    early, late = run.ranks
    assert (run.work["rank"], causes(run)[0], run.findings[0].title[:14]) == (1, "straggler", "Rank 1 is late")
    assert early.waiting_s > late.waiting_s + 0.04
    assert early.busy_s >= 0.03 and late.busy_s >= 0.11
    assert "num_workers" in load(jobs / "late_input").findings[0].fix


def test_untimed_steps_are_counted_on_each_rank_and_pass_for_no_accumulation(jobs):
    run = load(jobs / "fast_with_a_collective")
    assert [rank.steps for rank in run.ranks] == [900, 900] and run.signs["reductions_per_update"] == 1


def test_the_steps_that_ranks_pick_thin_out_and_keep_no_period():
    picks = [0]
    while picks[-1] < 100_000:
        picks.append(shared_pick_after(picks[-1]))
    assert all(shared_pick_after((before + pick) // 2) == pick for before, pick in pairwise(picks))
    assert sum(pick < 1000 for pick in picks) > 4 * sum(pick > 99_000 for pick in picks) > 0
    assert min(Counter(pick % 8 for pick in picks).values()) > len(picks) / 16


@pytest.fixture(scope="module")
def fast_jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fast")
    run_pair(folder, "ranks.py", "fast", "fast_but_seldom_late")
    return folder


@pytest.mark.slow
def test_fast_ranks_are_timed_in_the_same_steps(fast_jobs):
    run = load(fast_jobs / "fast")
    assert run.steady.untimed_steps > 300 and not run.lateness
    files = [map(json.loads, path.read_text().splitlines()) for path in (fast_jobs / "fast").glob("process-*")]
    first, second = ({step for one in file for step, _ in one.get("waits", ()) if step > 800} for file in files)
    assert len(first & second) > 0.6 * len(first | second) and len(first) < 100


@pytest.mark.slow
def test_a_rank_that_is_late_in_a_few_untimed_steps(fast_jobs):
    run = load(fast_jobs / "fast_but_seldom_late")
    assert run.steady.untimed_steps > 300 and run.findings[0].title[:14] == "Rank 1 is late"
    assert "# upload" in run.findings[0].location.source
    early, late = run.ranks
    assert early.waiting_s - late.waiting_s == approx(14 * 0.15 / run.steady.steps, rel=0.35)


def test_collectives_are_counted_by_line(jobs):
    finding = next(one for one in load(jobs / "collectives").findings if one.cause == "extra-collectives")
    assert finding.evidence == "A step makes 13 small collectives, 12 of them on this line (all_reduce)."
    assert load(jobs / "accumulation").signs["reductions_per_update"] == 4
    assert load(jobs / "accumulation_fixed").signs["reductions_per_update"] == 1


def test_a_compiled_model_has_its_waits_timed(jobs):
    """The job itself checks that its graphs and weights are the same without a recording."""
    assert {"[DDP]reduce gradients", "[DDP]broadcast buffers"} <= load(jobs / "compiled").ranks[0].waits.keys()


@pytest.mark.parametrize(
    ("strategy", "fault", "cause", "line"),
    [("ddp", "sync_dist", "extra-collectives", "sync_dist=True"), ("ddp_spawn", "late", "straggler", "time.sleep")],
)
def test_lightning_starts_its_own_ranks(strategy, fault, cause, line):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    result = torchwhy("run", "--steps", 30, "-o", "out", JOBS / "lightning_ranks.py", strategy, fault, **meeting)
    assert (result.returncode, result.stderr.count("2 ranks")) == (0, 1), result.stderr
    run = load("out")
    assert [(rank.steps, rank.complete) for rank in run.ranks] == [(30, True)] * 2
    assert line in next(finding for finding in run.findings if finding.cause == cause).location.source


def test_the_profiler_in_forked_ranks():
    command = (sys.executable, JOBS / "lightning_ranks.py", "ddp_fork", "late", "profiled")
    (printed,) = outputs([start(*command, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())])
    run = load("profiles")
    assert (len(run.ranks), causes(run)[0], run.work["rank"]) == (2, "straggler", 0), printed
    assert ["Rank 0 is late" in path.read_text() for path in sorted(Path("profiles").glob("*.txt"))] == [True, False]


def test_two_agents_share_a_folder_and_a_hung_rank_is_found():
    port = free_port()

    def agent(node):
        options = f"--nnodes=2 --node-rank={node} --master-addr=127.0.0.1 --master-port={port} --local-addr=127.0.0.1"
        torchrun = (sys.executable, "-m", "torch.distributed.run", *options.split())
        return start(*TORCHWHY, "run", "-o", "out", "--", *torchrun, JOBS / "two_nodes.py", "hang")

    agents, report = [agent(0), agent(1)], ""
    try:
        deadline = time.monotonic() + 400
        while not ("time.sleep(600)" in report and "to reduce gradients" in report):
            assert time.monotonic() < deadline and all(one.poll() is None for one in agents), report
            time.sleep(0.5)
            report = " ".join(invoke("report", "out").output.split()) if Path("hung").exists() else ""
    finally:
        if Path("hung").exists():
            os.kill(int(Path("hung").read_text()), signal.SIGKILL)
        else:
            for one in agents:
                one.terminate()
        printed = outputs(agents)
    assert "Rank 0 was last waiting for other ranks to reduce gradients" in report
    assert [text.count("2 ranks") for text in printed] == [1, 0], printed
    survivor, killed = load("out").ranks
    assert (killed.steps, killed.complete, killed.last_location.source) == (21, False, "time.sleep(600)")
    assert (survivor.last_seen, ".backward()" in survivor.last_location.source) == ("ended with RuntimeError", True)
