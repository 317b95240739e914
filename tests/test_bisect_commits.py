"""Real repositories."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from built import build
from helpers import invoke, snapshot, write_script
from searching import Searching, planted

from torchwhy import TorchwhyError

git = planted.git


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    git(".", "init", "--initial-branch=main")
    write_script("import model\nprint(model.COST)\n")


def commit(cost=1, subject="Change", **files):
    return planted.commit(".", subject, **{"model": f"COST = {cost}\n", **files})


@pytest.fixture
def searching(tmp_path_factory):
    def searching(good, bad="HEAD", script="train.py", python=sys.executable):
        return Searching(good, bad, [python, script], tmp_path_factory.mktemp("scratch"))

    return searching


def test_the_commit_is_found_and_nothing_of_the_users_changes(searching, monkeypatch):
    commits = [commit(cost, f"Change {at}") for at, cost in enumerate([1, 1, 1, "broken", 1, 1, 2, 2])]
    Path("model.py").write_text("COST = 100\n")
    write_script("#!/bin/sh\ntouch $GIT_DIR/hooked\n", ".git/hooks/post-checkout").chmod(0o755)
    before = snapshot()
    monkeypatch.setenv("GIT_DIR", os.path.abspath(".git"))  # As in a hook.
    monkeypatch.setenv("GIT_WORK_TREE", os.getcwd())
    search = searching(commits[0])
    (culprit,) = search.culprits()
    assert (culprit.good, culprit.bad, culprit.subject, culprit.untested) == (*commits[5:7], "Change 6", ())
    assert snapshot() == before and "not committed" in search.ground.notes[0]


def test_a_broken_commit_beside_the_culprit_leaves_a_range(searching):
    commits = [commit(cost) for cost in (1, 1, "broken", 2)]
    (culprit,) = searching(commits[0]).culprits()
    assert (culprit.good, *culprit.untested, culprit.bad) == tuple(commits[1:])


def test_ignored_files_those_above_and_a_new_script_are_found_from_a_subfolder(searching, monkeypatch):
    Path(".gitignore").write_text("data/\n*.csv\n")
    write_script("", "work/kept")
    first, _ = commit(1), commit(2)
    for name in ("data/a", "work/b.csv", "../above/c"):
        write_script(name[-1], name)
    reads = "''.join(open(name).read() for name in ('../data/a', 'b.csv', '../../above/c'))"
    root = "import pathlib, sys\nsys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2]))\n"
    write_script(f"{root}import model\nprint(model.COST, {reads})", "work/new/time.py")
    monkeypatch.chdir("work")
    search = searching(first, script="new/time.py")
    assert [search.output(search.good), search.output(search.bad), search.output(search.good)] == [
        "1 avc",
        "2 avc",
        "1 avc",
    ]


@pytest.mark.parametrize("way", ["PYTHONPATH", "pth", "finder"])
def test_code_that_is_installed_from_the_tree_comes_from_the_commit(way, searching, monkeypatch):
    write_script("import mine\nprint(mine.COST)")
    commits = [write_script(f"COST = {cost}", "src/mine/__init__.py") and commit() for cost in (1, 2)]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    site, source = next(Path("env/lib").glob("*/site-packages")), os.path.abspath("src")
    if way == "PYTHONPATH":
        monkeypatch.setenv(way, source)
    elif way == "pth":
        write_script(source, site / "mine.pth")
    else:
        find = f"def find_spec(name, *_):\n    return PathFinder.find_spec(name, [{source!r}])\n"
        write_script(f"from importlib.machinery import PathFinder\n{find}", site / "finder.py")
        write_script("import sys, finder; sys.meta_path.append(finder)", site / "mine.pth")
        write_script('{"dir_info": {"editable": true}}', site / "mine-1.dist-info/direct_url.json")
        write_script("mine", site / "mine-1.dist-info/top_level.txt")
    search = searching(commits[0], python="env/bin/python", script=os.path.abspath("train.py"))
    assert [search.output(search.good), search.output(search.bad, 1)] == ["1", "2"]


def test_a_run_of_the_users_own_tree_is_refused(searching):
    search = searching(commit())
    run = build()
    run.code[os.path.abspath("model.py")] = ""
    with pytest.raises(TorchwhyError, match=r"model\.py from your own tree"):
        search.ground.check(search.good.state(), run)


def test_it_goes_on_inside_a_merged_branch(searching):
    first = commit()
    git(".", "switch", "--create", "side")
    side = [commit(cost) for cost in (1, 1, 2, 2)]
    git(".", "switch", "main")
    commit(other="")
    git(".", "merge", "--no-edit", "side")
    commit(2)
    (culprit,) = searching(first).culprits()
    assert [culprit.good, culprit.bad] == side[1:3]


def test_a_merge_of_two_fast_branches_is_the_culprit(searching):
    write_script("import os\nprint(1 + (os.path.exists('left.py') and os.path.exists('right.py')))")
    first = commit()
    git(".", "switch", "--create", "side"), commit(left=""), git(".", "switch", "main"), commit(right="")
    git(".", "merge", "--no-edit", "side")
    assert searching(first).culprits()[0].bad == git(".", "rev-parse", "HEAD")


@pytest.mark.parametrize("where", ["main", "release"])
def test_a_good_revision_on_another_branch_may_be_fast_by_a_commit_of_its_own(where, searching):
    commit(1 if where == "main" else 2)
    git(".", "switch", "--create", "release")
    backport, _ = commit(1, "Backport"), commit(1)
    git(".", "switch", "main")
    slow, _ = commit(2, "Slow"), commit(2)
    (culprit,) = searching("release").culprits()
    expected = (False, slow, "Slow") if where == "main" else (True, backport, "Backport")
    assert (culprit.is_missing, culprit.good if culprit.is_missing else culprit.bad, culprit.subject) == expected


def test_a_script_may_clear_its_ignored_outputs(searching):
    Path(".gitignore").write_text("out/\n")
    write_script("import shutil\nprint(open('out/inner/a').read())\nshutil.rmtree('out')")
    write_script("kept", "out/inner/a")
    search = searching(commit())
    assert search.output(search.good) == Path("out/inner/a").read_text() == "kept"


def test_a_partial_clone_fetches_old_files_into_our_own_clone(searching, monkeypatch):
    first, _ = commit(1), commit(2)
    git(".", "config", "uploadpack.allowFilter", "true")
    git("..", "clone", "--filter=blob:none", Path.cwd().as_uri(), "partial")
    monkeypatch.chdir("../partial")
    before = snapshot()
    search = searching(first)
    assert search.output(search.good) == "1" and snapshot() == before


def test_a_submodule_follows_its_commit(searching):
    write_script("from inner import model\nprint(model.COST)")
    Path("inner").mkdir()
    git("inner", "init")
    commits = [planted.commit("inner", "Change", model=f"COST = {cost}") and commit() for cost in (1, 1, 2, 2)]
    assert searching(commits[0]).culprits()[0].bad == commits[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--good HEAD~ --bad model.py -- train.py", "model.py names no commit"),
        ("--good HEAD~ --bad HEAD", "Give the command"),
        ("--good HEAD~ --bad HEAD -o train.py -- train.py", "never overwritten"),
    ],
)
def test_arguments_that_cannot_work_say_why(words, message):
    commit(), commit()
    done = invoke("bisect", *words.split())
    assert done.exit_code == 2 and message in done.stderr
