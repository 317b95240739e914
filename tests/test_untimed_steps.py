"""A plain loop whose steps are so fast that the phases of most are not timed."""

import gc
import json
import os
import random
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import TORCHWHY, calls, execute, invoke, slow, spin, write_script
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter
from tqdm import tqdm

import torchwhy
from torchwhy.probe import picks, records, untimed
from torchwhy.probe.session import Session

MS = 0.001
STEPS = 2500
SHARES = {"data": 0.1, "forward": 0.2, "backward": 0.4, "optimizer": 0.3}


class Job:
    """A step takes 1 ms, times `scale`."""

    def __init__(self, spend, batches=STEPS, scale=1):
        class Update(torch.optim.SGD):
            def step(self, closure=None):
                job.spend("optimizer")
                return super().step()

        job = self
        torch.manual_seed(0)
        self.spend = lambda phase: spend(SHARES[phase] * MS * scale)
        self.model = nn.Linear(2, 1)
        self.optimizer = Update(self.model.parameters(), lr=0.01)
        self.loader = DataLoader(range(batches), collate_fn=self.collate)

    def collate(self, _):
        self.spend("data")
        return torch.rand(1, 2)

    def backward(self, batch):
        self.spend("forward")
        loss = self.model(batch).square().sum()
        loss.register_hook(lambda _: self.spend("backward"))
        loss.backward()

    def step(self, batch):
        self.optimizer.zero_grad()
        self.backward(batch)
        self.optimizer.step()

    def train(self, after=lambda _number: None):
        for number, batch in enumerate(self.loader, 1):
            self.step(batch)
            after(number)


def recorded(script):
    with torchwhy.record() as recording:
        script()
    return recording.result


def shares(run):
    return {phase: seconds / run.steady.seconds for phase, seconds in run.steady.phases.items() if seconds > 1e-6}


def is_untimed():
    return Session.active.recorder.untimed.on


def mostly_untimed(run):
    return run.steady.untimed_steps > 0.4 * run.steps


def test_every_step_is_counted_and_the_phases_and_calls_come_out_as_if_all_were_timed(clock):
    job, began = Job(clock.spend, batches=700), clock.now
    run = recorded(lambda: [job.train() for _ in range(4)])
    assert (run.steps, run.epochs) == (2800, 4) and mostly_untimed(run)
    assert run.wall_s == pytest.approx(clock.now - began, abs=1e-5)
    assert shares(run) == pytest.approx(SHARES, abs=0.002)
    assert [calls(run, name) for name in ("backward", "Update.step")] == pytest.approx([2800, 2800], abs=2)
    assert not [row for row in run.rows if "untimed" in row.name]


def test_a_loop_that_asks_for_the_loaders_length_in_each_step(clock):
    job = Job(clock.spend, batches=2000)
    assert mostly_untimed(recorded(lambda: job.train(lambda _: len(job.loader))))


def test_a_loop_that_calls_train_in_each_step(clock):
    job = Job(clock.spend, batches=2000)
    assert mostly_untimed(recorded(lambda: job.train(lambda _: job.model.train())))


def test_an_error_in_the_backward_pass_has_no_frame_of_torchwhys(clock):
    def fail(_):
        if is_untimed() and Session.active.recorder.untimed.left > 5:
            job.spend = lambda phase: phase == "backward" and {}[phase]

    job = Job(clock.spend)
    with pytest.raises(KeyError) as raised:
        recorded(lambda: job.train(fail))
    assert not [entry for entry in raised.traceback if entry.path.parent.name in ("probe", "hooks")]


def test_the_quick_count_serves_a_call_from_the_top_of_a_script():
    script = write_script("""
        import sys, time, torch
        counter, looks = sys.modules["_torchwhy_probe.step_counters"], []
        counter.is_the_scripts = looks.append
        weight = torch.ones(1, requires_grad=True)
        optimizer, end = torch.optim.SGD([weight], lr=0.1), time.monotonic() + 2
        while time.monotonic() < end:
            torch.autograd.backward([weight.sum()])
            optimizer.step()
        assert not looks
    """)
    done = execute(*TORCHWHY, "run", "-o", "run", script)
    assert done.returncode == 0 and torchwhy.load("run").steady.untimed_steps, done.stderr


