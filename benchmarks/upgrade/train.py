"""Short epochs with persistent workers, as in https://github.com/Lightning-AI/pytorch-lightning/issues/10389."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1))

    def training_step(self, batch, _index):
        return nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


if __name__ == "__main__":
    data = TensorDataset(torch.randn(2560, 256), torch.randn(2560, 1))
    loader = DataLoader(data, batch_size=128, num_workers=2, persistent_workers=True)
    pl.Trainer(max_epochs=500, logger=False, checkpoint_callback=False).fit(Regressor(), loader)
