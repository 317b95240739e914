"""Loops that are not supervised training from a loader, on a fake clock: rollouts, evaluations, L-BFGS, inference."""

from contextlib import nullcontext

import gymnasium
import lightning
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import causes, invoke, spent
from torch import nn
from torch.utils.data import DataLoader, Dataset

import torchwhy
from torchwhy.probe.session import Session
from torchwhy.report import formats

QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "enable_model_summary": False}


class Net(nn.Module):
    """Each call takes 1 s."""

    def __init__(self, clock):
        super().__init__()
        self.spend, self.layer = clock.spend, nn.Linear(3, 3)

    def forward(self, x):
        self.spend(1)
        return self.layer(x)


class Rows(Dataset):
    """Each batch of two takes 10 s."""

    def __init__(self, clock, batches):
        self.spend, self.batches = clock.spend, batches

    def __len__(self):
        return 2 * self.batches

    def __getitem__(self, index):
        self.spend(5)
        return torch.ones(3)


@pytest.fixture
def net(clock):
    return Net(clock)


def update(net, times=1, rows=32):
    for _ in range(times):
        net(torch.ones(rows, 3)).sum().backward()


def steady(run):
    return {phase: round(seconds, 6) for phase, seconds in run.result.steady.phases.items() if seconds > 1e-7}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.set_grad_enabled(False)])
@pytest.mark.parametrize("in_eval_mode", [False, True])
@pytest.mark.parametrize("block_for_each_action", [False, True])
def test_acting_and_the_environment_between_actions_are_a_rollout(
    net, clock, mode, in_eval_mode, block_for_each_action
):
    outer, inner = (nullcontext, mode) if block_for_each_action else (mode, nullcontext)
    with torchwhy.record() as run:
        for _ in range(4):
            net.train(not in_eval_mode)
            with outer():
                for action in range(10):
                    clock.spend(100 if action else 0)
                    with inner():
                        net(torch.ones(4, 3))
            net.train()
            update(net, 6)
    assert run.result.steps == 24
    assert "validation" not in spent(run.result)
    # The first rollout is start-up, and the second may have begun before it was known to be one.
    assert 3 * 910 - 100 <= spent(run.result)["rollout"] <= 3 * 910
    assert "frequent-validation" not in causes(run.result)


def test_one_action_in_each_step_is_a_rollout_and_a_target_network_is_not(net, clock):
    target = Net(clock)
    with torchwhy.record() as run:
        for _ in range(20):
            net.eval()
            with torch.no_grad():
                net(torch.ones(3))
            net.train()
            with torch.no_grad():
                target(torch.ones(30, 3))
            update(net)
    assert spent(run.result) == {"startup": 3, "rollout": 19, "forward": 38}


def test_a_teacher_is_part_of_the_forward_pass(net, clock):
    teacher = Net(clock)
    with torchwhy.record() as run:
        for batch in DataLoader(Rows(clock, 10), 2):
            with torch.no_grad():
                for row in [*batch, *batch, *batch]:
                    teacher(row)
            update(net)
    assert spent(run.result) == {"data": 100, "forward": 70}


def test_generating_from_a_loaders_prompts_is_a_rollout_and_in_a_held_out_pass_is_validation(net, clock):
    @torch.no_grad()
    def generate(batch):
        for _ in range(8):
            torch.multinomial(net(batch).softmax(-1), 1)

    with torchwhy.record() as run:
        for batch in DataLoader(Rows(clock, 10), 2):
            generate(batch)
            update(net, rows=2)
        for batch in DataLoader(Rows(clock, 3), 2):
            generate(batch)
    # The first is in the first step, before anything shows that it is trained on.
    assert spent(run.result) == {"data": 100, "rollout": 72, "forward": 18, "validation": 54}


@pytest.mark.parametrize(
    ("in_eval_mode", "computes_loss", "phase"),
    [(True, True, "validation"), (True, False, "validation"), (False, True, "validation"), (False, False, "other")],
)
def test_evaluation_with_no_loader_needs_evidence(net, in_eval_mode, computes_loss, phase):
    with torchwhy.record() as run:
        for _ in range(3):
            update(net, 6)
            net.train(not in_eval_mode)
            with torch.no_grad():
                for _ in range(50):
                    output = net(torch.ones(64, 3))
                    if computes_loss:
                        F.mse_loss(output, output)
            net.train()
    assert spent(run.result) == {"startup": 1, "forward": 17, phase: 150}


def test_evaluating_one_example_at_a_time_is_no_rollout(net):
    with torchwhy.record() as run:
        for _ in range(3):
            update(net, 6)
            net.eval()
            with torch.no_grad():
                [net(row).argmax() for row in torch.ones(50, 3)]
            net.train()
    assert spent(run.result) == {"startup": 1, "forward": 17, "validation": 150}


