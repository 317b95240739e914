"""`--log-to`, with the real trackers, offline."""

import json
from pathlib import Path

import pytest
from helpers import slow, torchwhy, write_script
from running import in_one_line
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchwhy as library

LOOP = """
import os, time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 150
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.ones(4)
def train(log):
    weight = torch.ones(4, requires_grad=True)
    for step, batch in enumerate(torch.utils.data.DataLoader(Slow())):
        (batch @ weight).sum().backward()
        log(step)
"""
TENSORBOARD = "from torch.utils.tensorboard import SummaryWriter\n"


def logged_to(tracker, script, **variables):
    done = torchwhy("run", "-o", "rec", "--log-to", tracker, write_script(LOOP + script), **variables)
    assert done.returncode == 0, done.stderr
    return done


def test_tensorboards_reader_finds_the_scalars_in_the_run_of_one_rank():
    script = """
def rank(number):
    torch.distributed.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meeting", rank=number, world_size=2)
    with SummaryWriter(f"rank{number}") as writer:
        train(lambda step: writer.add_scalar("loss", 1.0, step))
torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")
"""
    logged_to("tensorboard", TENSORBOARD + script)
    first, second = (EventAccumulator(f"rank{number}").Reload() for number in range(2))
    assert [event.step for event in first.Scalars("loss")] == list(range(150))
    assert first.Scalars("torchwhy/step_time_ms")[-1].value >= first.Scalars("torchwhy/phase_ms/data")[-1].value >= 20
    assert first.Scalars("torchwhy/finding/slow-input")[-1].value > 0.5
    assert b"time.sleep(0.02)" in first.Tensors("torchwhy/findings/text_summary")[-1].tensor_proto.string_val[0]
    assert second.Tags()["scalars"] == ["loss"] and len(list(Path("rank0").iterdir())) == 1


def test_wandbs_step_counter_is_left_alone():
    script = """
import json, wandb
run, steps = wandb.init(mode="offline"), []
train(lambda step: (steps.append(run.step), run.log({"loss": step})))
print(json.dumps(steps))
"""
    home = dict.fromkeys(("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), str(Path.cwd()))
    done = logged_to("wandb", script, WANDB_ERROR_REPORTING="false", **home)
    assert json.loads(done.stdout.splitlines()[0]) == list(range(150))
    (file,) = Path("wandb").glob("offline-*/*.wandb")
    assert b"torchwhy/step_time_ms" in file.read_bytes() and b"slow-input: The loop" in file.read_bytes()


def test_mlflow_gets_them_in_the_scripts_own_run():
    script = """
import json, mlflow
mlflow.set_tracking_uri(f"file://{os.getcwd()}/store")
with mlflow.start_run() as run:
    train(lambda step: step % 50 or mlflow.log_metric("loss", 1.0, step=step))
client = mlflow.MlflowClient()
(found,) = client.search_runs([run.info.experiment_id])
print(json.dumps([found.info.status, found.data.metrics, found.data.tags]))
"""
    done = logged_to("mlflow", script, MLFLOW_ALLOW_FILE_STORE="true", MLFLOW_DISABLE_TELEMETRY="true")
    status, metrics, tags = json.loads(done.stdout)
    assert status == "FINISHED" and metrics["torchwhy/step_time_ms"] >= 20 and metrics["loss"] == 1
    assert "slow-input" in tags["torchwhy/findings"]


@pytest.mark.parametrize(
    ("trouble", "warning"), [("1 / 0", "failed, and was given up"), slow("time.sleep(900)", "too slow")]
)
def test_a_tracker_that_fails_or_hangs_leaves_the_training_alone(trouble, warning):
    script = f"""
class Writer(SummaryWriter):
    def add_scalar(self, tag, *rest):
        return {trouble} if tag.startswith("torchwhy") else super().add_scalar(tag, *rest)
writer = Writer("board")
train(lambda step: writer.add_scalar("loss", 1.0, step))
"""
    done = logged_to("tensorboard", TENSORBOARD + script)
    assert warning in in_one_line(done.stderr) and library.load("rec").steps == 150


@pytest.mark.slow
def test_a_forked_childs_own_writer_is_left_alone():
    script = """
import multiprocessing
def evaluate():
    with SummaryWriter("child") as own:
        own.add_scalar("score", 1.0, 0)
        time.sleep(1.5)
writer = SummaryWriter("board")
train(lambda step: step == 20 and multiprocessing.Process(target=evaluate).start())
"""
    assert "too slow" not in logged_to("tensorboard", TENSORBOARD + script).stderr
    assert EventAccumulator("child").Reload().Tags()["scalars"] == ["score"]
    assert EventAccumulator("board").Reload().Scalars("torchwhy/step_time_ms")


def test_a_script_with_no_such_tracker_is_told_so():
    assert "--log-to wrote nothing: the script had no mlflow run" in logged_to("mlflow", "").stderr
