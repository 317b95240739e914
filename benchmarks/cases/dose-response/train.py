"""Fit a logistic dose-response curve."""

import sys

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv


class Curve(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(3, 1)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self.linear(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    doses = torch.randn(6000, 3)
    loader = DataLoader(TensorDataset(doses, (doses.sum(1, keepdim=True) > 0).float()), batch_size=2)
    model = Curve()
    if FIXED:
        optimizer = model.configure_optimizers()
        for index, batch in enumerate(loader):
            optimizer.zero_grad()
            model.training_step(batch, index).backward()
            optimizer.step()
    else:
        pl.Trainer(
            accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1
        ).fit(model, loader)


if __name__ == "__main__":
    main()
