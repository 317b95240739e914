"""What the stand-in GPU fakes, and so only real hardware can show. `make gpu` also runs the loops in gpu/ there."""

import pytest
import torch
from helpers import torchwhy, write_script
from torch.utils.data import DataLoader

from torchwhy import record

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def work():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(3):  # Until the clock speed has settled.
        start.record()
        torch.cuda._sleep(200_000_000)
        end.record()
        end.synchronize()
    cycles_a_second = 200_000_000 / (start.elapsed_time(end) / 1000)
    return lambda seconds: torch.cuda._sleep(int(seconds * cycles_a_second))


def train(work, after_step=lambda _loss: None):
    """A step has 20 ms of forward and 40 ms of backward."""
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.ones(4, 8, device="cuda")

    for batch in DataLoader(range(80), collate_fn=lambda _: inputs):
        work(0.02)
        loss = model(batch).sum()
        loss.register_hook(lambda _: work(0.04))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step(loss)
    return model.weight.tolist()


def recorded(*args, **options):
    with record() as run:
        train(*args, **options)
    return run.result


def test_memory_is_counted(work):
    assert recorded(work, after_step=lambda loss: loss.item()).windows[20].counters["device_memory_bytes"] > 0


def test_utilisation(work):
    pytest.importorskip("pynvml")
    assert recorded(work, after_step=lambda loss: loss.item()).device_utilisation > 0.8


def test_the_probe_never_synchronises_and_changes_no_weight(work):
    def forbid(_loss):
        steps.append(None)
        torch.cuda.set_sync_debug_mode("error" if len(steps) < 80 else "default")

    steps = []
    try:
        with record():
            weights = train(work, after_step=forbid)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert weights == train(work)


def test_a_graph_can_be_captured_in_mid_run(work):
    values, graph, steps = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), []

    def capture(_loss):
        steps.append(None)
        if len(steps) == 10:
            with torch.cuda.graph(graph):
                values.add_(1)
                next(iter(DataLoader(range(2), collate_fn=list)))  # A change of phase, which would queue an event.
            graph.replay()

    assert not any("turned off" in warning for warning in recorded(work, after_step=capture).warnings)
    assert values.item() == 1


def test_a_run_on_the_cpu_leaves_cuda_alone():
    script = write_script("""
        import torch
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(20):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
        assert not torch.cuda.is_initialized()
    """)
    assert torchwhy("run", script).returncode == 0
