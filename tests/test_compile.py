import warnings

import pytest
import torch
from helpers import TORCHWHY, calls, execute, write_script
from torch import nn
from torch.utils.data import DataLoader

import torchwhy


def train(style):
    """The graphs that dynamo built, the warnings given, and the weights."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    graphs = []

    def backend(graph, _inputs):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    forward = torch.compile(model, backend=backend, fullgraph=True) if style == "model" else model
    update = torch.compile(optimizer.step, backend=backend) if style == "optimizer" else optimizer.step

    def step(batch):
        model.train()
        loss = forward(batch).sum()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        update()

    step = torch.compile(step, backend=backend) if style == "step" else step
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for batch in DataLoader(torch.randn(24, 4), batch_size=2):
            step(batch)
    messages = {str(warning.message) for warning in caught if warning.category is UserWarning}
    return graphs, messages, [parameter.tolist() for parameter in model.parameters()]


@pytest.mark.parametrize("style", ["model", "step", "optimizer"])
def test_recording_changes_nothing_that_is_compiled(style):
    train(style)
    alone = train(style)
    with torchwhy.record() as run:
        recorded = train(style)
    assert recorded == alone
    assert run.result.steps == calls(run.result, "backward") == 12
    assert run.result.phases["compile"] > 0
    assert "compile" not in run.result.steady.phases


def test_what_the_probe_calls_is_not_compiled():
    """dynamo passes over a container of torch's, and then tries each frame that runs inside it."""

    def frames_tried():
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        model = nn.Sequential(nn.Sequential(nn.Linear(4, 1)))
        model.compile(backend="eager")
        for batch in DataLoader(torch.randn(12, 4), batch_size=2):
            model(batch).sum().backward()
        return dict(torch._dynamo.utils.counters["frames"])

    alone = frames_tried()
    with torchwhy.record():
        assert frames_tried() == alone


def test_the_probe_is_not_compiled_where_dynamo_is_imported_after_it():
    script = write_script("""
        import sys, torch
        model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(4, 1)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        @torch.compile(backend="eager")
        def train():
            for batch in torch.utils.data.DataLoader(torch.randn(6, 4), batch_size=2):
                model(batch).sum().backward()

        train()
        tried = [code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()]
        assert __file__ in tried and not [file for file in tried if "probe" in file.split("/")], tried
    """)
    done = execute(*TORCHWHY, "run", script)
    assert done.returncode == 0, done.stderr


def scripted_backward(loss: torch.Tensor):
    torch.autograd.backward([loss])


def test_scripting_and_copying_still_work():
    import copy
    import pickle

    with torchwhy.record():
        model = nn.Linear(2, 2)
        optimizer = torch.optim.Adam(model.parameters())
        loader = DataLoader(torch.ones(4, 2))
        for batch in loader:
            model(batch).sum().backward()
            optimizer.step()
        assert b"torchwhy" not in pickle.dumps((model, optimizer, loader, torch.save, nn.utils.clip_grad_norm_))
        assert "aten::backward" in str(torch.jit.script(scripted_backward).graph)
        assert torch.equal(torch.jit.script(copy.deepcopy(model)).eval()(batch), model(batch))
