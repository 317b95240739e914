"""Real loops on a fake clock, and built runs, so that each gap has an exact expected size."""

import itertools
import random
import runpy

import click
import lightning as L
import pytest
import torch
from built import build, spend
from built_parts import BACKWARD, DATA, FETCH, FORWARD, REST
from helpers import as_json, causes, invoke, write_script
from torch import nn
from torch.utils.data import DataLoader, Dataset

import torchwhy
from torchwhy.report import formats

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


@pytest.fixture
def record(clock):
    def record(
        name=None, steps=20, epochs=1, forward=lambda: 4, data=1, setup=0, validation=0, epoch_end=0, loader=True,
        batch=lambda: torch.ones(2, 3), outputs=1, optimizer=torch.optim.SGD, every=1, autocast=False,
    ):  # fmt: skip
        class Data(Dataset):
            def __len__(self):
                return steps

            def __getitem__(self, index):
                clock.spend(data)
                return batch()

        model = nn.Linear(3, outputs)
        optimizer = optimizer(model.parameters(), lr=0.0)
        with torchwhy.record(name) as run:
            clock.spend(setup)
            for _ in range(epochs):
                batches = DataLoader(Data(), batch_size=None) if loader else (Data()[0] for _ in range(steps))
                for index, inputs in enumerate(batches, start=1):
                    clock.spend(forward())
                    with torch.autocast("cpu", enabled=autocast):
                        loss = model(inputs).sum()
                    loss.backward()
                    if index % every == 0:
                        optimizer.step()
                clock.spend(epoch_end)
                if validation:
                    model.eval()
                    clock.spend(validation)
                    model.train()
        return run

    return record


def page(comparison):
    return " ".join(click.unstyle(formats.render(comparison, "text")).split())


def assert_adds_up(part):
    for side in ("base_s", "new_s"):
        if part.parts and getattr(part, side) is not None:
            assert sum(getattr(inner, side) for inner in part.parts) == pytest.approx(getattr(part, side))
    for inner in part.parts:
        assert_adds_up(inner)


def test_the_gap_is_split_by_phase(record):
    record("a"), record("b", data=6)
    result = as_json("diff", "a", "b")
    assert (result["ratio"], result["interval"], result["verdict"], result["comparable"]) == (2, None, "slower", True)
    times = {phase: (part["base_s"], part["new_s"]) for phase, part in result["phases"].items()}
    assert times.items() >= {"data": (1, 6), "forward": (4, 4)}.items()
    assert [(one["cause"], one["share"]) for one in result["findings"]] == [("slow-input", 1)]
    assert result["unexplained_s"] == 0
    assert max(map(len, invoke("diff", "a", "b", "--all").stdout.splitlines())) <= 80


def test_a_faster_run_is_explained_by_what_base_had(record):
    comparison = torchwhy.diff(record(data=6), record())
    assert (comparison.verdict, comparison.slower, causes(comparison)) == ("faster", "base", ["slow-input"])
    assert "What made BASE slower" in page(comparison)


def test_a_cause_that_both_runs_have_explains_nothing(record):
    comparison = torchwhy.diff(record(data=6), record(data=6, forward=lambda: 9))
    assert (causes(comparison), comparison.unexplained_s) == ([], pytest.approx(5))


def test_runs_of_different_lengths_compare(record):
    short = record(steps=10, epochs=3, setup=50, validation=20, epoch_end=3)
    long = record(steps=40, epochs=3, setup=900, validation=70, epoch_end=3)
    comparison = torchwhy.diff(short, long)
    assert (comparison.ratio, comparison.verdict, comparison.findings) == (1, "inconclusive", ())
    apart = {part.name: (part.base_s, part.new_s) for part in comparison.apart}
    assert apart == {
        "start-up and warm-up": (50, 900),
        "validation, each pass": (20, 70),
        "between epochs, each": (3, 3),
    }


def test_a_gap_outside_the_step_is_pointed_out(record):
    comparison = torchwhy.diff(record(epochs=4), record(epochs=4, validation=200))
    assert "With validation and the work between epochs, training takes 3.08×" in page(comparison)
    assert [(finding.cause, finding.share) for finding in comparison.findings] == [("frequent-validation", None)]


def test_a_gap_within_the_noise_is_inconclusive(record):
    assert torchwhy.diff(record(), record(forward=lambda: 4.3)).verdict == "inconclusive"
    assert torchwhy.diff(record(), record(forward=lambda: 5.5)).verdict == "slower"
    one_stall = iter([4] * 10 + [30] + [4] * 9)
    unsteady = torchwhy.diff(record(), record(forward=one_stall.__next__))
    assert unsteady.ratio > 1.2
    assert (unsteady.verdict, unsteady.unexplained_s) == ("inconclusive", None)


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"batch": lambda: torch.ones(2, 5, 3)}, ["batch"]),
        ({"batch": lambda: torch.ones(8, 3)}, ["batch", "batch_size"]),
        ({"outputs": 2}, ["trainable_parameters"]),
        ({"optimizer": torch.optim.Adam}, ["optimizers"]),
        ({"every": 4}, ["accumulation"]),
        ({"autocast": True}, ["autocast"]),
    ],
)
def test_unequal_work_is_the_headline(record, change, names):
    comparison = torchwhy.diff(record(), record(data=30, **change))
    assert (comparison.comparable, causes(comparison)[0]) == (False, "unequal-work")
    assert [difference.name for difference in comparison.work] == names
    assert comparison.per_sample.new_s == pytest.approx(34 / comparison.new.work["batch_size"])
    assert "a sample" in page(comparison)