def test_a_pass_with_gradients_on_and_no_backward_is_not_called_validation(net, clock):
    with torchwhy.record() as run:
        for _ in range(3):
            update(net, 6)
            sum(batch.mean() for batch in DataLoader(Rows(clock, 4), 2))
    assert spent(run.result) == {"startup": 1, "forward": 17, "other": 120}


class Corridor(gymnasium.Env):
    """Each step takes 100 s."""

    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Box(0, 1, (3,))

    def __init__(self, clock):
        self.spend = clock.spend

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(3, "float32"), {}

    def step(self, action):
        self.spend(100)
        return np.ones(3, "float32"), 0.0, False, False, {}


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gymnasium.wrappers.TimeLimit(env, 1000)])
def test_stepping_an_environment_is_a_rollout_even_with_gradients_on(net, clock, wrap):
    with torchwhy.record() as run:
        env = wrap(Corridor(clock))
        for episode in range(9):
            state, _ = env.reset()
            scores = []
            for _ in range(5):
                scores.append(net(torch.from_numpy(state)).sum())
                state, *_ = env.step(0)
            if episode < 8:
                sum(scores).backward()
    assert run.result.steps == 8
    # The last episode leads to no update, so it is no part of a step.
    assert run.result.steady.step_s == pytest.approx(505, rel=0.21)
    assert run.result.steady.phases["rollout"] <= 504 * run.result.steady.steps
    assert spent(run.result)["rollout"] >= 9 * 500
    assert "step" in vars(Corridor) and type(vars(Corridor)["step"]) is type(update)


def tiny_language_model(clock):
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=None)
    model = transformers.GPT2LMHeadModel(config)
    model.lm_head.register_forward_hook(lambda *_: clock.spend(1))
    return model, lambda: model.generate(torch.ones(2, 2, dtype=torch.long), max_new_tokens=6, pad_token_id=0)


def test_hugging_faces_generate_is_a_rollout(clock):
    model, generate = tiny_language_model(clock)
    with torchwhy.record() as run:
        for _ in range(5):
            model(generate()).logits.sum().backward()
    assert (run.result.steps, spent(run.result)["rollout"]) == (5, 30)


def test_each_generation_is_a_step_where_nothing_is_trained(clock):
    _, generate = tiny_language_model(clock)
    with torchwhy.record() as run:
        for _ in range(5):
            generate()
    assert (run.result.steps, spent(run.result)) == (5, {"rollout": 30})


@pytest.mark.parametrize(
    ("quick_every", "full_every", "words"),
    [
        (10, 10, "It runs every 10 steps, for 440"),
        (5, 20, "Its longest kind runs every 20 steps"),
        (7, 1000, "It runs every 7 steps"),
    ],
)
def test_each_evaluation_has_its_own_interval(net, clock, quick_every, full_every, words):
    quick, full = DataLoader(Rows(clock, 2), 2), DataLoader(Rows(clock, 38), 2)
    with torchwhy.record() as run:
        for step in range(1, 101):
            update(net)
            for loader, every in ((quick, quick_every), (full, full_every)):
                with torch.no_grad():
                    [net(batch) for batch in (loader if step % every == 0 else ())]
    (finding,) = run.result.findings
    assert words in finding.evidence


def validated_and_then_tested(clock, steps, validation_rows, test_rows, folds=1):
    with torchwhy.record() as run:
        for _ in range(folds):
            net = Net(clock)
            optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
            for step in range(1, steps + 1):
                clock.spend(20)
                net(torch.ones(2, 3)).sum().backward()
                optimizer.step()
                for rows in [validation_rows] * (step % 5 == 0) + [test_rows] * (step == steps):
                    with torch.no_grad():
                        [net(batch) for batch in (DataLoader(Rows(clock, rows), 2) if rows else ())]
    return run.result


@pytest.mark.parametrize(("steps", "validation_rows", "folds"), [(50, 2, 1), (600, 2, 1), (50, 2, 4), (50, 0, 4)])
def test_a_long_final_test_is_not_frequent_validation(clock, steps, validation_rows, folds):
    run = validated_and_then_tested(clock, steps, validation_rows, 4 * steps, folds)
    assert run.phases["validation"] > 0.5 * run.wall_s and "frequent-validation" not in causes(run)
    assert sum(window.seconds() for window in run.windows) == pytest.approx(run.wall_s)
    assert "evaluation outside training" in " ".join(formats.render([run], "text").split())


@pytest.mark.parametrize("folds", [1, 3])
def test_frequent_validation_is_priced_without_the_final_test(clock, folds):
    (alone,), (tested,) = (validated_and_then_tested(clock, 100, 38, rows, folds).findings for rows in (0, 4000))
    assert (tested.step_cost_s, tested.share) == pytest.approx((alone.step_cost_s, alone.share))
    assert tested.evidence == alone.evidence


