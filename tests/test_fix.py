"""`torchwhy fix`, on real jobs whose faults are sleeps, and its parts that need no run."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from built import build, every, spend
from built_parts import VALIDATION
from helpers import TORCHWHY, environment, invoke, snapshot, write_script

from torchwhy import TorchwhyError
from torchwhy.experiment import fixing, measure
from torchwhy.experiment.measure import Measurement
from torchwhy.experiment.plan import plan
from torchwhy.experiment.rerun import rerun
from torchwhy.experiment.tree import Tree

# Each fault is made slow by a sleep, which keeps the times apart on a busy machine. With no optimizer or module,
# there is little else to try.
JOB = """\
import gc
import time

import torch

gc.freeze()
gc.callbacks.append(lambda phase, info: time.sleep(0.03 * (info["generation"] == 2)))
torch.autograd.set_detect_anomaly(True)
weight = torch.randn(4, requires_grad=True)
weight.register_hook(lambda grad: time.sleep(0.05 if torch.is_anomaly_enabled() else 0.02))
for step in range(24):  # a short run
    (weight @ torch.randn(4) * SCALE).backward()
    weight.data -= 0.01 * weight.grad
    gc.collect()
torch.save(weight, "model.pt")
"""
MENDED = JOB.replace("    gc.collect()\n", "").replace("torch.autograd.set_detect_anomaly(True)\n", "")
# Here the training depends on the flag, as it might where a fault is also a feature.
DEPENDS = "(1 + torch.is_anomaly_enabled())"


@pytest.fixture
def reruns(monkeypatch):
    """Six pairs of processes would be mostly imports of torch, so the timed runs of a variant are made twice."""
    made = defaultdict(list)

    def run_or_repeat(label, variant, folder, guard, steps, blocks, longest_s):
        runs = made[repr((variant, bool(blocks.order)))]
        runs.append(rerun(label, variant, folder, guard, steps, blocks, longest_s) if len(runs) < 2 else runs[-2])
        return runs[-1]

    monkeypatch.setattr(measure, "rerun", run_or_repeat)
    # Whether two threads beat one depends on what else the machine is doing.
    offered = fixing.editing.candidates
    monkeypatch.setattr(
        fixing.editing, "candidates", lambda *given: [one for one in offered(*given) if "threads" not in one.change]
    )


def record(source):
    write_script(source, "train.py")
    subprocess.run([*TORCHWHY, "run", "-o", "rec", "train.py"], env=environment(), check=True, capture_output=True)


def test_two_faults_become_one_patch_and_no_file_changes(reruns):
    record(JOB.replace("SCALE", "1"))
    before = snapshot()
    repair = json.loads(invoke("fix", "rec", "-y", "--budget", "1h", "--format", "json").stdout)
    assert snapshot() == before
    kept = {one["change"] for one in repair["experiments"] if one["kept"]}
    assert kept == {"gc_collect=False", "anomaly_detection=False"}
    assert (repair["schema"], repair["training"], repair["command"]) == (1, "identical", None)
    assert 1.5 < repair["interval"][0] <= repair["speedup"] <= repair["interval"][1]
    assert Path(repair["patch_file"]).read_text() == repair["patch"]
    subprocess.run(["git", "apply"], input=repair["patch"], text=True, check=True)
    assert Path("train.py").read_text() == MENDED.replace("SCALE", "1")


def test_a_change_that_alters_the_training_needs_leave_and_is_marked(reruns):
    source = JOB.replace("SCALE", DEPENDS).replace("    gc.collect()\n", "")
    record(source)
    said = " ".join(invoke("fix", "rec", "-y", "--budget", "1h", "--apply").stdout.split())
    assert "The training is different" in said and "unless you give --allow different" in said
    assert "There is no patch" in said and Path("train.py").read_text() == source
    result = invoke("fix", "rec", "-y", "--budget", "1h", "--allow", "different", "--apply", "--patch-to", "it.patch")
    assert "proven, training different" in result.stdout and "git apply -p1 -R it.patch" in result.stdout
    assert Path("train.py").read_text() == MENDED.replace("SCALE", DEPENDS)


def test_an_interrupt_keeps_what_is_proven_and_applies_nothing(reruns, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    record(source := JOB.replace("SCALE", "1"))
    monkeypatch.setattr(measure.Bench, "record", interrupt)
    result = invoke("fix", "rec", "-y", "--budget", "1h", "--apply", "--patch-to", "it.patch", "--format", "md")
    assert (result.exit_code, Path("train.py").read_text()) == (130, source)
    assert "not raced together" in result.stdout and "-    gc.collect()" in Path("it.patch").read_text()

    for words, message in (
        (["--budget", "2s"], "give a larger --budget"),
        (["--budget", "soon"], "a time such as"),
        (["--patch-to", "train.py"], "never overwritten"),
        ([], "nothing was run"),
    ):
        refused = invoke("fix", "rec", *words)
        assert (refused.exit_code, message in refused.stderr) == (2, True), refused.stderr


@pytest.mark.parametrize(
    ("ratios", "goes_on"),
    [
        ([0.9], False),
        ([1.0], True),
        ([1.0, 1.01], False),
        ([1.0, 1.04], False),
        ([1.0, 1.3], True),
        ([1.3] * 5, True),
        ([1.3] * 6, False),
        ([1.0, *[1.3] * 7], True),
        ([1.0, *[1.3] * 8], False),
    ],
)
def test_a_loser_is_dropped_early_and_one_disturbed_pair_is_forgiven(ratios, goes_on):
    measured = Measurement("runs", ratios, [1.0] * len(ratios), [])
    assert fixing._may_yet_be_proven(measured) is goes_on
    if len(ratios) >= 6 and not goes_on:
        assert measure.judge_speedup(measured.speedup()[1]) == "faster"


def test_an_edit_that_makes_something_rarer_is_timed_over_its_new_cycle():
    run = build(spend(VALIDATION, every(5, 1500)), steps=303, model_ms=100)
    usual, rarer = (plan(run, run.steady, [], 303, cycle_steps=steps) for steps in (0, 50))
    assert (usual.steps, rarer.steps, rarer.steps_alone) == (10, 50, False)


def edited_tree(files):
    tree = Tree(Path("job").absolute())
    for name, content in files.items():
        path = Path(name).absolute()
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        tree.keep({path: tree.read(path).replace(b"slow", b"fast")})
    return tree


def test_a_patch_applies_to_files_of_any_form_even_outside_the_commands_folder():
    files = {"job/a b.py": b"x = 1\r\nslow()\r\n", "lib/c.py": b"# coding: latin-1\n# \xe9\x0c\r!\nslow()"}
    tree = edited_tree(files)
    assert tree.root == Path.cwd()
    subprocess.run(["git", "apply"], input=tree.patch(), check=True, capture_output=True)
    assert {name: Path(name).read_bytes() for name in files} == {
        name: content.replace(b"slow", b"fast") for name, content in files.items()
    }


def test_apply_changes_every_file_or_none():
    tree = edited_tree({"job/a.py": b"slow()\n", "job/b.py": b"slow()\n"})
    Path("job/b.py").write_text("slow()  # mine\n")
    with pytest.raises(TorchwhyError, match=r"b\.py has changed since"):
        tree.apply()
    assert Path("job/a.py").read_text() == "slow()\n"
    Path("job/b.py").write_text("slow()\n")
    Path("job/b.py").chmod(0o750)
    tree.apply()
    assert (Path("job/b.py").read_text(), Path("job/b.py").stat().st_mode & 0o777) == ("fast()\n", 0o750)
