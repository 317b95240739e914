"""Lightning on two gloo ranks that it starts itself, with the faults that the arguments name."""

import sys
import time

import lightning as L
import torch
from torch.utils.data import DataLoader

import torchwhy


class Module(L.LightningModule):
    def __init__(self, fault):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.fault = fault

    def training_step(self, batch):
        loss = self.layer(batch).mean()
        if self.fault == "sync_dist":
            for index in range(8):
                self.log(f"value{index}", loss, sync_dist=True)
        return loss

    def on_train_batch_end(self, *_):
        if self.fault == "late" and self.global_rank == 0:
            time.sleep(0.1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


if __name__ == "__main__":
    strategy, fault, *profiled = sys.argv[1:]
    trainer = L.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=strategy,
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        profiler=torchwhy.Profiler("profiles", "run") if profiled else None,
    )
    trainer.fit(Module(fault), DataLoader(torch.ones(160, 4), batch_size=2))
