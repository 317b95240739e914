"""Real torch loops on a fake clock, so that each phase has an exact expected time."""

import pickle
import threading

import pytest
import torch
from helpers import calls, spent
from torch import nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

import torchwhy


class Job:
    """A fetch takes 1 s, a forward pass 10, a backward pass 100 and an update 1000."""

    def __init__(self, clock):
        class Data(Dataset):
            def __init__(self, batches):
                self.batches = batches

            def __len__(self):
                return 2 * self.batches

            def __getitem__(self, index):
                clock.spend(0.5)
                return torch.ones(3)

        class Update(torch.optim.SGD):
            def step(self, closure=None):
                if closure:
                    closure()
                    closure()
                clock.spend(1000)
                return super().step()

        self.clock = clock
        self.model = nn.Linear(3, 1)
        self.loader = lambda batches: DataLoader(Data(batches), batch_size=2)
        self.new_optimizer = lambda: Update(self.model.parameters(), lr=0.1)
        self.optimizer = self.new_optimizer()

    def forward(self, batch=None):
        self.clock.spend(10)
        loss = self.model(torch.ones(2, 3) if batch is None else batch).sum()
        if loss.requires_grad:
            loss.register_hook(lambda _: self.clock.spend(100))
        return loss

    def step(self, batch=None):
        self.forward(batch).backward()
        self.optimizer.step()


def training(steps, **more):
    return {"data": steps, "forward": 10 * steps, "backward": 100 * steps, "optimizer": 1000 * steps, **more}


@pytest.fixture
def job(clock):
    return Job(clock)


def test_phases_of_an_ordinary_loop(job):
    with torchwhy.record() as run:
        job.clock.spend(7)
        loader = job.loader(5)
        for _ in range(2):
            for batch in loader:
                job.step(batch)
                job.clock.spend(0.25)
        job.clock.spend(9)
    assert spent(run.result) == training(10, startup=7, other=2.5, shutdown=9)
    assert run.result.wall_s == pytest.approx(job.clock.now - 1000)
    assert run.result.steps == 10
    assert sum(window.epochs for window in run.result.windows) == 2
    assert "transfer" not in run.result.phases


def test_work_and_settings(job):
    with torchwhy.record() as run:
        for batch in job.loader(8):
            with torch.autocast("cpu", torch.bfloat16), torch.autograd.set_detect_anomaly(True):
                job.step(batch)
    wanted = {
        "batch": ["float32[2, 3]"],
        "batch_size": 2,
        "dataset_length": 16,
        "trainable_parameters": 4,
        "optimizers": ["Update"],
        "device": "cpu",
        "autocast": "bfloat16",
        "accumulation": 1,
    }
    assert {name: run.result.work[name] for name in wanted} == wanted
    assert run.result.settings["anomaly_detection"] is True
    assert run.result.settings["version.torch"] == torch.__version__
    assert run.result.settings["loader.num_workers"] == 0
    assert run.result.settings["usable_cores"] > 0


@pytest.mark.parametrize("style", ["no_grad", "eval", "in the body", "break", "training loader"])
def test_evaluation_keeps_its_own_data_and_forward(job, style):
    train = job.loader(4)
    validation = train if style == "training loader" else job.loader(6 if style == "break" else 4)
    with torchwhy.record() as run:
        for _ in range(3):
            job.model.train()
            for batch in train:
                job.step(batch)
            if style == "eval":
                job.model.eval()
            with torch.set_grad_enabled(style in ("eval", "in the body")):
                for index, batch in enumerate(validation):
                    with torch.set_grad_enabled(style == "eval"):
                        job.forward(batch)
                    if index == 3 and style == "break":
                        break
    assert spent(run.result) == training(12, validation=3 * 4 * 11)
    assert run.result.steps == 12
    assert run.result.steady.step_s == pytest.approx(1111)


def three_rounds_and_then(job, evaluate, afterwards):
    with torchwhy.record() as run:
        for _ in range(3):
            job.model.train()
            for batch in job.loader(4):
                job.step(batch)
            job.model.eval()
            evaluate(batch)
        afterwards()
    return run.result


@pytest.mark.parametrize(("plotting", "rounds"), [(0, 3), (5000, 2)])
def test_long_work_after_the_last_eval_is_not_validation(job, clock, plotting, rounds):
    run = three_rounds_and_then(job, lambda _: clock.spend(50), lambda: clock.spend(plotting))
    assert run.phases["validation"] == pytest.approx(rounds * 50)


