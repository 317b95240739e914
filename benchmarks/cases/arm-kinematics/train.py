"""Learn the inverse kinematics of a six-joint arm."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


def poses_of(angles: torch.Tensor) -> torch.Tensor:
    headings = angles.cumsum(1)
    return torch.cat([headings.cos().cumsum(1), headings.sin().cumsum(1)], 1)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 256), nn.SiLU(), nn.Linear(256, 256), nn.SiLU(), nn.Linear(256, 6))
    optimizer = torch.optim.Adam(model.parameters())
    every = 200 if FIXED else 1
    with open("run.txt", "w") as journal:
        for step in range(450):
            angles = torch.rand(48, 6)
            guess = model(poses_of(angles))
            loss = nn.functional.mse_loss(guess, angles)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % every == 0:
                print(f"step {step} loss {loss:.4f}\npredicted {guess}\nwanted {angles}", file=journal, flush=True)


if __name__ == "__main__":
    main()
