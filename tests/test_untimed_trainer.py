"""Lightning with steps so fast that most are not timed. Each run is held against one in which all are."""

import gc
import logging
from contextlib import suppress

import lightning as L
import pytest
import torch
from helpers import calls, old_lightning, torchwhy, write_script
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader

from torchwhy import Profiler, load, record
from torchwhy.probe import records, step_counters, untimed
from torchwhy.probe.session import Session

MS = 0.001
STEPS = 600


@pytest.fixture(autouse=True)
def untimed_soon(monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "lightning.pytorch")
    monkeypatch.setattr(untimed, "_REGULAR_STEPS", 20)
    monkeypatch.setattr(untimed, "_STEPS_BETWEEN_LOOKS", 4)
    monkeypatch.setattr(untimed, "_FIRST_S", 0.01)
    monkeypatch.setattr(untimed, "_SHORTEST_GAP_S", 0.05)
    monkeypatch.setattr("torchwhy.probe.hooks.course._MOST_LOSSES", 5)


class Module(L.LightningModule):
    def __init__(self, spend, in_step=lambda _module: None):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.spend, self.in_step = nn.Linear(2, 1), spend, in_step
        self.in_fetch = lambda _module: None

    def training_step(self, batch):
        self.spend(0.2 * MS)
        self.in_step(self)
        loss = self.layer(batch).square().sum()
        loss.register_hook(lambda _: self.spend(0.4 * MS))
        self.log("loss", loss)
        return loss

    def validation_step(self, _batch):
        self.spend(5 * MS)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.01)
        optimizer.register_step_post_hook(lambda *_: self.spend(0.3 * MS))
        return optimizer


class Plots(L.Callback):
    def __init__(self, spend):
        self.spend = spend

    def on_train_batch_end(self, trainer, *_):
        self.spend(0.03 if trainer.global_step % 97 == 0 else 0.05 * MS)


def fit(module, batches=STEPS, validates=False, **options):
    def collate(_):
        module.spend(0.1 * MS)
        module.in_fetch(module)
        return torch.ones(1, 2)

    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    loaders = [DataLoader(range(count), collate_fn=collate) for count in (batches, 2)[: 1 + validates]]
    L.Trainer(**{"max_epochs": 1, "accelerator": "cpu", **quiet, **options}).fit(module, *loaders)
    return module


def recorded(script, all_timed=False):
    with record() as recording:
        Session.active.recorder.untimed.is_ruled_out = all_timed
        script()
    return recording.result


def check_against_all_timed(script, within=0.01):
    run, truth = recorded(script), recorded(script, all_timed=True)
    assert run.steady.untimed_steps > 0.5 * run.steps and not truth.steady.untimed_steps
    assert (run.steps, run.epochs, run.wall_s) == (truth.steps, truth.epochs, pytest.approx(truth.wall_s))
    for phase in run.phases | truth.phases:
        assert run.phases.get(phase, 0) == pytest.approx(truth.phases.get(phase, 0), abs=within * run.wall_s), phase
    assert [one.cause for one in run.findings] == [one.cause for one in truth.findings]
    return run, truth


def test_the_phases_and_calls_come_out_as_if_all_steps_were_timed(clock):
    run, truth = check_against_all_timed(lambda: fit(Module(clock.spend), 200, max_epochs=3), within=0.002)
    for name in ("training_step", "SGD.step", "self.log", "train_dataloader_next"):
        assert calls(run, name) == pytest.approx(calls(truth, name), rel=0.01) and calls(run, name) > 590


def test_a_callback_that_is_seldom_slow_is_timed_in_every_step(clock):
    run, truth = check_against_all_timed(lambda: fit(Module(clock.spend), callbacks=[Plots(clock.spend)]))
    assert (
        run.phases["callbacks"] == pytest.approx(truth.phases["callbacks"])
        and calls(run, "Plots.on_train_batch_end") == STEPS
    )
    assert {(step.step % 97, step.phases["callbacks"]) for step in run.slowest_steps[:6]} == {(0, 0.03)}


