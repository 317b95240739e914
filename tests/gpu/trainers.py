"""Loops that Lightning and Hugging Face's Trainer run."""

import time
from functools import partial

import gpu_device as device
import lightning as L
import torch
import torch.nn.functional as F
import transformers
from lightning.pytorch.callbacks import TQDMProgressBar
from transformers import Trainer, TrainingArguments

from gpu.parts import batches, compute_in_python, network


class Classifier(L.LightningModule):
    def __init__(self, python_s):
        super().__init__()
        self.network, self.python_s = network(0.096), python_s

    def training_step(self, batch):
        device.mark("step")
        if self.python_s:
            compute_in_python(self.python_s)
        inputs, labels = batch
        loss = F.cross_entropy(self.network(inputs), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def lightning(python_s=0.0):
    """The progress bar reads the loss in each step, so that is where the host waits."""
    options = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    trainer = L.Trainer(accelerator="cuda", devices=1, max_epochs=1, callbacks=[TQDMProgressBar()], **options)
    trainer.fit(Classifier(python_s), batches(24))


lightning_with_python_in_the_step = partial(lightning, 0.064)


class WithLoss(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network(0.048)

    def forward(self, inputs, labels):
        device.mark("step")
        return {"loss": F.cross_entropy(self.network(inputs), labels)}


class HostWork(transformers.TrainerCallback):
    def on_step_end(self, *_arguments, **_options):
        time.sleep(0.024)


def hugging_face(nan_filter=True):
    """The filter, which is on by default, reads the loss. Without it the callback's work is hidden by the device's."""
    arguments = TrainingArguments(
        "trainer",
        num_train_epochs=1,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
        logging_nan_inf_filter=nan_filter,
    )
    samples = [{"inputs": torch.randn(16), "labels": 0} for _ in range(8 * 32)]
    Trainer(WithLoss(), arguments, train_dataset=samples, callbacks=[HostWork()]).train()


hugging_face_without_the_filter = partial(hugging_face, nan_filter=False)
