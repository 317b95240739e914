"""Real loops that train several models in turn, or only seem to. A fake clock makes each step's time exact."""

import copy
import gc
import json
import weakref
from dataclasses import replace
from pathlib import Path

import lightning as L
import pytest
import torch
from built import recorded
from helpers import as_json, causes, invoke
from lightning.pytorch.callbacks import BatchSizeFinder, LearningRateFinder
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.optim import LBFGS, SGD, Adam
from torch.utils.data import DataLoader
from training import QUIET

import torchwhy
from torchwhy.experiment.job import job_of
from torchwhy.experiment.plan import plan
from torchwhy.model import Stage
from torchwhy.probe.hooks import stages as finder
from torchwhy.rules import diagnose


@pytest.fixture
def train(clock):
    def train(model, optimizer, steps, seconds=1.0, batch_size=None):
        """With no optimizer it updates by hand. `seconds` may be a function of the step."""
        batches = DataLoader(torch.ones(steps * batch_size, 3), batch_size) if batch_size else torch.ones(steps, 2, 3)
        for step, batch in enumerate(batches):
            clock.spend(seconds(step) if callable(seconds) else seconds)
            model(batch).sum().backward()
            if optimizer:
                optimizer.step()
            else:
                with torch.no_grad():
                    for weight in model.parameters():
                        weight -= 1e-3 * weight.grad

    return train


def learner(width=1, kind=SGD):
    model = nn.Linear(3, width)
    return model, kind and kind(model.parameters(), lr=1e-3)


def stages(recording):
    run = recording.result
    assert sum(stage.steps for stage in run.stages) == run.steps
    return [(stage.steps, round(stage.step_s, 6)) for stage in run.stages]


def names(recording):
    return [stage.name for stage in recording.result.stages]


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("kind", [SGD, None])
def test_models_in_turn_have_their_own_steps_and_warm_up(train, clock, kind, batch_size):
    with torchwhy.record() as recording:
        for width, steps, seconds in ((2, 70, 1), (5, 50, 2), (9, 60, 4)):
            clock.spend(500)
            train(*learner(width, kind), steps, lambda step, s=seconds: 30 if step < 2 else s, batch_size)
    assert stages(recording) == [(70, 1), (50, 2), (60, 4)]
    assert names(recording) == [f"{'SGD, ' if kind else ''}{count} parameters" for count in (8, 20, 36)]
    assert "growing-cost" not in causes(recording.result)
    assert "trainable_parameters" not in recording.result.work
    if kind:
        assert recording.result.phases["startup"] >= 1500


@pytest.mark.parametrize("kind", [Adam, None])
def test_folds_of_one_shape_are_told_apart_though_addresses_are_reused(train, kind):
    with torchwhy.record() as recording:
        for _ in range(8):
            train(*learner(kind=kind), 20, batch_size=2)
    assert stages(recording) == [(20, 1)] * 8
    assert recording.result.work["batch_size"] == 2


def test_models_that_are_made_in_advance_and_kept(train):
    with torchwhy.record() as recording:
        pairs = [learner(width) for width in (1, 1, 2)]
        for seconds, pair in enumerate(pairs, start=1):
            train(*pair, 90, seconds)
    assert stages(recording) == [(90, 1), (90, 2), (90, 3)]
    assert names(recording) == ["SGD, 4 parameters", "SGD, 4 parameters", "SGD, 8 parameters"]


def test_stages_with_accumulation_begin_before_their_first_update(train):
    with torchwhy.record() as recording:
        for seconds in (1, 2):
            model, optimizer = learner()
            for step in range(80):
                train(model, None, 1, seconds)
                if step % 8 == 7:
                    optimizer.step()
    assert [steps for steps, _ in stages(recording)] == [80, 80]


def test_unfreezing_and_then_another_optimizer(train, clock):
    model = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 1))
    with torchwhy.record() as recording:
        train(model, Adam(model.parameters()), 40)
        train(model.requires_grad_(), Adam(model.parameters()), 50, 2)
        optimizer = LBFGS(model.parameters(), lr=1e-3, max_iter=1)

        def closure():
            clock.spend(5)
            (loss := model(torch.ones(3)).sum()).backward()
            return loss

        for _ in range(30):
            optimizer.step(closure)
    assert stages(recording) == [(40, 1), (50, 2), (30, 5)]
    assert names(recording) == ["Adam, 4 parameters", "Adam, 16 parameters", "LBFGS, 16 parameters"]


