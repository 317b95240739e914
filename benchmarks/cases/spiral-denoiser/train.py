"""Denoise points on a spiral, and keep a smoothed copy of the network for sampling."""

import copy
import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


@torch.no_grad()
def follow(teacher: nn.Module, student: nn.Module, decay: float = 0.99) -> None:
    if FIXED:
        torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 1 - decay)
        return
    for name, weight in student.named_parameters():
        teacher.state_dict()[name].copy_(decay * teacher.state_dict()[name] + (1 - decay) * weight)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.LayerNorm(96), nn.Linear(96, 96), nn.SiLU()) for _ in range(12)]
    student = nn.Sequential(nn.Linear(2, 96), *blocks, nn.Linear(96, 2))
    teacher = copy.deepcopy(student)
    optimizer = torch.optim.AdamW(student.parameters())
    for _ in range(100):
        turn, noise = torch.rand(128, 1) * 10, torch.randn(128, 2)
        points = turn * torch.cat([turn.cos(), turn.sin()], 1)
        loss = nn.functional.mse_loss(student(points + 0.3 * noise), noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        follow(teacher, student)


if __name__ == "__main__":
    main()
