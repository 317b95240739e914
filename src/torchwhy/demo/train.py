"""Learn to tell the pitch of a noisy tone. The faults in this script are there for torchwhy to find."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

PITCHES = 8
SAMPLES = 512


class Tones(Dataset[tuple[torch.Tensor, int]]):
    def __len__(self) -> int:
        return 3200

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        pitch = index % PITCHES
        noisy = (torch.sin(torch.arange(SAMPLES) * (pitch + 1) / 20) + torch.randn(SAMPLES)).tolist()
        smooth = [sum(noisy[max(0, end - 16) : end]) / 16 for end in range(SAMPLES)]
        return torch.tensor(smooth), pitch


class PitchClassifier(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        hidden = [layer for _ in range(6) for layer in (nn.Linear(128, 128), nn.LayerNorm(128), nn.GELU())]
        self.network = nn.Sequential(nn.Linear(SAMPLES, 128), *hidden, nn.Linear(128, PITCHES))

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        tones, pitches = batch
        loss = nn.functional.cross_entropy(self.network(tones), pitches)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def main() -> None:
    torch.set_num_threads(1)
    L.seed_everything(0)
    trainer = L.Trainer(
        accelerator="cpu",
        max_epochs=1,
        detect_anomaly=True,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(PitchClassifier(), DataLoader(Tones(), batch_size=32, shuffle=True))


if __name__ == "__main__":
    main()
