"""Jobs whose model is split over two gloo processes, each recorded into a folder that the ranks share.

A job is named LIBRARY-FAULT. Work is a sleep, so that the proportions hold on a busy machine.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Shard
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader

import torchwhy
from torchwhy.probe.session import Session

STEPS = 20
LATE_S = 0.08


class Work(torch.autograd.Function):
    @staticmethod
    def forward(context, values, seconds):
        context.seconds = seconds
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        if context.seconds:
            time.sleep(context.seconds)
        return gradient, None


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))


def network():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block())


class Samples:
    def __init__(self, steps, late):
        self.steps, self.late = steps, late

    def __len__(self):
        return 2 * self.steps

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


def replicated():
    grid = init_device_mesh("cpu", (2, 1), mesh_dim_names=("replicas", "shards"))
    return Plain(fully_shard(network(), mesh=grid))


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


def train(engine, fault, steps=STEPS):
    late, losses = dist.get_rank() == 1 and fault, []
    loader = DataLoader(Samples(steps, late == "dataset"), batch_size=2)
    for batch in [torch.ones(2, 8)] * steps if fault == "no_loader" else loader:
        if late == "before":
            time.sleep(LATE_S)  # before
        loss = Work.apply(engine(batch), 0.04 if fault == "sound" else 0).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
        if late == "after":
            time.sleep(LATE_S)  # after
        if fault == "gathered":
            weight = next(engine.module.parameters()).detach()
            for _ in range(24):
                weight.full_tensor()  # gathered
        if fault == "own":
            for value in torch.ones(24):
                sys.modules["deepspeed"].comm.all_reduce(value)  # own
        if fault == "shared_memory":
            time.sleep(LATE_S * dist.get_rank())  # shared_memory
            sys.modules["deepspeed"].comm.inference_all_reduce(torch.ones(4096))
    shards = (getattr(weight, "ds_tensor", weight).detach() for weight in engine.module.parameters())
    return losses, [getattr(shard, "_local_tensor", shard).tolist() for shard in shards]


def compiled(library, fault):
    """Its losses and weights, and what torch.compile made of it."""
    engine, counters = make(library), torch._dynamo.utils.counters
    torch._dynamo.reset()
    counters.clear()
    engine.compile(backend=os.environ.get("BACKEND", "aot_eager"))
    return train(engine, fault), {name: dict(counters[name]) for name in ("frames", "stats", "graph_break")}


def current_span():
    return Session.active.recorder.loop.timeline.current.name


def streams(name, library):
    """FSDP calls the CPU's streams, which do nothing, where it would call a GPU's."""
    spans = {"training": set(), "side": set()}

    def wait(stream, _awaited):
        spans["training" if stream is torch.cpu.current_stream() else "side"].add(current_span())

    methods = {"wait_stream": wait, "wait_event": wait, "record_event": lambda _: torch.cpu.Event()}
    as_a_gpus = patch("torch.cuda.Stream", torch.cpu.Stream)
    with patch.multiple(torch.cpu.Stream, **methods), as_a_gpus, torchwhy.record(name):
        train(make(library), "", steps=3)
    return spans


def threads(name):
    """Autograd goes on in a thread of its own, as it does for a GPU, once backward passes are nested 60 deep."""
    spans = {"autograd": set(), "script": set()}

    class Seen(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_, **__):
            assert threading.current_thread() is not threading.main_thread()
            spans["script" if threading.current_thread().name == "script" else "autograd"].add(current_span())

    class Nested(torch.autograd.Function):
        @staticmethod
        def forward(context, values, depth):
            context.depth = depth
            return values.clone()

        @staticmethod
        def backward(context, gradient):
            if context.depth:
                with torch.enable_grad():
                    Nested.apply(torch.ones(1, requires_grad=True), context.depth - 1).backward()
            else:
                all_reduce()
                beside = threading.Thread(target=all_reduce, name="script")
                beside.start()
                beside.join()
            return gradient, None

    def all_reduce():
        dist.all_reduce(torch.ones(1).as_subclass(Seen))

    with torchwhy.record(name):
        for _ in range(3):
            Nested.apply(torch.ones(1, requires_grad=True), 64).backward()
    return spans


def summed(values: torch.Tensor, group: str):
    return torch.ops._c10d_functional.wait_tensor(torch.ops._c10d_functional.all_reduce(values, "sum", group))


def operators(library):
    """What torch's tools make of the hooked operators."""
    with CommDebugMode() as mode:
        train(make(library), "", steps=1)
    counts = {str(operator): count for operator, count in mode.get_comm_counts().items()}
    table = hash(torch.ops._c10d_functional.wait_tensor), hash(torch.ops._c10d_functional.wait_tensor.default)
    return counts, table, torch.jit.script(summed)(torch.ones(1), dist.group.WORLD.group_name).item()


def without_a_private_name(name, library):
    with patch.dict(os.environ, TORCHWHY_STRICT=""), patch.dict(vars(torch._C)):
        del torch._C._storage_address
        with torchwhy.record(name):
            train(make(library), "", steps=3)


def run(name):
    library, fault = name.split("-")
    if fault in ("streams", "threads"):
        spans = streams(name, library) if fault == "streams" else threads(name)
        Path(f"{name}.{dist.get_rank()}.json").write_text(json.dumps(spans, default=sorted))
    elif fault == "renamed":
        without_a_private_name(name, library)
    elif fault == "operators":
        with torchwhy.record(name):
            outcome = operators(library)
        assert outcome == operators(library), name
    elif fault == "compiled":
        with torchwhy.record(name):
            outcome = compiled(library, "before")
        assert outcome == compiled(library, ""), name
    else:
        with torchwhy.record(name):
            outcome = train(make(library), fault)
        assert fault != "sound" or outcome == train(make(library), ""), name


torch.set_num_threads(1)
dist.init_process_group("gloo")
for name in sys.argv[1:]:
    run(name)
dist.barrier()
dist.destroy_process_group()
