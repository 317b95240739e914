"""Each kind of waste in a real job, beside the code that resembles it and is sound."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import causes, write_script
from helpers import torchwhy as command
from torch import nn
from torch.utils.data import DataLoader, Dataset
from training import run_steps

import torchwhy

pytestmark = pytest.mark.filterwarnings("ignore")


def first(run, cause, source):
    finding = run.findings[0]
    assert (finding.cause, source in finding.location.source) == (cause, True), run.findings
    return f"{finding.title}. {finding.evidence} {finding.fix}"


def test_small_operations():
    layer, rows = nn.Linear(8, 8), torch.randn(48, 4, 8)

    def one_by_one():
        scores = []
        for row in rows:
            scores.append(layer(row).tanh().sum())
        return torch.stack(scores).sum()

    def in_turn():
        state = rows[0]
        for row in rows:
            state = layer(state + row).tanh()
        return state.sum()

    words = first(run_steps(one_by_one, layer), "small-operations", "for row in rows")
    assert "runs 48 times a step" in words and "4 × 8 values" in words
    assert causes(run_steps(in_turn, layer)) == []


def test_a_state_that_a_module_keeps_shows_in_the_graph():
    class Leaky(nn.Linear):
        def forward(self, current):
            self.level = super().forward(self.level + current).tanh()
            return self.level

    layer, rows = Leaky(8, 8), torch.randn(48, 4, 8)

    def loss():
        layer.level = torch.zeros(4, 8)
        return torch.stack([layer(row) for row in rows]).sum()

    assert causes(run_steps(loss, layer)) == []


def test_dense_gradient():
    def job(table):
        return run_steps(lambda: table(torch.randint(len(table.weight), (16, 4))).square().sum(), table)

    words = first(job(nn.Embedding(60_000, 32)), "dense-gradient", "table(torch.randint")
    assert "60,000 × 32" in words and "at most 64 rows" in words and "sparse=True" in words
    assert "dense-gradient" not in causes(job(nn.Embedding(60_000, 32, sparse=True)))


def test_a_table_that_is_also_the_output_layer_needs_its_dense_gradient():
    table = nn.Embedding(20_000, 32)
    run = run_steps(lambda: (table(torch.randint(20_000, (4,))) @ table.weight.T).logsumexp(1).sum(), table)
    assert "dense-gradient" not in causes(run)


def tagger():
    return nn.Sequential(nn.Embedding(50, 96), nn.Linear(96, 384), nn.GELU(), nn.Linear(384, 96))


@pytest.mark.parametrize(("lengths", "cure"), [([9, 14] * 4, "longest row"), ([6] * 7 + [96], "similar length")])
def test_discarded_work_in_padding(lengths, cure):
    model = tagger()

    def loss(lengths=lengths):
        rows = [F.pad(torch.randint(1, 50, (length,)), (0, 96 - length)) for length in lengths]
        return model(torch.stack(rows)).mean()

    assert cure in first(run_steps(loss, model), "discarded-work", "F.pad(")
    assert causes(run_steps(lambda: loss([70, 96] * 4), model)) == []


def test_discarded_work_in_outputs_that_are_ignored():
    head, states = nn.Linear(128, 2000), torch.randn(256, 128)
    labels = torch.where(torch.arange(256) % 16 == 0, 3, -100)

    def masked():
        logits = head(states)
        return F.cross_entropy(logits, labels)

    def pooled():
        logits = head(states)
        return logits[:, :8].amax(0).sum()

    assert "94% get a gradient of zero" in first(run_steps(masked, head), "discarded-work", "head(states)")
    assert "discarded-work" not in causes(run_steps(pooled, head))


def test_a_gradient_that_vanishes_along_a_recurrence_is_not_discarded_work():
    layer, entry, rows = nn.Linear(64, 64), nn.Linear(512, 64), torch.randn(30, 48, 512)
    nn.init.constant_(layer.bias, 50)  # Saturated, so that a short sequence is enough.

    def loss():
        state = torch.zeros(48, 64)
        for row in rows:
            given = entry(row)
            state = (layer(state) + given).tanh()
        return state.sum()

    run = run_steps(loss, layer, entry)
    lines = [line for one in run.inspections for line in one.lines]
    assert any(line.zero_s for line in lines) and "discarded-work" not in causes(run)


def test_a_line_whose_second_run_gave_no_result_is_not_said_to_repeat():
    layer, batches, steps = nn.Linear(512, 512), itertools.cycle(torch.randn(7, 600, 512)), itertools.count()

    def encode():
        hidden = layer(next(batches))
        if next(steps) % 2:  # As when the inspection runs out of time here.
            raise LookupError
        return hidden

    def loss():
        try:
            hidden = encode()
        except LookupError:
            hidden = layer.bias
        return hidden.sum()

    run = run_steps(loss, layer)
    looks = [line.looks for one in run.inspections for line in one.lines if line.frame.function.endswith("loss")]
    assert [one.results for one in looks if one.times == 2 and one.gives and one.gives[0].shape == (600, 512)] == [None]
    assert "repeated-work" not in causes(run)


def encoder():
    return nn.Sequential(nn.Linear(384, 384), nn.Tanh(), nn.Linear(384, 384), nn.Tanh(), nn.Linear(384, 384))


def test_discarded_work_in_gradients_that_no_optimizer_holds():
    body, head = encoder(), nn.Linear(384, 2)

    def loss():
        features = body(torch.rand(128, 384))
        return head(features).square().mean()

    assert "requires_grad_(False)" in first(run_steps(loss, head), "discarded-work", "features = body(")
    assert causes(run_steps(loss, head, body)) == []


def test_weights_that_are_updated_by_hand_are_not_idle():
    body, head = encoder(), nn.Linear(384, 2)

    def loss():
        for weight in body.parameters():
            weight.data -= 1e-3 if weight.grad is None else 0.1 * weight.grad
            weight.grad = None
        return head(body(torch.rand(128, 384))).square().mean()

    assert "discarded-work" not in causes(run_steps(loss, head))


def test_discarded_work_in_gradients_that_are_cleared():
    artist, critic = encoder(), nn.Linear(384, 1)
    critics = torch.optim.SGD(critic.parameters(), lr=1e-4)

    def loss(keep=lambda picture: picture):
        picture = artist(torch.rand(192, 384))
        critics.zero_grad()
        critic(keep(picture)).mean().backward()
        critics.step()
        return -critic(artist(torch.rand(8, 384))).mean()

    assert "detach()" in first(run_steps(loss, artist), "discarded-work", "picture = artist(")
    assert "thrown away" not in str(run_steps(lambda: loss(torch.detach), artist).findings)


class Window:
    def __init__(self, width):
        self.taps = np.sinc(np.linspace(-8, 8, width)).cumsum()


def test_repeated_work():
    layer = nn.Linear(16, 1)

    def loss(widths=(40_000, 50_000) * 3):
        total = layer(torch.rand(16)).sum()
        for width in widths:
            window = Window(width)
            total = total * float(window.taps[0])
        return total

    words = first(run_steps(loss, layer), "repeated-work", "Window(width)")
    assert "The same Window is built" in words and "only 2 different results" in words
    assert "repeated-work" not in causes(run_steps(lambda: loss(np.random.randint(40_000, 50_000, 6)), layer))


def test_repeated_work_on_a_growing_prefix():
    model = tagger()

    def loss():
        tokens = torch.ones(8, 24, dtype=torch.long)
        with torch.no_grad():
            for _ in range(8):
                scores = model(tokens)[:, -1, :50]
                tokens = torch.cat([tokens, torch.multinomial(scores.softmax(1), 1)], 1)
        return model(tokens[:1]).mean()

    assert "from 24 to 31" in first(run_steps(loss, model), "repeated-work", "scores = model(tokens)")


def test_repeated_work_on_copies_of_one_matrix():
    layer = nn.Linear(64, 64)

    def loss():
        square = layer.weight + 8 * torch.eye(64)
        squares = square.expand(64, -1, -1)
        return torch.linalg.solve(squares, torch.rand(64, 64, 1) - 0.5).mean()

    assert "64 equal ones" in first(run_steps(loss, layer), "repeated-work", "square.expand(")


@pytest.mark.parametrize("use", ["added to others", "written to", "on the right", "by another caller"])
def test_copies_of_a_matrix_that_are_not_what_takes_long_to_solve(use):
    layer, eye = nn.Linear(64, 1), torch.eye(64)
    batches = itertools.cycle(torch.rand(7, 64, 64, 64) + 8 * eye)

    def solve(left, right):
        return torch.linalg.solve(left, right)

    def loss():
        others, few = next(batches), torch.rand(64, 64, 1)
        eyes = eye.repeat(64, 1, 1)
        if use == "added to others":
            solved = solve(others.tril() + eyes, few)
        elif use == "written to":
            eyes[:, 0] = others[:, 0]
            solved = solve(eyes, few)
        elif use == "on the right":
            solved = solve(others, eyes)
        else:
            solve(eyes, few)
            solved = solve(others, others.repeat(1, 1, 8))
        return layer(solved[..., 0]).mean()

    assert "equal ones" not in str(run_steps(loss, layer).findings)


def test_copying():
    layer, store = nn.Linear(64, 1), np.ones((30_000, 64), np.float32)

    def loss():
        store[np.random.randint(30_000)] += 1
        rows = store.copy()
        return layer(torch.from_numpy(rows[:8])).sum()

    assert "copies 8 MB with numpy.ndarray.copy" in first(run_steps(loss, layer), "copying", "store.copy()")


def test_a_tensor_that_is_unbound_once_is_not_told_to_be():
    weights = nn.ParameterList([torch.randn(8, 500, 500)])

    def loss():
        parts = weights[0].unbind()
        return parts[0][0, 0]

    run = run_steps(loss, weights, optimizer=lambda _, lr: torch.optim.SGD([torch.ones(1)], lr))
    assert "parts = " in run.hottest[0].location.source and "unbind() the input" not in str(run.findings)


def test_copying_in_pairs_that_are_summed_away():
    layer = nn.Linear(64, 64)

    def loss(between=lambda gaps: gaps):
        points = layer(torch.rand(128, 64))
        gaps = points[:, None] - points[None]
        distances = gaps.square().sum(2)
        return distances.mean()

    def additive_attention():
        points = layer(torch.rand(128, 64))
        scores = (points[:, None] + points[None]).tanh().sum(2)
        return scores.mean()

    assert "128 × 128 × 64" in first(run_steps(loss, layer), "copying", "points[:, None]")
    assert causes(run_steps(additive_attention, layer)) == []


def test_copying_in_distances_between_points_in_space():
    points = nn.Parameter(torch.rand(600, 3))

    def loss():
        distances = ((points[:, None] - points[None]) ** 2).sum(-1)
        return distances.max(1).values.mean()

    assert "600 × 600 × 3" in first(run_steps(loss, nn.ParameterList([points])), "copying", "points[:, None]")


@pytest.mark.parametrize(("points", "hidden", "is_found"), [(1024, 1, True), (1024, 64, False), (8, 1, False)])
def test_copying_by_a_repeat_is_named_only_if_it_is_large_and_a_layer_reduces_it(points, hidden, is_found):
    code, places = nn.Parameter(torch.rand(16, 64)), torch.rand(16, points, 1)
    decoder = nn.Sequential(nn.Linear(65, hidden), nn.ReLU(), nn.Linear(hidden, 1))
    decoder.code = code

    def loss():
        tiled = code.unsqueeze(1).repeat(1, points, 1)
        joined = torch.cat((places, tiled), dim=2)
        decoded = decoder(joined)
        return decoded.mean()

    said = [one.evidence for one in run_steps(loss, decoder).findings if "only to be reduced" in one.title]
    assert ["makes copies: 16 × 1,024 × 64" in text for text in said] == [True] * is_found


def test_a_growing_cost_says_what_was_never_reset():
    class Tally:
        def __init__(self):
            self.seen = []

        def add(self, value):
            self.seen.append(value)
            return sum(one.sum().item() for one in self.seen)

    layer, tally = nn.Linear(16, 1), Tally()

    def loss():
        output = layer(torch.rand(4, 16))
        return output.sum() * (tally.add(output.detach()) != 0)

    words = first(run_steps(loss, layer, seconds=1.5), "growing-cost", "self.seen")
    assert "self.seen (a list of 15 tensors)" in words and "not been reset" in words


class Scans(Dataset):
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        volume = np.random.rand(32, 48, 48)
        return {"corner": volume[0, 0, :16].astype(np.float32), "smoothed": smooth(volume)}


def smooth(volume):
    return np.sort(np.sin(volume), axis=None)[:4]


@pytest.mark.parametrize("workers", [0, 1])
def test_slow_input_says_what_its_line_does_in_a_worker_too(workers):
    layer = nn.Linear(16, 1)
    loader = DataLoader(Scans(), 4, num_workers=workers, multiprocessing_context="fork" if workers else None)
    run = run_steps(lambda batch: layer(batch["corner"]).sum(), layer, batches=loader)
    words = first(run, "slow-input", "np.sort(")
    assert f"runs 4 times a {'batch' if workers else 'step'}" in words and "np.partition()" in words


def test_an_entry_that_nothing_reads():
    script = """
        import numpy as np, torch

        class Scans(torch.utils.data.Dataset):
            def __len__(self):
                return 400

            def __getitem__(self, index):
                volume = np.random.rand(32, 48, 48)
                return {"corner": volume[0, 0, :16], "smoothed": smooth(volume)}

        def smooth(volume):
            return np.sin(np.sin(np.sin(volume)))

        weights = torch.ones(16, dtype=torch.float64, requires_grad=True)
        for batch in torch.utils.data.DataLoader(Scans(), 4):
            (batch["corner"] @ weights).sum().backward()
    """
    assert command("run", "-o", "run", write_script(script)).returncode == 0
    assert 'makes the entry "smoothed"' in first(torchwhy.load("run"), "slow-input", "np.sin(")


@pytest.mark.parametrize(("inner", "which"), [(256, ""), (1024, ", one of them")])
def test_two_layers_on_one_line_share_a_shape_only_if_both_have_it(inner, which):
    up, down, states = nn.Linear(256, inner), nn.Linear(inner, 256), torch.randn(512, 256)

    def loss():
        return down(up(states)).sum()

    run = run_steps(loss, nn.ModuleList([up, down]))
    assert f"2 calls of linear{which} of 512 × " in " ".join(str(run).split())
