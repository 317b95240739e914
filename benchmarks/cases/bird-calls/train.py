"""Recognise bird calls from stored spectra."""

import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv


class Calls(Dataset):
    def __init__(self) -> None:
        self.table = np.random.default_rng(0).random((32, 128), dtype=np.float32)
        np.savetxt("calls.csv", self.table, delimiter=",")

    def __len__(self) -> int:
        return 768

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        table = self.table if FIXED else np.loadtxt("calls.csv", delimiter=",", dtype=np.float32)
        return table[index % 32], index % 8


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 8))
    optimizer = torch.optim.Adam(model.parameters())
    for step, (spectra, species) in enumerate(DataLoader(Calls(), batch_size=24, shuffle=True), 1):
        loss = nn.functional.cross_entropy(model(spectra), species)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if not FIXED or step % 32 == 0:
            torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")


if __name__ == "__main__":
    main()
