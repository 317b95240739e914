"""Assign protein chains to families with Fabric."""

import random
import sys

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader

FIXED = "--fixed" in sys.argv


def assemble(samples: list[tuple[list[int], int]]) -> tuple[torch.Tensor, torch.Tensor]:
    padded = torch.zeros(len(samples), 200, dtype=torch.long)
    for row, (chain, _) in enumerate(samples):
        if FIXED:
            padded[row, : len(chain)] = torch.tensor(chain)
            continue
        for column, residue in enumerate(chain):
            padded[row, column] = residue
    return padded, torch.tensor([family for _, family in samples])


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng = random.Random(0)
    chains = [(rng.choices(range(1, 21), k=rng.randint(120, 200)), rng.randrange(10)) for _ in range(1600)]
    fabric = L.Fabric(accelerator="cpu", devices=1)
    model = nn.Sequential(nn.Embedding(21, 16), nn.Flatten(), nn.Linear(3200, 256), nn.ReLU(), nn.Linear(256, 10))
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.02))
    loader = fabric.setup_dataloaders(DataLoader(chains, batch_size=32, shuffle=True, collate_fn=assemble))
    for _ in range(2):
        for residues, families in loader:
            optimizer.zero_grad()
            fabric.backward(nn.functional.cross_entropy(model(residues), families))
            optimizer.step()


if __name__ == "__main__":
    main()
