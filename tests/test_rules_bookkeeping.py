"""The causes that lie around the model: for each, a real job that has it and a near miss."""

import gc
import io
import re
import time
from functools import partial

import pytest
import torch
import torchmetrics
from helpers import causes, spin
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm
from training import Remote, Wrapped, batches, fit, only_finding, train, wide

import torchwhy
from torchwhy.rules.compare import compare_pairs

pytestmark = pytest.mark.filterwarnings("ignore")


def heavy():
    return nn.Sequential(wide(), wide(), wide())


class SlowTerminal(io.StringIO):
    flush = partial(time.sleep, 0.01)


class TestLogging:
    @pytest.mark.parametrize(("interval", "found"), [(1, True), (100, False)])
    def test_a_slow_logger(self, interval, found):
        class Remote(CSVLogger):
            def log_metrics(self, *_, **__):
                time.sleep(0.03)

        class Logs(Wrapped):
            def training_step(self, batch):
                self.log("loss", loss := super().training_step(batch))
                return loss

        run = fit(Logs(heavy()), batches(110 - 80 * found), logger=Remote("."), log_every_n_steps=interval)
        assert causes(run) == ["logging"] * found
        assert not found or "Remote" in run.findings[0].evidence

    def test_many_logged_values(self):
        class Logs(Wrapped):
            def training_step(self, batch):
                loss = super().training_step(batch)
                self.log_dict({f"value {index}": loss for index in range(100)})
                return loss

        assert "100 values" in only_finding(fit(Logs(wide()), batches(60)), "logging", "self.log_dict").fix

    def test_printing_tensors(self):
        values = torch.randn(30, 30)
        run = train(wide(), after_backward=lambda _: print(values, values, values, file=io.StringIO()))
        assert "Print" in only_finding(run, "logging", "print(values").fix


class TestProgressBar:
    @pytest.mark.parametrize("redraw", [True, False])
    def test_tqdm(self, redraw):
        bar = tqdm(file=SlowTerminal())
        run = train(wide(), after_backward=lambda step: bar.set_postfix(step=step, refresh=redraw))
        assert causes(run) == ["progress-bar"] * redraw
        assert not redraw or "set_postfix" in run.findings[0].location.source

    def test_lightnings_bar(self, monkeypatch):
        monkeypatch.setattr("sys.stdout", SlowTerminal())
        run = fit(Wrapped(wide()), batches(40), callbacks=[TQDMProgressBar()], enable_progress_bar=True)
        assert "refresh_rate" in only_finding(run, "progress-bar", "callbacks=[TQDM").fix


@pytest.mark.parametrize("each_step", [True, False])
def test_metrics(each_step):
    metric = torchmetrics.classification.MulticlassAUROC(100, validate_args=False)
    scores, labels = torch.rand(200, 100), torch.arange(200) % 100
    run = train(
        heavy(), after_backward=lambda _: metric(scores, labels) if each_step else metric.update(scores, labels)
    )
    assert causes(run) == ["metrics"] * each_step
    assert not each_step or ("MulticlassAUROC" in run.findings[0].evidence and "update()" in run.findings[0].fix)


class TestGarbageCollection:
    def test_called_each_step(self):
        run = train(wide(), after_backward=lambda _: gc.collect())
        alone = only_finding(run, "garbage-collection", "gc.collect()")
        in_a_race = compare_pairs([(train(wide(), seconds=0.3), run)] * 6).findings[0]
        for finding in (alone, in_a_race):
            collections, steps = map(int, re.search(r"(\d+) times in (\d+) steps", finding.evidence).groups())
            assert collections == steps

    def test_automatic(self):
        points = torch.ones(200_000, 1, 1)
        run = train(wide(), after_backward=lambda _: points.tolist())
        finding = next(finding for finding in run.findings if finding.cause == "garbage-collection")
        assert "gc.freeze()" in finding.fix

    def test_not_a_cheap_one(self):
        assert causes(train(heavy(), after_backward=lambda step: step % 20 or gc.collect(0))) == []