def test_a_last_round_that_computes_a_loss_is_validation_whatever_follows(job, clock):
    def evaluate(batch):
        with torch.no_grad():
            outputs = job.model(batch)
            torch.nn.functional.mse_loss(outputs, outputs)
            clock.spend(500)

    run = three_rounds_and_then(job, evaluate, lambda: clock.spend(50_000))
    assert 3 * 500 <= run.phases["validation"] < 4 * 500
    assert len(run.signs["evaluations"]) == 3


def test_a_long_final_test_on_a_line_of_its_own_is_not_validation(job, clock):
    def score(seconds):
        outputs = job.model(torch.ones(2, 3))
        torch.nn.functional.mse_loss(outputs, outputs)
        clock.spend(seconds)

    def validate(_batch):
        with torch.no_grad():
            score(500)

    def test():
        with torch.no_grad():
            score(50_000)

    assert 3 * 500 <= three_rounds_and_then(job, validate, test).phases["validation"] < 4 * 500


def test_one_validation_batch_in_mid_epoch(job):
    with torchwhy.record() as run:
        for index, batch in enumerate(job.loader(6)):
            job.step(batch)
            if index == 2:
                job.model.eval()
                job.forward(next(iter(job.loader(3))))
                job.model.train()
    assert spent(run.result) == training(6, validation=11)


def test_loop_with_no_loader(job):
    with torchwhy.record() as run:
        for step in range(1, 10):
            job.step()
            if step % 3 == 0:
                job.model.train(mode=False)
                job.forward()
                job.model.train()
    # Nothing marks the start of the first forward pass, so it counts as start-up.
    assert spent(run.result) == {"startup": 10, "forward": 80, "backward": 900, "optimizer": 9000, "validation": 30}
    assert "data" not in run.result.phases
    assert run.result.steps == 9
    assert run.result.work["batch"] == ["float32[2, 3]"]


@pytest.mark.parametrize("with_loader", [True, False])
def test_accumulation_counts_each_batch_as_a_step(job, with_loader):
    with torchwhy.record() as run:
        for index, batch in enumerate(job.loader(12) if with_loader else [None] * 12, start=1):
            job.forward(batch).backward()
            if index % 3 == 0:
                job.optimizer.step()
    assert (run.result.steps, run.result.work["accumulation"]) == (12, 3)
    assert spent(run.result)["optimizer"] == 4000


@pytest.mark.parametrize("with_loader", [True, False])
def test_two_optimizers_make_one_step(job, with_loader):
    second = job.new_optimizer()
    with torchwhy.record() as run:
        for batch in job.loader(5) if with_loader else [None] * 5:
            job.forward(batch).backward()
            job.optimizer.step()
            job.forward(batch).backward()
            second.step()
    assert run.result.steps == 5
    assert spent(run.result)["forward"] == (100 if with_loader else 90)
    assert run.result.work["optimizers"] == ["Update", "Update"]


@pytest.mark.parametrize("with_loader", [True, False])
def test_closure_is_not_charged_to_the_optimizer(job, with_loader):
    with torchwhy.record() as run:
        for batch in job.loader(4) if with_loader else [None] * 4:
            job.optimizer.step(lambda batch=batch: job.forward(batch).backward())
    assert run.result.steps == 4
    assert spent(run.result).items() >= {"forward": 80, "backward": 800, "optimizer": 4000}.items()


def test_zipped_loaders_feed_one_step(job):
    with torchwhy.record() as run:
        for first, second in zip(job.loader(4), job.loader(4), strict=False):
            job.step(first + second)
    assert spent(run.result) == training(4, data=8)


def test_one_batch_used_for_every_step(job):
    with torchwhy.record() as run:
        batch = next(iter(job.loader(3)))
        for _ in range(6):
            job.step(batch)
    assert run.result.steps == 6


def test_many_updates_on_each_batch_are_one_step(job):
    with torchwhy.record() as run:
        for batch in job.loader(3):
            for _ in range(20):
                job.step(batch)
    assert run.result.steps == 3


def test_batches_fetched_together_are_a_step_each(job):
    with torchwhy.record() as run:
        batches = iter(job.loader(12))
        for _ in range(3):
            for batch in [next(batches) for _ in range(4)]:
                job.forward(batch).backward()
            job.optimizer.step()
    assert (run.result.steps, run.result.work["accumulation"], spent(run.result)["forward"]) == (12, 4, 120)


