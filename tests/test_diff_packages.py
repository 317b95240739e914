"""What `diff` says of the packages, the arguments and the commit."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import click
import pytest
import torch
from built import build, every, spend
from built_parts import DATA, FORWARD, LIGHTNING_LOOP, MODULE, REST, START_WORKERS, library
from helpers import causes, write_script

import torchwhy
from torchwhy.model.package import Package
from torchwhy.probe import installed
from torchwhy.report import formats

FRAME = library("pandas/core/frame.py", "DataFrame.apply")
SORT = library("numpy/_core/fromnumeric.py", "sort")


def with_packages(*activities, modules=(), **versions):
    packages = {name: Package(version, dict(modules).get(name, (name,))) for name, version in versions.items()}
    return build(*activities, model_ms=50, signs={"packages": packages})


def gaps_ms(base, new):
    return {one.name: one.gap_s and round(1000 * one.gap_s) for one in torchwhy.diff(base, new).packages}


def text_of(base, new):
    return " ".join(click.unstyle(formats.render(torchwhy.diff(base, new), "text")).split())


def test_each_changed_package_has_its_part_of_the_gap_and_the_largest_is_first():
    base = with_packages(spend(REST, 10, "tidy()", FRAME), pandas="2.2", attrs="1", numpy="2", six="1")
    new = with_packages(spend(REST, 40, "tidy()", FRAME), pandas="3.0", attrs="2", numpy="2", rich="15")
    listed = json.loads(formats.render(torchwhy.diff(base, new), "json"))["packages"]
    assert listed == [
        {"name": "pandas", "base": "2.2", "new": "3.0", "gap_s": pytest.approx(0.03)},
        {"name": "attrs", "base": "1", "new": "2", "gap_s": 0},
        {"name": "rich", "base": None, "new": "15", "gap_s": 0},
        {"name": "six", "base": "1", "new": None, "gap_s": 0},
    ]
    assert "pandas 2.2 -> 3.0 +30.0 ms in its code attrs 1 -> 2 rich absent -> 15" in text_of(base, new)


@pytest.mark.parametrize(("numpy", "expected"), [("2", {"pandas": 30}), ("3", {"numpy": 30, "pandas": 0})])
def test_the_innermost_changed_package_has_the_time(numpy, expected):
    base = with_packages(spend(REST, 10, "tidy()", FRAME, SORT), pandas="2", numpy="2")
    assert gaps_ms(base, with_packages(spend(REST, 40, "tidy()", FRAME, SORT), pandas="3", numpy=numpy)) == expected


def test_a_trainer_does_not_have_the_time_of_the_users_code_that_it_calls():
    runs = (
        with_packages(spend(FORWARD, ms, LIGHTNING_LOOP, "loss = model(batch)", MODULE), lightning=version)
        for ms, version in ((10, "1"), (40, "2"))
    )
    assert gaps_ms(*runs) == {"lightning": 0}


def test_a_folder_that_two_packages_share_is_neither_ones():
    modules = {"protobuf": ("google",), "auth": ("google",)}
    call = library("google/auth/jwt.py", "encode")
    base = with_packages(spend(REST, 10, "log()", call), modules=modules, protobuf="5", auth="1")
    new = with_packages(spend(REST, 40, "log()", call), modules=modules, protobuf="6", auth="1")
    assert gaps_ms(base, new) == {"protobuf": None}


def test_recordings_with_no_list_compare_what_they_imported():
    base = build(spend(REST, 10, "tidy()", FRAME), model_ms=50, settings={"version.pandas": "2", "version.six": "1"})
    new = build(spend(REST, 40, "tidy()", FRAME), model_ms=50, settings={"version.pandas": "3"})
    assert gaps_ms(base, new) == {"pandas": 30}
    assert "version.pandas" not in text_of(base, new)
    assert [one.name for one in torchwhy.diff(base, new).settings] == ["version.pandas"]


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ("--lr 1 --size 32", "--lr 1 --size 64", "--size 32 -> --size 64"),
        ("--amp", "--amp --debug", "none -> --debug"),
        ("data=small model=a", "data=large model=a", "data=small -> data=large"),
    ],
)
def test_the_arguments_and_the_commit_are_shown_where_they_differ(before, after, shown):
    base, new = (
        replace(build(settings={"git_commit": letter * 40}), command=(f"{letter}/python", "train.py", *words.split()))
        for letter, words in (("a", before), ("b", after))
    )
    assert f"What was run arguments {shown} commit aaaaaaaaaa -> bbbbbbbbbb" in text_of(base, new)
    assert json.loads(formats.render(torchwhy.diff(base, new), "json"))["new"]["commit"] == "b" * 40
    assert "What was run" not in text_of(base, replace(base, command=("other/python", *base.command[1:])))


def test_workers_that_restart_come_first_and_what_they_crowd_out_is_not_blamed():
    def run(*more, clip):
        settings = {"trainer.gradient_clip_val": clip, "loader.persistent_workers": True, "loader.num_workers": 2}
        return build(*more, epoch=10, model_ms=50, settings=settings, signs={"workers_discarded": True})

    base = run(spend(REST, 1, "tidy()"), clip=0.0)
    comparison = torchwhy.diff(base, run(spend(REST, 15, "tidy()"), spend(START_WORKERS, every(10, 600)), clip=None))
    assert causes(comparison) == ["worker-restart"] and not comparison.settings
    assert "discards them after each pass" in comparison.findings[0].fix


def test_workers_that_are_discarded_are_told_from_a_loader_that_is_made_again():
    def observed(loaders):
        weight = torch.ones(1, requires_grad=True)
        with torchwhy.record() as recording:
            for loader in loaders:
                for batch in loader:
                    (weight * batch).sum().backward()
                loader._iterator = None
        return recording.result.observations.get("workers_discarded")

    def loader():
        return torch.utils.data.DataLoader(torch.ones(2, 1), num_workers=1, persistent_workers=True)

    assert observed([loader()] * 2) and not observed([loader(), loader()])


def test_packages_are_known_by_their_folders(monkeypatch):
    for name, text in {
        "a/Same_Name-1.0+cpu.dist-info/RECORD": "", "a/Same_Name/__init__.py": "",
        "a/scikit_thing-2.dist-info/RECORD": "skthing/x.py,,\n../../bin/tool.py,,\nscikit_thing.libs/x.so,,\n",
        "a/old.egg-info/PKG-INFO": "Name: old\nVersion: 3\n", "a/old.egg-info/top_level.txt": "elder\n",
        "a/scikit_thing-2.dist-info/direct_url.json": "{}",
        "a/debian-4-py3.11.egg-info": "", "b/same.name-9.dist-info/RECORD": "",
    }.items():  # fmt: skip
        write_script(text, name)
    monkeypatch.setattr(sys, "path", ["a", "missing", Path("not text"), "b"])
    assert installed.packages() == {
        "same-name": ("1.0+cpu", ["Same_Name"], True),
        "scikit-thing": ("2", ["skthing"], False),
        "old": ("3", ["elder"], False),
        "debian": ("4", ["debian"], False),
    }


def test_a_recording_lists_what_is_installed_and_its_report_does_not():
    weight = torch.ones(1, requires_grad=True)
    with torchwhy.record() as recording:
        weight.sum().backward()
    packages = recording.result.observations["packages"]
    assert packages["torch"].version == torch.__version__ and "yaml" in packages["pyyaml"].modules
    assert "import-linter" in packages and "import-linter" not in formats.render([recording.result], "json")


def test_a_phase_whose_lines_were_too_quick_to_be_sampled_took_no_time():
    roles = {"line_roles": [("", 0, "/job/train.py", "<module>", 9, "data")]}
    base, new = build(model_ms=50, signs=roles), build(spend(DATA, 30, "x = make()"), model_ms=50, signs=roles)
    comparison = torchwhy.diff(base, new)
    assert comparison.phases["data"].base_s == 0 and comparison.findings[0].grade == "measured"
