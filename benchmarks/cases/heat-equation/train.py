"""Solve the heat equation with a physics-informed network."""

import common
import torch
from torch import nn


def residual(model: nn.Module, points: torch.Tensor) -> torch.Tensor:
    (slope,) = torch.autograd.grad(model(points).sum(), points, create_graph=True)
    (bend,) = torch.autograd.grad(slope[:, 0].sum(), points, create_graph=True)
    return slope[:, 1] - 0.1 * bend[:, 0]


def main() -> None:
    common.prepare(seed=0)
    model = common.perceptron([2, 64, 64, 64, 1])
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(220):
        inside = torch.rand(256, 2, requires_grad=True)
        start = torch.rand(64, 2) * torch.tensor([1.0, 0.0])
        mismatch = model(start) - torch.sin(torch.pi * start[:, :1])
        loss = residual(model, inside).square().mean() + mismatch.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
