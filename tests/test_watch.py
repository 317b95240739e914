"""`watch` and `report --last`."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pyte
import pytest
import torch
from helpers import TORCHWHY, as_json, environment, invoke, wait_until, write_script
from running import in_one_line, running

import torchwhy
from torchwhy import readers
from torchwhy.readers.recording import process_file
from torchwhy.readers.recording.reading import Following, LastPart

UNTIL_TOLD = """
    import os, time, torch
    class Slow(torch.utils.data.Dataset):
        def __len__(self): return 100_000
        def __getitem__(self, index):
            time.sleep(0.02)  # \x1b[31m
            return torch.ones(4)
    model = torch.nn.Linear(4, 1)
    for batch in torch.utils.data.DataLoader(Slow()):
        model(batch).sum().backward()
        if os.path.exists("stop"):
            break
"""


class Terminal:
    def __init__(self, *words):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 80, 0, 0))
        self.screen, self.raw = pyte.Screen(80, 30), b""
        self._stream = pyte.ByteStream(self.screen)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = subprocess.Popen([*TORCHWHY, *words], env=environment(TERM="xterm"), **streams)
        self._theirs = theirs

    def shows(self, *parts):
        while select.select([self._ours], [], [], 0.1)[0]:
            self.raw += (added := os.read(self._ours, 1 << 16))
            self._stream.feed(added)
        return all(part in "\n".join(self.screen.display) for part in parts)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)


def test_watch_shows_a_running_job_and_leaves_it_running():
    with running(*TORCHWHY, "run", "-o", "rec", write_script(UNTIL_TOLD)) as job:
        wait_until(Path("rec/manifest.json").exists)
        terminal = Terminal("watch", "rec")
        piped = subprocess.Popen([*TORCHWHY, "watch"], stdout=subprocess.PIPE, text=True, env=environment())
        try:
            parts = ("Running, at step", "step time", "memory", "data", "The loop waits for its input", "train.py:6")
            wait_until(lambda: terminal.shows(*parts))
            first = terminal.screen.display[1]
            wait_until(lambda: terminal.shows(*parts) and terminal.screen.display[1] != first)
            assert "\n".join(terminal.screen.display).count("Running") == 1 and b"\x1b[31m" not in terminal.raw
            terminal.process.send_signal(signal.SIGINT)
            wait_until(lambda: terminal.shows("More: torchwhy report rec"))
            assert terminal.process.wait(60) == 0 and not terminal.screen.cursor.hidden and job.process.poll() is None
        finally:
            terminal.close()
            Path("stop").touch()
            lines = piped.communicate(timeout=60)[0]
    assert piped.returncode == 0 and "\x1b" not in lines and lines.count("(slow-input), at train.py:6") == 1
    assert " a step | data " in lines and "The job has ended." in lines


@pytest.fixture
def slows_down(clock):
    """100 s of steps of 100 ms, and then 60 s in which loading adds 200 ms."""

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 1200

        def __getitem__(self, index):
            clock.spend(0.2 if index >= 1000 else 0)
            return torch.ones(4)

    weight = torch.ones(4, requires_grad=True)
    with torchwhy.record("rec"):
        for batch in torch.utils.data.DataLoader(Data()):
            clock.spend(0.1)
            (batch @ weight).sum().backward()
    return Path("rec")


def test_the_last_part_is_explained_with_what_changed(slows_down):
    (run,) = as_json("report", "rec", "--last", "50s")["runs"]
    assert 50 <= run["wall_s"] < 55 and run["steady"]["warmup_steps"] == 0
    assert run["steady"]["step_s"] == pytest.approx(0.3, rel=0.01) and run["findings"][0]["cause"] == "slow-input"
    recent = run["recent"]
    assert (recent["verdict"], recent["new_causes"]) == ("slower", ["slow-input"])
    assert [shift["phase"] for shift in recent["shifts"]] == ["data"]
    assert run["series"][0]["steps_before"] + run["steps"] == 1200
    text = in_one_line(invoke("report", "--last", "50s").stdout)
    assert "× slower" in text and "New since then: The loop waits for its input" in text
    assert "This is the whole run" in invoke("report", "--last", "1h").stdout


def test_a_long_run_has_short_windows_on_disk_and_few_in_its_report(clock):
    weight = torch.ones(4, requires_grad=True)
    with torchwhy.record("rec"):
        for batch in torch.utils.data.DataLoader(torch.ones(2000, 4)):
            clock.spend(20)
            (batch @ weight).sum().backward()
    whole = torchwhy.load("rec")
    assert whole.steps == sum(window.steps for window in whole.windows) == 2000 and len(whole.windows) < 300
    assert whole.steady.step_s == pytest.approx(20, rel=0.01) and whole.wall_s == pytest.approx(40_000)
    assert 300 <= as_json("report", "rec", "--last", "5m")["runs"][0]["wall_s"] <= 360


def test_a_growing_file_is_read_once_and_gives_what_a_fresh_read_does(slows_down, monkeypatch):
    (file,) = slows_down.glob("process-*")
    whole, taken, take = file.read_bytes(), [], process_file.Reader._take
    fresh = readers.read_part(slows_down, LastPart(20))
    monkeypatch.setattr(process_file.Reader, "_take", lambda reader, line: (taken.append(line), take(reader, line)))
    following = Following(20)
    for part in range(10, 21):  # Most of these cuts are in mid-line.
        file.write_bytes(whole[: len(whole) * part // 20])
        run = readers.read_part(slows_down, following)
    assert len(taken) <= whole.count(b"\n") and len(following.whole(file).windows) <= len(run.windows) + 1
    assert (run.steps, run.steps_before, run.phases) == (fresh.steps, fresh.steps_before, fresh.phases)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["watch", "table.txt"], "is not a recording's folder"),
        (["watch"], "There is no recording here yet"),
        (["report", "table.txt", "--last", "5m"], "only a recording can be read in part"),
        (["report", "--last", "five"], "such as 90s"),
    ],
)
def test_what_cannot_be_followed_gets_a_message(words, message):
    Path("table.txt").touch()
    result = invoke(*words)
    assert result.exit_code == 2 and message in result.stderr
