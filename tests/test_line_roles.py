"""The phases of a plain loop that have no timer. A comment at the end of a line gives the role that it must have."""

import gc
import linecache
import queue
import sys
import threading
import time
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import spin
from torch import nn
from torch.utils.data import DataLoader

import torchwhy
from torchwhy.model import Frame, Sample, SlowStep, Span, Timing, Window
from torchwhy.probe.turn import trace
from torchwhy.readers.recording.line_roles import with_roles
from torchwhy.readers.recording.process import Process

TABLE = torch.arange(240.0).view(60, 4) / 240


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))


def recorded(job):
    with torchwhy.record() as recording:
        job(network())
    return recording.result


def roles_of(run):
    """By line of this file. A whole call goes by the line that makes it."""
    rows = run.observations.get("line_roles", ())
    return {line or caller: role for _, caller, file, _, line, role in rows if file == __file__}


def draw(step):
    return TABLE[step : step + 6], TABLE[step : step + 6, :1]


def jittered(loader):
    for batch in loader:
        yield batch + 0.01


def chores():
    return sorted(range(5))


def wrapped(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in jittered(DataLoader(TABLE, 6)):  # data
        batch = batch * 2  # none
        model(batch).sum().backward()  # none
        optimizer.step()


def wrapped_within_the_line(model):
    batches = jittered(DataLoader(TABLE, 6))
    for _ in range(5):
        model(next(batches)).sum().backward()  # data


def indexed(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    total = 0
    for _ in range(5):
        chores()  # other
        rows = torch.randint(60, (6,))  # data
        picked = []  # data
        for row in rows.tolist():  # data
            picked.append(TABLE[row])  # data
        inputs = torch.stack(picked)  # data
        output = model(  # none
            inputs,  # none
        )
        scale = output.detach().abs().mean()  # none
        loss = (output / scale).sum()  # none
        loss.backward()
        optimizer.step()
        total = total + loss  # none
        chores()  # other


def fetched_ahead(model):
    inputs, wanted = draw(0)
    for step in range(5):
        loss = (model(inputs) - wanted).sum()  # none
        inputs, wanted = draw(step)  # data
        loss.backward()


def drawn_in_the_call(model):
    for step in range(5):
        model(draw(step)[0]).sum().backward()  # data


def from_a_thread(model):
    ready = queue.Queue(2)
    producer = threading.Thread(target=lambda: [ready.put(batch) for batch in DataLoader(TABLE, 12)])
    producer.start()
    for _ in range(5):
        batch = ready.get()  # data
        model(batch).sum().backward()
    producer.join()


def fed_by_its_own_output(model):
    state = TABLE[:6]
    for _ in range(5):
        action = model(state)
        action.sum().backward()
        state = state + action.detach()  # none


def by_hand(model):
    speeds = [torch.zeros_like(weight) for weight in model.parameters()]
    for _ in range(5):
        model(TABLE).sum().backward()
        chores()  # other
        with torch.no_grad():
            for weight, speed in zip(model.parameters(), speeds, strict=True):
                speed.lerp_(weight.grad, 0.5)  # optimizer
                weight -= 0.1 * speed  # optimizer
        chores()  # other


def through_data(model):
    first, last = model[0].weight, model[2].weight
    for batch in DataLoader(TABLE, 6):
        model(batch).sum().backward()
        first.data -= 0.1 * first.grad  # optimizer
        last.data = last.data - 0.1 * last.grad  # optimizer
        first.grad.data.mul_(0.5)  # none


def leaving_values_as_they_were(model):
    """On a GPU no value is read, so this is all that shows."""
    for _ in range(5):
        model(TABLE).sum().backward()
        model[0].weight.data.add_(0)  # optimizer


class Descent:
    def apply(self, weights):
        with torch.no_grad():
            torch._foreach_add_(weights, [weight.grad for weight in weights], alpha=-0.1)


def in_a_function_of_its_own(model):
    def train_on(batch):
        model(batch).sum().backward()  # none
        Descent().apply(list(model.parameters()))  # optimizer

    for step in range(5):
        batch, _ = draw(step)  # data
        train_on(batch)  # none


def accumulating(model):
    for step in range(1, 30):
        batch, _ = draw(step)  # data
        model(batch).sum().backward()
        if step % 5 == 0:
            Descent().apply(list(model.parameters()))  # optimizer
            chores()  # other


def adversarial(critic):
    maker = nn.Linear(2, 4)
    for step in range(5):
        real, _ = draw(step)  # data
        fake = maker(torch.randn(6, 2))  # none
        (critic(real) - critic(fake.detach())).sum().backward()
        Descent().apply(list(critic.parameters()))  # optimizer
        critic(fake).sum().backward()  # none
        Descent().apply(list(maker.parameters()))  # optimizer


def with_a_frozen_encoder(model):
    encoder = nn.Linear(4, 4)
    for step in range(5):
        batch, _ = draw(step)  # data
        with torch.no_grad():
            codes = encoder(batch)  # none
        codes = codes * 2  # none
        model(codes).sum().backward()


def without_modules(model):
    weight = model[0].weight
    for step in range(5):
        batch, _ = draw(step)  # data
        loss = (batch @ weight.T).sum()  # none
        loss.backward()
        weight.data.sub_(weight.grad)  # optimizer


def after_another_model(model):
    for step in range(12):
        model(draw(step)[0]).sum().backward()
    second = nn.Linear(4, 2)
    for step in range(30):
        batch, _ = draw(step)  # data
        second(batch).sum().backward()


LOOPS = [
    wrapped, wrapped_within_the_line, indexed, fetched_ahead, drawn_in_the_call, from_a_thread, fed_by_its_own_output,
    by_hand, through_data, leaving_values_as_they_were, in_a_function_of_its_own, accumulating, adversarial,
    with_a_frozen_encoder, without_modules, after_another_model,
]  # fmt: skip


def expected(job):
    first, last = job.__code__.co_firstlineno, max(line or 0 for *_, line in job.__code__.co_lines())
    comments = {line: linecache.getline(__file__, line).partition("  # ")[2].strip() for line in range(first, last + 1)}
    return {line: role for line, role in comments.items() if role}


@pytest.mark.parametrize("job", LOOPS)
def test_each_line_has_the_role_of_what_it_did(job):
    run = recorded(job)
    found, wanted = roles_of(run), expected(job)
    assert wanted and {line: found.get(line, "none") for line in wanted} == wanted
    assert run.settings["other_profilers"] == []


@pytest.mark.parametrize("job", [indexed, by_hand, through_data, accumulating, adversarial])
def test_training_is_the_same(job):
    plain, watched = network(), network()
    torch.manual_seed(1)
    job(plain)
    torch.manual_seed(1)
    with torchwhy.record():
        job(watched)
    assert all(map(torch.equal, plain.parameters(), watched.parameters()))


def test_only_the_watched_turns_are_traced_and_nothing_is_kept_alive():
    traced = []
    with torchwhy.record():
        model = network()
        for step in range(1, 20):
            model(TABLE).sum().backward()
            if sys.gettrace() or sys._getframe().f_trace:
                traced.append(step)
            if step % 4 == 0:
                Descent().apply(list(model.parameters()))
        weight = weakref.ref(model[0].weight)
        del model
        gc.collect()
        assert weight() is None
    assert traced == [2, 8]


def test_a_debugger_that_starts_in_the_watched_turn_stays():
    def debugger(_frame, _event, _argument):
        return None

    with torchwhy.record():
        model = network()
        try:
            for step in range(5):
                model(TABLE).sum().backward()
                if step == 1:
                    sys.settrace(debugger)
            assert sys.gettrace() is debugger
        finally:
            sys.settrace(None)


def test_a_turn_that_is_cut_short_gives_roles_only_where_they_are_sure(monkeypatch):
    def laborious(loader):
        for batch in loader:
            yield batch + sum(one for one in range(5000))

    def job(model):
        batches = laborious(DataLoader(TABLE, 6))
        for _ in range(5):
            model(next(batches)).sum().backward()

    monkeypatch.setattr(trace, "_MOST_EVENTS", 2000)
    rows = recorded(job).observations["line_roles"]
    assert [(function.rpartition(".")[2], line, role) for *_, function, line, role in rows] == [
        ("laborious", 0, "data")
    ]
    assert sys.gettrace() is None


def test_the_phases_of_a_loop_with_no_loader_and_no_optimizer():
    def slow_draw():
        time.sleep(0.01)
        return TABLE * 1

    def job(model):
        for _ in range(40):
            batch = slow_draw()
            model(batch).sum().backward()
            for weight in model.parameters():
                spin(0.0025)
                weight.data -= 0.001 * weight.grad
            time.sleep(0.01)

    run = recorded(job)
    assert all(run.phases[phase] > 0.1 for phase in ("data", "optimizer", "other"))
    assert sum(run.phases.values()) == pytest.approx(run.wall_s)


FORWARD, BACKWARD = Span("forward", "forward", "step"), Span("backward", "backward", "step")
DRAWING, MODEL = ((Frame("/job.py", "job.py", "main", line, True),) for line in (3, 4))


def window(drawing, model, **more):
    """A step of 8 s in the forward span, with this many samples on each line."""
    counts = ((DRAWING, drawing), (MODEL, model))
    samples = tuple(Sample(FORWARD, stack, "python", 0.01 * hits, hits) for stack, hits in counts if hits)
    return Window(1, 0, {FORWARD: Timing(1, 8.0), BACKWARD: Timing(1, 1.0)}, samples, **more)


def read(*windows, role="data", **more):
    facts = {"signs": {"line_roles": [(3, [("", 0, "/job.py", "main", 3, role)])]}}
    return with_roles(Process(Path(), windows=list(windows), facts=facts, **more))


def test_a_window_is_split_by_its_own_samples_or_else_by_the_runs():
    process = read(window(6, 2), window(2, 6), window(0, 0), slowest=[SlowStep(1, {"forward": 4.0, "backward": 1.0})])
    for one, data_s in zip(process.windows, (6, 2, 4), strict=True):
        assert one.phases() == pytest.approx({"data": data_s, "forward": 8 - data_s, "backward": 1})
    assert [sample.span.phase for sample in process.windows[0].samples] == ["data", "forward"]
    assert process.slowest[0].phases == pytest.approx({"data": 3, "forward": 1, "backward": 1})


def test_a_few_samples_move_nothing():
    assert read(window(2, 1), window(1, 0)).windows[0].phases() == {"forward": 8, "backward": 1}


def test_a_line_that_runs_the_model_in_other_turns_keeps_that_time_in_the_forward_pass():
    call = Frame("/torch/nn/modules/module.py", "torch/nn/modules/module.py", "Module._call_impl", 9, False)
    samples = tuple(Sample(FORWARD, stack, "native", 0.1, 10) for stack in (DRAWING, (*DRAWING, call)))
    process = read(Window(1, 0, {FORWARD: Timing(1, 8.0)}, samples), role="other")
    assert process.windows[0].phases() == {"forward": 4, "other": 4}


def test_the_devices_work_stays_in_the_forward_pass():
    host, work = window(6, 2), {Span("on the device", "forward", "step"): Timing(0, 5)}
    idle = window(6, 2, host_spans=host.spans, host_samples=host.samples)
    (split,) = read(replace(idle, spans={FORWARD: Timing(1, 4), **work})).windows
    assert split.phases() == {"data": 3, "forward": 6}
    assert split.on_host().phases() == {"data": 6, "forward": 2, "backward": 1}


def test_with_no_module_work_on_constants_inside_the_loss_is_not_data():
    def misfit(matrix, weights):
        inverse = matrix.inverse()
        return (inverse @ weights).sum()

    def job(_model):
        weights = torch.ones(4, requires_grad=True)
        for _ in range(5):
            loss = misfit(torch.eye(4), weights)
            loss.backward()

    assert "data" not in roles_of(recorded(job)).values()
