"""Rank 1 dies once, while rank 0 is busy. So one agent counts a restart, and the other only a change of members."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

first = not Path("died").exists()
# torchrun's store outlives a restart, and gloo would find the dead rank's address in it.
store, rank, ranks = next(dist.rendezvous("env://"))
dist.init_process_group("gloo", store=dist.PrefixStore(str(first), store), rank=rank, world_size=ranks)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(40):
    if first and step == 15:
        if rank == 1:
            Path("died").write_text(os.uname().nodename)
            raise OSError("a disk has failed")
        time.sleep(600)
    optimizer.zero_grad()
    model(torch.randn(8, 16)).square().mean().backward()
    optimizer.step()
    if rank == 1:
        time.sleep(0.1)  # the late rank's line
dist.destroy_process_group()
