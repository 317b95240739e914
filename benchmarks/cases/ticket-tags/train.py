"""Tag support tickets with their topics."""

import sys

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MultilabelAveragePrecision

FIXED = "--fixed" in sys.argv


class Tagger(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(128, 384), nn.ReLU(), nn.Linear(384, 256), nn.ReLU(), nn.Linear(256, 80))
        self.ranking = MultilabelAveragePrecision(num_labels=80)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        logits = self.net(batch[0])
        if not FIXED or batch_idx == 0:
            self.log("precision", self.ranking(logits.detach().sigmoid(), batch[1]))
        return nn.functional.binary_cross_entropy_with_logits(logits, batch[1].float())

    def on_after_backward(self) -> None:
        if not FIXED or self.global_step == 0:
            self.log("spread", max(p.grad.abs().quantile(0.99) for p in self.parameters()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = DataLoader(TensorDataset(torch.randn(8192, 128), torch.randint(2, (8192, 80))), batch_size=128)
    L.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1).fit(
        Tagger(), loader
    )


if __name__ == "__main__":
    main()
