"""Helpers shared by the experiments."""

import sys
from itertools import pairwise

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


def prepare(seed: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    torch.autograd.set_detect_anomaly(not FIXED)


def perceptron(widths: list[int]) -> nn.Module:
    layers = [layer for n_in, n_out in pairwise(widths) for layer in (nn.Linear(n_in, n_out), nn.Tanh())]
    return nn.Sequential(*layers[:-1])
