"""Real jobs in which one line serves two callers. It is wasteful for the cheap one, and sound for the costly one."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from helpers import causes
from torch import nn
from training import run_steps

pytestmark = pytest.mark.filterwarnings("ignore")


class Layer(nn.Linear):
    def forward(self, inputs):
        return F.linear(inputs, self.weight)


def test_outputs_that_a_cheap_layer_wastes_are_not_priced_by_a_costly_one_of_its_class():
    costly, cheap, states = Layer(512, 512), Layer(512, 4), torch.randn(600, 512)

    def loss():
        hidden = costly(states)
        return hidden.square().mean() + cheap(hidden)[:16].sum()

    assert "discarded-work" not in causes(run_steps(loss, nn.ModuleList([costly, cheap])))


def test_work_that_one_caller_repeats_is_not_priced_by_what_another_asks_of_the_same_line():
    frozen, head, fixed = Layer(512, 512).requires_grad_(False), nn.Linear(512, 1), torch.randn(600, 512)
    batches = itertools.cycle(torch.randn(7, 400, 512))

    def loss():
        anchors = frozen(fixed)
        features = frozen(next(batches))
        return head(features[:8] - anchors[:8]).sum()

    run = run_steps(loss, head)
    assert causes(run) == ["repeated-work"] and "anchors = frozen(fixed)" in run.findings[0].location.source


def test_small_layers_that_repeat_say_nothing_of_a_large_one_in_the_same_loop():
    layers = nn.ModuleList([*(Layer(8, 512) for _ in range(12)), Layer(512, 512)]).requires_grad_(False)
    head, absent, batches = nn.Linear(512, 1), torch.zeros(1, 8), itertools.cycle(torch.randn(7, 1500, 512))

    def loss():
        parts = []
        for layer, inputs in zip(layers, [absent] * 12 + [next(batches)], strict=True):
            part = layer(inputs)
            parts.append(part[:1])
        return head(torch.cat(parts)).sum()

    assert "repeated-work" not in causes(run_steps(loss, head))


def test_a_few_sampled_tokens_are_not_priced_by_the_training_batch():
    model = nn.Sequential(nn.Embedding(50, 96), nn.Linear(96, 384), nn.GELU(), nn.Linear(384, 50))

    def scores(tokens):
        logits = model(tokens[:, -64:])
        return logits.log_softmax(-1)

    def loss():
        tokens = torch.ones(1, 1, dtype=torch.long)
        with torch.no_grad():
            for _ in range(8):
                tokens = torch.cat([tokens, scores(tokens)[:, -1].exp().multinomial(1)], 1)
        return scores(torch.randint(50, (128, 48))).mean()

    assert "repeated-work" not in causes(run_steps(loss, model))


def test_an_unused_graph_is_not_priced_by_work_that_builds_none():
    layer, monitor, pool = nn.Linear(64, 64), nn.Linear(64, 4), nn.MaxPool2d(9, 1)

    def apply(module, inputs):
        return module(inputs)

    def loss():
        hidden = layer(apply(pool, torch.rand(8, 1, 72, 72)))
        apply(monitor, hidden).mean().item()
        return hidden.square().mean()

    assert "discarded-work" not in causes(run_steps(loss, layer))


def test_a_few_pairs_are_not_priced_by_many_calls_that_make_none():
    layer, centre, anchors = nn.Linear(64, 64), torch.randn(1, 64), torch.randn(16, 64)

    def distances(points, others):
        return (points[:, None] - others).pow(2).sum(-1)

    def loss():
        points = layer(torch.rand(32, 64))
        near = distances(points, anchors).mean()
        for _ in range(60):
            points = points / distances(points, centre).sqrt()
        return near + points.mean()

    assert "copying" not in causes(run_steps(loss, layer))


def test_pairs_that_go_through_tanh_are_needed_whatever_another_caller_gives():
    layer, keys = nn.Linear(64, 64), torch.randn(128, 64)

    def attend(queries, keys):
        pairs = queries[:, None] + keys[None]
        hidden = pairs.tanh()
        scores = hidden.sum(2)
        return scores.mean()

    def loss():
        total, many = attend(layer(torch.rand(128, 64)), keys), layer(torch.rand(4096, 64))
        for _ in range(7):
            total = total + attend(many, keys[:1])
        return total

    assert "only to be reduced" not in str(run_steps(loss, layer).findings)


def test_many_small_turns_are_not_priced_by_a_few_large_ones():
    layer = nn.Conv2d(1, 1, 1)

    def pooled(maps):
        means = []
        for one in maps:
            means.append(F.max_pool2d(one, 7, 1).mean())
        return torch.stack(means).mean()

    def loss():
        large = pooled(layer(torch.rand(4, 1, 200, 200)))
        small = pooled(layer(torch.rand(48, 1, 8, 8)))
        return large + small

    assert "small-operations" not in causes(run_steps(loss, layer))
