import ast
import os
import re
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from helpers import JOBS, ORDINARY, TORCHWHY, environment, execute, invoke, torchwhy, write_script

import torchwhy as package
from torchwhy import load

PLAIN = JOBS / "plain.py"


@pytest.mark.parametrize(("ending", "status"), [("exit", 3), ("raise", 1)])
def test_the_script_behaves_as_it_does_alone(ending, status):
    alone = execute("python", PLAIN, ending, **ORDINARY)
    recorded = torchwhy("run", "-o", "out", PLAIN, ending, **ORDINARY)
    assert recorded.returncode == alone.returncode == status
    assert recorded.stdout == alone.stdout
    assert recorded.stderr.startswith(alone.stderr + "\nplain.py · ")
    assert f"exited with status {status}" in recorded.stderr
    run = load("out")
    assert run.steps == (20 if ending == "exit" else 12)
    assert sum(run.phases.values()) == pytest.approx(run.wall_s)


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGINT, os.kill), (signal.SIGTERM, os.kill)]
)
def test_a_signal_reaches_the_script_once_and_leaves_a_report(number, send):
    process = subprocess.Popen(
        [*TORCHWHY, "run", PLAIN, "wait"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment(),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert "ready\n" in process.stdout
    send(process.pid, number)
    output, errors = process.communicate(timeout=30)
    assert process.returncode == -number
    assert ("interrupted once" in output) == (number == signal.SIGINT)
    assert "plain.py · 12 steps" in errors
    assert load().complete == (number == signal.SIGINT)


def test_a_script_that_ends_quietly_at_sigterm_is_said_to_have_been_sent_it():
    script = write_script("""
        import os, signal, sys, time, torch
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        torch.ones(1, requires_grad=True).sum().backward()
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(60)
    """)
    done = torchwhy("run", script)
    assert done.returncode == 0 and "The command was sent SIGTERM, so this may be only part" in done.stderr


def test_step_limit_runs_no_more_of_the_script_or_its_parents():
    Path("model.pt").write_text("the good model")
    done = torchwhy("run", "--steps", 7, "--", "sh", "-c", f"python {PLAIN} finish 2; touch exported")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "step 6")
    assert Path("model.pt").read_text() == "the good model"
    assert not Path("exported").exists()
    assert (load().steps, load().complete) == (7, True)


def test_step_limit_comes_before_a_save_that_follows_the_step():
    Path("best.pt").write_text("the good model")
    script = write_script("""
        import torch
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(1, 11):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
        with open("best.pt", "wb") as file:
            torch.save(model, file)
    """)
    assert torchwhy("run", "--steps", 10, script).returncode == 0
    assert (Path("best.pt").read_text(), load().steps) == ("the good model", 10)


@pytest.mark.parametrize("strategy", ["auto", "ddp_spawn"])
def test_step_limit_under_lightning_saves_nothing(strategy):
    script = write_script(f"""
        import lightning as L
        from lightning.pytorch.demos.boring_classes import BoringModel

        if __name__ == "__main__":
            devices = {1 if strategy == "auto" else 2}
            trainer = L.Trainer(accelerator="cpu", strategy={strategy!r}, devices=devices, limit_train_batches=6)
            try:
                trainer.fit(BoringModel())
            finally:
                open("final.ckpt", "w")
    """)
    assert torchwhy("run", "--steps", 6, script).returncode == 0
    assert load().steps == 6
    assert not list(Path().rglob("*.ckpt"))


def test_a_module_in_an_environment_without_torchwhy():
    venv.create("other", symlinks=True)
    site = next(Path("other").glob("lib/*/site-packages"))
    (site / "torch.pth").write_text(str(Path(pytest.__file__).parent.parent))
    (site / "sitecustomize.py").write_text("import builtins; builtins.customised = True")
    write_script(
        f"""
        import os, runpy, sys
        print(sys.prefix, customised, sys.argv.pop())
        os.chdir("/")
        sys.modules["torchwhy"] = None
        os.chdir({str(site.absolute())!r})
        runpy.run_path({str(PLAIN)!r})
        """,
        "project/train.py",
    )
    path = f"{Path('other/bin').absolute()}{os.pathsep}{os.environ['PATH']}"
    done = torchwhy("run", "-o", "out", "-m", "project.train", "--api-key=hunter2", PATH=path, **ORDINARY)
    assert done.stdout.startswith(f"{Path('other').absolute()} True --api-key=hunter2"), done.stderr
    assert (load("out").name, load("out").steps) == ("project.train", 20)
    assert not any("hunter2" in file.read_text() for file in Path("out").iterdir())


def test_the_probe_is_python_3_8():
    files = list((Path(package.__file__).parent / "probe").rglob("*.py"))
    assert len(files) > 10
    for file in files:
        ast.parse(file.read_text(), feature_version=(3, 8))


@pytest.mark.skipif("TORCHWHY_TEST_PYTHON" not in os.environ, reason="set TORCHWHY_TEST_PYTHON to a Python with torch")
def test_another_python():
    command = [os.environ["TORCHWHY_TEST_PYTHON"], PLAIN, "raise"]
    alone, recorded = execute(*command), torchwhy("run", "--", *command)
    assert recorded.stdout == alone.stdout
    assert recorded.stderr.startswith(alone.stderr)
    assert load().steps == 12
    assert {"data", "forward", "backward", "optimizer"} <= load().phases.keys()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "The script missing.py does not exist."),
        (["--", "no-such-program"], "no-such-program is neither a script nor a command on the PATH."),
        ([], "Give a script"),
        (["-o", "taken", PLAIN], "taken already exists, and is never overwritten"),
        (["-o", "taken/notes/out", PLAIN], "Cannot write to taken/notes/out"),
    ],
)
def test_bad_input_gets_one_sentence(words, message):
    write_script("keep me", "taken/notes")
    result = invoke("run", *words)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert [path.name for path in Path().rglob("*")] == ["taken", "notes"]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ([sys.executable, "-c", "print('ran')"], "never imported torch"),
        ([sys.executable, "-I", "-c", "print('ran')"], "ignores PYTHONPATH"),
        ([shutil.which("echo"), "ran"], "started no Python"),
        ([sys.executable, "-c", "import torch; print('ran')"], "ran no backward pass"),
        (["sh", "-c", "PYTHONPATH=. python -c 'import time, torch; time.sleep(1.5)'; echo ran"], "has lost or ignores"),
        (["sh", "-c", "python -c 'import torch; 1 / 0' 2>&-; echo ran"], "ended with ZeroDivisionError before"),
        ([sys.executable, "-uc", "print('ran'); import os, torch; os._exit(0)"], "torch was imported|breaks off"),
        (["sh", "-c", "sleep 5 >&- 2>&- & echo ran"], "running in the background"),
    ],
)
def test_a_command_that_never_trains_still_runs_and_is_explained(command, reason):
    done = torchwhy("run", "-o", "out", "--", *command)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "ran\n", 1)
    assert re.search(reason, done.stderr)
    assert invoke("report", "out").exit_code == 2


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2>&1 | true", ">&- 2>&-"])
@pytest.mark.parametrize("status", [0, 3])
def test_the_exit_status_is_the_commands_whatever_becomes_of_our_output(redirection, status):
    Path(".torchwhy/killed/your-files").mkdir(parents=True)  # So that there is a warning before the command too.
    line = f"{' '.join(TORCHWHY)} run -- sh -c 'sleep 0.1; touch ran; exit {status}' {redirection}"
    assert execute("bash", "-o", "pipefail", "-c", line).returncode == status
    assert Path("ran").exists()


