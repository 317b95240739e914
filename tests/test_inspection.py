"""What an inspection sees and says. Counts and shapes decide here, so a busy machine changes nothing."""

import ast
import json
import textwrap
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import as_json, invoke, write_script
from helpers import torchwhy as command
from torch import nn
from training import Wrapped, altered, batches, fit, run_steps, wide

import torchwhy
from torchwhy.analysis.account import account
from torchwhy.analysis.inside import Inside
from torchwhy.analysis.ledger import ledger, seconds
from torchwhy.probe import records
from torchwhy.probe.hooks import inspector
from torchwhy.probe.inspection.inspection import Inspection
from torchwhy.rules.evidence.loops import carries_state

pytestmark = pytest.mark.filterwarnings("ignore")


def line(run, source):
    text = Path(__file__).read_text().splitlines()
    (work,) = [
        one for one in Inside(run).users_lines() if one.frame.file == __file__ and source in text[one.frame.line - 1]
    ]
    return work


def two_layers():
    first, second, rows = nn.Linear(64, 96), nn.Conv1d(96, 8, 3), torch.randn(4, 10, 64)

    def loss():
        hidden = first(rows)
        for _ in range(3):
            hidden = hidden.tanh()
        output = second(hidden.transpose(1, 2))
        return output.sum()

    return loss, first, second


def test_each_line_has_its_runs_operators_shapes_and_flops():
    run = run_steps(*two_layers(), seconds=0)
    linear, looped, convolution = (line(run, text) for text in ("= first(rows)", "hidden.tanh()", "= second(hidden"))
    assert (linear.runs, looped.runs, convolution.runs) == (1, 3, 1)
    assert {(one.name, one.calls) for one in looped.operators} == {("tanh", 3), ("TanhBackward0", 3)}
    assert account(looped).startswith("runs 3 times a step") and "4 × 10 × 96 float32 values" in account(looped)
    # The input of the first layer needs no gradient.
    assert sum(one.flops for one in linear.operators) == 2 * (2 * 40 * 64 * 96)
    assert sum(one.flops for one in convolution.operators) == 3 * (2 * 4 * 8 * 8 * 96 * 3)


def test_the_backward_pass_is_shared_out_whole_among_the_lines_that_made_it():
    run = run_steps(*two_layers(), seconds=0.3)
    backward = [one for one in ledger(run) if one.period == "steady" and one.span.phase == "backward"]
    assert seconds(backward) == pytest.approx(run.steady.phases["backward"])
    made_by = {one.made_by.frame.line for one in backward if one.made_by}
    assert made_by >= {line(run, text).frame.line for text in ("= first(rows)", "hidden.tanh()", "= second(hidden")}
    assert sum(one.share for one in run.hottest) <= 1.001


def test_inspected_steps_are_left_out_of_the_timings():
    plain, lightning = run_steps(*two_layers(), seconds=0), fit(Wrapped(wide()), batches(20))
    for run, count in ((plain, 3), (lightning, 2)):
        assert sum(window.steps for window in run.windows if window.inspected and window.set_aside) == count
        assert run.steady.warmup_steps + run.steady.steps + count == run.steps
        assert run.settings["other_profilers"] == []
        assert not any(12 < slow.step <= 12 + count for slow in run.slowest_steps)
    assert "inspection (3 steps)" in " ".join(invoke("report", plain.source).stdout.split())


@pytest.mark.parametrize(
    "job", [lambda: run_steps(*two_layers(), seconds=0), lambda: fit(Wrapped(wide()), batches(20))]
)
def test_nor_is_the_writing_of_it_in_a_timed_step(job, clock, monkeypatch):
    monkeypatch.delenv(records.ENV_NO_INSPECT)
    monkeypatch.setattr(Inspection, "write", lambda *_, **__: clock.spend(100))
    run = job()
    assert (run.wall_s, run.steady.seconds, run.steady.warmup_s, run.slowest_steps) == (100, 0, 0, ())


SCRIPT = """
    import torch
    model = torch.nn.Linear(4, 1)
    for _ in range(20):
        model(torch.ones(2, 4)).sum().backward()
"""


