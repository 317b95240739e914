"""Ray Train, on the cluster in RAY_ADDRESS or else on one that it starts itself."""

import os
import time

import ray
import ray.train.torch
import torch


def train():
    model = ray.train.torch.prepare_model(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(40):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 16)).square().mean()
        loss.backward()
        optimizer.step()
        if torch.distributed.get_rank() == 1:
            time.sleep(0.1)  # the late rank's line
        # The ranks meet here, and not in the next backward pass.
        ray.train.report({"loss": loss.item()})


if "RAY_ADDRESS" not in os.environ:
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=10**8)
scaling = ray.train.ScalingConfig(num_workers=2)
ray.train.torch.TorchTrainer(
    train, scaling_config=scaling, run_config=ray.train.RunConfig(storage_path=os.getcwd())
).fit()
