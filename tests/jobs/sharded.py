"""Jobs whose model is split over two gloo processes, each recorded into a folder that the ranks share.

A job is named LIBRARY-FAULT. Work is a sleep, so that the proportions hold on a busy machine.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader

import torchwhy

STEPS = 24
LATE_S = 0.1


class Work(torch.autograd.Function):
    @staticmethod
    def forward(context, values, seconds):
        context.seconds = seconds
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(context.seconds)
        return gradient, None


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))


def network():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block())


class Samples:
    def __init__(self, late):
        self.late = late

    def __len__(self):
        return 2 * STEPS

    def __getitem__(self, index):
        if self.late:
            time.sleep(LATE_S / 2)  # dataset
        return torch.arange(8.0) / (index + 8)


class Plain:
    """With the methods of DeepSpeed's engine."""

    def __init__(self, model, output=lambda values: values):
        self.module, self.output = model, output
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def __call__(self, batch):
        return self.output(self.module(batch))

    def backward(self, loss):
        loss.backward()

    def step(self):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def compile(self, backend):
        for block in self.module.modules():
            if isinstance(block, Block):
                block.compile(backend=backend)


def mesh():
    return init_device_mesh("cpu", (2,))


def fsdp1():
    policy = ModuleWrapPolicy([Block])
    options = {"device_id": torch.device("cpu"), "auto_wrap_policy": policy, "use_orig_params": True}
    return Plain(FullyShardedDataParallel(network(), **options))


def fsdp2(**options):
    model = network()
    for part in (*model, model):
        fully_shard(part, mesh=mesh(), **options)
    return Plain(model)


def fsdp2_kept():
    return fsdp2(reshard_after_forward=False)


def fsdp2_async():
    engine = fsdp2()
    engine.module._set_unshard_async_op(True)
    return engine


def tensor_parallel():
    plan = {"*.0": ColwiseParallel(), "*.2": RowwiseParallel()}
    return Plain(parallelize_module(network(), mesh(), plan))


def redistributed():
    plan = {"*.0": ColwiseParallel(), "*.2": RowwiseParallel(output_layouts=Shard(0), use_local_output=False)}
    model = parallelize_module(network(), mesh(), plan)
    return Plain(model, lambda values: values.redistribute(placements=[Shard(1)]).full_tensor())


def zero(stage, **options):
    import deepspeed

    model = network()
    optimizer = torch.optim.AdamW([{"params": block.parameters()} for block in model], lr=0.01)
    zero = {"stage": stage, "reduce_bucket_size": 1000, "stage3_param_persistence_threshold": 0}
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero, "gradient_clipping": 1.0, **options}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def make(library):
    if library.startswith("zero"):
        return zero(int(library[4]), gradient_accumulation_steps=4 if library.endswith("accumulating") else 1)
    return globals()[library]()


def train(engine, fault):
    late, losses = dist.get_rank() == 1 and fault, []
    batches = [torch.ones(2, 8)] * STEPS if fault == "no_loader" else DataLoader(Samples(late == "dataset"), 2)
    for batch in batches:
        if late in ("before", "compiled"):
            time.sleep(LATE_S)  # before
        loss = Work.apply(engine(batch), 0.05 if fault == "sound" else 0.01).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
        if late == "after":
            time.sleep(LATE_S)  # after
        if fault == "norms":
            for weight in engine.module.parameters():
                weight.detach().norm().full_tensor()  # norms
        if fault == "own":
            for value in torch.ones(24):
                sys.modules["deepspeed"].comm.all_reduce(value)  # own
        if fault == "shared_memory":
            time.sleep(LATE_S * dist.get_rank())  # shared_memory
            sys.modules["deepspeed"].comm.inference_all_reduce(torch.ones(4096))
    shards = (getattr(weight, "ds_tensor", weight).detach() for weight in engine.module.parameters())
    return losses, [getattr(shard, "_local_tensor", shard).tolist() for shard in shards]


def job(library, fault):
    """Its losses and weights, and what torch.compile made of it."""
    engine = make(library)
    if fault != "compiled":
        return train(engine, fault)
    torch._dynamo.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    engine.compile(backend=os.environ.get("BACKEND", "aot_eager"))
    return train(engine, fault), {name: dict(counters[name]) for name in ("frames", "stats", "graph_break")}


torch.set_num_threads(1)
dist.init_process_group("gloo")
for name in sys.argv[1:]:
    library, fault = name.split("-")
    with torchwhy.record(name):
        outcome = job(library, fault)
    if fault in ("sound", "compiled"):
        LATE_S, late_s = 0, LATE_S
        assert outcome == (alone := job(library, fault.replace("sound", "quick"))), (name, outcome, alone)
        LATE_S = late_s
dist.barrier()
dist.destroy_process_group()
