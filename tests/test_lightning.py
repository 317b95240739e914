import pickle
from functools import cache
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import JOBS, as_json, calls, old_lightning, rows, spent
from helpers import torchwhy as run_torchwhy
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.profilers import SimpleProfiler
from torch.utils.data import DataLoader, Dataset

import torchwhy

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Data(Dataset):
    def __init__(self, spend, batches):
        self.spend, self.batches = spend, batches

    def __len__(self):
        return self.batches

    def __getitem__(self, index):
        self.spend(1)
        return torch.ones(3)


class Model(L.LightningModule):
    def __init__(self, spend=lambda _: None):
        super().__init__()
        self.spend = spend
        self.layer = torch.nn.Linear(3, 1)

    def loader(self, batches):
        return DataLoader(Data(self.spend, batches))

    def forward(self, batch):
        self.spend(10)
        loss = self.layer(batch).sum()
        if loss.requires_grad:
            loss.register_hook(lambda _: self.spend(100))
        return loss

    def training_step(self, batch):
        loss = self(batch)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self(batch)

    def test_step(self, batch):
        self(batch)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        optimizer.register_step_post_hook(lambda *_: self.spend(1000))
        return optimizer


@pytest.mark.parametrize("profiler", [None, "simple"])
def test_every_stage_has_its_phase(clock, profiler):
    model = Model(clock.spend)
    with torchwhy.record() as run:
        clock.spend(7)
        trainer = L.Trainer(max_epochs=2, profiler=profiler, **QUIET)
        trainer.fit(model, model.loader(5), model.loader(3))
        trainer.validate(model, model.loader(1), verbose=False)
        trainer.test(model, model.loader(4), verbose=False)
        trainer.predict(model, model.loader(5))
        clock.spend(9)
    training = {"data": 10, "forward": 100, "backward": 1000, "optimizer": 10000}
    evaluation = {"validation": (2 + 6 + 1) * 11, "test": 44, "predict": 55}
    assert spent(run.result) == {"startup": 7, **training, **evaluation, "shutdown": 9}
    assert (run.result.steps, run.result.steady.step_s) == (10, pytest.approx(1111))
    if profiler:
        assert type(trainer.profiler) is SimpleProfiler
        assert len(trainer.profiler.recorded_durations["run_training_batch"]) == 10


def test_manual_backward_and_the_gap_between_optimizers(clock):
    class Manual(Model):
        def training_step(self, batch):
            for optimizer in self.optimizers():
                self.manual_backward(self(batch))
                optimizer.step()
                clock.spend(0.5)

        def configure_optimizers(self):
            return [Model.configure_optimizers(self) for _ in range(2)]

    model = Manual(clock.spend)
    model.automatic_optimization = False
    with torchwhy.record() as run:
        L.Trainer(max_epochs=1, **QUIET).fit(model, model.loader(4))
    assert spent(run.result) == {"data": 4, "forward": 84, "backward": 800, "optimizer": 8000}
    assert (run.result.steps, run.result.work["optimizers"]) == (4, ["SGD", "SGD"])


def test_a_hook_that_only_passes_the_call_on_has_a_row_once_it_is_overridden(clock):
    class Clipping(Model):
        def configure_gradient_clipping(self, *_, **__):
            clock.spend(0.5)

    model = Clipping(clock.spend)
    with torchwhy.record() as run:
        L.Trainer(max_epochs=1, **QUIET).fit(model, model.loader(4))
    assert [(row.calls, row.total_s) for row in rows(run.result, "configure_gradient_clipping")] == [(4, 2)]
    assert not rows(run.result, "transfer_batch_to_device")
    assert spent(run.result) == {"data": 4, "forward": 40, "backward": 400, "optimizer": 4002}


def test_accumulation_and_precision(clock):
    model = Model(clock.spend)
    with torchwhy.record() as run:
        L.Trainer(max_epochs=1, accumulate_grad_batches=4, precision="bf16-mixed", **QUIET).fit(model, model.loader(12))
    assert spent(run.result) == {"data": 12, "forward": 120, "backward": 1200, "optimizer": 3000}
    assert run.result.work.items() >= {"accumulation": 4, "autocast": "bfloat16", "batch": ["float32[1, 3]"]}.items()


