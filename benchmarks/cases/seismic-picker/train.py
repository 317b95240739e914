"""Pick wave arrivals in three-channel seismograms."""

import sys

import numpy as np
import torch
from torch import nn

FIXED = "--fixed" in sys.argv


def load_survey(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    rng = np.random.default_rng(0)
    traces = torch.from_numpy(rng.standard_normal((count, 3, 512)))
    if FIXED:
        traces = traces.float()
    return traces, traces.square().sum(1).argmax(1)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    traces, arrivals = load_survey(320)
    model = nn.Sequential(
        nn.Conv1d(3, 64, 7, padding=3),
        nn.ReLU(),
        nn.Conv1d(64, 64, 7, padding=3),
        nn.ReLU(),
        nn.Conv1d(64, 1, 1),
        nn.Flatten(),
    )
    model.to(traces.dtype)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(2):
        for rows in torch.randperm(len(traces)).split(16):
            loss = nn.functional.cross_entropy(model(traces[rows]), arrivals[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: {loss.item():.3f}")


if __name__ == "__main__":
    main()
