"""Predict the next note of a melody with a gated recurrence."""

import torch
from torch import nn
from tqdm import trange


class Melody(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.mix, self.out = nn.Embedding(88, 64), nn.Linear(320, 512), nn.Linear(256, 88)

    def forward(self, notes: torch.Tensor) -> torch.Tensor:
        state, states = torch.zeros(len(notes), 256), []
        for note in self.embed(notes).unbind(1):
            gate, proposal = self.mix(torch.cat([note, state], 1)).chunk(2, 1)
            state = torch.lerp(state, proposal.tanh(), gate.sigmoid())
            states.append(state)
        return self.out(torch.stack(states, 1))


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Melody()
    optimizer = torch.optim.Adam(model.parameters())
    bar = trange(60)
    for _ in bar:
        notes = torch.randint(3, (48, 33)).cumsum(1)
        loss = nn.functional.cross_entropy(model(notes[:, :-1]).flatten(0, 1), notes[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        bar.set_postfix(loss=loss.item())


if __name__ == "__main__":
    main()
