"""Forecast household load from a stream of meter readings."""

import sys
import time
from collections.abc import Iterator

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

FIXED = "--fixed" in sys.argv


class Archive:
    def __init__(self) -> None:
        self.rows = torch.randn(1440, 97)

    def get(self, start: int, count: int) -> torch.Tensor:
        time.sleep(0.001)
        return self.rows[start : start + count]


class Readings(IterableDataset):
    def __init__(self, page: int) -> None:
        self.archive, self.page = Archive(), page

    def __iter__(self) -> Iterator[torch.Tensor]:
        for start in range(0, len(self.archive.rows), self.page):
            yield from self.archive.get(start, self.page)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(96, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for days in DataLoader(Readings(page=256 if FIXED else 1), batch_size=24):
        loss = nn.functional.l1_loss(model(days[:, :-1]), days[:, -1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
