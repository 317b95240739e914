"""The claims of test_gpu.py, on real hardware. The work is `torch.cuda._sleep`, so its length can be set."""

import socket
import sys
import time

import pytest
import torch
from helpers import causes, torchwhy, write_script
from pytest import approx
from torch.utils.data import DataLoader

from torchwhy import load, record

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


def train(work, load_s=0.0, after_step=lambda _loss: None):
    """A step has 20 ms of forward and 40 ms of backward."""
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.ones(4, 8, device="cuda")

    def collate(_samples):
        if load_s:
            time.sleep(load_s)
        return inputs

    for batch in DataLoader(range(80), collate_fn=collate):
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


def test_a_read_that_only_waits_is_charged_to_the_work(work):
    run = recorded(work, after_step=lambda loss: loss.item())
    assert (causes(run), run.limited_by) == ([], "device")
    assert (run.device_phases["forward"], run.device_phases["backward"]) == approx((0.02, 0.04), rel=0.2)
    assert run.windows[20].counters["device_memory_bytes"] > 0


def test_a_read_that_uncovers_host_work(work):
    def log(loss):
        loss.item()
        time.sleep(0.009)

    finding = recorded(work, after_step=log).findings[0]
    assert (finding.cause, finding.step_cost_s) == ("host-sync", approx(0.009, rel=0.4))


@pytest.mark.parametrize(("load_s", "idle_s"), [(0.04, 0.0), (0.12, 0.06)])
def test_slow_input_counts_only_the_idle_time(work, load_s, idle_s):
    run = recorded(work, load_s)
    assert run.device_idle["data"] == approx(idle_s, abs=0.01)
    assert causes(run) == ["slow-input"] * bool(idle_s)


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


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_slow_gpu_makes_its_rank_late_under_nccl():
    script = write_script("""
        import os, torch
        rank = int(os.environ["LOCAL_RANK"])
        torch.cuda.set_device(rank)
        torch.distributed.init_process_group("nccl")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).cuda())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(60):
            torch.cuda._sleep(20_000_000 * (1 + 3 * rank))
            loss = model(torch.ones(8, device="cuda")).sum()
            loss.backward()
            optimizer.step()
            loss.item()
        torch.distributed.destroy_process_group()
    """)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ("--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}")
    command = (sys.executable, "-m", "torch.distributed.run", *options, script)
    assert torchwhy("run", "-o", "out", "--", *command, NCCL_SOCKET_IFNAME="lo").returncode == 0
    assert load("out").findings[0].title.startswith("Rank 1 is late")
