"""Train a mixture of experts whose router narrows over time."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Mixture(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router, self.experts = nn.Linear(128, 64), nn.Linear(128, 64 * 16)
        self.active = 64

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores = self.router(x)
        ranks = scores.argsort(-1, descending=True).argsort(-1)
        weights = scores.masked_fill(ranks >= self.active, -1e9).softmax(-1)
        return (self.experts(x).view(-1, 64, 16) * weights.unsqueeze(-1)).sum(1)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = 64
    inputs, targets = torch.randn(2048, 128), torch.randn(2048, 16)
    model = Mixture()
    compiled = torch.compile(model, backend="aot_eager")
    optimizer = torch.optim.Adam(model.parameters())
    for active in range(16, 2, -1):
        model.active = torch.tensor(active) if FIXED else active
        for rows in torch.randperm(len(inputs)).split(256):
            loss = nn.functional.mse_loss(compiled(inputs[rows]), targets[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


if __name__ == "__main__":
    main()