def test_a_loop_with_no_loader(clock):
    job = Job(clock.spend)
    run = recorded(lambda: [job.step(torch.ones(1, 2)) for _ in range(STEPS)])
    assert run.steps == STEPS and mostly_untimed(run)
    assert shares(run) == pytest.approx({"forward": 2 / 9, "backward": 4 / 9, "optimizer": 3 / 9}, abs=0.002)


@pytest.mark.parametrize("period", [2, slow(3), 4, slow(16)])
def test_the_choice_does_not_fall_in_with_an_update_every_few_steps(clock, period):
    job = Job(clock.spend, batches=6000)

    def script():
        for number, batch in enumerate(job.loader, 1):
            job.backward(batch)
            if number % period == 0:
                job.optimizer.step()
                job.optimizer.zero_grad()

    run = recorded(script)
    assert run.steps == 6000 and run.work["accumulation"] == period and mostly_untimed(run)
    assert shares(run)["optimizer"] == pytest.approx(0.3 / (0.7 * period + 0.3), abs=0.05)


def test_the_margin_is_stated_and_is_about_the_size_of_the_error(clock):
    chance, job = random.Random(0), Job(clock.spend, batches=8000)
    extra = [chance.uniform(0, 2 * MS) for _ in range(8001)]
    run = recorded(lambda: job.train(lambda number: clock.spend(extra[number])))
    assert 0.002 < run.steady.margin < 0.06 and abs(shares(run)["other"] - 0.5) < 0.01 + 2.5 * run.steady.margin
    assert "of the steps, so a share may be out by" in " ".join(invoke("report", run.source).stdout.split())
    steady = json.loads(invoke("report", run.source, "--format", "json").stdout)["runs"][0]["steady"]
    assert (steady["untimed_steps"], steady["margin"]) == (run.steady.untimed_steps, pytest.approx(run.steady.margin))


def test_each_save_collection_and_validation_is_caught(clock):
    class Large:
        def __reduce__(self):
            clock.spend(0.02)
            return int, ()

    def now_and_then(number):
        if number % 500 == 100:
            torch.save(Large(), "last.pt")
        if number % 500 == 200:
            gc.collect(0)
        if number % 500 == 300:
            job.model.eval()
            with torch.no_grad():
                clock.spend(0.03)
            job.model.train()

    job = Job(clock.spend)
    run = recorded(lambda: job.train(now_and_then))
    assert run.steps == STEPS and mostly_untimed(run)
    assert (calls(run, "torch.save"), calls(run, "gc.collect")) == (5, 5)
    assert (run.phases["checkpoint"], run.phases["validation"]) == pytest.approx((0.1, 0.15))


def test_what_follows_an_epoch_or_the_training_is_no_part_of_a_step(clock):
    job = Job(clock.spend, batches=600)

    def script():
        for _ in range(4):
            job.train()
            clock.spend(0.015)
        clock.spend(5)

    run = recorded(script)
    assert mostly_untimed(run) and run.steady.step_s == pytest.approx(MS, rel=0.003)
    assert (run.phases["other"], run.phases["shutdown"]) == pytest.approx((0.045, 5.015), abs=2 * MS)


def test_a_bar_that_is_written_in_each_step_is_estimated_with_the_rest(clock):
    class Value:
        def __str__(self):
            clock.spend(MS)
            return "1"

    job = Job(clock.spend)
    with open(os.devnull, "w") as nowhere, tqdm(file=nowhere) as bar:
        run = recorded(lambda: job.train(lambda _: bar.set_postfix(loss=Value(), refresh=False)))
    assert mostly_untimed(run) and shares(run)["logging"] == pytest.approx(0.5, abs=0.003)


def test_a_slow_step_keeps_its_length_and_has_no_phases(clock):
    job, paused = Job(clock.spend), []

    def pause(number):
        if not paused and is_untimed():
            paused.append(number)
            clock.spend(0.2)

    run = recorded(lambda: job.train(pause))
    assert (run.slowest_steps[0].step, run.slowest_steps[0].phases) == (
        *paused,
        {"untimed": pytest.approx(0.201, abs=MS)},
    )
    assert "not timed by phase" in invoke("report", run.source, "--format", "html").stdout
    assert run.steady.margin > 0.05  # No sample shows where it was.


def test_validation_that_shows_only_by_no_grad_is_caught_from_its_first_round(clock):
    def script():
        for _ in range(2):
            job.train(lambda _: nn.utils.clip_grad_norm_(job.model.parameters(), 1.0))
            with torch.no_grad():
                nn.functional.mse_loss(job.model(torch.ones(8, 2)), torch.ones(8, 1))
                clock.spend(0.8)

    job = Job(clock.spend, batches=1800)
    run = recorded(script)
    assert run.steady.untimed_steps > 300 and run.phases["validation"] == pytest.approx(1.6)


