"""Two variants can differ in directory, environment, options and edits, as well as in their commands."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import execute, snapshot, write_script

from torchwhy import TorchwhyError
from torchwhy.experiment.measure import Bench, WholeRuns, switchable_options
from torchwhy.experiment.rerun import NoEffect, RerunFailed, Variant
from torchwhy.launch.folder import new_folder
from torchwhy.model import Experiment, Proof
from torchwhy.model.fix import Option

SCRIPT = """\
import json, multiprocessing, os, sys
import helper

def say():
    place = [__file__, __spec__, sys.path[0], sys.argv]
    print("SAYS", json.dumps(["original", helper.TEXT, os.environ.get("SIDE"), place]), flush=True)

if __name__ == "__main__":
    say()
    worker = multiprocessing.get_context("spawn").Process(target=say)
    worker.start(), worker.join()
    open("model.pt", "w").close()
    print("EXTRA", "/extra" in sys.path)
    import torch
    print("PRECISION", torch.get_float32_matmul_precision(), flush=True)
    weight = torch.ones(1, requires_grad=True)
    for step in range(30):
        (weight * 2).backward()
"""
TRAIN = Variant([sys.executable, "train.py"])
THREADS, WORKERS = Option("threads", 1), Option("num_workers", 2)


@pytest.fixture(autouse=True)
def project(in_scratch_folder):
    for folder in (".", "other"):
        write_script(SCRIPT, f"{folder}/train.py")
        write_script("TEXT = 'original'", f"{folder}/helper.py")


def measure(base, new):
    return Bench(new_folder("bench"), [base, new], print).measure(base, new, WholeRuns(pairs=1))


def printed(side, word):
    (log,) = Path(".torchwhy").glob(f"*/{side}-1.log")
    return [line.removeprefix(word).strip() for line in log.read_text().splitlines() if line.startswith(word)]


def test_each_side_runs_as_its_variant_says_and_no_file_changes():
    assert execute(sys.executable, "-m", "compileall", "other/helper.py").returncode == 0
    edits = {Path("train.py"): SCRIPT.replace("original", "edited"), Path("helper.py"): "TEXT = 'edited'"}
    environment = {"SIDE": "new", "PYTHONPATH": "/extra"}
    new = Variant(TRAIN.command, Path("other"), environment, [Option("matmul_precision", "high")], edits)
    before = snapshot()
    ((base_run, new_run),) = measure(TRAIN, new).runs
    assert snapshot() == before
    for side, folder, texts in (
        ("base", ".", ["original", "original", None]),
        ("new", "other", ["edited"] * 2 + ["new"]),
    ):
        place = [str(Path(folder, "train.py").resolve()), None, str(Path(folder).resolve()), ["train.py"]]
        in_script, in_worker = map(json.loads, printed(side, "SAYS"))
        assert (in_script, in_worker[:3]) == ([*texts, place], texts)
    assert (printed("base", "PRECISION"), printed("new", "PRECISION")) == (["highest"], ["high"])
    assert (printed("base", "EXTRA"), printed("new", "EXTRA")) == (["False"], ["True"])
    assert new_run.code[str(Path("other/train.py").resolve())] == edits[Path("train.py")]
    assert (base_run.steps, new_run.steps) == (30, 30)


@pytest.mark.parametrize(
    "words", [["train.py"], ["-Xfrozen_modules=off", "./other/../train.py"], ["-m", "train"], ["-c", "import train"]]
)
def test_an_edit_that_crashes_is_named_and_shown_however_it_is_started(words):
    crash = "raise ImportError('é is edited')"
    variant = Variant([sys.executable, *words], edits={Path("train.py"): f"# coding: latin-1\n{crash}\n"})
    with pytest.raises(RerunFailed, match=r"exited with status 1 \(ImportError: é is edited\)"):
        measure(variant, variant)
    (log,) = Path(".torchwhy").glob("*/*.log")
    assert crash in log.read_text() and "SAYS" not in log.read_text()


def test_an_edit_that_no_process_loads_had_no_effect():
    variant = replace(TRAIN, edits={Path("other/helper.py"): "TEXT = 2"})
    with pytest.raises(NoEffect, match=r"The edit to other/helper\.py changes nothing here"):
        measure(variant, variant)


def test_an_unknown_setting_raises_before_anything_runs():
    with pytest.raises(TorchwhyError, match="no setting called colour"):
        measure(TRAIN, replace(TRAIN, options=[Option("colour", "red")]))
    assert not list(Path(".torchwhy").glob("*/*.log"))


@pytest.mark.parametrize(
    ("base", "new", "switched"),
    [
        ({}, {"options": [THREADS]}, [THREADS]),
        ({"options": [WORKERS]}, {"options": [WORKERS, THREADS]}, [THREADS]),
        ({}, {"options": [WORKERS, THREADS]}, []),
        ({"options": [Option("threads", 2)]}, {"options": [THREADS]}, []),
        ({}, {"options": [THREADS], "edits": {Path("train.py"): ""}}, []),
        ({}, {"options": [THREADS], "environment": {"SIDE": "new"}}, []),
    ],
)
def test_one_process_serves_both_only_where_new_adds_switchable_options(base, new, switched):
    assert switchable_options(replace(TRAIN, **base), replace(TRAIN, **new)) == switched


def test_values_of_one_setting_are_rivals_unless_they_add_up():
    changes = ["threads=1", "threads=2", "drop_callback=A", "drop_callback=B", "drop_callback=A"]
    proof = Proof("train.py", tuple(Experiment(None, change, "faster", speedup=2.0) for change in changes))
    assert [one.change for one in proof.winners] == ["threads=1", "drop_callback=A", "drop_callback=B"]