@pytest.mark.parametrize("turn", [1, 5, 40])
def test_two_optimizers_that_take_turns_are_one_stage(train, turn):
    with torchwhy.record() as recording:
        pairs = learner(1), learner(2, Adam)
        for _ in range(80 // turn):
            for pair in pairs:
                train(*pair, turn, batch_size=2)
    assert stages(recording) == [(160, 1)]
    assert names(recording) == ["Adam and SGD, 12 parameters"]


def test_an_optimizer_that_joins_later_is_no_stage(train):
    with torchwhy.record() as recording:
        first, second = learner(1), None
        for step in range(100):
            second = learner(2) if step == 50 else second
            train(*first, 1)
            if second:
                second[0](torch.ones(3)).sum().backward()
                second[1].step()
    assert [steps for steps, _ in stages(recording)] == [100]


def test_an_optimizer_for_each_parameter_made_at_the_first_update(clock):
    with torchwhy.record() as recording:
        for _ in range(2):
            model, optimizers = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), {}
            for _ in range(40):
                clock.spend(1)
                model(torch.ones(3)).sum().backward()
                for weight in model.parameters():
                    optimizers[weight] = optimizers.get(weight) or SGD([weight], lr=1e-3)
                    optimizers[weight].step()
    assert names(recording) == ["SGD, 24 parameters"] * 2
    assert recording.result.steps == 80


