"""Signals and the terminal reach the script as they would with no torchwhy in between."""

import fcntl
import os
import pty
import select
import signal
import sys
import termios
import time
from pathlib import Path

import psutil
import pytest
from faulty import JOB, PYTHON, STEPS, TIMEOUT_S, digest, started
from helpers import TORCHWHY, environment, write_script

import torchwhy

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
COUNTER = """
    import os, signal, sys
    if sys.argv[1:]:
        os.setpgrp()
    for name in ("INT", "TERM", "HUP", "USR1", "USR2"):
        signal.signal(getattr(signal, "SIG" + name), lambda number, _: os.write(1, b"%d\\n" % number))
    print("ready", flush=True)
    sys.stdin.read()
"""


def heed_interrupts():
    """A job that a shell starts in the background inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def to_each_process(pid, number):
    """As SLURM does, with everything in the job."""
    launcher = psutil.Process(pid)
    for process in [*launcher.children(recursive=True), launcher]:
        process.send_signal(number)


def counting(*arguments):
    command = [*TORCHWHY, "run", write_script(COUNTER), *arguments]
    return started(*command, stdin=-1, preexec_fn=heed_interrupts)


def witness_of(pid):
    """The launcher's `cat`, which a signal to the group kills, and which is then replaced."""
    while True:
        for child in psutil.Process(pid).children():
            try:
                if child.name() == "cat" and child.status() == psutil.STATUS_SLEEPING:
                    return child
            except psutil.NoSuchProcess:
                continue
        time.sleep(0.01)


@pytest.mark.parametrize("send", [os.kill, os.killpg, to_each_process])
def test_each_signal_arrives_once_however_it_is_sent(send):
    with counting() as process:
        assert process.stdout.readline() == "ready\n"
        for number in SIGNALS:
            witness_of(process.pid)
            send(process.pid, number)
            assert process.stdout.readline() == f"{number:d}\n"
        time.sleep(0.5)
        assert process.communicate(timeout=TIMEOUT_S)[0] == ""
    assert process.returncode == 0


def test_a_witness_that_is_slow_to_die_does_not_double_a_signal():
    with counting() as process:
        process.stdout.readline()
        witness = witness_of(process.pid)
        witness.suspend()
        while witness.status() != psutil.STATUS_STOPPED:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGUSR1)
        time.sleep(0.7)
        witness.resume()
        time.sleep(0.3)
        assert process.communicate(timeout=TIMEOUT_S)[0] == f"{signal.SIGUSR1:d}\n"


def test_ctrl_c_reaches_a_script_that_has_left_the_group():
    with counting("leave") as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert select.select([process.stdout], [], [], 30)[0]
        assert process.communicate(timeout=TIMEOUT_S)[0] == f"{signal.SIGINT:d}\n"


def test_input_pdb_and_ctrl_c_on_a_terminal():
    keyboard, terminal = pty.openpty()
    screen = ""

    def take_terminal():
        heed_interrupts()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def answer(prompt, keys=""):
        nonlocal screen
        while prompt not in screen:
            assert select.select([keyboard], [], [], TIMEOUT_S)[0], screen
            screen += os.read(keyboard, 4096).decode(errors="replace")
        screen = screen.partition(prompt)[2]
        os.write(keyboard, keys.encode())

    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal, "preexec_fn": take_terminal}
    with started(*TORCHWHY, "run", "-o", "out", "--", PYTHON, JOB, "interactive", **streams) as process:
        os.close(terminal)
        answer("name? ", "Ada\n")
        answer("hello Ada")
        answer("(Pdb) ", "p step * 1111\n")
        answer("4444")
        answer("(Pdb) ", "next\n")
        answer("(Pdb) ", "continue\n")
        answer("press Ctrl-C", "\x03")
        answer(digest().strip())
        answer("More: ")
        assert process.wait(TIMEOUT_S) == 0
    os.close(keyboard)
    assert torchwhy.load("out").steps == STEPS


def test_lightning_requeues_once_under_slurm():
    write_script('#!/bin/sh\necho "$@" >> requeued\n', "bin/scontrol").chmod(0o755)
    script = write_script("""
        import os, sys, time
        import lightning as L
        from lightning.pytorch.demos.boring_classes import BoringModel

        class Model(BoringModel):
            def on_train_batch_end(self, outputs, batch, index):
                if index == 2:
                    print("ready", flush=True)
                    while not os.path.exists("requeued"):
                        time.sleep(0.05)
                    time.sleep(1)  # A second signal would land here.

        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        L.Trainer(accelerator="cpu", max_steps=6, **quiet).fit(Model())
    """)
    slurm = environment(SLURM_NTASKS="1", SLURM_JOB_NAME="train", SLURM_JOB_ID="7")
    slurm["PATH"] = f"{Path('bin').absolute()}{os.pathsep}{slurm['PATH']}"
    with started(*TORCHWHY, "run", "-o", "out", "--", sys.executable, script, env=slurm) as process:
        assert "ready\n" in process.stdout
        to_each_process(process.pid, signal.SIGUSR1)
        errors = process.communicate(timeout=TIMEOUT_S)[1]
    assert process.returncode == 0, errors
    assert Path("requeued").read_text() == "requeue 7\n"
    assert [path.name for path in Path().glob("*.ckpt")] == ["hpc_ckpt_1.ckpt"]
    assert torchwhy.load("out").steps == 6
