"""`attach`, with the real py-spy, on jobs that these tests start."""

import os
import sys
import time

import pytest
from helpers import JOBS, as_json, causes, invoke, wait_until, write_script
from running import in_one_line, running

import torchwhy
from torchwhy.live import target

JOB = """
    import sys, time, torch
    class Slow(torch.utils.data.Dataset):
        def __len__(self): return 100_000
        def __getitem__(self, index):
            time.sleep({load_s})  # load
            return torch.ones(4)
    class Heavy(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, x: time.sleep({backward_s}) or x)
    model = torch.nn.Linear(4, 1)
    model.register_forward_hook(lambda *_: time.sleep({backward_s} / 3))
    for step, batch in enumerate(torch.utils.data.DataLoader(Slow(), num_workers={workers})):
        Heavy.apply(model(batch)).sum().backward()
        print("step", step, flush=True)
"""


def attached(job, seconds=3):
    result = invoke("attach", job.pid, "--for", f"{seconds}s", "-o", "rec")
    assert result.exit_code == 0, result.output
    return in_one_line(result.stdout), torchwhy.load("rec")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_dataset_is_named_with_its_line_and_the_job_goes_on(workers):
    with running(sys.executable, write_script(JOB.format(load_s=0.03, backward_s=0, workers=workers))) as job:
        job.wait_for("step 3")
        text, run = attached(job)
        said = job.said
        wait_until(lambda: job.said != said)
    assert causes(run) == ["slow-input"] and "# load" in run.findings[0].location.source, text
    assert "which waits" in text and "cannot be known" in text and "could not be counted" in text
    assert " a step" not in text
    (fields,) = as_json("report", "rec")["runs"]
    assert (fields["steps"], fields["steady"], fields["findings"][0]["step_cost_s"]) == (None, None, None)
    assert fields["attached"] and all(invoke("report", "--all", "--format", form).stdout for form in ("html", "md"))
    assert "could not count" in invoke("diff", "rec", "rec").stderr
    assert "sampled by `attach`" in invoke("prove", "rec", "--yes").stderr


@pytest.mark.slow
def test_long_steps_are_counted():
    with running(sys.executable, write_script(JOB.format(load_s=0.15, backward_s=0.15, workers=0))) as job:
        job.wait_for("step 1")
        text, run = attached(job, seconds=4)
    assert run.steady.step_s == pytest.approx(0.35, rel=0.2) and "slow-input" in causes(run), text
    shares = {phase: run.steady.phases[phase] / run.steady.seconds for phase in ("data", "forward", "backward")}
    assert shares == pytest.approx({"data": 3 / 7, "forward": 1 / 7, "backward": 3 / 7}, abs=0.08)


@pytest.mark.slow
def test_a_late_rank_is_named_with_its_line():
    with running(sys.executable, JOBS / "hangs.py", "late_rank") as job:
        job.wait_for("training")
        text, run = attached(job)
    assert causes(run) == ["straggler"] and "# here" in run.findings[0].location.source and "of rank 1" in text, text


@pytest.mark.slow
def test_a_hang_among_ranks_is_named_from_their_wrapper():
    wrapper = write_script("import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]])", "wrapper.py")
    with running(sys.executable, wrapper, JOBS / "hangs.py", "absent_rank") as job:
        job.wait_for("asleep")
        time.sleep(0.5)
        text, run = attached(job)
    assert causes(run) == ["stalled"] and "# here" in run.findings[0].location.source, text
    assert len(run.ranks) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["sh", "-c", "echo ready; read line"], "is not Python"),
        ([sys.executable, "-uc", "print('ready'); input()"], "is Python, but"),
    ],
)
def test_a_process_that_does_not_train_gets_a_message(command, message):
    with running(*command) as job:
        job.wait_for("ready")
        result = invoke("attach", job.pid)
    assert result.exit_code == 2 and message in result.stderr and "pgrep" in result.stderr
    assert "There is no process" in invoke("attach", job.pid).stderr
    assert os.listdir() == ["job.log"]


def test_missing_rights_and_a_missing_py_spy_get_a_message(monkeypatch):
    def refuse(_pid):
        raise PermissionError

    with running("sh", "-c", "read line") as job:
        monkeypatch.setattr("shutil.which", lambda *_, **__: None)
        assert "pip install py-spy" in invoke("attach", job.pid).stderr
        monkeypatch.setattr(target, "_check_rights", refuse)
        assert "sudo env" in invoke("attach", job.pid).stderr