def test_callbacks_loggers_and_checkpoints_are_told_apart(clock):
    class Slow(L.Callback):
        def on_train_batch_end(self, *_):
            clock.spend(0.25)

        def on_save_checkpoint(self, *_):
            clock.spend(7)

    class Slower(L.Callback):
        def on_train_epoch_end(self, _, model):
            for batch in model.loader(2):
                model(batch)

    class SlowLogger(CSVLogger):
        def log_metrics(self, *_, **__):
            clock.spend(2)

    model = Model(clock.spend)
    options = {**QUIET, "logger": SlowLogger("."), "enable_checkpointing": True, "log_every_n_steps": 1}
    with torchwhy.record() as run:
        L.Trainer(max_epochs=2, callbacks=[Slow(), Slower()], **options).fit(model, model.loader(4))
    assert spent(run.result).items() >= {"data": 8, "callbacks": 2 + 44, "logging": 16, "checkpoint": 14}.items()
    by_callback = {row.name: row.total_s for row in rows(run.result, "", "callback")}
    assert by_callback.items() >= {"Slow": 2 + 14, "Slower": 44}.items()
    assert run.result.settings["trainer.loggers"] == ["SlowLogger"]


def test_worker_start_up_is_data_time_outside_the_step():
    model = Model()
    with torchwhy.record() as run:
        L.Trainer(max_epochs=3, **QUIET).fit(model, DataLoader(torch.ones(4, 3), num_workers=1))
    assert calls(run.result, "start workers", "data") == calls(run.result, "first batch from new workers", "data") == 3
    spans = {span for window in run.result.windows for span in window.spans if "first batch" in span.name}
    assert {span.scope for span in spans} == {"epoch"}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    """Where the same job ran under this version, which it does once."""

    @cache
    def record(version):
        folder = tmp_path_factory.mktemp("lightning")
        variables = {} if version == "current" else {"PYTHONPATH": old_lightning(version)}
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            done = run_torchwhy("run", "-o", "out", JOBS / "any_lightning.py", **variables)
        assert done.returncode == 0, done.stderr
        return folder

    return record


@pytest.mark.parametrize("version", ["1.5.0", "1.6.0", "1.9.5", "current"])
def test_pytorch_lightning_of_each_version(folder_of, version):
    run = torchwhy.load(folder_of(version) / "out")
    assert (run.steps, [warning for warning in run.warnings if "busy" not in warning]) == (24, [])
    assert run.settings["version.pytorch_lightning"] == version or version == "current"
    assert run.settings["cudnn.benchmark"] is (version == "1.6.0")
    # The job sleeps in each of these, so the times are floors.
    floors = {"data": 0.09, "forward": 0.09, "callbacks": 0.09, "validation": 0.03, "test": 0.01, "predict": 0.01}
    assert all(run.phases[phase] > floor for phase, floor in floors.items()), run.phases
    assert {"backward", "optimizer", "transfer", "logging", "checkpoint"} <= run.phases.keys()
    assert rows(run, "Dawdle", "callback")[0].total_s > 0.09
    assert calls(run, "Trainer.save_checkpoint") == 2
    assert (folder_of(version) / "profile/fit-report.txt").read_text().count("24 steps") == 1


def test_lightning_1_5_against_1_6(folder_of):
    result = as_json("diff", folder_of("1.5.0") / "out", folder_of("1.6.0") / "out")
    assert {"name": "cudnn.benchmark", "base": False, "new": True, "blamed": False} in result["settings"]
    assert result["comparable"]
    assert min(result["phases"]["data"]["base_s"], result["phases"]["data"]["new_s"]) > 0.004
    assert "cudnn-benchmark" not in [finding["cause"] for finding in result["findings"]]


