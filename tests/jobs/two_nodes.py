"""DDP whose second rank hangs after some steps, if it is asked to."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(30):
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    if step == 20 and dist.get_rank() == 1 and sys.argv[1:] == ["hang"]:
        Path("hung.new").write_text(str(os.getpid()))
        Path("hung.new").rename("hung")
        time.sleep(600)
dist.barrier()
dist.destroy_process_group()
