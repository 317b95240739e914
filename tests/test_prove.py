import json
import os
import random
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import TORCHWHY, as_json, environment, invoke, old_lightning, snapshot, wait_until, write_script

import torchwhy
from torchwhy.analysis.verdict import median_interval
from torchwhy.experiment import measure
from torchwhy.experiment.guard import Guard
from torchwhy.experiment.measure import judge_speedup
from torchwhy.experiment.plan import plan
from torchwhy.experiment.rerun import Blocks, Variant, rerun, trial_of
from torchwhy.experiment.settings import SETTINGS, options_to_try
from torchwhy.model import Experiment, Finding, Proof
from torchwhy.model.fix import Option
from torchwhy.probe.rerun.settings import APPLIERS
from torchwhy.report import formats
from torchwhy.rules.engine import with_proof

# Sleeping keeps the times apart on a busy machine.
JOB = """
    import gc, os, time, torch
    torch.manual_seed(0)

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 54
        def __getitem__(self, index):
            time.sleep(0.002)
            return torch.full([4], index / 54)

    weight = torch.randn(4, requires_grad=True)
    with open("model.pt", "w") as file:
        file.write(str(os.getpid()))
    for step, batch in enumerate(torch.utils.data.DataLoader(Data(), batch_size=None)):
        assert torch.get_num_threads() != 3, "three is a crowd"
        time.sleep(0.002 if torch.get_float32_matmul_precision() == "highest" else 0)
        (weight @ batch).backward()
        weight.data -= 0.01 * weight.grad
        if step == 3:  # A quick step ends the warm-up, which a busy machine could stretch until too few steps are left.
            continue
        gc.collect()
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write_script(JOB, folder / "train.py")
    subprocess.run([*TORCHWHY, "run", "-o", "rec", "train.py"], cwd=folder, env=environment(), check=True)
    return folder


@pytest.fixture
def job(recorded):
    shutil.copytree(recorded, ".", dirs_exist_ok=True)
    for file in Path("rec").iterdir():
        file.write_text(file.read_text().replace(str(recorded), os.getcwd()))


@pytest.fixture(autouse=True)
def each_rerun_is_made_at_most_twice(monkeypatch):
    """Six pairs of processes would be mostly imports of torch. test_race.py runs all twelve."""
    made = defaultdict(list)

    def run_or_repeat(label, variant, folder, guard, steps, blocks, longest_s):
        runs = made[repr((variant, blocks))]
        runs.append(rerun(label, variant, folder, guard, steps, blocks, longest_s) if len(runs) < 2 else runs[-2])
        return runs[-1]

    monkeypatch.setattr(measure, "rerun", run_or_repeat)


def edit_manifest(**fields):
    path = Path("rec/manifest.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))


def edit_script(*replacements):
    for old, new in replacements:
        Path("train.py").write_text(Path("train.py").read_text().replace(old, new))


def test_proves_a_findings_fix_and_stores_it_and_changes_no_file(job):
    before = snapshot()
    result = invoke("prove", input="y\n")
    assert "train.py\n" in result.stderr
    assert "Not guarded" in result.stderr
    said = " ".join(result.stdout.split())
    assert "gc_collect=False proven" in said
    assert "blocks in one process. The training is identical: the first" in said
    assert "gc.collect() Remove gc.collect() from the loop." in said
    assert {name: state for name, state in snapshot().items() if name != "rec/proof-1.json"} == before
    run = as_json("report", "rec")["runs"][0]
    assert (run["findings"][0]["cause"], run["findings"][0]["grade"]) == ("garbage-collection", "proven")
    low, high = run["experiments"][0]["interval"]
    assert 1 < low <= run["experiments"][0]["speedup"] <= high
    assert "Proven: with gc_collect=False it ran" in invoke("report", "rec").stdout


@pytest.mark.slow
def test_own_ideas_go_on_after_a_crash_and_winners_are_measured_together(job):
    collect = "junk = []; junk.append(junk); del junk; time.sleep(0.04 * bool(gc.collect()))"
    edit_script(("torch.manual_seed(0)", "gc.freeze()"), ("0.002 if", "0.06 if"), ("gc.collect()", collect))
    tries = ("threads=3", "empty_cache=False", "matmul_precision=high", "gc_collect=False")
    proof = as_json("prove", "rec", "--yes", *(word for one in tries for word in ("--try", one)))
    crashed, idle, precision, _ = proof["experiments"]
    assert (crashed["verdict"], crashed["speedup"]) == ("failed", None)
    assert "three is a crowd" in crashed["problem"]
    assert "changes nothing here" in idle["problem"]
    assert (precision["verdict"], precision["cause"]) == ("faster", None)
    assert precision["training"] in ("identical", "close")  # The script has no seed, and is given one.
    assert "train.py changed after the recording" in proof["warnings"][-1]
    assert proof["together"]["change"] == "matmul_precision=high gc_collect=False"
    assert proof["together"]["speedup"] > precision["speedup"]


def test_a_loader_setting_takes_paired_runs(job):
    edit_script(("sleep(0.002)", "sleep(0.04)"), ("gc.collect()", "time.sleep(0.04)"))
    (experiment,) = as_json("prove", "-y", "--try", "num_workers=1", "--steps", "11")["experiments"]
    assert (experiment["method"], experiment["pairs"], experiment["loss_change"]) == ("runs", 6, 0)
    assert experiment["training"] == "identical"
    assert "DataLoader(" in experiment["location"]["source"]
    assert experiment["speedup"] > 1


def test_ctrl_c_keeps_the_finished_experiments(job):
    command = [*TORCHWHY, "prove", "-y", "--try", "anomaly_detection=False", "--try", "num_workers=1", "--steps", "30"]
    before = Path("model.pt").read_text()
    process = subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True, start_new_session=True)
    wait_until(lambda: Path("rec/proof-1.json").exists() and Path("model.pt").read_text() != before)
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate()[0]
    assert (process.returncode, Path("model.pt").read_text()) == (130, before)
    assert "stopped before it had measured num_workers=1" in said
    assert [one.change for one in torchwhy.load("rec").experiments] == ["anomaly_detection=False"]


@pytest.mark.parametrize(("answer", "status"), [("n\n", 0), ("\n", 0), ("", 2)])
def test_nothing_runs_without_a_yes(job, answer, status):
    edit_manifest(command=[sys.executable, "train.py", "\x1b[2K; harmless"])
    result = invoke("prove", input=answer)
    assert (result.exit_code, Path(".torchwhy").exists()) == (status, False)
    assert "train.py '\\x1b[2K; harmless'" in result.stderr


@pytest.mark.parametrize(
    ("words", "manifest", "message"),
    [
        (["--try", "num_worker=2"], {}, "did you mean num_workers?"),
        (["--try", "colour=red"], {}, "it can change anomaly_detection, "),
        (["--try", "num_workers=0,-1"], {}, "num_workers takes a whole number from 0, not '-1'."),
        (["--try", "pin_memory"], {}, "pin_memory takes True or False."),
        (["--try", "val_check_interval=5"], {}, "needs Lightning's Trainer"),
        (["-o", "missing/proof.txt"], {}, "Cannot write to missing/proof.txt."),
        ([], {"command": ["python", "train.py", "--token", "***"]}, "has a secret masked in it"),
        ([], {"command": ["python", "/lib/ipykernel_launcher.py"]}, "recorded in a notebook"),
        ([], {"command": ["/gone/python", "train.py"]}, "needs /gone/python, which is not here"),
        ([], {"directory": "/gone"}, "The run's directory, /gone, is not here"),
    ],
)
def test_bad_input(job, words, manifest, message):
    edit_manifest(**manifest)
    result = invoke("prove", "--yes", *words)
    assert (result.exit_code, Path(".torchwhy").exists()) == (2, False)
    assert message in result.stderr


def test_a_damaged_proof_is_named(job):
    Path("rec/proof-1.json").write_text('{"experiments": [{"verdict": "faster"}]}')
    assert "proof-1.json is damaged" in invoke("report", "rec").stderr


def test_each_setting_is_both_described_and_applied():
    assert SETTINGS.keys() == APPLIERS.keys()


def trial(script, steps, held, switched=None, order=(False,)):
    held, switched = ([Option(*pair) for pair in changes.items()] for changes in (held, switched or {}))
    Path("trials").mkdir(exist_ok=True)
    variant = Variant([sys.executable, str(write_script(script))], options=held)
    blocks = Blocks(2, steps, order, switched)
    outcome = trial_of(rerun("It", variant, Path("trials/run"), Guard(Path("trials")), blocks=blocks))
    assert outcome["took_effect"] == [True] * len(held + switched)
    assert not any(outcome["overridden"])
    assert len(outcome["blocks"]) == len(order)
    lines = Path("trials/run.log").read_text().splitlines()
    return [json.loads(line.partition("STATE")[2]) for line in lines if "STATE" in line]


PLAIN = """
    import gc, io, json, os, sys, torch, tqdm
    from torch.utils.tensorboard import SummaryWriter
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = torch.backends.cudnn.deterministic = True
    torch.use_deterministic_algorithms(True)
    weight, writer, screen = torch.ones(1, requires_grad=True), SummaryWriter(), io.StringIO()
    written = []
    writer._get_file_writer().add_summary = lambda *args: written.append(args)
    loader = torch.utils.data.DataLoader(torch.ones(15, 1), 1, False, None, None, 2, prefetch_factor=3)
    bar = tqdm.tqdm(loader, file=screen, mininterval=0)
    for step, batch in enumerate(bar):
        with torch.autograd.set_detect_anomaly(True):
            (weight * batch).sum().backward()
            anomaly = torch.is_anomaly_enabled()
        full, drawn = gc.get_stats()[2]["collections"], screen.tell()
        gc.collect(), torch.cuda.empty_cache(), bar.set_postfix(step=step), writer.add_scalar("step", step)
        torch.save(weight, f"{step}.pt")
        print("STATE", json.dumps({
            "anomaly": anomaly, "threads": torch.get_num_threads(), "matmul": torch.get_float32_matmul_precision(),
            "deterministic": torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic,
            "collected": gc.get_stats()[2]["collections"] > full, "drew": screen.tell() > drawn,
            "benchmark": torch.backends.cudnn.benchmark, "flushes": sys.float_info.min / 2 == 0,
            "threshold": gc.get_threshold()[0], "frozen": gc.get_freeze_count() > 0, "written": len(written),
            "saved": os.path.getsize(f"{step}.pt") > 0, "workers": loader.num_workers, "pinned": loader.pin_memory,
        }))
