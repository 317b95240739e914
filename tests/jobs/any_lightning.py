"""Runs on every pytorch-lightning from 1.5, and sleeps in known places."""

import time

import numpy
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset

import torchwhy

PAUSE = 0.004
numpy.Inf = numpy.inf  # Old ModelCheckpoints use the name that NumPy 2 removed.


class Data(Dataset):
    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return self.batches

    def __getitem__(self, index):
        time.sleep(PAUSE)
        return torch.ones(3)


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def forward(self, batch):
        time.sleep(PAUSE)
        return self.layer(batch).sum()

    def training_step(self, batch, batch_idx):
        loss = self(batch)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self(batch)

    def test_step(self, batch, batch_idx):
        self(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Dawdle(pl.Callback):
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        time.sleep(PAUSE)


model = Model()
logger = pl.loggers.CSVLogger("logs")
profiler = torchwhy.Profiler("profile", "report")
trainer = pl.Trainer(accelerator="cpu", max_epochs=2, callbacks=[Dawdle()], logger=logger, profiler=profiler)
trainer.fit(model, DataLoader(Data(12)), DataLoader(Data(2)))
trainer = pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
trainer.test(model, DataLoader(Data(2)))
trainer.predict(model, DataLoader(Data(2)))
