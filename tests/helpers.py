import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from torchwhy.cli import main

JOBS = Path(__file__).with_name("jobs")
TORCHWHY = [sys.executable, "-m", "torchwhy"]
QUICK = str(Path(__file__).with_name("pythonpath") / "quick")
NO_TRACKERS = str(Path(__file__).with_name("pythonpath") / "no_trackers")
# The variables for a Python that starts and ends as a user's does, without QUICK.
ORDINARY = {"PYTHONPATH": ""}


def environment(**extra):
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **extra}


def execute(*command, **variables):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment(**variables))


def torchwhy(*words, **variables):
    """The command, in a process of its own."""
    return execute(*TORCHWHY, *words, **variables)


def invoke(*words, input=None):
    """The command, in this process."""
    return CliRunner().invoke(main, list(map(str, words)), input=input, catch_exceptions=False)


def as_json(*words):
    result = invoke(*words, "--format", "json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def write_script(text, name="train.py"):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def old_lightning(version):
    """A PYTHONPATH with an old pytorch-lightning, which `make test` installs."""
    folder = Path(sys.prefix) / "old-lightning" / version
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"pytorch-lightning {version} is not in {folder}")
    without = [NO_TRACKERS] if version in ("1.5.0", "1.6.0") else []
    return os.pathsep.join([str(folder), QUICK, *without])


def spin(seconds):
    """Keep the interpreter busy."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def causes(run):
    return [finding.cause for finding in run.findings]


def all_causes():
    """Those that `torchwhy causes` lists."""
    headings = invoke("causes", "--format", "md").stdout.splitlines()
    return {line.removeprefix("## ") for line in headings if line.startswith("## ")}


def only_finding(run, cause, source, grade="measured"):
    """`source` is a part of the line that it points at, or None if it points at none."""
    assert causes(run) == [cause]
    finding = run.findings[0]
    assert finding.grade == grade.removesuffix(", with a bound")
    assert finding.location is None if source is None else source in finding.location.source
    assert 0 < finding.cost_s < run.wall_s if grade != "suspected" else finding.cost_s is None
    return finding


def rows(run, name, kind="action"):
    return [row for row in run.rows if row.kind == kind and name in row.name]


def calls(run, name, phase=None):
    return sum(row.calls or 0 for row in rows(run, name) if phase in (None, row.phase))


def slow(*values):
    """A case that `make slow` runs, to keep CI short."""
    return pytest.param(*values, marks=pytest.mark.slow)


class Clock:
    """Time passes only when a test says so, which makes phases exact."""

    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now

    def spend(self, seconds):
        self.now += seconds


def spent(run):
    """The phases that took any time on a `Clock`."""
    return {phase: round(seconds, 6) for phase, seconds in run.phases.items() if seconds > 1e-7}


def snapshot():
    """Everything here but torchwhy's own folder."""

    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        return (status.st_mode, status.st_mtime_ns, path.read_bytes()) if path.is_file() else status.st_mode

    return {str(path): state(path) for path in Path().rglob("*") if path.parts[0] != ".torchwhy"}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