def test_varying_shapes_are_compared_by_their_mean(record):
    chance = random.Random(1)

    def lengths(low, high):
        return record(steps=60, batch=lambda: torch.ones(2, chance.randint(low, high), 3))

    assert torchwhy.diff(lengths(10, 50), lengths(10, 50)).comparable
    assert not torchwhy.diff(lengths(10, 50), lengths(40, 90)).comparable


def test_a_phase_that_one_side_did_not_record_is_not_zero(record):
    comparison = torchwhy.diff(record(data=6, loader=False), record(data=6, forward=lambda: 9))
    assert (comparison.phases["data"].base_s, comparison.phases["data"].new_s) == (None, 6)
    assert "BASE did not record data" in page(comparison)
    assert "data unknown 6.00 s" in page(comparison)
    # BASE loaded as slowly, inside its forward phase, so the loader cannot be blamed for sure.
    assert [finding.grade for finding in comparison.findings] == ["suspected"]


def test_lightning_against_a_plain_loop(record, clock):
    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 1)

        def training_step(self, batch):
            clock.spend(4)
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.0)

    class Dawdle(L.Callback):
        def on_train_batch_end(self, *_):
            clock.spend(3)

    plain = record(data=0)
    with torchwhy.record() as run:
        loader = DataLoader(torch.ones(30, 2, 3), batch_size=None)
        L.Trainer(max_epochs=1, callbacks=[Dawdle()], **QUIET).fit(Model(), loader)
    comparison = torchwhy.diff(plain, run)
    assert (comparison.comparable, comparison.gap_s, comparison.phases["forward"].gap_s) == (True, 3, 0)
    assert [part.name for part in comparison.phases["callbacks"].parts if part.new_s] == ["Dawdle"]


@pytest.mark.parametrize(("device", "blamed"), [("cpu", []), ("cuda", ["cudnn-benchmark"])])
def test_a_setting_is_blamed_only_where_it_can_act(device, blamed):
    def variant(forward_ms, settings):
        return build(spend(FORWARD, forward_ms), model_ms=1, work={"device": device}, settings=settings)

    changed = {"version.yaml": "0", "version.torch": "0", "loader.num_workers": 8, "cudnn.benchmark": True}
    comparison = torchwhy.diff(variant(4, {"version.yaml": "1", "version.torch": "1"}), variant(9, changed))
    assert causes(comparison) == blamed
    assert all(finding.grade == "suspected" for finding in comparison.findings)
    names = [change.name for change in comparison.settings]
    assert (names[0], names[-1], len(names)) == ("cudnn.benchmark", "version.yaml", 4)
    assert [change.name for change in comparison.settings if change.blamed] == ["cudnn.benchmark"] * len(blamed)


@pytest.mark.parametrize(("span", "found"), [(FORWARD, [("changed-setting", "suspected")]), (REST, [])])
def test_a_changed_setting_is_suspected_when_its_phase_grew(span, found):
    base, new = build(spend(span, 4), model_ms=1), build(spend(span, 9), model_ms=1, settings={"mkldnn.enabled": False})
    assert [(finding.cause, finding.grade) for finding in torchwhy.diff(base, new).findings] == found


SCRIPT = """
    import time, torch
    {padding}
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return {size}

        def __getitem__(self, index):
            time.sleep(0.003)
            time.sleep(len(self) * 2e-5)
            return torch.ones(3)

    def {function}(batch):
        time.sleep(0.004)
        return model(batch).sum()

    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _, batch in zip(range(60), torch.utils.data.DataLoader(Rows())):
        {function}(batch).backward()
        optimizer.step()
"""
GROWS = "time.sleep(len(self) * 2e-5)"


def record_script(name, size=100, function="loss_of", padding=""):
    script = write_script(SCRIPT.format(size=size, function=function, padding=padding), name)
    with torchwhy.record() as run:
        runpy.run_path(str(script))
    script.unlink()
    return run


