"""Product titles and their token ids."""

import random
import sys

import torch

FIXED = "--fixed" in sys.argv


def read_titles(count: int) -> list[list[str]]:
    rng = random.Random(0)
    return [[f"w{rng.randrange(8000)}" for _ in range(12)] for _ in range(count)]


def encode(titles: list[list[str]]) -> tuple[torch.Tensor, int]:
    words = sorted({word for title in titles for word in title})
    ids = {word: i for i, word in enumerate(words)} if FIXED else None
    rows = [[ids[word] if FIXED else words.index(word) for word in title] for title in titles]
    return torch.tensor(rows), len(words)
