"""For each cause, a real job that has it and a near miss. The faults are large, so a busy machine changes nothing."""

import lightning as L
import numpy as np
import pytest
import torch
from helpers import JOBS, causes, spin
from helpers import torchwhy as run_torchwhy
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader
from training import QUIET, Remote, Wrapped, altered, batches, deep, only_finding, train, wide

import torchwhy
from torchwhy.rules.compare import compare_pairs

pytestmark = pytest.mark.filterwarnings("ignore")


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

    def test_not_a_loop_whose_length_comes_from_a_saved_state(self):
        state = {"model": wide().state_dict(), "repeats": 3}

        def repeated(output):
            for _ in range(state["repeats"]):
                output = (output @ output.T @ output).tanh().repeat(2, 1)
            return output.mean()

        assert causes(train(wide(), loss_of=repeated)) == []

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
        evidence = only_finding(run, "checkpointing", "torch.save(state").evidence
        assert "of 16 MB" in evidence
        in_a_race = compare_pairs([(train(wide(), seconds=0.3), run)] * 6).findings[0]
        assert in_a_race.evidence.split()[:2] == evidence.split()[:2] == [str(run.steady.steps), "saves"]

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


class TestSlowInput:
    def test_points_into_the_dataset(self):
        run = train(wide(), DataLoader(Remote(0.03), batch_size=None))
        assert "num_workers" in only_finding(run, "slow-input", "time.sleep(self.delay)").fix

    @pytest.mark.parametrize(("cores", "advised"), [(2, False), (16, True)])
    def test_points_into_a_worker_and_advises_more_only_for_idle_cores(self, cores, advised):
        class Computed(Remote):
            def __getitem__(self, index):
                spin(0.08)
                return torch.ones(256, 16)

        run = altered(train(wide(), DataLoader(Computed(0), batch_size=None, num_workers=1)), {"usable_cores": cores})
        finding = only_finding(run, "slow-input", "")
        assert (finding.location.function, "computes" in finding.evidence) == ("spin", True)
        assert ("num_workers" in finding.fix) == advised

    def test_points_into_a_spawned_worker(self):
        assert run_torchwhy("run", JOBS / "spawned_workers.py").returncode == 0
        assert "waits" in only_finding(torchwhy.load(), "slow-input", "time.sleep(0.03)").evidence

    def test_not_the_small_wait_for_tensors_in_memory(self, clock):
        class InMemory(Remote):
            def __getitem__(self, index):
                clock.spend(0.0004)
                return torch.ones(16)

        def loss_of(output):
            clock.spend(0.001)
            return output.mean()

        assert causes(train(nn.Linear(16, 1), DataLoader(InMemory(0)), loss_of, seconds=0)) == []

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
