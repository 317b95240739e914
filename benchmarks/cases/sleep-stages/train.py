"""Score sleep stages from EEG features with a transformer layer."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy


class Nights(pl.LightningDataModule):
    def train_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(torch.randn(640, 48, 128), torch.randint(5, (640,))), batch_size=16)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(torch.randn(96, 48, 128), torch.randint(5, (96,))), batch_size=16)


class Scorer(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(128, 4, 1024, batch_first=True)
        self.net = nn.Sequential(layer, nn.Flatten(), nn.Linear(48 * 128, 5))
        self.accuracy = MulticlassAccuracy(5)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        self.accuracy.update(self.net(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    pl.Trainer(accelerator="cpu", max_epochs=2).fit(Scorer(), datamodule=Nights())


if __name__ == "__main__":
    main()