def test_it_can_be_turned_off():
    assert run_steps(*two_layers(), seconds=0, inspect=False).inspections == ()
    assert command("run", "--no-inspect", "-o", "run", write_script(SCRIPT)).returncode == 0
    run = torchwhy.load("run")
    assert (run.inspections, any(window.set_aside for window in run.windows)) == ((), False)
    assert as_json("report", "run")["runs"][0]["opportunities"] == []


def test_an_inspection_that_is_cut_short_gives_its_counts_as_too_low(monkeypatch):
    monkeypatch.setitem(inspector._EVENTS, "steps", 20_000)
    layer = nn.Linear(4, 1)

    def loss():
        total = 0
        for number in range(6000):
            total += number
        return layer(torch.ones(4)).sum()

    assert account(line(run_steps(loss, layer, seconds=0), "total += number")).startswith("runs over ")


def test_a_return_inside_a_block_is_a_line_of_its_own():
    layer = nn.Linear(4, 1)

    def loss():
        with torch.enable_grad():
            return layer(torch.full((4,), 2.0)).sum()

    work = line(run_steps(loss, layer, seconds=0), "torch.full((4,), 2.0)")
    assert work.runs == 1 and "linear" in {one.name for one in work.operators}


def test_training_off_the_main_thread_is_inspected():
    runs = []
    thread = threading.Thread(target=lambda: runs.append(run_steps(*two_layers(), seconds=0)))
    thread.start()
    thread.join()
    assert line(runs[0], "hidden.tanh()").runs == 3


def test_weights_that_an_optimizer_takes_up_later_are_not_idle():
    def unheld_s(takes_up_at):
        body, head = nn.Linear(8, 8), nn.Linear(8, 1)
        with torchwhy.record() as run:
            optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
            for step in range(40):
                head(body(torch.ones(4, 8))).sum().backward()
                optimizer.step()
                if step == takes_up_at:
                    optimizer.add_param_group({"params": body.parameters()})
        return sum(one.unheld_s for one in Inside(run.result).steps.lines)

    assert unheld_s(None) > 0 == unheld_s(20)


def test_the_first_rollout_is_inspected():
    policy = nn.Linear(4, 2)
    with torchwhy.record() as run:
        optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
        for _ in range(2):
            with torch.no_grad():
                for _ in range(40):
                    policy(torch.rand(1, 4)).argmax()
            for _ in range(4):
                policy(torch.rand(32, 4)).sum().backward()
                optimizer.step()
    work = line(run.result, ".argmax()")
    assert work.inspection.of == "start-up" and {"argmax", "linear"} <= {one.name for one in work.operators}


def test_a_slow_start_up_is_inspected():
    script = """
        import sys, time
        import numpy as np, torch

        def watched():
            return sys.__dict__["".join(["get", "trace"])]() is not None  # By its name, it would end the inspection.

        rows, give_up, seen = np.zeros((1, 4)), time.monotonic() + 60, 0
        while seen < 50 and time.monotonic() < give_up:
            rows = np.append(rows[-5000:], np.ones((1, 4)), axis=0)
            seen += watched()
        torch.ones(1, requires_grad=True).sum().backward()
    """
    assert command("run", "-o", "run", write_script(script)).returncode == 0
    (inspection,) = torchwhy.load("run").inspections
    (joining,) = [one for one in inspection.lines if "numpy.append" in one.uses]
    assert inspection.of == "start-up" and joining.runs >= 40


def attention():
    project, rows = nn.Linear(32, 32), torch.randn(8, 192, 32)

    def loss():
        queries = project(rows)
        weights = (queries @ queries.transpose(1, 2)).softmax(2)
        return F.gelu(weights @ queries).mean()

    return loss, project


def changes(run):
    return {one.change for one in run.opportunities}


