"""A recording grows with its windows, and not with the passes through a loader or the changes of a fact."""

import json
import random
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import torchwhy
from torchwhy.probe.fact_log import FactLog
from torchwhy.readers.recording.process import Process


def loader(batches, batch_size):
    return DataLoader(torch.ones(batches * batch_size, 2), batch_size=batch_size)


def train(clock, loaders, rounds):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with torchwhy.record() as recording:
        for _ in range(rounds):
            for batch in (batch for one in loaders() for batch in one):
                clock.spend(0.0002)
                model(batch).sum().backward()
                optimizer.step()
    (file,) = Path(recording.result.source).glob("process-*.jsonl")
    return recording.result, Counter(json.loads(line)["type"] for line in file.read_text().splitlines())


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_passes_of_one_batch(clock, is_made_anew):
    kept = loader(1, 4)
    run, records = train(clock, lambda: [loader(1, 4) if is_made_anew else kept], 2000)
    assert (run.steps, run.epochs, run.work["batch_size"]) == (2000, 2000, 4)
    assert records["batch"] <= 5 * records["window"] < 500


@pytest.mark.parametrize("order", [1, -1])
def test_loaders_that_take_turns_give_the_settings_of_most_steps(clock, order):
    loaders = [loader(2, 8), loader(1, 4)][::order]
    run, records = train(clock, lambda: loaders, 800)
    assert (run.steps, run.settings["loader.batch_size"], run.work["dataset_length"]) == (2400, 8, 16)
    assert records["settings"] + records["work"] < 400


@pytest.mark.parametrize("lengths", [(2, 3, 4), (5, 3, 3), (5, 2, 4)])
def test_of_three_loaders_none_need_have_half_the_steps(clock, lengths):
    loaders = [loader(length, size) for length, size in zip(lengths, (2, 4, 8), strict=True)]
    run, _ = train(clock, lambda: loaders, 200)
    assert run.settings["loader.batch_size"] == max(loaders, key=len).batch_size


@pytest.mark.parametrize("seed", range(20))
def test_a_value_that_holds_for_most_steps_and_the_last_one_are_read_back(seed):
    chance, loop, changes = random.Random(seed), SimpleNamespace(steps=0), []
    log = FactLog(loop, SimpleNamespace(add=lambda _, step, values: changes.append((step, values["fact"]))))
    for _ in range(3):
        for number in range(50):
            log.note("work", {"fact": number})
            loop.steps += 1
        for _ in range(200):
            value = ["usual"] if chance.random() < 0.7 else [chance.randrange(4)]
            log.note("work", {"fact": value})
            loop.steps += chance.randrange(4)
        log.end_window()
        assert changes[-1][1] == value == log.get("work", "fact")
    read = Process.prevailing(SimpleNamespace(facts={"work": {"fact": changes}}), "work", range(loop.steps))
    assert read == {"fact": ["usual"]} and len(changes) <= 30 and changes == sorted(changes, key=lambda one: one[0])
