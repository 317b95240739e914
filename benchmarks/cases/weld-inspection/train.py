"""Find flawed welds in X-ray patches with Fabric."""

import time

import torch
from lightning.fabric import Fabric
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Patches(Dataset):
    def __init__(self) -> None:
        self.images = torch.randn(352, 1, 40, 40)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(0.0005)
        return self.images[index].rot90(int(torch.randint(4, ())), (1, 2)), index % 2


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    fabric = Fabric(accelerator="cpu", devices=1)
    model = nn.Sequential(
        nn.Conv2d(1, 48, 3),
        nn.ReLU(),
        nn.Conv2d(48, 96, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(96, 2),
    )
    model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))
    loader = DataLoader(Patches(), batch_size=16, shuffle=True, num_workers=1, persistent_workers=True)
    loader = fabric.setup_dataloaders(loader)
    for _ in range(2):
        for images, flawed in loader:
            optimizer.zero_grad()
            fabric.backward(nn.functional.cross_entropy(model(images), flawed))
            optimizer.step()


if __name__ == "__main__":
    main()