def test_each_validation_save_collection_and_write_to_a_logger_is_timed(clock):
    class Logger(CSVLogger):
        def log_metrics(self, *_, **__):
            clock.spend(4 * MS)

    class Collects(L.Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step % 200 == 150:
                gc.collect(0)

    def script():
        saver = L.pytorch.callbacks.ModelCheckpoint(every_n_train_steps=170, save_top_k=-1)
        options = {"logger": Logger("."), "callbacks": [saver, Collects()], "enable_checkpointing": True}
        fit(Module(clock.spend), validates=True, val_check_interval=140, **options)

    run, truth = check_against_all_timed(script)
    for phase in ("validation", "logging"):
        assert run.phases[phase] == pytest.approx(truth.phases[phase])
    for name in ("Trainer.save_checkpoint", "gc.collect", "Logger.log_metrics"):
        assert calls(run, name) == calls(truth, name) > 2


def generates(module):
    module.eval()
    module.spend(0.05)
    module.train()


def writes_a_cache(module):
    class Large:
        def __reduce__(self):
            module.spend(0.05)
            return int, ()

    torch.save(Large(), "cache.pt")


@pytest.mark.parametrize(("place", "work"), [("in_step", generates), ("in_fetch", writes_a_cache)])
def test_once_a_timed_call_has_come_inside_an_untimed_action_every_step_is_timed(clock, place, work):
    def script():
        module = Module(clock.spend)
        setattr(module, place, lambda module: module.global_step % 40 == 39 and work(module))
        fit(module)

    run, truth = recorded(script), recorded(script, all_timed=True)
    assert run.steady.untimed_steps < 100
    assert {phase: run.phases[phase] for phase in truth.phases} == pytest.approx(truth.phases, abs=0.11)
    assert [one.cause for one in run.findings] == [one.cause for one in truth.findings]


def test_a_span_of_the_users_is_kept_whatever_its_name(clock):
    def own_span(module):
        with module.trainer.profiler.profile("backward"):
            clock.spend(MS)

    run, truth = check_against_all_timed(lambda: fit(Module(clock.spend, own_span)))
    assert calls(run, "backward") == pytest.approx(calls(truth, "backward"), rel=0.01)
    assert [row.calls for row in run.rows if row.name == "backward"] == [STEPS]


def test_no_stretch_begins_after_a_step_that_compiled(clock):
    def compile_when_due(_module):
        steps = Session.active.recorder.untimed
        seen.append(steps.on)
        if steps.due:
            torch.compile(lambda: None, backend="eager")

    seen = []
    recorded(lambda: fit(Module(clock.spend, compile_when_due), 150))
    assert len(seen) == 150 and not any(seen)


def test_updates_every_few_steps(clock):
    run, _ = check_against_all_timed(lambda: fit(Module(clock.spend), 1200, accumulate_grad_batches=4), within=0.04)
    assert run.work["accumulation"] == 4


def test_with_torchwhys_own_profiler(clock):
    profiler = Profiler()
    fit(Module(clock.spend), profiler=profiler)
    steady = profiler.result.steady
    assert steady.untimed_steps and steady.phases["data"] / steady.seconds == pytest.approx(0.1, abs=0.003)


def test_another_profiler_hears_of_every_action(clock):
    profiler = L.pytorch.profilers.SimpleProfiler()
    assert not recorded(lambda: fit(Module(clock.spend), 200, profiler=profiler)).steady.untimed_steps
    assert len(profiler.recorded_durations["run_training_batch"]) == 200


def test_an_error_in_an_untimed_step_loses_no_time(clock):
    def fail(module):
        if module.global_step > 300 and Session.active.recorder.untimed.on:
            steps.append(module.global_step)
            raise KeyError

    def script():
        with pytest.raises(KeyError):
            fit(Module(clock.spend, fail))

    steps, began = [], clock.now
    run = recorded(script)
    assert [run.steps] == steps and run.wall_s == pytest.approx(clock.now - began)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_training_is_unchanged_whichever_part_fails_or_is_interrupted(clock, monkeypatch, error):
    def collect_while_untimed(module):
        if module.global_step >= 70 and Session.active and Session.active.recorder.untimed.on:
            gc.collect(0)

    def weights():
        return fit(Module(clock.spend, collect_while_untimed), 90).layer.weight

    monkeypatch.delenv(records.ENV_STRICT)
    monkeypatch.setattr(untimed, "_SHORTEST_GAP_S", 0.02)
    kind, alone = step_counters.TrainerCounter, weights().tolist()
    for name in ("begin", "begin_step", "end_step", "_take_own_time", "cut_short", "end"):
        raised, trained, original = [], [], getattr(kind, name)

        def fail_once(*args, original=original, raised=raised):
            if not raised:
                raised.append(error)
                raise error
            return original(*args)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt, SystemExit):
            patch.setattr(kind, name, fail_once)
            with record():
                trained.append(weights().tolist())
        assert raised and trained == ([] if error is KeyboardInterrupt else [alone]), name


@pytest.mark.slow
def test_an_old_lightning_on_the_real_clock():
    script = write_script("""
        import pytorch_lightning as pl, torch

        class Module(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)

            def training_step(self, batch, _index):
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.01)

        trainer = pl.Trainer(max_epochs=3, logger=False, enable_progress_bar=False, enable_checkpointing=False)
        trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(1500, 2)))
    """)
    assert torchwhy("run", "-o", "run", script, PYTHONPATH=old_lightning("1.9.5")).returncode == 0
    run = load("run")
    assert (run.steps, run.epochs) == (4500, 3) and run.steady.untimed_steps > 1000 and not run.warnings
