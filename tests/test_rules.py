"""For each cause, a real job that has it and a near miss. The faults are large, so a busy machine changes nothing."""

import time

import lightning as L
import numpy as np
import pytest
import torch
from helpers import causes, spin
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, Dataset

import torchwhy

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def deep():
    return nn.Sequential(*(nn.Linear(16, 16) for _ in range(40)))


def wide():
    return nn.Sequential(nn.Linear(16, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 16))


def batches(steps):
    return DataLoader(torch.randn(steps, 256, 16), batch_size=None)


def train(model, loader=None, loss_of=torch.mean, after_backward=None, optimizer=torch.optim.SGD, seconds=1.5):
    optimizer = optimizer(model.parameters(), lr=1e-4)
    with torchwhy.record() as run:
        end = time.monotonic() + seconds
        for step, batch in enumerate(loader or batches(3000)):
            optimizer.zero_grad()
            loss_of(model(batch)).backward()
            if after_backward:
                after_backward(step)
            optimizer.step()
            if step > 20 and time.monotonic() > end:
                break
    assert run.result.diagnosed
    return run.result


class Wrapped(L.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def training_step(self, batch):
        return self.network(batch).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)


def only_finding(run, cause, source):
    assert causes(run) == [cause]
    finding = run.findings[0]
    assert (finding.grade, finding.location.file) == ("measured", __file__)
    assert source in finding.location.source
    assert 0 < finding.cost_s < run.wall_s
    return finding


@pytest.mark.parametrize("network", [deep, wide])
def test_a_healthy_loop_has_no_findings(network):
    assert causes(train(network())) == []


class TestAnomalyDetection:
    def test_points_at_the_trainer_argument(self):
        with torchwhy.record() as run:
            trainer = L.Trainer(
                max_epochs=1,
                detect_anomaly=True,
                **QUIET,
            )
            trainer.fit(Wrapped(deep()), batches(20))
        only_finding(run.result, "anomaly-detection", "detect_anomaly=True,")

    def test_points_at_the_global_call(self):
        with torchwhy.record(), torch.autograd.set_detect_anomaly(True):
            run = train(deep())
        only_finding(run, "anomaly-detection", "set_detect_anomaly(True)")

    def test_not_when_the_trainer_has_switched_it_off(self):
        with torchwhy.record() as run, torch.autograd.detect_anomaly():
            L.Trainer(max_epochs=1, **QUIET).fit(Wrapped(wide()), batches(60))
        assert (causes(run.result), run.result.settings["anomaly_detection"]) == ([], False)


class TestParameterScan:
    def test_a_loop_over_a_stored_list(self):
        model = deep()
        watched = list(model.parameters())

        def guard(_):
            for tensor in watched * 5:
                assert not tensor.grad.isnan().any()

        assert "loss alone" in only_finding(train(model, after_backward=guard), "parameter-scan", "isnan").fix

    def test_not_when_it_is_rare(self):
        model = wide()

        def guard(step):
            return step % 50 == 0 and all(parameter.isfinite().all() for parameter in model.parameters())

        assert causes(train(model, after_backward=guard)) == []

    def test_not_a_hand_written_optimizer(self):
        class Sign(torch.optim.SGD):
            @torch.no_grad()
            def step(self):
                for group in self.param_groups:
                    for parameter in group["params"]:
                        parameter -= 1e-5 * parameter.grad.sign() * parameter.abs().sqrt().clamp(0, 1)

        assert causes(train(deep(), optimizer=Sign)) == []


class TestCheckpointing:
    def test_a_plain_loop_that_saves_each_step(self):
        state = torch.zeros(4_000_000)
        run = train(wide(), after_backward=lambda _: torch.save(state, "last.pt"))
        assert "of 16 MB" in only_finding(run, "checkpointing", "torch.save(state").evidence

    def test_points_at_the_callback(self):
        model = Wrapped(wide())
        model.register_buffer("table", torch.zeros(4_000_000))
        saver = ModelCheckpoint("saved", every_n_train_steps=2)
        with torchwhy.record() as run:
            L.Trainer(max_epochs=1, callbacks=[saver], **{**QUIET, "enable_checkpointing": True}).fit(
                model, batches(22)
            )
        assert only_finding(run.result, "checkpointing", "every_n_train_steps=2").title.endswith("every 2 steps")

    def test_not_a_single_save(self):
        state = torch.zeros(40_000_000)
        run = train(wide(), after_backward=lambda step: step == 15 and torch.save(state, "last.pt"), seconds=0)
        assert causes(run) == []


class Remote(Dataset):
    def __init__(self, delay):
        self.delay = delay

    def __len__(self):
        return 3000

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.ones(256, 16)


class TestSlowInput:
    def test_points_into_the_dataset(self):
        run = train(wide(), DataLoader(Remote(0.03), batch_size=None))
        assert "num_workers" in only_finding(run, "slow-input", "time.sleep(self.delay)").fix

    def test_not_when_workers_hide_it(self):
        loader = DataLoader(Remote(0.004), batch_size=None, num_workers=2)
        assert causes(train(nn.Sequential(wide(), wide(), wide(), wide()), loader)) == []


class TestHotCode:
    def test_pure_python_in_the_forward_pass(self):
        def weighted(output):
            weights = [sum(step % 7 for step in range(2000)) for _ in range(len(output))]
            return (output.mean(1) * torch.tensor(weights)).mean() * 1e-6

        assert "weighted()" in only_finding(train(wide(), loss_of=weighted), "hot-code", "weights = [").title

    def test_a_loop_over_a_tensors_elements(self):
        def clipped(output):
            scale = torch.ones_like(output)
            for row in range(len(output)):
                for column in range(8):
                    scale[row, column] = 0.5 if output[row, column] > 0 else 1.0
            return (output * scale).mean()

        only_finding(train(wide(), loss_of=clipped), "hot-code", "scale[row, column]")

    def test_another_library_between_the_phases(self):
        values = np.random.default_rng(0).random(1_000_000)
        only_finding(train(wide(), after_backward=lambda _: np.sort(values)), "hot-code", "np.sort")

    def test_not_heavy_arithmetic_outside_a_module(self):
        def contrastive(output):
            features = output.repeat(4, 16)
            return (features @ features.T).logsumexp(1).mean()

        assert causes(train(wide(), loss_of=contrastive)) == []

    def test_not_a_hand_written_recurrence(self):
        class Recurrent(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.eye(16))

            def forward(self, sequence):
                state = torch.zeros(16)
                for position in range(len(sequence)):
                    state = torch.tanh(state @ self.weight + sequence[position])
                return state

        assert causes(train(Recurrent())) == []


def test_two_causes_come_in_order_of_cost_and_share_no_time():
    model = wide()

    def guard(_):
        for _ in model.parameters():
            spin(0.01)

    run = train(model, DataLoader(Remote(0.025), batch_size=None), after_backward=guard)
    assert causes(run) == ["parameter-scan", "slow-input"]
    assert sum(finding.cost_s for finding in run.findings) <= run.phases["data"] + run.phases["other"] + 1e-9


def test_too_few_steps_are_not_called_healthy():
    run = torchwhy.record()
    with run:
        L.Trainer(max_epochs=1, **QUIET).fit(Wrapped(wide()), batches(3))
    assert "too few" in run.summary()
    assert "healthy" not in run.summary()
