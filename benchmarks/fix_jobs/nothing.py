"""A sound loop that is all large products, so there is nothing to gain."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 768))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.randn(1024, 768)
for _ in range(150):
    # Where the processor has bfloat16, that would be something to gain.
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        loss = nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
