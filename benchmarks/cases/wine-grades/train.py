"""Grade wines from their spectra."""

import sys

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv


class Cellar(L.LightningDataModule):
    def train_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(torch.randn(3840, 256), torch.randint(6, (3840,))), batch_size=64)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(torch.randn(2048, 256), torch.randint(6, (2048,))), batch_size=64)


class Grader(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(256, 768), nn.GELU(), nn.Linear(768, 768), nn.GELU(), nn.Linear(768, 6))

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        self.log("val_loss", nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    trainer = L.Trainer(accelerator="cpu", max_epochs=1, val_check_interval=1.0 if FIXED else 4)
    trainer.fit(Grader(), datamodule=Cellar())


if __name__ == "__main__":
    main()