class TestWorkers:
    @pytest.fixture(autouse=True)
    def see_the_loader_being_made(self, no_hook_leaks):
        with torchwhy.record():
            yield

    @pytest.mark.parametrize("persistent", [False, True])
    def test_restart(self, persistent):
        loader = DataLoader(
            torch.ones(6, 256, 16),
            batch_size=None,
            num_workers=1,
            worker_init_fn=lambda _: time.sleep(0.2),
            persistent_workers=persistent,
        )
        run = fit(Wrapped(heavy()), loader, max_epochs=6)
        assert ("worker-restart" in causes(run)) == (not persistent)
        assert persistent or only_finding(run, "worker-restart", "num_workers=1").changes_results

    def test_overhead(self):
        class Scattered(Remote):
            def __getitem__(self, index):
                return [torch.ones(16) for _ in range(100)]

        class Stacks(nn.Linear):
            def forward(self, batch):
                return super().forward(batch[0])

        run = train(Stacks(16, 1), DataLoader(Scattered(0), batch_size=None, num_workers=1), seconds=2.5)
        only_finding(run, "worker-overhead", "num_workers=1")

    def test_no_overhead_where_loading_is_slow(self):
        assert causes(train(wide(), DataLoader(Remote(0.03), batch_size=None, num_workers=1))) == ["slow-input"]


class TestFrequentValidation:
    @pytest.mark.parametrize("interval", [2, 20])
    def test_lightning(self, interval):
        class Validates(Wrapped):
            def validation_step(self, batch):
                self.network(batch)

        run = fit(Validates(wide()), batches(80), batches(10), val_check_interval=interval)
        assert causes(run) == ["frequent-validation"] * (interval == 2)
        assert interval > 2 or "every 2 steps" in run.findings[0].evidence

    def test_points_at_the_call_in_a_plain_loop(self):
        model, held_out = wide(), batches(12)

        @torch.no_grad()
        def evaluate():
            return [model(batch) for batch in held_out]

        with torchwhy.record() as run:
            for batch in batches(60):
                model(batch).mean().backward()
                evaluate()
        only_finding(run.result, "frequent-validation", "evaluate()")


class TestGrowingCost:
    def test_a_line_that_grows(self):
        def rework_history(step):
            time.sleep(step * 0.0006)

        run = train(wide(), batches(80), after_backward=rework_history, seconds=60)
        only_finding(run, "growing-cost", "time.sleep(step")
        (row,) = (row for row in run.rows if row.location and "time.sleep(step" in row.location.source)
        assert row.late_s > 2 * row.early_s
        in_a_race = compare_pairs([(train(wide(), batches(80)), run)] * 6)
        assert in_a_race.findings[0].cause == "growing-cost"

    @pytest.mark.parametrize("shape", ["everything slows", "one jump"])
    def test_not_the_machine(self, clock, shape):
        weight = torch.ones(1, requires_grad=True)
        with torchwhy.record() as run:
            for step in range(60):
                slowness = 1 + step / 10 if shape == "everything slows" else 1
                clock.spend(slowness + 5 * (shape == "one jump" and step > 45))
                loss = weight * 2
                loss.register_hook(lambda _, seconds=slowness: clock.spend(seconds))
                loss.backward()
        assert causes(run.result) == []


@pytest.mark.parametrize(("wait", "training"), [(2.0, 0.5), (0.3, 0.1)])
def test_slow_startup(wait, training):
    def build_index():
        time.sleep(wait)

    model = wide()
    with torchwhy.record() as run:
        build_index()
        for batch in batches(int(100 * training)):
            model(batch).mean().backward()
    assert causes(run.result) == ["slow-startup"] * (wait > 1)
    if wait > 1:
        assert run.findings[0].location.source == "time.sleep(wait)"
        assert "build_index()" in run.summary() and "measured" in run.summary()


def test_framework_overhead():
    class Logs(Wrapped):
        def training_step(self, batch):
            self.log("loss", loss := super().training_step(batch))
            return loss

    assert causes(fit(Logs(nn.Linear(16, 1)), batches(1500))) == ["framework-overhead"]
    assert causes(fit(Logs(heavy()), batches(50))) == []


@pytest.mark.parametrize("has_gpu", [True, False])
def test_cache_clearing(monkeypatch, has_gpu):
    monkeypatch.setattr("torch.cuda.memory.is_initialized", lambda: has_gpu)
    monkeypatch.setattr("torch._C._cuda_emptyCache", lambda: spin(0.01), raising=False)
    run = train(wide(), after_backward=lambda _: torch.cuda.empty_cache())
    assert causes(run) == ["cache-clearing"] * has_gpu


@pytest.mark.parametrize("leaks", [True, False])
def test_growing_memory_is_warned_of(leaks):
    kept = []
    run = train(wide(), batches(90), after_backward=lambda _: kept.append(leaks and torch.ones(1_000_000)), seconds=60)
    assert any("Memory grew" in warning for warning in run.warnings) == leaks
