"""The process is killed, or its recording cannot be written."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from faulty import JOB, PYTHON, STEPS, assert_unharmed, recorded
from helpers import invoke

import torchwhy
from torchwhy.probe import records, writer

FIXTURES = Path(__file__).with_name("recordings")


def assert_incomplete(folder, least_steps):
    run = torchwhy.load(folder)
    assert not run.complete and run.steps >= least_steps
    assert any("incomplete" in warning for warning in run.warnings)


def test_sigkill_loses_at_most_two_seconds():
    done = recorded(PYTHON, JOB, "killed")
    assert done.returncode == 128 + 9
    steps = list(map(float, done.stdout.split()))
    assert_incomplete("out", sum(moment < steps[-1] - 2 for moment in steps))
    assert "ended by signal 9" in " ".join(done.stderr.split())


def test_the_disk_fills():
    assert_unharmed(recorded(PYTHON, JOB, "disk_fills"))
    assert_incomplete("out", 1)


def test_the_folder_vanishes():
    done = recorded(PYTHON, JOB, "folder_vanishes")
    assert_unharmed(done)
    assert "does not exist" in done.stderr and not Path("out").exists()
    assert_incomplete("moved", 1)


def test_stalled_writes_do_not_keep_the_script_from_exiting():
    assert_unharmed(recorded("sh", "-c", '"$0" "$1" writes_stall && mv process-* out', PYTHON, JOB))
    assert_incomplete("out", 1)


def test_nothing_is_lost_if_the_storage_recovers():
    assert_unharmed(recorded(PYTHON, JOB, "storage_recovers"))
    run = torchwhy.load("out")
    assert (run.complete, run.steps) == (True, STEPS)


def lines(file):
    return [json.loads(line) for line in Path(file.path).read_text().splitlines()]


def test_a_long_outage_takes_bounded_memory_and_leaves_no_gap(monkeypatch):
    monkeypatch.setattr(writer, "_MOST_UNWRITTEN_BYTES", 1000)
    file = writer.Writer("later")
    for number in range(100):
        file.add("tick", number=number)
        file.flush()
    os.mkdir("later")
    file.add("end")
    file.flush()
    numbers = [record["number"] for record in lines(file)]
    assert 10 < len(numbers) < 50 and numbers == list(range(len(numbers)))


def test_a_record_that_is_not_json_becomes_a_warning():
    file = writer.Writer(".")
    file.add("settings", values={"odd": object()})
    file.add("end")
    file.flush()
    assert [record["type"] for record in lines(file)] == ["warning", "end"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_write_its_parents_records():
    file = writer.Writer(".")
    file.add("header")
    if not (child := os.fork()):
        try:
            file.flush()
            time.sleep(0.1)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert not os.path.exists(file.path)


@pytest.mark.parametrize("version", range(1, records.FORMAT + 1))
def test_a_recording_in_each_format_still_reads(version):
    run = torchwhy.load(FIXTURES / f"format-{version}")
    assert (run.name, run.steps, run.complete, run.warnings) == ("train.py", 16, True, ())
    assert {"data", "forward", "backward", "optimizer"} <= run.phases.keys()
    assert [(finding.cause, finding.location.source) for finding in run.findings] == [
        ("slow-input", "time.sleep(0.05)")
    ]
    assert invoke("report", run.source, "--all").exit_code == 0


def test_a_file_cut_at_every_byte_of_its_last_lines():
    """tests/test_report.py cuts at random. A reader is most easily misled near the end."""
    (file,) = Path(shutil.copytree(FIXTURES / "format-1", "copy")).glob(records.PROCESS_FILES)
    whole = file.read_bytes()
    for length in range(len(whole) - 2, len(whole) - 300, -1):
        os.truncate(file, length)
        assert_incomplete("copy", 15)


@pytest.mark.parametrize("pattern", [records.MANIFEST, records.PROCESS_FILES])
def test_a_newer_format_asks_for_an_upgrade(pattern):
    (file,) = Path(shutil.copytree(FIXTURES / "format-1", "copy")).glob(pattern)
    first, rest = file.read_text().split('"format":', 1)
    file.write_text(f'{first}"format":{records.FORMAT + 1}{rest.lstrip().removeprefix("1")}')
    for words in (["report", "copy"], ["diff", FIXTURES / "format-1", "copy"]):
        result = invoke(*words)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
        assert f"format {records.FORMAT + 1}, from a newer torchwhy: upgrade" in result.stderr
