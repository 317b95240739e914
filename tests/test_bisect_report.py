"""What the report of a search says."""

import json
import sys

import click
import pytest
from built import build, spend
from built_parts import REST
from helpers import invoke, write_script

import torchwhy
from torchwhy.model.bisection import Bisection, Culprit, Ratio, Skipped, Tried
from torchwhy.model.package import PackageChange
from torchwhy.report import formats

OLD, MIDDLE, NEW = "a" * 40, "b" * 40, "c" * 40


def culprit(*named, **more):
    return Culprit(*named, **{"ratio": 1.3, "interval": (1.2, 1.4), **more})


def searched(*culprits, verdict="slower", gap=1.3, command=("python", "train.py")):
    tried, skipped = Tried("part 2", "GOOD", 1.0, (0.9, 1.1), "fast"), Skipped("part 3", "part 3 exited with status 1")
    ratio = Ratio(gap, (gap - 0.1, gap + 0.1))
    return Bisection("old", "new", command, ratio, verdict, culprits, (tried,), (skipped,), 20, 300, (), build())


def said(bisection, form="text"):
    return " ".join(click.unstyle(formats.render(bisection, form)).split())


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (culprit("part", "1", "2", pins=("part==1",)), ["part 2 made it slower.", "as with part 1", "pin part==1"]),
        (culprit("part", "1", "3", ("2",)), ["The change from part 1 to 3 made", "skipped or stayed unclear: 2."]),
        (culprit("part", "1", "3", None), ["The change from part 1 to 3", "No index lists", "go back to part 1"]),
        (culprit("part", None, "3", None), ["Installing part 3 made it slower.", "To avoid it: uninstall part"]),
        (culprit("part", "1", None, None, pins=("part==1",)), ["Removing part 1 made it slower.", "pin part==1"]),
        (culprit("part", "1", "2", together=(PackageChange("mate", "1", None, None),)), ["mate (1 to absent)"]),
        (culprit(None, OLD, NEW, subject="Tidy"), ["Commit cccccccccc made it slower.", "Its subject is: Tidy"]),
        (culprit(None, OLD, NEW, (MIDDLE,)), ["A commit after aaaaaaaaaa, up to cccccccccc,", "unclear: bbbbbbbbbb."]),
        (culprit(None, OLD, NEW, is_missing=True), ["Lacking commit aaaaaaaaaa, which only GOOD has,"]),
    ],
)
def test_each_kind_of_culprit(found, words):
    text = said(searched(found))
    assert [one for one in words if one not in text] == [] and "1.30× as long" in text and "In all" not in text


def test_a_culprit_that_has_only_a_part_of_the_gap_says_so():
    assert "about 38% of that. The rest was not traced" in said(searched(culprit("part", "1", "2"), gap=2.0))


def test_more_work_in_a_step_is_not_called_a_slowdown():
    runs = (build(spend(REST, 1), model_ms=ms, work={"batch_size": size}) for ms, size in ((49, 32), (74, 64)))
    text = said(searched(culprit(None, OLD, NEW, diagnosis=torchwhy.diff(*runs))))
    assert "changed the work in a step" in text and "A sample takes 0.75× as long" in text and "it slower" not in text


@pytest.mark.parametrize(
    ("verdict", "words"),
    [("same", "no gap to search for"), ("inconclusive", "No gap could be confirmed"), ("slower", "no culprit was")],
)
def test_with_no_culprit_the_ratio_is_that_of_the_two_sides(verdict, words):
    bisection = searched(verdict=verdict, gap=1.5)
    fields = json.loads(formats.render(bisection, "json"))
    assert words in said(bisection)
    assert [fields[name] for name in ("schema", "culprit", "ratio", "findings")] == [1, None, 1.5, []]


@pytest.mark.parametrize("form", ["md", "html"])
def test_a_page_has_each_try_and_no_secret_and_a_subject_stays_text(form):
    command = ("/home/someone/env/bin/python", "train.py", "--api-key", "k9Xq7Lm2Vb8Rt4Zp")
    text = said(searched(culprit(None, OLD, NEW, subject="<script>@all"), command=command), form)
    assert all(words in text for words in ("What was tried", "not slow", "part 3 exited", "python train.py --api-key"))
    assert "k9Xq7" not in text and "someone" not in text and " <script>@all" not in text


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    for name in ("torchwhy.bisecting.packages", "torchwhy.bisecting.index"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "uv", None)
    script = write_script("")
    done = invoke("bisect", "--good", script, "--bad", script, "--", script)
    assert done.exit_code == 2 and "'.[bisect]'" in done.stderr
