"""Estimate parcel delivery times."""

import copy
import sys

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv
SETTINGS = {"delta": 1.0, "depots": {f"depot-{i}": {"hours": [8, 18], "bays": [1, 2, 3]} for i in range(2000)}}


class Estimator(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(40, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 1))

    def options(self, **overrides: float) -> dict:
        return (SETTINGS if FIXED else copy.deepcopy(SETTINGS)) | overrides

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        options = self.options(delta=1 / (1 + self.current_epoch))
        return nn.functional.huber_loss(self.net(batch[0]), batch[1], delta=options["delta"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = DataLoader(TensorDataset(torch.randn(4096, 40), torch.rand(4096, 1)), batch_size=64)
    pl.Trainer(
        accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=2
    ).fit(Estimator(), loader)


if __name__ == "__main__":
    main()
