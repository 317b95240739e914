"""Whole searches of real training."""

import json
import sys
from pathlib import Path

import pytest
from helpers import as_json, invoke, snapshot, write_script
from helpers import torchwhy as command
from searching import planted

from torchwhy.bisecting.judge import Judge

# It has no loader or optimizer, so that it starts soon. The gap is far beyond what a busy machine can hide.
JOB = """
    import sys, time, torch
    import part
    weight = torch.ones(1, requires_grad=True)
    for step in range(60):
        part.work()
        weight.sum().backward()
        open("outputs/model.pt", "w").write("rerun")
"""


def part(is_slow):
    return f"import time\ndef work():\n    time.sleep({0.03 if is_slow else 0.005})\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, tmp_path_factory):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("wheels").absolute()))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    write_script(JOB)
    write_script("trained for a week", "outputs/model.pt")


def releases(first_slow, broken=None):
    for version in range(1, 5):
        planted.wheel("wheels", "part", version, planted.BROKEN if version == broken else part(version >= first_slow))
    Path("good.txt").write_text("part==1"), Path("bad.txt").write_text("part==4")
    return ["bisect", "--good", "good.txt", "--bad", "bad.txt", "--yes"]


def test_a_search_that_is_interrupted_goes_on_and_names_the_release_and_the_cause(monkeypatch):
    words, before = (
        [*releases(first_slow=4, broken=2), "--format", "json", "--", sys.executable, "train.py"],
        snapshot(),
    )

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Judge, "confirm", interrupt)
        stopped = invoke(*words)
    assert stopped.exit_code == 130 and "Run the same command again" in stopped.stderr
    done = invoke(*words)
    found = json.loads(done.stdout)
    assert found["culprit"] == {"package": "part", "good": "3", "bad": "4"}
    assert 1.5 < found["interval"][0] <= found["ratio"] <= found["interval"][1]
    assert found["findings"][0]["location"]["source"] == "part.work()"
    assert found["culprits"][0]["diagnosis"]["packages"][0]["gap_s"] > 0.01
    assert "this one is broken" in found["skipped"][0]["reason"]
    first, second = (len(list(folder.glob("run-*.log"))) for folder in sorted(Path(".torchwhy").glob("*-bisect*")))
    assert (
        first >= 9 and first + second == found["runs"] and "in turns" not in done.stderr.partition("Confirming part")[0]
    )
    (issue,) = Path(".torchwhy").glob("*/issue.md")
    assert "**part 4 made it slower.**" in issue.read_text() and "pin part==3" in issue.read_text()
    assert snapshot() == before and not [
        *Path(".torchwhy").glob("*/search.json"),
        *Path(".torchwhy").glob("*/packages"),
    ]


@pytest.mark.slow
def test_with_no_gap_it_says_so_and_stops():
    found = json.loads(invoke(*releases(first_slow=9), "--format", "json", "--", sys.executable, "train.py").stdout)
    assert (found["culprit"], found["tried"], found["findings"]) == (None, [], []) and 0.8 < found["ratio"] < 1.25


@pytest.mark.slow
def test_two_recordings_lead_to_a_commit_and_an_ignored_checkpoint_is_guarded():
    planted.git(".", "init")
    Path(".gitignore").write_text("outputs/\nbefore/\nafter/\n__pycache__/\n")
    commits = []
    for number in range(4):
        commits.append(planted.commit(".", f"Change {number}", part=f"{part(number >= 2)}# {'.' * number}"))
        if number in (0, 3):
            assert command("run", "-o", "after" if number else "before", "train.py").returncode == 0
    write_script("trained for a week", "outputs/model.pt")
    before = snapshot()
    found = as_json("bisect", "--good", "before", "--bad", "after", "--yes")
    assert found["culprit"] == {"commit": commits[2], "good": commits[1]}
    assert found["findings"][0]["location"]["source"] == "time.sleep(0.03)" and snapshot() == before


@pytest.mark.slow
def test_a_command_that_picks_its_own_python_is_refused():
    write_script(part(False), "part.py")
    write_script(f"{sys.executable} train.py", "run.sh")
    done = invoke(*releases(first_slow=2), "--", "sh", "run.sh")
    assert done.exit_code == 2 and "ran with part absent, and not 4" in done.stderr
