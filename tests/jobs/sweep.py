"""A Hydra application that fits twice in each job, once under torchwhy.Profiler."""

import os

import hydra
import lightning as L
from lightning.pytorch.demos.boring_classes import BoringModel

import torchwhy


@hydra.main(version_base="1.3")
def main(config):
    for profiler in (None, torchwhy.Profiler(os.getcwd(), "perf")):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = L.Trainer(accelerator="cpu", max_steps=config.steps, profiler=profiler, **quiet)
        trainer.fit(BoringModel())
        print("steps", trainer.global_step)


main()
