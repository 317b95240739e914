"""Many small jobs in one pair of gloo processes, each recorded into a folder that the ranks share.

Work is a sleep, so that the proportions hold on a busy machine.
"""

import sys
import time
from contextlib import nullcontext
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import all_reduce
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import torchwhy
from torchwhy.probe import untimed

STEPS = 24


class Network(nn.Module):
    def __init__(self, width=8, depth=2, work_s=0.03, spare=False):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, width), *(nn.Linear(width, width) for _ in range(depth - 1)))
        self.spare = nn.Linear(2, 2) if spare else None
        self.work_s = work_s

    def forward(self, batch):
        return Work.apply(self.layers(batch), self.work_s)


class Work(torch.autograd.Function):
    @staticmethod
    def forward(context, values, seconds):
        context.seconds, context.shape = seconds, values.shape
        return values.mean()

    @staticmethod
    def backward(context, gradient):
        if context.seconds:
            time.sleep(context.seconds)
        return gradient.expand(context.shape), None


def train(model, each_step=lambda _: None, accumulate=1, quietly=nullcontext, load_s=0.0, steps=STEPS):
    def collate(samples):
        if load_s:
            time.sleep(load_s)
        return torch.stack(samples)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, batch in enumerate(DataLoader(torch.ones(2 * steps, 8), batch_size=2, collate_fn=collate), start=1):
        with quietly() if step % accumulate else nullcontext():
            model(batch).backward()
        if step % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
        each_step(step)


def faultless():
    train(DistributedDataParallel(Network(work_s=0.06)), lambda step: step % 12 or all_reduce(torch.ones(1)))


def late():
    def upload(_step):
        if dist.get_rank() == 1:
            time.sleep(0.08)  # upload

    train(DistributedDataParallel(Network()), upload)


def late_input():
    train(DistributedDataParallel(Network()), load_s=0.08 * dist.get_rank())


def late_fsdp():
    train(sharded(Network()), lambda _: time.sleep(0.15 * dist.get_rank()))


def wide():
    return Network(width=1024, work_s=0)


def sharded(network):
    return fully_shard(network, mesh=init_device_mesh("cpu", (2,)))


def accumulation():
    train(DistributedDataParallel(wide()), accumulate=4)


def accumulation_fixed():
    model = DistributedDataParallel(wide())
    train(model, accumulate=4, quietly=model.no_sync)


def accumulation_fsdp():
    train(sharded(wide()), accumulate=4)


def accumulation_fsdp1():
    train(FullyShardedDataParallel(wide(), device_id=torch.device("cpu")), accumulate=4)


def collectives():
    def average(_step):
        for value in torch.ones(12):
            all_reduce(value)
        dist.all_gather_object([None, None], "a note")
        all_reduce(torch.ones(5000))

    train(DistributedDataParallel(Network(work_s=0)), average)


def asynchronous():
    def average(_step):
        time.sleep(0.08 * dist.get_rank())
        all_reduce(torch.ones(5000), async_op=True).wait()

    train(DistributedDataParallel(Network()), average)


def search():
    train(DistributedDataParallel(Network(work_s=0, depth=60), find_unused_parameters=True))


def search_needed():
    train(DistributedDataParallel(Network(work_s=0, depth=20, spare=True), find_unused_parameters=True))


def fast(each_step=lambda _: None, steps=1200):
    """Most of these steps are untimed, however busy the machine is."""
    model = DistributedDataParallel(nn.Sequential(nn.BatchNorm1d(8), Network(work_s=0)))
    with mock.patch.object(untimed, "_LONGEST_STEP_S", 1.0):
        train(model, each_step, steps=steps)


def fast_with_a_collective():
    fast(lambda step: step % 24 or all_reduce(torch.ones(1)), steps=900)


def fast_but_seldom_late():
    def upload(step):
        if dist.get_rank() == 1 and step > 500 and step % 50 == 0:
            time.sleep(0.15)  # upload

    fast(upload)


def compiled():
    """What torch.compile makes of a collective and of DDP, and the weights that come out."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    graphs = []

    def backend(graph, _inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes if node.op == "call_function"])
        return graph

    def average(values):
        all_reduce(values, op=dist.ReduceOp.SUM)
        return values / 2

    torch.compile(average, backend=backend, fullgraph=True)(torch.ones(2))
    model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Flatten(0), nn.Linear(16, 1)))
    train(torch.compile(model, backend=backend))
    return graphs, [weight.tolist() for weight in model.parameters()]


torch.set_num_threads(1)
dist.init_process_group("gloo")
for name in sys.argv[1:]:
    with torchwhy.record(name) as run:
        outcome = globals()[name]()
    if name == "compiled":
        assert outcome == compiled()
    if name == "late":
        print(f"rank {dist.get_rank()} sees {len(run.result.ranks)} ranks")
dist.barrier()
dist.destroy_process_group()