def test_evaluations_at_uneven_intervals_are_given_none(net, clock):
    with torchwhy.record() as run:
        for step in range(1, 101):
            update(net)
            if step % 15 == 0 or step % 25 == 0:
                with torch.no_grad():
                    [net(batch) for batch in DataLoader(Rows(clock, 5), 2)]
    assert "It ran 9 times in 97 steps, at uneven intervals" in run.result.findings[0].evidence


@pytest.mark.parametrize("with_loader", [False, True])
def test_each_call_of_an_lbfgs_closure_is_a_step_unless_a_loader_gives_them(net, clock, with_loader):
    torch.manual_seed(0)
    inputs, closures = torch.randn(16, 3), []
    optimizer = torch.optim.LBFGS(net.parameters(), lr=0.01, max_iter=6)

    def closure():
        closures.append(optimizer.zero_grad())
        loss = (net(inputs) - inputs.sin()).square().mean()
        loss.backward()
        return loss

    with torchwhy.record() as run:
        for _ in DataLoader(Rows(clock, 3), 2) if with_loader else range(3):
            optimizer.step(closure)
    assert len(closures) == 18 == spent(run.result)["forward"]
    assert (run.result.steps, run.result.work["accumulation"]) == (3 if with_loader else 18, 1)


def test_one_update_by_lbfgs_that_holds_many_steps_is_not_called_rare():
    weight, target = torch.zeros(20_000, requires_grad=True), torch.linspace(1, 50, 20_000)
    optimizer = torch.optim.LBFGS([weight], lr=0.01, max_iter=80, tolerance_grad=0, tolerance_change=0)

    def closure():
        optimizer.zero_grad()
        loss = (target * (weight - 1).square()).sum()
        loss.backward()
        return loss

    with torchwhy.record() as run:
        for _ in range(3):
            optimizer.step(closure)
    (line,) = [one for one in run.result.hottest if one.location.source == "optimizer.step(closure)"]
    assert run.result.steps > 200 and "ran only" not in line.doing


def test_a_functional_loop_with_no_optimizer_has_steps(net):
    with torchwhy.record() as run:
        for _ in range(8):
            inputs = torch.ones(4, 3, requires_grad=True)
            torch.autograd.grad(net(inputs).sum(), inputs)
            torch.autograd.grad(net(inputs).sum(), list(net.parameters()))
    assert (run.result.steps, run.result.trains) == (8, True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, nullcontext])
def test_inference_from_a_loader_has_steps_phases_and_findings(net, clock, mode):
    with torchwhy.record() as run:
        clock.spend(7)
        with mode():
            for _ in range(2):
                [net(batch) for batch in DataLoader(Rows(clock, 30), 2)]
        clock.spend(9)
    result = run.result
    assert (result.steps, result.trains, result.work["batch_size"], result.settings["threads"]) == (60, False, 2, 1)
    assert spent(result) == {"startup": 7, "data": 600, "forward": 60, "shutdown": 9}
    assert result.steady.step_s == pytest.approx(11, rel=0.02)
    assert causes(result) == ["slow-input"]
    assert "Nothing was trained" in result.warnings[0]
    assert "Nothing was trained in this recording" in invoke("prove", run.path).stderr


@pytest.mark.parametrize("block_for_each_batch", [False, True])
def test_inference_with_no_loader_has_a_step_for_each_call(net, clock, block_for_each_batch):
    outer, inner = (nullcontext, torch.no_grad) if block_for_each_batch else (torch.no_grad, nullcontext)
    head = Net(clock)
    with torchwhy.record() as run, outer():
        for batch in torch.ones(40, 8, 3):
            clock.spend(3)
            with inner():
                head(net(nn.Flatten()(batch)))
    assert (run.result.steps, run.result.steady.step_s) == (40, pytest.approx(5, rel=0.03))
    assert (spent(run.result)["forward"], "_call_impl" in vars(Net)) == (80, False)


@pytest.mark.parametrize("mode", [torch.inference_mode, nullcontext])
def test_a_model_in_eval_mode_has_steps_whatever_comes_first(net, mode):
    with torchwhy.record() as run, mode():
        net.eval()
        sorted(range(40_000), key=lambda number: -number)
        [net(batch) for batch in torch.ones(10, 8, 3)]
    assert run.result.steps == 10


