"""Compress sensor frames with an autoencoder trained by sign momentum."""

from collections.abc import Iterable

import torch
from torch import nn


class SignMomentum(torch.optim.Optimizer):
    def __init__(self, params: Iterable[nn.Parameter], lr: float) -> None:
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"]
                weight.add_(momentum.lerp(weight.grad, 0.1).sign_(), alpha=-group["lr"])
                momentum.lerp_(weight.grad, 0.01)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    frames = torch.randn(4096, 16) @ torch.randn(16, 768)
    model = nn.Sequential(
        nn.Linear(768, 768), nn.GELU(), nn.Linear(768, 32), nn.Linear(32, 768), nn.GELU(), nn.Linear(768, 768)
    )
    optimizer = SignMomentum(model.parameters(), lr=1e-4)
    for _ in range(5):
        for batch in frames.split(256):
            loss = nn.functional.mse_loss(model(batch), batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
