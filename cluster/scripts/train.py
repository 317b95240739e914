"""DDP, under srun or torchrun. One rank sleeps in every step, so that it is late however busy the machine is."""

import argparse
import itertools
import os
import subprocess
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--late", type=int, default=1)
parser.add_argument("--then", help="a command for rank 0 to start after 40 steps, while the training goes on")
args = parser.parse_args()

if "TORCHELASTIC_RUN_ID" in os.environ:
    dist.init_process_group("gloo")
else:
    dist.init_process_group("gloo", rank=int(os.environ["SLURM_PROCID"]), world_size=int(os.environ["SLURM_NTASKS"]))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in itertools.count() if args.then else range(40):
    if step == 40 and dist.get_rank() == 0:
        subprocess.Popen(args.then, shell=True)
    optimizer.zero_grad()
    model(torch.randn(8, 16)).square().mean().backward()
    optimizer.step()
    if dist.get_rank() == args.late:
        time.sleep(0.1)  # the late rank's line
dist.destroy_process_group()
