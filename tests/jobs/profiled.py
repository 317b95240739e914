"""Train under Lightning's own profilers, which write their reports to the current folder."""

import time

import numpy
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

try:
    from pytorch_lightning import profilers
except ImportError:
    from pytorch_lightning import profiler as profilers

numpy.Inf = numpy.inf  # Old versions of ModelCheckpoint use this spelling.

PAUSE_S = 0.01


class Pause(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        time.sleep(PAUSE_S)
        return value.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(2 * PAUSE_S)
        return gradient


class Model(pl.LightningModule):
    def __init__(self, manual):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.automatic_optimization = not manual

    def training_step(self, batch, index):
        loss = Pause.apply(self.layer(batch[0])).sum()
        if self.automatic_optimization:
            return loss
        self.optimizers().zero_grad()
        self.manual_backward(loss)
        self.optimizers().step()
        return None

    def validation_step(self, batch, index):
        Pause.apply(self.layer(batch[0]))

    def test_step(self, batch, index):
        Pause.apply(self.layer(batch[0]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def loader(batches):
    return DataLoader(TensorDataset(torch.zeros(batches, 4)))


def fit(kind, name, manual=False, profiler_options=None, **options):
    profiler = getattr(profilers, kind)(dirpath=".", filename=name, **(profiler_options or {}))
    trainer = pl.Trainer(profiler=profiler, max_epochs=1, logger=False, enable_progress_bar=False, **options)
    model = Model(manual)
    trainer.fit(model, loader(8), loader(3))
    return trainer, model


trainer, model = fit("SimpleProfiler", "simple")
trainer.test(model, loader(5), verbose=False)
fit("SimpleProfiler", "short", profiler_options={"extended": False})
fit("SimpleProfiler", "accumulated", accumulate_grad_batches=4)
fit("SimpleProfiler", "manual", manual=True)
fit("AdvancedProfiler", "advanced", detect_anomaly=True)
if pl.__version__.startswith("2."):
    fit("PyTorchProfiler", "operators")
