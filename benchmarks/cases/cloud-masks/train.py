"""Segment clouds in satellite tiles."""

import gc

import torch
from torch import nn


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tiles = torch.randn(240, 4, 48, 48)
    masks = (tiles.mean(1, keepdim=True) > 0).float()
    model = nn.Sequential(
        nn.Conv2d(4, 48, 3, padding=1), nn.ReLU(), nn.Conv2d(48, 48, 5, padding=2), nn.ReLU(), nn.Conv2d(48, 1, 1)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(2):
        total = 0.0
        for rows in torch.randperm(len(tiles)).split(8):
            loss = nn.functional.binary_cross_entropy_with_logits(model(tiles[rows]), masks[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: {total / 30:.4f}", flush=True)
        torch.save(model.state_dict(), f"epoch-{epoch}.pt")
        if epoch == 0:
            gc.collect()


if __name__ == "__main__":
    main()
