"""The batch size is right or absent."""

import pytest
import torch
from helpers import invoke
from torch import nn
from torch.utils.data import DataLoader, RandomSampler

import torchwhy

ROWS = torch.ones(48, 3)


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)

    def forward(self, rows, *_others):
        return self.layer(rows)


def batch_size(forward, batches=range(4)):
    with torchwhy.record() as recording:
        for batch in batches:
            forward(batch).sum().backward()
    return recording.result.work.get("batch_size")


def test_it_is_not_taken_from_a_module_that_is_given_a_parameter_or_a_constant():
    model, gain, table = Joined(), nn.Parameter(torch.ones(2, 3)), nn.Embedding(7, 1)
    assert batch_size(lambda _: nn.Sigmoid()(torch.ones(5)).sum() * model(ROWS)) == 48
    assert batch_size(lambda _: model(gain).sum() * model(ROWS)) == 48
    assert batch_size(lambda _: table(torch.arange(7)).sum() * model(ROWS)) is None
    assert batch_size(lambda _: nn.Sigmoid()(gain)) is None


@pytest.mark.parametrize(("batch_first", "wanted"), [(True, 9), (False, None)])
def test_sequences(batch_first, wanted):
    recurrent, attention = (
        nn.GRU(4, 2, batch_first=batch_first),
        nn.TransformerEncoderLayer(4, 1, 4, batch_first=batch_first),
    )
    assert batch_size(lambda _: recurrent(torch.ones(9, 5, 4))[0]) == wanted
    assert batch_size(lambda _: attention(torch.ones(9, 5, 4))) == wanted


def test_graphs_and_single_samples_have_none():
    model = Joined()
    assert batch_size(lambda _: model(ROWS, torch.ones(2, 90))) is None
    assert batch_size(lambda _: model(ROWS, torch.eye(48))) is None
    assert batch_size(lambda _: model(ROWS[0])) is None
    assert batch_size(lambda _: sum(model(row) for row in ROWS.split(1))) is None


@pytest.mark.parametrize(
    ("loader", "prepare", "wanted"),
    [
        (DataLoader(ROWS, 8), lambda batch: batch.repeat(5, 1), 8),
        (
            DataLoader(ROWS, 8, collate_fn=lambda rows: (torch.ones(31, 3), torch.ones(2, 70))),
            lambda batch: batch[0],
            8,
        ),
        (DataLoader(ROWS, 8, collate_fn=lambda rows: torch.ones(20, len(rows), 3)), None, 8),
        (DataLoader(range(48), 8, collate_fn=lambda rows: ROWS[: 8 - rows[0] // 8]), None, None),
        (DataLoader(ROWS[:6], 1), None, 1),
        (DataLoader(ROWS.view(4, 12, 3), 1), lambda batch: batch[0], None),
        (DataLoader(ROWS.view(4, 12, 3), None), None, 12),
        (DataLoader(ROWS.view(4, 12, 3), None), lambda batch: batch[None], None),
        (DataLoader(ROWS, batch_sampler=[[0, 1, 2]] * 5), None, 3),
        (DataLoader(ROWS, batch_sampler=[range(size) for size in range(2, 8)]), None, None),
    ],
)
def test_loaders(loader, prepare, wanted):
    model = Joined()
    assert batch_size(lambda batch: model(prepare(batch) if prepare else batch), loader) == wanted


def test_a_dataset_that_is_smaller_than_a_batch():
    loader = DataLoader(ROWS, 500)
    assert batch_size(Joined(), (batch for _ in range(4) for batch in loader)) == 48


@pytest.mark.parametrize(
    ("options", "samples"),
    [
        ({}, 24),
        ({"drop_last": True}, 40),
        ({"sampler": RandomSampler(ROWS, replacement=True, num_samples=80)}, 40),
        ({"sampler": range(44)}, 22),
    ],
)
def test_samples_a_second_allows_for_a_short_last_batch(clock, options, samples):
    model, loader = Joined(), DataLoader(ROWS, 40, **options)
    with torchwhy.record() as recording:
        for batch in (batch for _ in range(30) for batch in loader):
            clock.spend(0.1)
            model(batch).sum().backward()
    assert f" {10 * samples} samples/s" in invoke("report", recording.result.source).stdout
    assert "samples/s" in invoke("report", recording.result.source, "--last", "2.1s").stdout


def test_a_batch_that_is_split_over_many_steps():
    model = Joined()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with torchwhy.record() as recording:
        for batch in DataLoader(torch.ones(200, 3), 200):
            for part in batch.split(2):
                model(part).sum().backward()
                optimizer.step()
    assert recording.result.steps > 1 and "batch_size" not in recording.result.work