def test_dataset_size_across_an_edit_a_rename_and_a_move():
    comparison = torchwhy.diff(
        record_script("old/train.py"), record_script("new/fit.py", 1500, function="objective", padding="\n" * 9)
    )
    assert causes(comparison) == ["dataset-size"]
    assert (comparison.findings[0].location.source, comparison.findings[0].share > 0.6) == (GROWS, True)
    (function,) = (part for part in comparison.phases["forward"].parts if part.name in ("loss_of", "objective"))
    assert function.base_s > 0.002 and function.new_s > 0.002
    assert comparison.phases["data"].parts[0].parts[0].name == GROWS
    for part in comparison.phases.values():
        assert_adds_up(part)
    assert sum(part.gap_s for part in comparison.phases.values()) == pytest.approx(comparison.gap_s)


def loads(lines, samples=100, **options):
    """Each line of the dataset takes so many milliseconds."""
    loading = (spend(DATA, ms, FETCH, line, state="blocked") for line, ms in lines.items())
    return build(*loading, model_ms=4, work={"dataset_length": samples}, **options)


@pytest.mark.parametrize(
    ("slower", "cause"),
    [
        (loads({"find(index)": 30}, 1500), "dataset-size"),
        (loads({"decode(file)": 30}, 1500), "slow-input"),
        (loads({"find(index)": 30}, 140), "slow-input"),
        (loads({"find(index)": 30}, 1500, settings={"threads": 2}), "slow-input"),
    ],
    ids=["the same line", "a new line", "hardly larger", "a setting changed too"],
)
def test_a_slow_line_is_put_down_to_the_dataset_only_if_nothing_else_changed(slower, cause):
    assert causes(torchwhy.diff(loads({"find(index)": 2}), slower)) == [cause]


@pytest.mark.parametrize(("load_ms", "named"), [(0.9, []), (30, ["slow-input"])])
def test_with_more_work_only_a_fault_in_its_own_right_is_named(load_ms, named):
    larger = build(spend(DATA, load_ms, FETCH, "read(file)"), model_ms=8, work={"batch_size": 16})
    assert causes(torchwhy.diff(loads({"read(file)": 0.4}), larger)) == ["unequal-work", *named]


def test_the_finding_points_at_the_line_that_grew_not_the_hottest():
    comparison = torchwhy.diff(loads({"read(file)": 12}), loads({"read(file)": 12, "decode(file)": 8}))
    assert comparison.findings[0].location.source == "decode(file)"


@pytest.mark.parametrize(
    ("new", "limit", "status"),
    [
        ({"forward": lambda: 5.5}, "10%", 1),
        ({"forward": lambda: 5.5}, "50%", 0),
        ({"forward": lambda: 4.3}, "2%", 0),
        ({"forward": lambda: 2}, "10%", 0),
        ({"forward": lambda: 9, "batch": lambda: torch.ones(8, 3)}, "10%", 0),
        ({"forward": lambda: 39, "batch": lambda: torch.ones(8, 3)}, "10%", 1),
        ({}, "0.1", 2),
    ],
)
def test_the_gate(record, new, limit, status):
    record("a"), record("b", **new)
    assert invoke("diff", "a", "b", "--fail-over", limit).exit_code == status


def test_a_stall_that_recurs_is_no_noise(record):
    times = itertools.cycle([4] * 19 + [300])
    assert torchwhy.diff(record(steps=80), record(steps=80, forward=times.__next__)).verdict == "slower"


def test_a_slower_machine_is_not_put_down_to_a_cause(record):
    comparison = torchwhy.diff(record(data=4), record(data=6, forward=lambda: 6))
    assert (comparison.verdict, comparison.findings) == ("slower", ())
    assert "at least 50% longer" in comparison.warnings[0]


def test_an_exception_in_a_recorded_block_fails_the_gate(record):
    times = iter([4] * 15)
    record("a")
    with pytest.raises(StopIteration):
        record("b", forward=times.__next__)
    assert "NEW: The run ended with StopIteration" in invoke("diff", "a", "b").stdout
    assert invoke("diff", "a", "b", "--fail-over", "10%").exit_code == 2


def test_too_few_steps_are_named(record):
    record("a"), record("b", steps=3)
    result = invoke("diff", "a", "b")
    assert result.exit_code == 2
    assert "NEW" in result.stderr and "3 training steps" in result.stderr
    assert "BASE: nowhere does not exist" in invoke("diff", "nowhere", "a").stderr


def test_a_crashed_side_is_named_and_fails_the_gate(record):
    record("a")
    manifest = record("b").path / "manifest.json"
    manifest.write_text(manifest.read_text().replace("{", '{"exit_status": 1,', 1))
    assert "NEW: The command exited with status 1" in invoke("diff", "a", "b").stdout
    assert invoke("diff", "a", "b", "--fail-over", "10%").exit_code == 2


def test_anomaly_mode_is_given_no_time_for_tracebacks_that_were_not_sampled():
    checks = spend(BACKWARD, 40, "loss.backward()", state="native")
    slow = build(checks, model_ms=100, settings={"anomaly_detection": True})
    (finding,) = torchwhy.diff(build(), slow).findings
    assert finding.evidence.startswith("Backward, where it checks for NaN, grew by 40.0 ms")
