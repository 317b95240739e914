"""Predict the last junction of a route from replayed trips."""

import gc
import random
import sys
from collections import deque

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


def drive(count: int) -> torch.Tensor:
    return torch.randint(3, (count, 24, 2)).cumsum(1)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    if FIXED:
        gc.disable()
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(46, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 2)
    )
    optimizer = torch.optim.Adam(model.parameters())
    replay: deque[list] = deque(maxlen=20)
    for _ in range(130):
        routes = drive(400)
        replay.append(routes.tolist())
        trips = torch.tensor([random.choice(random.choice(replay)) for _ in range(64)]) / 48
        loss = nn.functional.mse_loss(model(trips[:, :-1]), trips[:, -1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