def test_batches_fetched_without_grad_can_still_be_for_training(job):
    with torchwhy.record() as run:
        batches = iter(job.loader(20))
        for _ in range(10):
            with torch.no_grad():
                batch = next(batches) + next(batches)
            job.step(batch)
    assert run.result.steps == 10
    assert "validation" not in run.result.steady.phases


def test_gradients_without_backward_count_as_forward(job):
    with torchwhy.record() as run:
        optimizer = job.new_optimizer()
        for _ in range(5):
            torch.autograd.grad(job.forward(), job.model.bias)
            optimizer.step()
    assert spent(run.result) == {"startup": 110, "forward": 440, "optimizer": 5000}


def test_a_closure_with_attributes_reaches_the_optimizer_as_it_is(job):
    class Closure:
        def __call__(self):
            job.forward().backward()

    class Checks(torch.optim.SGD):
        def step(self, closure):
            assert type(closure) is Closure
            closure()

    optimizer = Checks(job.model.parameters(), lr=0.1)
    with torchwhy.record() as run:
        for _ in range(4):
            optimizer.step(Closure())
    assert (run.result.steps, spent(run.result)["backward"]) == (4, 400)


def test_pickling_a_tensor_is_no_checkpoint(job):
    with torchwhy.record() as run:
        for batch in job.loader(3):
            job.step(pickle.loads(pickle.dumps(batch)))
    assert "checkpoint" not in run.result.phases


def test_a_pass_over_the_data_before_training_is_startup(job):
    with torchwhy.record() as run:
        for batch in list(job.loader(5)):
            job.step(batch)
    assert run.result.steps == 5
    assert spent(run.result)["startup"] == 15
    assert "validation" not in run.result.phases


def test_saves_and_progress_bars_have_their_phases(job):
    class Slow:
        def write(self, _):
            job.clock.spend(0.5)

        def flush(self):
            pass

        def __reduce__(self):
            job.clock.spend(3)
            return dict, ()

    bar = tqdm(file=Slow())
    with torchwhy.record() as run:
        for batch in job.loader(4):
            job.step(batch)
            bar.refresh()
            torch.save(Slow(), "model.pt")
    assert spent(run.result) == training(4, checkpoint=12, logging=2)
    assert calls(run.result, "torch.save") == 4


def test_loop_goes_on_after_an_optimizer_raises(job):
    def fail():
        raise MemoryError

    with torchwhy.record() as run:
        for index, batch in enumerate(job.loader(5)):
            if index == 1:
                with pytest.raises(MemoryError):
                    job.optimizer.step(fail)
            else:
                job.step(batch)
    assert spent(run.result) == training(4, data=5)


def test_training_on_another_thread(job):
    with torchwhy.record() as run:
        thread = threading.Thread(target=lambda: [job.step(batch) for batch in job.loader(5)])
        thread.start()
        thread.join()
    assert run.result.steps == 5
    assert spent(run.result)["backward"] == 500


def test_warm_up_and_slowest_steps_are_told_apart(job):
    with torchwhy.record() as run:
        for step, batch in enumerate(job.loader(60), start=1):
            job.clock.spend(5000 if step <= 4 else 9000 if step == 50 else 0)
            job.step(batch)
    assert run.result.steady.warmup_steps == 4
    assert run.result.steady.step_s == pytest.approx(1111 + 9000 / 56)
    assert run.result.slowest_steps[0].step == 50
    assert run.result.slowest_steps[0].phases["forward"] == 9010


def test_windows_lengthen_and_totals_stay_exact(job):
    with torchwhy.record() as run:
        for batch in job.loader(2000):
            job.step(batch)
    assert spent(run.result) == training(2000)
    assert len(run.result.windows) < 300


def test_nested_recording_is_a_view_of_its_own_steps(job):
    with torchwhy.record() as outer:
        for batch in job.loader(3):
            job.step(batch)
        with torchwhy.record() as inner:
            for batch in job.loader(5):
                job.step(batch)
    assert (outer.result.steps, spent(inner.result)) == (8, training(5))


def test_a_failing_hook_turns_itself_off_and_is_reported(job, monkeypatch):
    monkeypatch.delenv("TORCHWHY_STRICT")
    monkeypatch.setattr("torchwhy.probe.describe.loader_settings", lambda _: 1 / 0)
    with torchwhy.record() as run:
        for batch in job.loader(6):
            job.step(batch)
    assert run.result.steps == 6
    assert any("turned off" in warning and "ZeroDivisionError" in warning for warning in run.result.warnings)
