"""Predict clicks from categorical fields with Fabric."""

import sys

import torch
from lightning.fabric import Fabric
from torch import nn
from torch.utils.data import DataLoader, StackDataset

FIXED = "--fixed" in sys.argv
FIELDS = [f"field_{i}" for i in range(12)]


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    fabric = Fabric(accelerator="cpu", devices=1)
    columns = {name: torch.randint(100, (1400,)) + 100 * i for i, name in enumerate(FIELDS)}
    impressions = StackDataset(clicked=torch.randint(2, (1400, 1)).float(), **columns)
    loader = DataLoader(impressions, batch_size=4, shuffle=True, num_workers=0 if FIXED else 2)
    loader = fabric.setup_dataloaders(loader)
    model = nn.Sequential(nn.Embedding(1200, 16), nn.Flatten(), nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 1))
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.05))
    for batch in loader:
        logits = model(torch.stack([batch[name] for name in FIELDS], 1))
        loss = nn.functional.binary_cross_entropy_with_logits(logits, batch["clicked"])
        optimizer.zero_grad()
        fabric.backward(loss)
        optimizer.step()


if __name__ == "__main__":
    main()