def test_a_model_that_is_given_new_values_begins_a_stage(clock):
    def script():
        for _ in range(3):
            job.model.reset_parameters()
            job.optimizer = type(job.optimizer)(job.model.parameters(), lr=0.01)
            job.train()

    job = Job(clock.spend, batches=1500)
    run = recorded(script)
    assert [stage.steps for stage in run.stages] == [1500] * 3 and run.steady.untimed_steps


def test_a_second_backward_pass_that_comes_late_is_no_step(clock):
    job = Job(clock.spend)
    run = recorded(lambda: job.train(lambda number: number > 1500 and job.model(torch.ones(1, 2)).sum().backward()))
    assert run.steps == pytest.approx(STEPS, abs=1) and run.steady.untimed_steps


@pytest.mark.slow
def test_the_wait_for_a_sample_does_not_fall_in_with_a_long_step(clock):
    def spend(seconds):
        clock.spend(seconds)
        timeline = Session.active.recorder.loop.timeline
        if clock.now > timeline.sample_due:
            timeline.sample_due = clock.now + chance.uniform(0.025, 0.075)

    chance, job = random.Random(0), Job(spend, batches=16000, scale=5)
    run = recorded(lambda: job.train(lambda number: spend(0.012 * (number % 8 == 0))))
    assert mostly_untimed(run) and shares(run)["other"] == pytest.approx(12 / 52, abs=1.5 * run.steady.margin)


def test_the_margin_covers_stretches_that_are_cut_short(clock):
    job = Job(clock.spend, batches=20)
    run = recorded(lambda: [job.train() for _ in range(150)])
    assert mostly_untimed(run) and shares(run) == pytest.approx(SHARES, abs=run.steady.margin)


def backward_inside_backward(job):
    def step(batch):
        checkpoint(job.model, batch.requires_grad_(), use_reentrant=True).sum().backward()
        job.optimizer.step()

    job.step = step
    job.train()