class TestProfiler:
    def test_writes_a_report_for_each_stage(self, clock):
        class WithSpans(Model):
            def on_train_batch_start(self, *_):
                self.trainer.profiler.start("on_sample_next")

            def training_step(self, batch):
                with self.trainer.profiler.profile("backward"):
                    return self(batch)

            def on_train_batch_end(self, *_):
                self.trainer.profiler.stop("on_sample_next")

        model, profiler = WithSpans(clock.spend), torchwhy.Profiler(dirpath="logs", filename="perf")
        trainer = L.Trainer(max_epochs=1, profiler=profiler, **QUIET)
        trainer.fit(model, model.loader(12))
        assert spent(profiler.result) == {"data": 12, "forward": 120, "backward": 1200, "optimizer": 12000}
        spans = {row.name: (row.calls, row.total_s) for row in rows(profiler.result, "", "span")}
        assert spans == {"backward": (12, 120), "on_sample_next": (12, 12 * 1110)}
        assert Path("logs/fit-perf.txt").read_text() == profiler.summary()
        assert "on_sample_next" in profiler.summary()
        assert torchwhy.load("logs/fit-perf-torchwhy").steps == 12

        trainer.test(model, model.loader(2), verbose=False)
        assert spent(profiler.result) == {"test": 22}
        assert Path("logs/test-perf.txt").read_text().startswith("TEST")

    @pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
    def test_reports_on_a_failed_fit(self, failure):
        class Fails(Model):
            def on_train_epoch_end(self):
                raise failure

        model = Fails()
        with pytest.raises((ValueError, SystemExit)):
            L.Trainer(profiler=torchwhy.Profiler(".", "perf"), **QUIET).fit(model, model.loader(3))
        assert "3 steps" in Path("fit-perf.txt").read_text()

    def test_ends_if_the_fit_fails_before_its_loop(self):
        class Fails(Model):
            def configure_optimizers(self):
                raise ValueError

        model = Fails()
        with pytest.raises(ValueError):
            L.Trainer(profiler=torchwhy.Profiler(".", "perf"), **QUIET).fit(model, model.loader(3))
        assert "No training step ran" in Path("fit-perf.txt").read_text()

    def test_times_spans_with_no_trainer(self):
        profiler = torchwhy.Profiler()
        with profiler.profile("load [everything]"):
            pass
        assert "load [everything]" in profiler.summary()

    def test_pickles_without_the_model(self):
        model, profiler = Model(), torchwhy.Profiler("logs", "perf")
        L.Trainer(max_epochs=1, profiler=profiler, **QUIET).fit(model, model.loader(2))
        copy = pickle.loads(pickle.dumps(profiler))
        assert (type(copy), copy.dirpath, copy.filename, copy.result) == (torchwhy.Profiler, "logs", "perf", None)

    def test_an_unwritable_folder_does_not_stop_training(self):
        Path("taken").touch()
        model = Model()
        trainer = L.Trainer(max_epochs=1, profiler=torchwhy.Profiler("taken/logs", "perf"), **QUIET)
        with pytest.warns(UserWarning, match="not recording"):
            trainer.fit(model, model.loader(2))
        assert trainer.global_step == 2

    def test_is_a_hydra_target(self):
        from hydra.utils import instantiate

        profiler = {"_target_": "torchwhy.Profiler", "dirpath": "logs", "filename": "perf"}
        trainer = instantiate({"_target_": "lightning.Trainer", "max_epochs": 1, "profiler": profiler, **QUIET})
        model = Model()
        trainer.fit(model, model.loader(3))
        assert "3 steps" in Path("logs/fit-perf.txt").read_text()

    def test_works_under_lightning_cli(self, monkeypatch):
        from lightning.pytorch.cli import LightningCLI
        from lightning.pytorch.demos.boring_classes import BoringModel

        monkeypatch.setattr("sys.argv", ["train.py"])
        profiler = {"class_path": "torchwhy.Profiler", "init_args": {"dirpath": "logs", "filename": "perf"}}
        LightningCLI(BoringModel, args={"fit": {"trainer": {"max_steps": 3, "profiler": profiler, **QUIET}}})
        assert "3 steps" in Path("logs/fit-perf.txt").read_text()


def test_a_checkpoint_that_is_a_folder_has_the_size_of_its_files():
    class Sharded(TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, path, storage_options=None):
            Path(path).mkdir()
            Path(path, "shard-0").write_bytes(bytes(700))
            Path(path, "shard-1").write_bytes(bytes(300))

    model = Model()
    with torchwhy.record() as run:
        trainer = L.Trainer(**QUIET, max_epochs=1, plugins=[Sharded()])
        trainer.fit(model, model.loader(2))
        trainer.save_checkpoint("sharded.ckpt")
    assert run.result.work["checkpoint_bytes"] == 1000


def test_the_machine_is_not_read_again_for_each_fit(monkeypatch):
    def fit():
        model = Model()
        L.Trainer(max_epochs=1, enable_model_summary=False, **QUIET).fit(model, model.loader(2))

    readings = []
    monkeypatch.setattr("torchwhy.probe.machine.hardware", lambda _torch: readings.append(1) or {})
    fit()
    with torchwhy.record() as recording:
        for _ in range(20):
            fit()
    assert recording.result.steps == 40 and 0 < len(readings) < 10