"""


def column(states, name):
    return [state[name] for state in states]


def test_switching_in_a_plain_loop_gives_the_script_its_own_settings_back():
    changes = {
        "anomaly_detection": False, "threads": 1, "matmul_precision": "high", "deterministic": False,
        "gc_collect": False, "empty_cache": False, "progress_bar": False,
    }  # fmt: skip
    states = trial(PLAIN, 2, {"num_workers": 0}, changes, [True, False, False, True])
    assert column(states, "workers") == [0] * 15
    changed = [False] * 2 + [True] * 3 + [False] * 6 + [True] * 4
    for name in ("anomaly", "deterministic", "collected", "drew"):
        assert column(states, name) == [not on for on in changed], name
    assert column(states, "threads") == [1 if on else 2 for on in changed]
    assert column(states, "matmul") == ["high" if on else "highest" for on in changed]


def test_changes_for_a_whole_plain_run():
    changes = {
        "cudnn_benchmark": False, "flush_denormal": True, "gc_threshold": 9000, "gc_freeze": True, "num_workers": 0,
        "pin_memory": True, "log_every_n_steps": 5, "checkpoint_every_n_steps": 6,
    }  # fmt: skip
    states = trial(PLAIN, 5, changes)
    wanted = {"benchmark": False, "flushes": True, "threshold": 9000, "frozen": True, "workers": 0, "pinned": True}
    assert states[-1].items() >= {**wanted, "written": 3}.items()
    assert [step for step, saved in enumerate(column(states, "saved")) if saved] == [0, 6, 12]


LIGHTNING = """
    import glob, json, numpy, pytorch_lightning as L, torch
    numpy.Inf = numpy.inf  # For Lightning 1.5.
    from torch.utils.data import DataLoader
    counts = {"noisy": 0, "validated": 0}

    class Noisy(L.Callback):
        def on_train_batch_end(self, *args, **kwargs):
            counts["noisy"] += 1

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)
        def training_step(self, batch, index):
            counts.update(anomaly=torch.is_anomaly_enabled(), every=self.trainer.log_every_n_steps)
            return self.layer(batch).sum()
        def validation_step(self, batch, index):
            counts["validated"] += 1
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saver = L.callbacks.ModelCheckpoint("ckpt", every_n_train_steps=1, save_top_k=-1)
    trainer = L.Trainer(max_epochs=2, val_check_interval=1, detect_anomaly=True, num_sanity_val_steps=0, logger=False,
                        callbacks=[Noisy(), saver])
    loader = DataLoader(torch.ones(8, 1), num_workers=1)
    trainer.fit(Model(), loader, DataLoader(torch.ones(4, 1)))
    counts.update(saves=len(glob.glob("ckpt/*")), loader=[loader.persistent_workers, loader.prefetch_factor])
    print("STATE", json.dumps(counts))
