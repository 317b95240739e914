"""Real uv, wheels and environments."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import uv
from helpers import invoke, snapshot, write_script
from searching import Searching, planted

from torchwhy import TorchwhyError
from torchwhy.bisecting import interpreter
from torchwhy.bisecting.asked_for import read_wanted
from torchwhy.bisecting.distributions import installed_in
from torchwhy.bisecting.sides import read_side

COSTS = """
    import importlib, math
    names = [name for name in ("one", "two", "three") if importlib.util.find_spec(name)]
    print(math.prod(importlib.import_module(name).COST for name in names))
"""


@pytest.fixture(autouse=True)
def local_index(monkeypatch, tmp_path_factory):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("wheels").absolute()))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("PYTHONPATH", "")
    write_script("import importlib.util\n" + COSTS.replace("\n    ", "\n"))
    Path("wheels").mkdir()


def release(name, version, cost=1, requires=(), code="", **more):
    return planted.wheel("wheels", name, str(version), f"{code}\nCOST = {cost}\n", requires, **more)


def run_uv(*words):
    subprocess.run([uv.find_uv_bin(), *words, "--quiet"], check=True)


def venv(name, *requirements):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", name], check=True)
    if requirements:
        run_uv("pip", "install", "--python", name, "--no-index", "--find-links", "wheels", *requirements)
    return Path(name, "bin", "python").absolute()


@pytest.fixture
def searching(tmp_path_factory):
    def searching(good, bad, has=(), command=None, **options):
        """A side that is no file yet is written as one, a word to a line."""
        names = [one if os.path.exists(one) else f"{name}.txt" for name, one in (("good", good), ("bad", bad))]
        for name, text in zip(names, (good, bad), strict=True):
            if name != text:
                Path(name).write_text(text.replace(" ", "\n"))
        python = venv("own", *has)
        return Searching(*names, command or [python, "train.py"], tmp_path_factory.mktemp("scratch"), **options)

    return searching


def named(culprits):
    return [(one.package, one.good, one.bad) for one in culprits]


def test_the_first_slow_release_is_found_and_the_users_environment_is_as_it_was(searching):
    for version in range(1, 9):
        release("one", version, 2 if version >= 6 else 1, code="import broken" if version == 4 else "")
    release("one", "5.5rc1", 2)
    for version in (1, 2):
        release("two", version)
    release("three", 1)
    search = searching("one==1 two==1", "one==8 two==2", has=["one==8", "three"], shares={"one": 0.9})
    before = snapshot()
    (culprit,) = search.culprits()
    assert (named([culprit]), culprit.untested, culprit.pins) == ([("one", "5", "6")], (), ("one==5",))
    assert search.tried[:2] == ["one 8", "one 4"] and snapshot() == before
    assert not {"installing one 8", "installing three 1"} & set(search.progress)
    assert search.progress.count("installing one 1") == 1


def test_a_release_that_does_not_install_leaves_a_range(searching):
    release("one", 1), release("one", 2).write_text("not a wheel"), release("one", 3, python="<3"), release("one", 4, 2)
    (culprit,) = searching("one==1", "one==4").culprits()
    assert (culprit.good, culprit.untested, culprit.bad) == ("1", ("2", "3"), "4")


def test_a_downgrade_is_searched_backwards(searching):
    for version in range(1, 6):
        release("one", version, 2 if version <= 2 else 1)
    assert named(searching("one==5", "one==1").culprits()) == [("one", "3", "2")]


def test_a_gap_that_two_packages_share_names_both(searching):
    for name, cost in (("one", 1.5), ("two", 1), ("three", 1.5)):
        release(name, 1), release(name, 2, cost)
    found = searching("one==1 two==1 three==1", "one==2 two==2 three==2").culprits()
    assert named(found) == [("one", "1", "2"), ("three", "1", "2")]


def test_packages_that_require_each_others_versions_move_together(searching):
    for version in range(1, 5):
        check = f"import two; assert two.VERSION == {version}"
        release("one", version, 2 if version >= 3 else 1, [f"two=={version}"], check)
        release("two", version, code=f"VERSION = {version}")
    (culprit,) = searching("one==1 two==1", "one==4 two==4").culprits()
    assert culprit.pins == ("one==2", "two==2") and (culprit.bad, culprit.together[0].new) == ("3", "3")


def test_so_do_those_that_turn_out_not_to_run_apart(searching):
    for version, api in ((1, 1), (2, 2), (3, 2), (4, 2)):
        release("one", version, 2 if version >= 3 else 1, code=f"import two; assert two.API == {api}")
    for version in (1, 2):
        release("two", version, code=f"API = {version}"), release("three", version)
    (culprit,) = searching("one==1 two==1 three==1", "one==4 two==2 three==2").culprits()
    assert (named([culprit]), culprit.together) == ([("one", "2", "3")], ())


def test_what_a_release_needs_is_added_and_what_the_user_has_is_never_replaced(searching):
    release("one", 1), release("two", 1), release("two", 2, 7), release("helper", 1)
    release("one", 2, 2, ["helper", "two>=2"], "import helper"), release("one", 3, 2, ["two>=2"])
    search = searching("one==1", "one>=3", has=["two==1"])
    assert search.output(search.bad) == "2"
    assert named(search.culprits()) == [("one", "1", "2")]


def test_environments_are_used_where_they_are_and_an_added_package_can_be_the_culprit(searching):
    release("one", 1), release("two", 1, 2), release("three", 1, 5)
    venv("old", "one"), venv("new", "one", "two")
    for wheel in Path("wheels").glob("[ot][nw]*"):
        wheel.unlink()
    search = searching("old", "new/bin/python", has=["three"])
    assert [search.output(search.good), named(search.culprits())] == ["5", [("two", None, "1")]]
    assert not any(line.startswith("installing") for line in search.progress)


def test_a_package_that_a_whole_list_lacks_is_hidden_from_it(searching):
    release("one", 1), release("two", 1, 2)
    venv("old", "one"), venv("own")
    search = searching("old", "own", has=["one", "two"])
    assert [search.output(search.good), search.output(search.bad)] == ["1", "2"]


def test_a_script_of_the_environment_and_python_in_a_shell_line_are_those_of_the_try(searching, monkeypatch):
    for version in (1, 2):
        files = {"one.py": f"def main(): print({version})", "INFO/entry_points.txt": "[console_scripts]\ntool=one:main"}
        release("one", version, files=files)
    search = searching("one==1", "one==2", has=["one==2"], command=[Path("own/bin/tool").absolute()])
    assert [search.output(search.good), search.output(search.bad)] == ["1", "2"]
    monkeypatch.setenv("PATH", f"{Path('own/bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    search = searching("good.txt", "bad.txt", command=["sh", "-c", "tool; python -c 'import one; one.main()'"])
    assert search.output(search.good).split() == ["1", "1"]


def test_an_installer_in_the_script_cannot_remove_the_users_files(searching):
    release("one", 1), release("one", 2), release("two", 1)
    line = f"{uv.find_uv_bin()} pip uninstall --python $(command -v python) one two"
    search = searching("one==1", "one==2", has=["one==1", "two"], command=["own/bin/python", "train.py"])
    before = snapshot()
    variant = search.ground.variant(search.good.state(), 0)
    subprocess.run(["sh", "-c", line], env={**os.environ, **variant.environment}, check=True, capture_output=True)
    assert snapshot() == before


@pytest.mark.parametrize("where", ["pip.conf", "uv.toml", "requirements"])
def test_the_index_may_be_named_in_any_of_the_users_settings(where, searching, monkeypatch):
    for version in (1, 2, 3):
        wheel = release("one", version, 1 + (version > 1))
    links = "".join(f'<a href="{one.absolute().as_uri()}">{one.name}</a>' for one in wheel.parent.iterdir())
    index = write_script(links, "simple/one/index.html").parents[1].as_uri()
    monkeypatch.delenv("PIP_NO_INDEX"), monkeypatch.delenv("PIP_FIND_LINKS")
    if where == "pip.conf":
        write_script(f"[global]\nindex-url = {index}\nextra-index-url = file:///missing\nfind-links = /missing", where)
        monkeypatch.setenv("PIP_CONFIG_FILE", where)
    elif where == "uv.toml":
        write_script(f'[pip]\nindex-url = "{index}"\noutput-file = "good.txt"', where)
    search = searching(f"--index-url={index} one==1" if where == "requirements" else "one==1", "one==3")
    assert named(search.culprits()) == [("one", "1", "2")] and Path("good.txt").read_text().endswith("one==1")


def test_a_side_that_does_not_install_is_named_unless_both_have_that_package(searching):
    release("one", 1), release("one", 2), release("two", 1)
    with pytest.raises(TorchwhyError, match="In GOOD, one==9 does not install"):
        searching("one==9", "one==2")
    search = searching("one==1 two==9", "one==2 two==9", has=["two"])
    assert any("two that both sides name does not install" in note for note in search.ground.notes)


def test_a_private_wheel_is_not_looked_up_on_the_index(searching):
    urls = [planted.wheel("private", "one", at, f"COST = {at}").absolute().as_uri() for at in (1, 3)]
    release("one", 2)
    search = searching(*(f"one@{url}" for url in urls))
    (culprit,) = search.culprits()
    assert (culprit.good, culprit.bad, culprit.untested, culprit.pins, search.tried) == ("1", "3", None, (), [])


def test_releases_that_uvs_settings_hide_are_not_taken_to_be_none(searching):
    release("one", 1), release("one", 2, 2), release("one", 3, 2), venv("old", "one==1"), venv("new", "one==3")
    write_script('constraint-dependencies = ["one>=3"]', "uv.toml")
    assert searching("old", "new").culprits()[0].untested is None


def test_a_package_in_a_folder_that_another_owns_is_still_the_sides_own(searching):
    write_script("import shared.inner\nprint(shared.inner.COST)")
    release("two", 1, files={"shared/__init__.py": ""})
    for version in (1, 2):
        release("one", version, files={"shared/inner/__init__.py": f"COST = {version}"})
    search = searching("one==1", "one==2", has=["one==2", "two"])
    assert [search.output(search.good), search.output(search.bad)] == ["1", "2"]


def test_another_build_of_one_version_is_a_change(searching):
    for name, cost in (("old", 1), ("new", 2)):
        release("one", 1, cost), venv(name, "one", "--no-cache")
        record = next(Path(name).rglob("RECORD"))
        record.write_text(record.read_text().replace("__init__.py,,", f"__init__.py,sha256={cost},"))
    (culprit,) = searching("old", "new").culprits()
    assert culprit.good == "1" and culprit.bad.startswith("1 (build ") and not culprit.pins


@pytest.mark.parametrize("has", [[], ["two==2"]])
def test_constraints_hold_for_what_is_only_needed(has, searching):
    release("one", 1, requires=["two"]), release("two", 1), release("two", 2, 2)
    Path("1.txt").write_text("two==1\nthree==1"), Path("2.txt").write_text("two==2")
    assert named(searching("one -c1.txt", "one -c2.txt", has=has).culprits()) == [("two", "1", "2")]


def wanted_by(name):
    python = interpreter.ask(sys.executable)
    wanted = read_wanted(read_side("GOOD", str(name)), python, installed_in(python.sites))
    return sorted(map(str, wanted.requirements.values())), wanted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_is_read_as_pip_reads_it(encoding):
    Path("pins.txt").write_text("two<3\nunasked==1\n")
    Path("more.txt").write_text("Three_Four[fast]==1  # why\n")
    lines = [
        "one==1 \\\n  --hash=sha256:ab",
        "-r more.txt",
        "-c pins.txt",
        "two>=2",
        "six; python_version < '3'",
        "-e .",
    ]
    Path("good.txt").write_text("\n".join([*lines, "conda @ file:///build/work"]), encoding, newline="\r\n")
    requirements, wanted = wanted_by("good.txt")
    assert requirements == ["one==1", "three-four[fast]==1", "two<3,>=2"]
    assert (wanted.left, wanted.is_complete) == ([".", "conda"], False)


def test_only_a_frozen_list_is_whole():
    versions = installed_in(interpreter.ask(sys.executable).sites)
    Path("frozen.txt").write_text("".join(f"{name}=={one.version}\n" for name, one in versions.items()))
    Path("short.txt").write_text("torch==2.13.0\n")
    assert wanted_by("frozen.txt")[1].is_complete and not wanted_by("short.txt")[1].is_complete


def test_uvs_own_lock_files():
    release("one", 1, requires=["two", "three; sys_platform == 'win32'"]), release("two", 2), release("three", 3)
    release("linter", 1), release("pytest", 1)
    project = '[project]\nname = "mine"\nversion = "0"\nrequires-python = ">=3.10"\ndependencies = ["one"]\n'
    Path("pyproject.toml").write_text(project + '[dependency-groups]\ndev = ["linter", "pytest"]\n')
    options = ("--no-index", "--find-links", "wheels", "--python", sys.executable)
    run_uv("lock", *options), run_uv("export", "--no-dev", "-o", "pylock.toml", *options)
    assert wanted_by("pylock.toml")[0] == ["one==1", "two==2"]
    assert wanted_by(Path("uv.lock").rename("old"))[0] == ["one==1", "pytest==1", "two==2"]


@pytest.mark.parametrize(
    "text",
    [
        'package = [{name = "One", version = "1", optional = false, groups = ["main"]},'
        '{name = "two", version = "1", groups = ["main"], markers = "os_name == \'nt\'"},'
        '{name = "three", version = "1", groups = ["dev"]}, {name = "mine", version = "1", source = {type = "git"}}]',
        'package = [{name = "one", version = "1", groups = ["default"]}, {name = "mine", version = "1", git = "x"},'
        '{name = "two", version = "1", groups = ["default"], marker = "os_name == \'nt\'"}]',
        '{"_meta": {}, "default": {"one": {"version": "==1"}, "mine": {"git": "x"}},'
        '"develop": {"two": {"version": "==1"}}}',
    ],
    ids=["poetry", "pdm", "pipenv"],
)
def test_other_lock_files(text):
    requirements, wanted = wanted_by(write_script(text, "some.lock"))
    assert (requirements, wanted.left, wanted.is_complete) == (["one==1"], ["mine"], True)


def test_of_several_versions_in_a_lock_the_one_for_this_machine_is_taken():
    installed = installed_in(interpreter.ask(sys.executable).sites)["torch"].version.partition("+")[2]
    builds = ("9+aaa", f"9+{installed}".rstrip("+"), "9+zzz")
    packages = [f'{{name = "torch", version = "{build}", optional = true}}' for build in builds]
    packages += [
        f'{{name = "one", version = "{at}", python-versions = "{python}"}}'
        for at, python in ((1, "*"), (2, "*"), (3, "<3"))
    ]
    packages += ['{name = "two", version = "1", dependencies = {three = {markers = "os_name == \'nt\'"}}}']
    text = f'package = [{", ".join(packages)}, {{name = "three", version = "1"}}]'
    assert wanted_by(write_script(text, "poetry.lock"))[0] == ["one==2", f"torch=={builds[1]}", "two==1"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("list.txt", b"Package Version\n", "line 1 is not a requirement: Package Version"),
        ("nested.txt", b"-r gone.txt\n", "gone.txt"),
        ("loop.txt", b"-r loop.txt\n", "-r loop.txt"),
        ("binary.txt", bytes(range(128, 256)), "Cannot read binary.txt"),
        ("pyproject.toml", b"[project]\nname = 'x'\n", "no locked packages"),
        ("environment.yml", b"dependencies:\n- python\n", "conda's files are not read"),
        ("large.txt", 17_000_000, "too large"),
        ("missing", None, "GOOD (missing) is no file, folder or git revision"),
        ("wheels", None, "is a folder, but no virtual environment or recording"),
    ],
)
def test_a_side_that_cannot_be_read_says_why(name, content, message):
    if content:
        Path(name).write_bytes(bytes(content))
    Path("bad.txt").write_text("one==1")
    done = invoke("bisect", "--good", name, "--bad", "bad.txt", "--", "train.py")
    assert done.exit_code == 2 and message in done.stderr


@pytest.mark.parametrize(("answer", "status"), [("n\n", 0), ("", 2)])
def test_it_says_what_it_will_install_and_asks_first(answer, status):
    Path("good.txt").write_text("--index-url https://me:hunter2secret@host.invalid/simple\none==1\ntwo==1\ntorch")
    Path("bad.txt").write_text("one==2\ntwo==1\ntorch")
    done = invoke("bisect", "--good", "good.txt", "--bad", "bad.txt", "--", sys.executable, "train.py", input=answer)
    said = " ".join(done.stderr.split())
    assert "differ in 1 package" in said and "one 1 and 2; two 1; what" in said and "short runs" in said
    assert (done.exit_code, Path(".torchwhy").exists(), "hunter2" in said) == (status, False, False)
