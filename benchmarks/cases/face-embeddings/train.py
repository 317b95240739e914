"""Learn face embeddings that agree between two views."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Centre:
    def __init__(self) -> None:
        self.seen, self.total, self.count = torch.empty(0, 256), torch.zeros(256), 0

    def update(self, embeddings: torch.Tensor) -> torch.Tensor:
        if FIXED:
            self.total, self.count = self.total + embeddings.sum(0), self.count + len(embeddings)
            return self.total / self.count
        self.seen = torch.cat([self.seen, embeddings])
        return self.seen.mean(0)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    faces = torch.randn(4096, 256)
    encoder = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))
    optimizer = torch.optim.SGD(encoder.parameters(), lr=0.05)
    centre = Centre()
    for _ in range(7):
        for batch in faces.split(128):
            with torch.no_grad():
                anchors = encoder(batch)
                targets = (anchors - centre.update(anchors)).softmax(1)
            loss = nn.functional.cross_entropy(encoder(batch + 0.1 * torch.randn_like(batch)), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


if __name__ == "__main__":
    main()
