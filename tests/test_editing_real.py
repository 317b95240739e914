"""Record a script, make its edits, and run what comes of them."""

from pathlib import Path

from helpers import torchwhy as command_line
from helpers import write_script

import torchwhy
from torchwhy.editing import candidates

PLAIN = """\
import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--debug", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)
torch.autograd.set_detect_anomaly(args.debug)
model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(10)])
optimizer = torch.optim.Adam(model.parameters())
for step in range(20):
    loss = model(torch.ones(4, 8)).sum()
    loss.backward()
    optimizer.step()
"""
HUGGING_FACE = """\
import torch
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}


torch.set_num_threads(1)
rows = [{"x": torch.ones(4), "labels": torch.ones(1)}] * 40
arguments = TrainingArguments(
    "out",
    max_steps=20,
    save_steps=1,  # In case it dies.
    report_to=[],
)
Trainer(Model(4, 1), arguments, train_dataset=rows).train()
"""


def offered(folder, *words):
    assert command_line("run", "-o", folder, *words).returncode == 0
    run = torchwhy.load(folder)
    return {one.change.partition("=")[0]: one for one in candidates(run, run.command, Path.cwd(), Path.read_bytes)}


def test_a_plain_loop_runs_with_its_edits():
    script = write_script(PLAIN)
    found = offered("first", "train.py", "--debug")
    assert found["anomaly_detection"].command[1:] == ("train.py",)
    assert script.read_text() == PLAIN
    found = offered("again", *found["anomaly_detection"].command[1:])
    assert found["compile"].files == {script: PLAIN.replace("optimizer =", "model.compile()\noptimizer =").encode()}
    script.write_bytes(found["fused_optimizer"].files[script])
    assert script.read_text() == PLAIN.replace("parameters())", "parameters(), fused=True)")
    assert not {"fused_optimizer", "foreach_optimizer", "anomaly_detection"} & set(offered("last", "train.py"))


def test_hugging_faces_trainer_saves_less_often():
    script = write_script(HUGGING_FACE)
    saving = offered("first", "train.py")["checkpoint_every_n_steps"]
    steps = int(saving.change.partition("=")[2])
    edited = HUGGING_FACE.replace("save_steps=1", f"save_steps={steps}")
    assert saving.files == {script: edited.encode()}
    Path("out").rename("before")
    script.write_bytes(saving.files[script])
    assert command_line("run", "-o", "again", "train.py").returncode == 0
    assert len(list(Path("out").glob("checkpoint-*"))) == 20 // steps
