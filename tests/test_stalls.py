"""Real jobs that hang, under `torchwhy run --stall-after`."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import JOBS, TORCHWHY, as_json, causes, invoke, slow, torchwhy, wait_until, write_script
from running import in_one_line, running

import torchwhy as library
from torchwhy.errors import TorchwhyError
from torchwhy.live import inquiry, sentry, spy
from torchwhy.probe import progress, timeline
from torchwhy.probe.code import CodeIndex
from torchwhy.probe.loop import Loop

STALLED = "the job has stalled"


@contextmanager
def hanging(name):
    with running(*TORCHWHY, "run", "-o", "rec", "--stall-after", "2s", JOBS / "hangs.py", name) as job:
        job.wait_for("More: torchwhy report")
        assert STALLED in job.said and job.process.poll() is None, job.said
        yield job


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("deadlock", ["the training thread is", "Threads saver-1, saver-2: at this line", "two locks"]),
        slow("spin", ["is computing"]),
        ("holds_gil", ["native code that holds the GIL"]),
        ("stuck_worker", ["worker 1 is stuck", "Worker 0: waiting to be asked for a batch"]),
        slow("dead_producer", ["(producer) exited with status 3"]),
        ("unequal_batches", ["rank 1 did not come", "After 25 steps, rank 1 is waiting", "same number of batches"]),
        slow("absent_fast_rank", ["rank 1 did not come to a collective", "Rank 0 is waiting for other ranks"]),
        slow("absent_rank", ["rank 1 did not come to a collective", "Rank 0 is waiting for other ranks"]),
    ],
)
def test_a_hang_is_told_with_its_line_while_it_lasts_and_after_a_kill(name, words):
    with hanging(name) as job:
        told = in_one_line(job.said)
        assert "# here" in told and all(part in told for part in words), job.said
        assert "stalled" in causes(library.load("rec"))[:1]
        job.kill_the_script()
        assert job.said.count(STALLED) == 1
    finding = library.load("rec").findings[0]
    assert finding.cause == "stalled" and "# here" in finding.location.source and "went on" not in finding.evidence
    assert not [path.name for path in Path("rec").iterdir() if path.name.startswith(("question", "answer"))]


def test_a_job_that_goes_on_is_left_to_finish():
    with hanging("blocked_read") as job:
        job.process.stdin.close()
        assert job.process.wait(60) == 0
    (run,) = as_json("report", "rec")["runs"]
    assert run["steps"] == 40 and run["findings"][0]["cause"] == "stalled"
    assert "after step 21" in run["findings"][0]["evidence"] and "then went on" in run["findings"][0]["evidence"]
    assert not run["steady"] or run["steady"]["seconds"] < 2  # The hang is no part of a usual step.
    (stall,) = run["stalls"]
    assert stall["seconds"] >= 2 and stall["places"][0]["location"]["source"].startswith("os.read")
    for form in ("html", "md"):
        assert "Where each thread stood" in invoke("report", "rec", "--format", form).stdout
    Path("rec/stall-1.json").write_text('{"seconds": "long"}')
    assert "stall-1.json is damaged" in invoke("report", "rec").stderr


@pytest.mark.slow
def test_evaluating_compiling_and_waiting_for_a_busy_program_are_no_stalls():
    done = torchwhy("run", "-o", "rec", "--stall-after", "3s", JOBS / "hangs.py", "long_but_sound")
    assert done.returncode == 0 and STALLED not in done.stderr, done.stderr
    assert not library.load("rec").stalls


def test_a_hang_before_the_first_step_is_told_by_record():
    script = """
        import os, torch, torchwhy
        with torchwhy.record("rec"):
            os.read(0, 1)
    """
    with running(sys.executable, write_script(script), TORCHWHY_STALL_AFTER="1") as job:
        job.wait_for("More: torchwhy report")
        assert "before its first step" in in_one_line(job.said)
    assert library.load("rec").findings[0].location.source == "os.read(0, 1)"


@pytest.mark.slow
def test_without_py_spy_a_held_gil_is_told_with_no_line(monkeypatch):
    def missing():
        raise TorchwhyError("attach needs py-spy.")

    monkeypatch.setattr(spy, "program", missing)
    monkeypatch.setattr(inquiry, "_PATIENCE_S", 0.1)
    said = []
    # With no launcher, so that this process's sentry is the only one.
    variables = {"TORCHWHY_FOLDER": str(Path.cwd()), "TORCHWHY_STALL_AFTER": "1"}
    variables["PYTHONPATH"] = str(Path(progress.__file__).with_name("boot"))
    with (
        running(sys.executable, JOBS / "hangs.py", "holds_gil", **variables),
        sentry.watching(Path.cwd(), 1, said.append),
    ):
        wait_until(lambda: said)
    assert "does not answer" in said[0] and "Install py-spy" in in_one_line(said[0])


def test_the_default_limit_follows_the_runs_own_pauses(monkeypatch):
    monkeypatch.delenv("TORCHWHY_STALL_AFTER", raising=False)
    now = [0.0]
    monkeypatch.setattr(progress.Progress, "_read_clocks", lambda _: (now[0], 1.0, 0.0))
    loop = Loop(0, print, print)
    loop.reset(timeline.Timeline())
    watched, stack = progress.Progress(loop, CodeIndex(set())), [(hanging.__code__, 0)]

    def after(seconds, steps):
        for _ in range(seconds):
            now[0] += 1
            watched.look("", stack, False)
        loop.steps += steps
        return watched.look("", stack, False)

    assert after(100, steps=2)["limit_s"] == 60  # A slow start says nothing of the steps.
    assert after(3, steps=1)["limit_s"] == 60
    assert after(40, steps=1)["limit_s"] == 400
    assert after(30, steps=0)["for_s"] == 30
    now[0] += 3600  # It was suspended.
    assert watched.look("", stack, False)["for_s"] == 32


@pytest.mark.parametrize("value", ["5", "-1s", "soon", "nans"])
def test_a_limit_that_is_no_time_is_refused(value):
    result = invoke("run", "--stall-after", value, "train.py")
    assert result.exit_code == 2 and "such as 90s" in result.stderr