def test_the_exit_status_is_the_commands_though_the_report_fails(monkeypatch):
    monkeypatch.setattr("torchwhy.api.load", lambda _: 1 / 0)
    result = invoke("run", "--", "sh", "-c", "exit 3")
    assert result.exit_code == 3 and "The report could not be made: ZeroDivisionError" in result.stderr


def test_a_folder_that_takes_no_writes_is_the_reason_for_no_report():
    write_script("import torch\nfor _ in range(20): torch.ones(1, requires_grad=True).sum().backward()\nexit(3)")
    done = execute("sh", "-c", f"ulimit -f 2; exec {' '.join(TORCHWHY)} run -o out train.py")
    assert done.returncode == 3
    assert "out cannot be written to: File too large" in done.stderr


def test_importing_the_package_imports_no_framework():
    code = "import sys, torchwhy; torchwhy.load, torchwhy.record; print({'torch', 'lightning'} & set(sys.modules))"
    assert execute(sys.executable, "-c", code).stdout == "set()\n"


def test_demo_finds_its_faults():
    done = torchwhy("demo")
    assert done.returncode == 0, done.stderr
    assert {finding.cause for finding in load().findings} == {"anomaly-detection", "slow-input"}
    assert "detect_anomaly=True" in done.stdout
    assert [one.change for one in load().experiments if one.speedup > 1] == ["anomaly_detection=False"]
    assert max(map(len, done.stdout.splitlines())) <= 80
