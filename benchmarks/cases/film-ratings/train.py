"""Factorise a matrix of film ratings."""

import sys

import torch
from torch import nn
from tqdm import tqdm

FIXED = "--fixed" in sys.argv


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    count = 44000
    viewers, films, stars = torch.randint(200, (count,)), torch.randint(100, (count,)), torch.rand(count) * 5
    tastes, traits = nn.Parameter(torch.rand(200, 8)), nn.Parameter(torch.rand(100, 8))
    optimizer = torch.optim.SGD([tastes, traits], lr=0.05)
    mean = 0.0
    bar = tqdm(range(0, count, 8))
    for start in bar:
        rows = slice(start, start + 8)
        loss = nn.functional.mse_loss((tastes[viewers[rows]] * traits[films[rows]]).sum(1), stars[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        value = loss.item()
        mean = 0.99 * mean + 0.01 * value
        if not FIXED or start % 4000 == 0:
            bar.set_description(f"ratings {start}/{count}")
            bar.set_postfix(loss=value, mean=mean, rmse=mean**0.5, lr=optimizer.param_groups[0]["lr"])


if __name__ == "__main__":
    main()
