"""A training job with a step of about 1 ms, which runs a block of steps each time it is handed the baton."""

import os
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BLOCK = 25


class Baton:
    def __init__(self) -> None:
        self.steps = 0
        self.started = 0.0

    def step(self) -> None:
        if self.steps % BLOCK == 0:
            print(f"block {time.perf_counter() - self.started}", flush=True)
            if not sys.stdin.readline():
                os._exit(0)
            self.started = time.perf_counter()
        self.steps += 1


def network(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))


def loader(batch_size: int) -> DataLoader:
    return DataLoader(TensorDataset(torch.randn(8192, 64), torch.randn(8192, 1)), batch_size=batch_size)


def plain(baton: Baton) -> None:
    model, batches = network(256), loader(32)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    while True:
        for inputs, targets in batches:
            loss = nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            baton.step()


def lightning(baton: Baton) -> None:
    import lightning as L

    class Model(L.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = network(32)

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            baton.step()
            return nn.functional.mse_loss(self.network(batch[0]), batch[1])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), lr=1e-3)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    L.Trainer(accelerator="cpu", max_epochs=-1, **quiet).fit(Model(), loader(8))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    {"plain": plain, "lightning": lightning}[sys.argv[1]](Baton())
