"""Sort product titles into departments."""

import corpus
import torch
from torch import nn


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    titles = corpus.read_titles(4608)
    tokens, vocabulary_size = corpus.encode(titles)
    departments = tokens[:, 0] % 20
    model = nn.Sequential(nn.EmbeddingBag(vocabulary_size, 64), nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 20))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(5):
        for rows in torch.randperm(len(tokens)).split(256):
            loss = nn.functional.cross_entropy(model(tokens[rows]), departments[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: {loss.item():.3f}")


if __name__ == "__main__":
    main()