"""


@pytest.mark.parametrize("version", ["1.5.0", None])
def test_changes_under_lightning(version, monkeypatch):
    changes = {
        "anomaly_detection": False, "drop_callback": "Noisy", "val_check_interval": 4, "limit_val_batches": 2,
        "check_val_every_n_epoch": 2, "checkpoint_every_n_steps": 5, "log_every_n_steps": 7, "progress_bar": False,
        "persistent_workers": True, "prefetch_factor": 5,
    }  # fmt: skip
    if version:
        monkeypatch.setenv("PYTHONPATH", old_lightning(version))
    (state,) = trial(LIGHTNING, 10, changes)
    assert state == {"noisy": 0, "validated": 4, "anomaly": False, "every": 7, "saves": 4, "loader": [True, 5]}


def test_a_change_that_does_nothing_is_hardly_ever_called_faster():
    chance = random.Random(0)
    for pairs in (6, 12, 20):
        trials = ([chance.lognormvariate(0, 0.1) for _ in range(pairs)] for _ in range(2000))
        assert [judge_speedup(median_interval(ratios)[1]) for ratios in trials].count("faster") < 0.01 * 2000


def test_a_fix_that_did_nothing_is_disproven():
    finding = Finding("thread-oversubscription", "suspected", "Threads", "", "", changes=("threads=1",))
    same = Experiment("thread-oversubscription", "threads=1", "same", "", None, 1.0, (0.98, 1.02), 0.1, 0.1)
    judged = with_proof(finding, [same])
    assert (judged.grade, judged.proof.partition(":")[0]) == ("suspected", "That fix is disproven")
    unclear = replace(same, verdict="inconclusive", interval=(0.7, 1.5))
    assert with_proof(finding, [same, unclear]).proof.startswith("Inconclusive")
    faster = replace(same, verdict="faster", speedup=5.0, interval=(4.0, 6.0), timed_share=0.17)
    assert "steps alone, which were 17% of" in with_proof(finding, [faster]).proof
    assert "makes its steps 5.00× as fast" in formats.render(Proof("train.py", (faster,)), "text")
    assert with_proof(finding, [replace(faster, unlike="Another device.")]) == finding
    code = Finding("hot-code", "measured", "Code in weigh() is slow", "", "")
    text = formats.render(Proof("train.py", (same,), untested=(code,)), "text")
    assert all(words in text for words in ("disproven", "No change was shown", "weigh()", "prove --uncommitted"))


class TestPlan:
    @pytest.fixture
    def run(self, clock):
        """Epochs of 10 steps of 10 ms, each followed by 100 ms of evaluation."""
        model = torch.nn.Linear(1, 1)
        with torchwhy.record() as recording:
            for _ in range(40):
                for batch in torch.utils.data.DataLoader(torch.ones(10, 1)):
                    clock.spend(0.01)
                    model(batch).sum().backward()
                with torch.no_grad():
                    for _ in torch.utils.data.DataLoader(torch.ones(2, 1)):
                        clock.spend(0.05)
        return recording.result

    def planned(self, run, change, available):
        (option,) = options_to_try(run, [change])
        return plan(run, run.steady, [option], available, SETTINGS[option.name].switchable)

    def test_blocks_hold_whole_cycles_of_what_recurs(self, run):
        planned = self.planned(run, "gc_collect=False", 400)
        assert (planned.method, planned.steps % 10, planned.steps_alone) == ("blocks", 0, False)
        assert planned.steps_a_process <= 400

    def test_a_script_too_short_for_blocks_gets_runs(self, run):
        planned = self.planned(run, "gc_collect=False", 100)
        assert (planned.method, planned.steps) == ("runs", 90)
        assert self.planned(run, "gc_collect=False", 6) is None

    def test_runs_cover_the_new_interval(self, run):
        assert self.planned(run, "checkpoint_every_n_steps=150", 400).steps == 300
