"""Whether a change left the training as it was, judged on real runs of a small model."""

import math
import os

import pytest
import torch
import torch.nn.functional as F
from helpers import as_json, invoke
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torchwhy
from torchwhy.analysis.likeness import judge


def train(
    seed=0, batch_size=16, steps=40, rate=1e-3, decay=0.01, fused=False, bf16=False, by_halves=False,
    before=lambda *_: None, updates=lambda _step: True, hidden=lambda values: values, noise=lambda: 0.0,
):  # fmt: skip
    torch.manual_seed(seed)
    # The first bias has no true gradient, because of the normalisation.
    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Linear(32, 32), nn.Linear(32, 3))
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay, fused=fused)
    samples = TensorDataset(torch.randn(16 * steps, 8), torch.randint(3, [16 * steps]))
    with torchwhy.record() as recording:
        for step, (inputs, labels) in enumerate(DataLoader(samples, batch_size)):
            before(model, optimizer, step)
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                scores = model[3:](hidden(model[:3](inputs + noise())))
            losses = F.cross_entropy(scores.float(), labels, reduction="none")
            (losses[::2].mean() / 2 + losses[1::2].mean() / 2 if by_halves else losses.mean()).backward()
            if updates(step):
                optimizer.step()
            optimizer.zero_grad()
    return recording.result


def freeze(model, *_):
    model[3].requires_grad_(False)


def slow_down_late(_model, optimizer, step):
    if step == 20:
        optimizer.param_groups[0]["lr"] *= 0.9


@pytest.mark.parametrize(
    ("change", "verdict", "reason"),
    [
        ({}, "identical", "the first 40 losses and the sampled weights are the same"),
        ({"fused": True}, "close", "only by rounding"),
        ({"by_halves": True}, "close", "only by rounding"),
        ({"bf16": True}, "close", "only by rounding"),
        ({"batch_size": 8}, "different", "batch size went from 16 to 8"),
        ({"updates": lambda step: step != 30}, "different", "38 updates in place of 39"),
        ({"before": freeze}, "different", "trainable parameters"),
        ({"hidden": torch.Tensor.detach}, "different", "get a gradient"),
        ({"rate": 0.99e-3}, "different", ""),
        ({"decay": 0.2}, "different", ""),
        ({"bf16": True, "rate": 0.9e-3}, "different", "weights have moved differently"),
        ({"seed": 1}, "unknown", "do not start alike"),
    ],
)
def test_the_verdict_on_two_single_runs(change, verdict, reason):
    comparison = torchwhy.diff(train(), train(**change))
    assert (comparison.training, reason in comparison.training_reason) == (verdict, True), comparison.training_reason


def test_a_rerun_tells_other_random_numbers_from_another_change(monkeypatch):
    def evaluate(_model, _optimizer, step):
        if step == 10:
            list(DataLoader([1]))

    monkeypatch.setenv("TORCHWHY_SEED", "0")
    base, evaluating, slowed = (train(hidden=F.dropout, before=one) for one in (lambda *_: 0, evaluate, slow_down_late))
    assert judge(base, evaluating).reason.endswith("pass 11, where it has drawn other random numbers")
    assert judge(base, slowed).reason.endswith("pass 22")


def test_a_small_change_that_comes_late_is_not_rounding():
    judged = judge(train(), train(before=slow_down_late))
    assert judged[:2] == ("different", "the losses part at backward pass 22")


def test_last_bits_that_part_late_are_rounding():
    factors = iter([1.0] * 15 + [1 + 2**-23] * 25)
    assert judge(train(), train(hidden=lambda values: values * next(factors))).verdict == "close"


def test_repeats_show_what_can_be_expected():
    base, again = train(), train()
    assert judge(base, train(seed=1), [again]).verdict == "different"
    assert judge(base, train(steps=30), [again])[:2] == ("different", "it takes 30 steps in place of 40")
    first, second, third = (train(noise=lambda: torch.tensor(list(os.urandom(16)))[:, None] / 256) for _ in range(3))
    assert judge(first, second, [third])[:2] == (
        "unknown",
        "the unchanged script does not repeat itself, even when it is seeded",
    )


def test_losses_that_are_not_numbers_compare_and_are_written_as_json():
    base, new = (train(noise=lambda: math.nan) for _ in range(2))
    assert as_json("diff", base.source, new.source)["training"] == "identical"
    assert judge(train(), new, [train()])[::2] == ("different", 1.0)


def test_diff_says_it_only_where_it_is_known():
    base = train()
    assert "The training is close" in invoke("diff", base.source, train(fused=True).source).stdout
    assert "he training" not in invoke("diff", base.source, train(seed=1).source).stdout
