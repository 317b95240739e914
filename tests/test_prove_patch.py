"""`prove --patch` and `--uncommitted`: any change of code is measured, and the tree stays as it is."""

import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from helpers import TORCHWHY, as_json, environment, invoke, snapshot, write_script

from torchwhy import TorchwhyError, load
from torchwhy.experiment import measure, patches
from torchwhy.experiment.rerun import rerun

# It has no seed. Sleeping keeps the times apart on a busy machine.
SCRIPT = """\
import json, os, time, torch
from parts import pause

settings = json.load(open("conf/settings.json"))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=settings["rate"])
for step in range(16):
    pause()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save(model.state_dict(), "model.pt")
"""
PARTS = "import time\n\ndef pause():\n    time.sleep(0.06)\n"
FASTER = """\
--- a/parts.py
+++ b/parts.py
@@ -2,3 +2,3 @@
 
 def pause():
-    time.sleep(0.06)
+    time.sleep(0.01)
"""  # noqa: W293


def git(*words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *who, *words], check=True, capture_output=True).stdout


@pytest.fixture(autouse=True)
def project(in_scratch_folder, monkeypatch):
    for name, text in {"train.py": SCRIPT, "parts.py": PARTS, "conf/settings.json": '{"rate": 0.1}\n'}.items():
        write_script(text, name)
    write_script("notes\n", "README")
    git("init"), git("add", "."), git("commit", "-m", "Start")
    made = defaultdict(list)

    def run_or_repeat(label, variant, *rest):
        """Six pairs of processes would be mostly imports of torch."""
        runs = made[repr(variant)]
        runs.append(rerun(label, variant, *rest) if len(runs) < 1 + ("without" in label) else runs[-1])
        return runs[-1]

    monkeypatch.setattr(measure, "rerun", run_or_repeat)


def record():
    subprocess.run([*TORCHWHY, "run", "-o", "rec", "train.py"], env=environment(), check=True, capture_output=True)


def as_patch(files):
    for name, text in files.items():
        write_script(text, name)
    git("add", *files)
    Path("change.patch").write_bytes(git("diff", "--cached"))
    git("reset", "--hard")


def unchanged(before):
    return {name: state for name, state in snapshot().items() if not name.startswith("rec/proof")} == before


def test_a_patch_with_a_new_module_and_new_settings_is_proven_without_touching_the_tree():
    as_patch(
        {
            "parts.py": "from quick.waits import pause\n",
            "quick/waits.py": "import os, time\nassert os.path.isfile('conf/wait')\n"
            "def pause():\n    time.sleep(float(open('conf/wait').read()))\n",
            "conf/wait": "0.01\n",
            "README": "other notes\n",
        }
    )
    record()
    before = snapshot()
    said = " ".join(invoke("prove", "rec", "-y", "--patch", "change.patch").stdout.split())
    assert "change.patch proven" in said and "The training is identical" in said
    assert "No Python process read README" in said and "Apply change.patch, in README, conf/wait" in said
    assert unchanged(before)
    (stored,) = load("rec").experiments
    assert (stored.change, stored.training, stored.speedup > 1.5) == ("change.patch", "identical", True)


@pytest.mark.slow
def test_uncommitted_changes_race_the_last_commit_and_a_change_of_settings_is_different():
    write_script(PARTS.replace("0.06", "0.01"), "parts.py")
    write_script('{"rate": 0.05}\n', "conf/settings.json")
    record()
    before = snapshot()
    said = " ".join(invoke("prove", "rec", "-y", "--uncommitted").stdout.split())
    assert "The training is different: the losses part at backward pass 2" in said
    assert "as fast, but with different training" in said and unchanged(before)


def test_a_patch_that_crashes_the_script_is_named_with_the_error():
    Path("change.patch").write_text(FASTER.replace("time.sleep(0.01)", "time.slept(0.01)"))
    record()
    (experiment,) = as_json("prove", "rec", "-y", "--patch", "change.patch")["experiments"]
    assert (experiment["verdict"], experiment["training"]) == ("failed", "unknown")
    assert "The run with the change exited with status 1 (AttributeError" in experiment["problem"]


@pytest.mark.parametrize(
    "saved",
    [
        FASTER.encode(),
        FASTER.replace("\n", "\r\n").encode("utf-16"),
        FASTER.encode("utf-8-sig"),
        FASTER.replace("\n \n", "\n\n").rstrip().encode(),
        FASTER.replace(" a/", " ").replace(" b/", " ").encode(),
        f"Try this:\n\n```diff\n{FASTER}```\n".encode(),
    ],
    ids=["clean", "from PowerShell", "with a mark", "trimmed", "with no prefix", "pasted"],
)
def test_a_patch_is_read_however_it_was_saved(saved):
    Path("change.patch").write_bytes(saved)
    change = patches.from_patch(Path("change.patch"), Path("conf").absolute())
    assert change.new == {Path("parts.py").absolute(): PARTS.replace("0.06", "0.01").encode()}


def test_a_patch_of_several_files_needs_no_header_of_gits():
    Path("change.patch").write_text(FASTER + "--- a/README\n+++ b/README\n@@ -1 +1 @@\n-notes\n+more\n")
    assert [path.name for path in patches.from_patch(Path("change.patch"), Path.cwd()).new] == ["README", "parts.py"]


def test_a_file_that_is_moved_or_deleted_is_there_for_the_side_that_has_it():
    git("mv", "parts.py", "pieces.py")
    assert patches.uncommitted(Path.cwd()).base == {Path("parts.py").absolute(): PARTS.encode()}
    Path("change.patch").write_bytes(git("diff", "--cached"))
    git("reset", "--hard")
    assert patches.from_patch(Path("change.patch"), Path.cwd()).new == {Path("pieces.py").absolute(): PARTS.encode()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FASTER.replace("def pause", "def rest"), "does not apply: patch failed: parts.py:2"),
        (FASTER.replace("parts.py", "absent.py"), "does not apply: .*absent.py: No such file"),
        (FASTER.replace("/parts.py", "/../parts.py"), "is not a path inside"),
        ("Please make it faster.\n", "does not apply: No valid patches"),
        (None, "Cannot read change.patch"),
    ],
)
def test_a_patch_that_cannot_be_used_says_why(text, message):
    if text:
        Path("change.patch").write_text(text)
    with pytest.raises(TorchwhyError, match=message):
        patches.from_patch(Path("change.patch"), Path.cwd())


def test_uncommitted_needs_a_repository_and_a_change(tmp_path_factory):
    Path("parts.py").touch()
    with pytest.raises(TorchwhyError, match="differs from the last commit"):
        patches.uncommitted(Path.cwd())
    with pytest.raises(TorchwhyError, match="not in a git repository"):
        patches.uncommitted(tmp_path_factory.mktemp("elsewhere"))
    assert "only one of" in invoke("prove", "--uncommitted", "--try", "threads=1").stderr
