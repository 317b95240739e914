"""A plain loop with three faults: anomaly detection, a full collection and a checkpoint in every few steps."""

import gc

import torch
from torch import nn

torch.autograd.set_detect_anomaly(True)  # to find a NaN
model = nn.Sequential(*[layer for _ in range(8) for layer in (nn.Linear(256, 256), nn.Tanh())])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
for step in range(1, 401):
    loss = model(torch.randn(128, 256)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")
    if step % 10 == 0:
        gc.collect()