@pytest.mark.parametrize("steps", [1, 25])
def test_one_model_with_one_new_optimizer_after_another_is_one_stage(train, steps):
    model = nn.Linear(3, 1)
    with torchwhy.record() as recording:
        for _ in range(100 // steps):
            train(model, SGD(model.parameters(), lr=1e-3), steps, batch_size=2)
    assert stages(recording) == [(100, 1)]


def test_the_same_model_with_larger_batches_is_a_new_stage(train):
    model = nn.Linear(3, 1)
    with torchwhy.record() as recording:
        for size in (2, 8):
            train(model, SGD(model.parameters(), lr=1e-3), 40, size, batch_size=size)
    assert stages(recording) == [(40, 2), (40, 8)]
    assert "batch_size" not in recording.result.work


@pytest.mark.parametrize(("inner_steps", "tasks", "outer"), [(2, 600, False), (3, 200, True), (20, 40, True)])
def test_inner_loops_on_copies_are_one_stage(train, inner_steps, tasks, outer):
    model, optimizer = learner(kind=Adam)
    with torchwhy.record() as recording:
        for task in range(tasks):
            clone = copy.deepcopy(model)
            train(clone, SGD(clone.parameters(), lr=1e-3), inner_steps, 1e-4)
            if outer and task % (1 if inner_steps > 5 else 4) == 0:
                train(model, optimizer, 1, 1e-4, batch_size=2)
    assert len(stages(recording)) == 1
    assert len(recording.result.windows) < 260


def test_a_dry_run_and_a_last_look_at_gradients_are_no_stages(train):
    with torchwhy.record() as recording:
        train(*learner(2, None), 1)
        train(*learner(1, None), 50)
        train(*learner(3, None), 1)
    assert len(stages(recording)) == 1


def test_a_long_search_has_a_bounded_recording_and_a_short_report(train, monkeypatch):
    monkeypatch.setattr(finder, "_MOST_STAGES", 100)
    with torchwhy.record("search") as recording:
        for trial in range(150):
            train(*learner(1 + trial), 10, 1e-4)
    assert [steps for steps, _ in stages(recording)] == [10] * 100 + [500]
    assert names(recording)[-1] == "all later models"
    assert len(recording.result.windows) < 650
    text = invoke("report", "search").stdout
    assert "1,500 steps · 101 stages · cpu" in text
    assert "101. all later models" in text
    assert "and 96 shorter stages" in text
    assert len(text.splitlines()) < 30
    assert as_json("report", "search")["runs"][0]["stages"][0] == {
        "name": "SGD, 4 parameters",
        "steps": 10,
        "step_s": pytest.approx(1e-4),
    }
    assert "all later models" in invoke("report", "search", "--format", "html").stdout


def test_no_weight_is_kept_or_referred_to(train):
    with torchwhy.record():
        model, _ = learner(kind=None)
        train(model, None, 5)
        train(model, SGD(model.parameters(), lr=1e-3), 5)
        assert not any(map(weakref.getweakrefs, model.parameters()))
        weight = weakref.ref(model.weight)
        del model
        gc.collect()
        assert weight() is None


def test_growth_within_a_stage_is_found(train):
    with torchwhy.record() as recording:
        train(*learner(1), 60, 9)
        train(*learner(2), 60, lambda step: 1 + step)
    [finding] = [one for one in recording.result.findings if one.cause == "growing-cost"]
    assert "within stage 2. It grew in 1 of the 2 stages." in finding.evidence


@pytest.mark.parametrize("within", [False, True])
def test_memory_grows_only_within_a_stage(within):
    run = recorded(steps=180, counters=lambda step: {"memory_bytes": 1e7 * (step if within else step // 20 * 20)})
    windows = [
        replace(window, stage=max(0, index - 1) // 20 * (not within)) for index, window in enumerate(run.windows)
    ]
    run = diagnose(replace(run, windows=tuple(windows), stages=(Stage("fold", 20),) * 9))
    assert any("Memory keeps growing" in warning for warning in run.warnings) == within


def test_diff_needs_the_same_stages_and_prove_keeps_to_one(train):
    def record(*widths):
        with torchwhy.record() as recording:
            for width in widths:
                train(*learner(width), 10 if width == 1 else 60, width)
        return recording.result

    base = record(1, 2, 3)
    same, other = torchwhy.diff(base, record(1, 2, 3)), torchwhy.diff(base, record(1, 2))
    assert same.comparable
    assert any("no one model's" in warning for warning in same.warnings)
    assert [change.name for change in other.work] == ["stages"]
    job = job_of(base, "python -c pass", None)
    planned = plan(job.run, job.steady, [], job.steps, switch=True)
    assert job.steady.step_s == pytest.approx(2)
    assert 10 < planned.warm_up < planned.steps_a_process <= 70


def test_a_damaged_stage_is_refused(train):
    with torchwhy.record("run"):
        train(*learner(), 5)
    with next(Path("run").glob("process-*")).open("a") as file:
        file.write(json.dumps({"type": "stage", "step": -1}) + "\n")
    with pytest.raises(torchwhy.TorchwhyError, match="damaged"):
        torchwhy.load("run")


class Tuned(L.LightningModule):
    def __init__(self, clock, seconds=1):
        super().__init__()
        self.layer, self.lr, self.batch_size = nn.Linear(3, 1), 1e-3, 2
        self.spend = lambda: clock.spend(seconds)

    def training_step(self, batch):
        self.spend()
        return self.layer(batch).square().mean()

    def train_dataloader(self):
        return DataLoader(torch.ones(900, 3), self.batch_size)

    def configure_optimizers(self):
        return SGD(self.parameters(), lr=self.lr)


def test_each_models_fit_is_a_stage_and_a_second_fit_is_not(clock):
    first, second = Tuned(clock, 1), Tuned(clock, 3)
    with torchwhy.record() as recording:
        for model in (first, first, second):
            L.Trainer(max_steps=20, **QUIET).fit(model)
    assert stages(recording) == [(40, 1), (20, 3)]


@pytest.mark.parametrize("as_callbacks", [False, True])
def test_lightnings_searches_are_stages(clock, as_callbacks):
    model = Tuned(clock)
    with torchwhy.record() as recording:
        if as_callbacks:
            callbacks = [BatchSizeFinder(max_trials=3), LearningRateFinder(1e-6, 1e-3, 30, early_stop_threshold=None)]
            trainer = L.Trainer(max_steps=20, callbacks=callbacks, **QUIET)
        else:
            trainer = L.Trainer(max_steps=20, **QUIET)
            Tuner(trainer).scale_batch_size(model, max_trials=3)
            Tuner(trainer).lr_find(model, min_lr=1e-6, max_lr=1e-3, num_training=30, early_stop_threshold=None)
        trainer.fit(model)
    assert names(recording) == ["batch-size search", "learning-rate search", "SGD, 4 parameters"]
    assert stages(recording)[1:] == [(30, 1), (20, 1)]
    assert recording.result.phases["forward"] == recording.result.steps
