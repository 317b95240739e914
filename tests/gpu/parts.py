"""What the loops are made of."""

import time

import gpu_device as device
import torch
from torch import nn
from torch.utils.data import DataLoader


def network(device_s):
    """Its forward pass takes the device 3/8 of `device_s`, and its backward pass 5/8."""
    device.set_product_time(device_s / 8)
    return nn.Sequential(device.Linear(16, 16), nn.ReLU(), device.Linear(16, 16), nn.ReLU(), device.Linear(16, 4))


def with_optimizer(model):
    return model.cuda(), torch.optim.SGD(model.parameters(), lr=0.01)


def batches(count, load_s=0.0, size=64):
    batch = torch.randn(size, 16), torch.zeros(size, dtype=torch.long)

    def collate(_samples):
        if load_s:
            time.sleep(load_s)
        return batch

    return DataLoader(range(count * size), batch_size=size, collate_fn=collate)


def compute_in_python(seconds):
    """Unlike a sleep, this keeps the GIL from torchwhy's sampler."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
