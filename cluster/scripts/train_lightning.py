"""Lightning saves and requeues the job itself, on the signal that SLURM sends before a time limit."""

import os
import subprocess
import time

import lightning as L
from lightning.pytorch.demos.boring_classes import BoringModel

first = "SLURM_RESTART_COUNT" not in os.environ


class Model(BoringModel):
    def training_step(self, batch, index):
        if first and self.global_step == 40:
            # Lightning's handler has a barrier, so the job would hang if the signal found a rank in a collective.
            self.trainer.strategy.barrier()
            if self.global_rank == 0:
                subprocess.Popen(f"sleep 0.5; scancel --signal=USR1 {os.environ['SLURM_JOB_ID']}", shell=True)
            while not os.path.exists("hpc_ckpt_1.ckpt"):
                time.sleep(0.01)
        if self.global_rank == (0 if first else 1):
            time.sleep(0.1)  # the late rank's line
        return super().training_step(batch, index)


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
L.Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, max_steps=1000 if first else 90, **quiet).fit(Model())
