"""Spot keywords in short feature sequences."""

import sys

import torch
from torch import nn
from torch.profiler import profile, schedule

FIXED = "--fixed" in sys.argv


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    clips, words = torch.randn(512, 30, 13), torch.randint(8, (512,))
    cell, head = nn.GRUCell(13, 32), nn.Linear(32, 8)
    optimizer = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=2e-3)
    plan = schedule(wait=1, warmup=1, active=3, repeat=1 if FIXED else 0)
    with profile(schedule=plan, record_shapes=True) as session:
        for _ in range(70):
            rows = torch.randint(len(clips), (8,))
            state = None
            for frame in clips[rows].unbind(1):
                state = cell(frame, state)
            loss = nn.functional.cross_entropy(head(state), words[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            session.step()
    print(f"final loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