@pytest.mark.flaky(reruns=2)
def test_a_sound_run_is_told_what_is_left():
    run = altered(run_steps(*attention()), settings={"cpu.fast_dtypes": []})
    assert changes(run) >= {"compile=True", "fused_attention=True"} and "autocast=bfloat16" not in changes(run)
    assert all(0 < one.at_stake_s < run.steady.step_s for one in run.opportunities)
    assert "autocast=bfloat16" in changes(altered(run, settings={"cpu.fast_dtypes": ["bfloat16"]}))
    assert run.findings == () and "Worth trying" in invoke("report", run.source).stdout


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["to_dense", "to_sparse", "to_sparse_csr"])
def test_a_sparse_product_is_said_to_be_one_and_is_not_offered_autocast(layout):
    layer, rows = nn.Linear(64, 64), torch.randn(1000, 64)
    links, is_sparse = getattr((torch.rand(1000, 1000) < 0.1).float(), layout)(), layout != "to_dense"

    def loss():
        hidden = layer(rows)
        mixed = links @ hidden
        return mixed.mean()

    run = altered(run_steps(loss, layer), settings={"cpu.fast_dtypes": ["bfloat16"]})
    assert ("with a sparse matrix" in account(line(run, "links @ hidden"))) == is_sparse
    assert ("autocast=bfloat16" in changes(run)) != is_sparse


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("product", [lambda a, b: a @ b[:, 0], lambda a, b: torch.sparse.mm(a, b, "mean")])
def test_nor_is_a_sparse_product_with_a_vector_or_with_a_reduction(product):
    layer, rows, links = nn.Linear(256, 256), torch.randn(500, 256), torch.eye(500).to_sparse_csr()
    run = run_steps(lambda: product(links, layer(rows)).mean(), layer)
    assert "autocast=bfloat16" not in changes(altered(run, settings={"cpu.fast_dtypes": ["bfloat16"]}))


@pytest.mark.flaky(reruns=2)
def test_a_fused_optimizer_is_offered_until_it_is_used():
    model, rows = wide(), torch.randn(64, 16)

    def job(**options):
        return run_steps(lambda: model(rows).mean(), model, optimizer=lambda *a, lr: torch.optim.Adam(*a, **options))

    run = job()
    assert "fused_optimizer=True" in changes(run) and "fused_optimizer=True" not in changes(job(fused=True))


@pytest.mark.parametrize(
    "damage",
    [
        {"lines": [{}]},
        {"frames": []},
        {"turns": -1},
        {"padding": [{"shape": [], "mean": 1, "longest": 1, "site": None}]},
    ],
)
def test_a_damaged_inspection_gets_a_clear_message(damage):
    (file,) = Path(run_steps(*two_layers(), seconds=0).source).glob("process-*")
    whole = [json.loads(text) for text in file.read_text().splitlines()]
    damaged = [{**one, **damage} if one["type"] == "inspection" else one for one in whole]
    file.write_text("".join(json.dumps(one) + "\n" for one in damaged))
    result = invoke("report", file.parent)
    assert result.exit_code != 0 and "damaged at line" in result.stderr


@pytest.mark.parametrize(
    ("body", "carried"),
    [
        ("out.append(f(x))", False),
        ("total = total + f(x)", False),
        ("total += f(x)", False),
        ("out = torch.cat([out, f(x)])", False),
        ("out[i] = f(out[i])", False),
        ("y = f(x); out[i] = g(y)", False),
        ("out.append(f(x)); logs.append(g(out[-1]))", False),
        ("out.append({key: value[i] for key, value in x.items()})", False),
        ("total.add_(f(x))", False),
        ("h.data.add_(f(h))", True),
        ("out.append(env.step(f(x)))", True),
        ("state.update(h=f(state['h']))", True),
        ("h = f(x, h)", True),
        ("h = h + f(h)", True),
        ("self.h = f(self.h)", True),
        ("out[i] = f(out[i - 1])", True),
        ("out.append(f(out[-1]))", True),
        ("h, c = cell(x, (h, c))", True),
    ],
)
def test_whether_a_turn_needs_the_last(body, carried):
    assert carries_state(ast.parse(f"for i, x in enumerate(rows):\n{textwrap.indent(body, '    ')}").body[0]) is carried