def batches_fetched_four_at_once(job):
    batches = iter(job.loader)
    for _ in range(len(job.loader) // 4):
        for batch in [next(batches) for _ in range(4)]:
            job.step(batch)


def two_backward_passes(job):
    job.train(lambda _: job.backward(torch.ones(1, 2)))


def a_collection_in_each_step(job):
    job.train(lambda _: gc.collect(0))


def evaluation_that_shows_only_by_no_grad(job):
    def evaluate(number):
        if number % 200 == 0:
            with torch.no_grad():
                nn.functional.mse_loss(job.model(torch.ones(8, 2)), torch.ones(8, 1))

    job.train(evaluate)


def with_a_compiled_function(job):
    torch.compile(lambda value: value + 1, backend="eager")
    job.train()


@pytest.mark.parametrize(
    "script",
    [
        backward_inside_backward,
        batches_fetched_four_at_once,
        two_backward_passes,
        a_collection_in_each_step,
        evaluation_that_shows_only_by_no_grad,
        with_a_compiled_function,
    ],
)
def test_some_loops_have_every_step_timed(clock, script):
    job = Job(clock.spend, batches=1600)
    run = recorded(lambda: script(job))
    assert (run.steps, run.steady.untimed_steps) == (1600, 0)


def test_slow_steps_are_all_timed(clock):
    run = recorded(Job(clock.spend, batches=600, scale=25).train)
    assert (run.steady.untimed_steps, run.steady.margin) == (0, 0) and shares(run) == pytest.approx(SHARES, abs=0.002)


def test_steps_that_turn_slow_are_soon_all_timed(clock):
    def slow_down(number):
        if number == 1500:
            job.spend = lambda phase: clock.spend(SHARES[phase])

    job = Job(clock.spend, batches=1600)
    run = recorded(lambda: job.train(slow_down))
    assert sum(window.untimed_steps for window in run.windows if window.seconds() > 0.9 * window.steps) < 20
    assert max(window.seconds() for window in run.windows) < 15


def test_a_run_that_is_killed_has_phases_for_its_last_untimed_steps(clock):
    job = Job(clock.spend)

    def script():
        for number, batch in enumerate(job.loader):
            job.step(batch)
            recorder = Session.active.recorder
            if is_untimed() and recorder.loop.steps > recorder.windows._steps_at_cut + 50 and number > 1200:
                clock.spend(40)
                recorder.windows.tick(None, None)
                recorder.writer.flush()
                kept.append((number + 1, Path(recorder.writer.path), Path(recorder.writer.path).read_bytes()))
                return

    kept = []
    folder = recorded(script).source
    ((steps, path, content),) = kept
    path.write_bytes(content)
    run = torchwhy.load(folder)
    assert run.steps == steps and run.windows[-1].unfinished
    last = run.windows[-1]  # Of the step in which it hung, nothing is known.
    assert last.phases()["backward"] == pytest.approx(0.4 * (last.seconds() - 40), rel=0.05)


def places_of_hooks():
    hooks = torch.optim.Optimizer.zero_grad, _BaseDataLoaderIter.__next__, torch.set_grad_enabled.__init__
    return [*hooks, torch.set_grad_enabled.__exit__]


def test_the_hooks_are_out_meanwhile_and_after_a_recording_that_ends_there(clock):
    job, originals, seen = Job(clock.spend), places_of_hooks(), []

    def leave(_):
        if is_untimed():
            seen.extend(places_of_hooks())
            raise KeyError

    with suppress(KeyError):
        recorded(lambda: job.train(leave))
    assert seen == places_of_hooks() == originals and not hasattr(torch.no_grad.__new__, "__wrapped__")


def test_a_forked_child_has_the_hooks_back(clock):
    job, statuses = Job(clock.spend, batches=1500), []

    def fork(_):
        if is_untimed() and not statuses:
            if (child := os.fork()) == 0:
                os._exit(int(is_untimed() or not hasattr(_BaseDataLoaderIter.__next__, "__wrapped__")))
            statuses.append(os.waitpid(child, 0)[1])

    assert recorded(lambda: job.train(fork)).steps == 1500 and statuses == [0]


def methods(kind):
    skipped = ("__init__", "reset", "put_back")
    return [(kind, name) for name, value in vars(kind).items() if callable(value) and name not in skipped]


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_training_is_unchanged_whichever_part_fails_or_is_interrupted(clock, monkeypatch, error):
    monkeypatch.delenv(records.ENV_STRICT)
    monkeypatch.setattr(untimed, "_REGULAR_STEPS", 10)
    monkeypatch.setattr(untimed, "_STEPS_BETWEEN_LOOKS", 2)
    monkeypatch.setattr(untimed, "_SHORTEST_GAP_S", 0.03)
    monkeypatch.setattr("torchwhy.probe.hooks.course._MOST_LOSSES", 5)

    def weights():
        def now_and_then(number):
            nn.utils.clip_grad_norm_(job.model.parameters(), 1.0)
            clock.spend(0.05 * (number % 7 == 0) * (number > 120))
            if number % 20 == 0:
                gc.collect(0)

        job = Job(clock.spend, batches=200, scale=10)
        job.train(now_and_then)
        return job.model.weight.tolist()

    alone, originals = weights(), places_of_hooks()
    for kind, name in [*methods(untimed.UntimedSteps), *methods(picks.Picks)]:
        raised, trained, original = [], [], getattr(kind, name)

        def fail_once(*args, original=original, raised=raised, **kwargs):
            if not raised and Session.active and Session.active.recorder.loop.steps > 30:
                raised.append(error)
                raise error
            return original(*args, **kwargs)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(kind, name, fail_once)
            with torchwhy.record():
                trained.append(weights())
        assert trained == ([] if raised == [KeyboardInterrupt] else [alone]), name
        assert places_of_hooks() == originals, name


@pytest.mark.flaky(reruns=2)
@pytest.mark.parametrize("phase", ["data", "other"])
def test_a_rare_slow_step_goes_to_its_phase_and_line_by_its_samples(phase):
    slept = []

    def now_and_then(wanted):
        if wanted == phase and len(job.seen) % 60 == 0:
            began = time.perf_counter()
            time.sleep(0.06)
            slept.append(time.perf_counter() - began)

    def collate(_):
        job.seen.append(0)
        now_and_then("data")
        return torch.ones(1, 2)

    job = Job(spin, batches=2400, scale=0.3)
    job.seen, job.loader.collate_fn = [], collate
    run = recorded(lambda: job.train(lambda _: now_and_then("other")))
    assert mostly_untimed(run) and run.phases[phase] == pytest.approx(sum(slept), rel=0.25)
    assert run.hottest[0].location.source == "time.sleep(0.06)"