@pytest.mark.parametrize("method", ["predict", "test"])
def test_a_trainers_evaluation_alone_has_steps(net, clock, method):
    class Module(lightning.LightningModule):
        def predict_step(self, batch):
            net(batch)

        test_step = predict_step

    with torchwhy.record() as run:
        getattr(lightning.Trainer(**QUIET), method)(Module(), DataLoader(Rows(clock, 30), 2))
    assert (run.result.steps, steady(run).keys(), causes(run.result)) == (30, {"data", method}, ["slow-input"])


def test_batches_before_training_are_no_steps_and_leave_no_facts(net, clock):
    with torchwhy.record() as run:
        with torch.no_grad():
            [net(batch) for batch in DataLoader(Rows(clock, 40), 2)]
        update(net, 10)
    assert (run.result.steps, run.result.trains, spent(run.result)["validation"]) == (10, True, 440)
    assert "loader.batch_size" not in run.result.settings


def test_a_librarys_backward_passes_for_one_batch_are_one_step(net):
    # Code with no file is not the user's.
    library = {"X": torch.ones(4, 3)}
    exec(
        compile("def learn(net):\n    net(X).sum().backward()\n    net(X).mean().backward()", "<lib>", "exec"), library
    )
    with torchwhy.record() as run:
        for _ in range(7):
            library["learn"](net)
    assert run.result.steps == 7


def test_self_play_on_whole_batches_is_a_rollout(net):
    with torchwhy.record() as run:
        for _ in range(4):
            net.eval()
            with torch.no_grad():
                [net(torch.zeros(32, 3)).argmax(1) for _ in range(10)]
            net.train()
            update(net, 8)
    assert spent(run.result) == {"startup": 11, "rollout": 30, "forward": 31}


@pytest.mark.parametrize("before_training", [False, True])
def test_scoring_small_slices_of_a_data_set_is_no_rollout(net, before_training):
    with torchwhy.record() as run:
        for round in range(4):
            with torch.no_grad():
                [net(rows).argmax(1) for rows in torch.ones(40 if round or before_training else 0, 3).split(4)]
            update(net, 8)
    assert "rollout" not in spent(run.result) and spent(run.result)["other"] == 30


def test_a_loss_without_gradients_is_validation_even_with_no_module(clock):
    weight = torch.ones(3, requires_grad=True)
    with torchwhy.record() as run:
        for step in range(1, 31):
            weight.sum().backward()
            if step % 10 == 0:
                with torch.no_grad():
                    clock.spend(5)
                    F.mse_loss(weight, weight)
    assert spent(run.result) == {"validation": 15}


def test_a_jacobian_is_no_training(net):
    with torchwhy.record() as run:
        torch.autograd.functional.jacobian(lambda a, b: a * b, (torch.ones(5), torch.ones(5)))
        update(net, 6)
    assert run.result.steps == 6


@pytest.mark.parametrize("restart", ["reset", "load", "neither"])
def test_a_model_that_starts_afresh_with_a_new_optimizer_is_a_new_stage(net, restart):
    first = {name: value.clone() for name, value in net.state_dict().items()}
    with torchwhy.record() as run:
        for _ in range(3):
            {"reset": net.layer.reset_parameters, "load": lambda: net.load_state_dict(first), "neither": int}[restart]()
            optimizer = torch.optim.SGD(net.parameters(), 0.1)
            for _ in range(20):
                update(net)
                optimizer.step()
    assert [stage.steps for stage in run.result.stages] == ([60] if restart == "neither" else [20, 20, 20])


def test_an_environment_of_no_library_is_known_by_its_step(net):
    class Maze:
        def step(self, action):
            return np.ones(3, "float32"), 0.0, False

    maze, state = Maze(), np.ones(3, "float32")
    with torchwhy.record() as run:
        for _ in range(5):
            scores = net(torch.from_numpy(state))
            state, _, _ = maze.step(0)
            scores.sum().backward()
    assert "rollout" in [row[-1] for row in run.result.observations["line_roles"]]


def test_models_that_run_in_turn_without_training_are_stages(clock):
    models = [Net(clock), Net(clock)]
    with torchwhy.record() as run, torch.no_grad():
        for pause, model in zip((0, 5), models, strict=True):
            for batch in torch.ones(60, 4, 3):
                model.eval()(batch)
                clock.spend(pause)
    assert [(stage.name, round(stage.step_s)) for stage in run.result.stages] == [("inference", 1), ("inference", 6)]
    assert (run.result.steps, causes(run.result)) == (pytest.approx(120, abs=1), [])


def test_a_search_that_a_library_announces_is_a_stage_with_no_torch_optimizer_too(net):
    with torchwhy.record() as run:
        stages = Session.active.torch_hooks.stages
        stages.announce("learning-rate search")
        update(net, 12)
        stages.announce()
        update(net, 20)
    assert [(stage.kind, stage.steps) for stage in run.result.stages] == [("learning-rate search", 12), ("", 20)]
