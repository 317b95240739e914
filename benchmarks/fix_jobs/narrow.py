"""A sound loop over many narrow layers."""

import torch
from torch import nn

model = nn.Sequential(*[layer for _ in range(60) for layer in (nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU())])
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for _ in range(400):
    batch = torch.randn(32, 32)
    loss = nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
