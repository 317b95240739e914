"""The manual's examples: the guides and the Python are run, and every command anywhere has to parse."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import hydra
import jsonargparse
import lightning as L
import pytest
import torch
import yaml
from helpers import execute, write_script
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.profilers import Profiler, SimpleProfiler

import torchwhy
from torchwhy.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

PLAIN = """
    import torch
    weight = torch.ones(4, requires_grad=True)
    for batch in torch.utils.data.DataLoader(torch.ones(4000, 4), batch_size=8):
        (batch @ weight).sum().backward()
"""
LIGHTNING = """
    import lightning
    from lightning.pytorch.demos.boring_classes import BoringModel
    lightning.Trainer(max_epochs=5, accelerator="cpu", logger=False).fit(BoringModel())
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def with_blocks(language, pages=PAGES):
    return pytest.mark.parametrize(
        "page", [page for page in pages if blocks(page, language)], ids=lambda page: page.stem
    )


def torchwhy_commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|\| |srun .*?)torchwhy (.*?)(?: >>? .*)?$", line):
            yield shlex.split(found[1], comments=True)


@with_blocks("sh")
def test_every_command_parses(page):
    for name, *words in torchwhy_commands(page):
        assert main.commands[name].make_context(name, words).params is not None


@with_blocks("sh", sorted(page for page in ROOT.glob("docs/guides/*.md") if page.stem != "ci-gate"))
def test_the_guides_run(page):
    for name in ("train.py", "old_loop.py"):
        write_script(PLAIN, name)
    write_script(LIGHTNING, "lightning_train.py")
    for name in ("old-env", "new-env"):
        write_script(f'#!/bin/sh\nexec {sys.executable} "$@"', f"{name}/bin/python").chmod(0o755)
    tables = []
    for _ in range(2):
        profiler = SimpleProfiler()
        L.Trainer(profiler=profiler, max_epochs=1, accelerator="cpu", logger=False).fit(BoringModel())
        tables.append(profiler.summary())
    Path("slurm-1234.out").write_text(f"Starting the job\n{tables[0]}")
    Path("issue.md").write_text("\nAnd now:\n".join(f"```\n{table}```" for table in tables))
    # Each race, proof or search takes a dozen processes, and has tests of its own.
    quick = [words for words in torchwhy_commands(page) if words[0] not in ("race", "prove", "bisect")]
    for words in quick:
        done = execute(sys.executable, "-m", "torchwhy", *words)
        assert done.returncode == 0, done.stderr
        assert "a step" in (done.stderr if words[0] == "run" else done.stdout)


@pytest.mark.slow
def test_the_ci_gate_fails_a_slower_commit(monkeypatch):
    # A loop with no loader or optimizer starts soonest, and the gate starts it twelve times.
    script = "import time, torch\nweight = torch.ones(1, requires_grad=True)\nwhile True:\n    time.sleep({})\n"
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org")
    write_script(script.format(0) + "    weight.backward()", "work/train.py")
    monkeypatch.chdir("work")
    for words in ("init", "add .", "commit -m first", "update-ref refs/remotes/origin/main HEAD"):
        assert execute(*git, *words.split()).returncode == 0
    write_script(script.format(0.003) + "    weight.backward()")
    done = execute("sh", "-ec", blocks(ROOT / "docs/guides/ci-gate.md", "sh")[0])
    assert done.returncode == 1, done.stderr
    assert "over the limit of 10%" in done.stderr


@pytest.mark.slow
def test_the_readmes_script_has_the_findings_that_it_shows():
    script = write_script(blocks(ROOT / "README.md", "python")[0])
    assert execute(sys.executable, "-m", "torchwhy", "run", "-o", "run", script).returncode == 0
    found = [f"train.py:{one.location.line}   " for one in torchwhy.load("run").findings]
    assert sorted(found) == sorted(re.findall(r"train\.py:\d+   ", (ROOT / "README.md").read_text()))


def train(workers=0):
    weight = torch.ones(4, requires_grad=True)
    for batch in torch.utils.data.DataLoader(torch.ones(30, 4)):
        (batch @ weight).sum().backward()


@with_blocks("python", [page for page in PAGES if page.stem not in ("README", "CONTRIBUTING", "architecture")])
def test_the_python_runs(page, monkeypatch):
    monkeypatch.setenv("PL_TRAINER_ACCELERATOR", "cpu")
    for folder in ("baseline", "before", "after"):
        with torchwhy.record(folder):
            train()
    before = set(Path().rglob("*"))
    for code in blocks(page, "python"):
        exec(code, {"torchwhy": torchwhy, "L": L, "model": BoringModel(), "train": train})
    assert set(Path().rglob("*")) > before


def test_the_new_files_in_the_architecture_page_work_with_no_other_edit():
    package = shutil.copytree(Path(torchwhy.__file__).parent, Path("copy/torchwhy"))
    for code in blocks(ROOT / "docs/architecture.md", "python"):
        (package / code.partition("\n")[0].removeprefix("# ")).write_text(code)
    imports = "from built import *\nfrom built_parts import *\nfrom helpers import *\n"
    uses_the_library = """
from torchwhy.probe import integrations
saves = spend(Span("Checkpoint", "checkpoint", "step"), 50, "engine.run(loader)")
print(integrations.find("ignite").modules, build(saves, work={"framework": "ignite"}).findings[0].fix)
"""
    script = imports + blocks(ROOT / "CONTRIBUTING.md", "python")[0] + uses_the_library
    done = execute(sys.executable, "-c", script, PYTHONPATH=f"copy{os.pathsep}{ROOT / 'tests'}")
    assert "ignite.engine.engine" in done.stdout and "Attach Checkpoint" in done.stdout, done.stderr


@with_blocks("yaml")
def test_the_configs_make_a_profiler(page):
    for config in map(yaml.safe_load, blocks(page, "yaml")):
        if "_target_" in config["profiler"]:
            profiler = hydra.utils.instantiate(config["profiler"])
        else:
            parser = jsonargparse.ArgumentParser()
            parser.add_argument("--profiler", type=Profiler)
            profiler = parser.instantiate(parser.parse_object(config)).profiler
        assert (type(profiler).__name__, profiler.filename) == ("Profiler", "perf")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
