"""`torchwhy fix`, on real jobs whose faults are sleeps, and its parts that need no run."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from built import build, every, spend
from built_parts import VALIDATION
from helpers import TORCHWHY, environment, invoke, slow, snapshot, write_script

from torchwhy import TorchwhyError
from torchwhy.experiment import fixing, measure
from torchwhy.experiment.job import RecordedJob
from torchwhy.experiment.measure import Measurement
from torchwhy.experiment.plan import plan_for_edits
from torchwhy.experiment.rerun import rerun_in_turns
from torchwhy.experiment.tree import Tree
from torchwhy.model.candidate import Candidate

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
    """Six pairs of processes would be mostly imports of torch, so two variants are run in turns only twice."""
    made = defaultdict(list)

    def run_or_repeat(sides, guard, steps, blocks, longest_s):
        names = [repr(side.variant) for side in sides]
        pairs = made[repr((sorted(names), blocks))]
        runs = rerun_in_turns(sides, guard, steps, blocks, longest_s) if len(pairs) < 2 else None
        pairs.append(dict(zip(names, runs, strict=True)) if runs else pairs[-2])
        return [pairs[-1][name] for name in names]

    monkeypatch.setattr(measure, "rerun_in_turns", run_or_repeat)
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


@pytest.mark.slow
def test_a_change_that_alters_the_training_needs_leave_and_is_marked(reruns):
    source = JOB.replace("SCALE", DEPENDS).replace("    gc.collect()\n", "")
    record(source)
    said = " ".join(invoke("fix", "rec", "-y", "--budget", "1h", "--apply").stdout.split())
    assert "The training is different" in said and "unless you give --allow different" in said
    assert "There is no patch" in said and Path("train.py").read_text() == source
    result = invoke("fix", "rec", "-y", "--budget", "1h", "--allow", "different", "--apply", "--patch-to", "it.patch")
    assert "proven, training different" in result.stdout and "git apply -p1 -R it.patch" in result.stdout
    assert Path("train.py").read_text() == MENDED.replace("SCALE", DEPENDS)


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), slow(ZeroDivisionError, 2)])
def test_an_interrupt_keeps_what_is_proven_and_applies_nothing(error, status, reruns, monkeypatch):
    def interrupt(*_):
        raise error

    record(source := JOB.replace("SCALE", "1").replace("torch.save(", 'api_key = "hunter2hunter2"\ntorch.save('))
    monkeypatch.setattr(measure.Bench, "record", interrupt)
    result = invoke("fix", "rec", "-y", "--budget", "1h", "--apply", "--patch-to", "it.patch", "--format", "md")
    assert (result.exit_code, Path("train.py").read_text()) == (status, source)
    assert "not raced together" in result.stdout and "-    gc.collect()" in Path("it.patch").read_text()
    assert "```diff\n--- a/train.py" in result.stdout and "A secret is masked" in result.stdout
    assert "hunter2" not in result.stdout and "hunter2" in Path("it.patch").read_text()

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
        ([1.0] * 3 + [1.3] * 11, True),
        ([1.0] * 3 + [1.3] * 12, False),
    ],
)
def test_a_loser_is_dropped_early_and_one_disturbed_pair_is_forgiven(ratios, goes_on):
    measured = Measurement("runs", ratios, [1.0] * len(ratios), [])
    assert fixing._may_yet_be_proven(measured) is goes_on
    if len(ratios) >= 6 and not goes_on:
        assert measure.judge_speedup(measured.speedup()[1]) == "faster"


def planned(run, in_turns=True, brief=True, steps=1000, **edit):
    job = RecordedJob(run, run.steady, None, steps)
    return plan_for_edits(job, [Candidate("a=1", "", 0.0, **edit)], steps, in_turns, brief)


def test_an_edit_that_makes_something_rarer_is_timed_over_its_new_cycle():
    run = build(spend(VALIDATION, every(5, 1500)), steps=303, model_ms=100)
    usual, rarer = (planned(run, cycle_steps=steps) for steps in (0, 50))
    assert usual.steps_alone and (rarer.steps, rarer.steps_alone) == (50, False)
    assert rarer.pairs * rarer.blocks_a_run >= 6


def test_a_stretch_holds_every_cycle_or_says_what_it_misses():
    run = build(spend(VALIDATION, every(4, 300)), steps=303, model_ms=20)
    assert planned(run, brief=False, cycle_steps=50).steps == 100
    assert planned(run, steps=40, cycle_steps=50) is None
    rare = planned(build(spend(VALIDATION, every(100, 20_000)), steps=403, model_ms=200), brief=False, cycle_steps=20)
    assert (rare.steps, rare.steps_alone, rare.missed_share) == (20, False, pytest.approx(0.5, abs=0.05))


def test_only_runs_in_turns_give_several_pairs_each():
    run = build(steps=303, model_ms=20)
    trial, apart, last = planned(run), planned(run, in_turns=False), planned(run, brief=False)
    assert [(one.pairs, one.blocks_a_run, bool(one.turn)) for one in (trial, apart, last)] == [
        (2, 5, True),
        (6, 1, False),
        (6, 1, True),
    ]
    with_workers = planned(run, workers=4)
    assert with_workers.steps >= with_workers.turn == 40


@pytest.mark.parametrize("steps", [12, 20, 24, 37, 100])
@pytest.mark.parametrize("cycle", [0, 3, 10, 50])
def test_a_plan_fits_into_the_scripts_steps(steps, cycle):
    found = planned(build(steps=100, model_ms=20), steps=steps, cycle_steps=cycle)
    assert found.steps_a_process <= steps if found else cycle > steps / 2


@pytest.mark.parametrize(
    ("kept", "offered", "settled"),
    [
        (Candidate("threads=1", "", 0), Candidate("threads=2", "", 0), True),
        (Candidate("num_workers=1 threads=1", "", 0, workers=1), Candidate("threads=2", "", 0), True),
        (Candidate("threads=3", "", 0), Candidate("num_workers=1 threads=2", "", 0, workers=1), False),
        (Candidate("num_workers=1", "", 0, workers=1), Candidate("num_workers=3", "", 0, workers=3), False),
        (Candidate("save=5", "", 0, cycle_steps=5), Candidate("save=25", "", 0, cycle_steps=25), False),
    ],
)
def test_a_kept_change_is_only_taken_further(kept, offered, settled):
    assert fixing._is_settled_by(kept, offered) is settled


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
