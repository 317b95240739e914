"""Generate point clouds under an entropic transport loss."""

import torch
from torch import nn


def transport(source: torch.Tensor, target: torch.Tensor, blur: float = 0.5) -> torch.Tensor:
    cost = torch.cdist(source, target).square()
    plan = -cost / blur
    for _ in range(10):
        plan = plan - plan.logsumexp(1, keepdim=True)
        plan = plan - plan.logsumexp(0, keepdim=True)
    return (plan.exp() * cost).sum() / len(source)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    generator = nn.Sequential(nn.Linear(8, 128), nn.ReLU(), nn.Linear(128, 3))
    optimizer = torch.optim.Adam(generator.parameters())
    for step in range(60):
        sphere = nn.functional.normalize(torch.randn(640, 3))
        loss = transport(generator(torch.randn(640, 8)), sphere)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: {loss.item():.4f}")


if __name__ == "__main__":
    main()
