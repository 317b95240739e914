import cProfile
import io
import os
import pstats as standard_pstats
import sys
from pathlib import Path

import pytest
from helpers import JOBS, as_json, causes, execute, invoke, old_lightning, rows
from pytest import approx
from reports import (
    BAR,
    CPU,
    FETCH,
    GPU,
    IDE,
    MODERN,
    MODERN_PHASES,
    OPERATORS,
    SAVER,
    STRATEGY,
    UPDATE,
    advanced,
    pstats,
    read,
    read_all,
    simple,
    warns,
    write,
)  # fmt: skip

import torchwhy

FLAT = {"get_train_batch": (51, 1.0), "model_forward": (50, 4.0), "model_backward": (50, 6.0)}
VERSION_1_5 = {
    "run_training_epoch": (1, 20.0),
    "run_training_batch": (50, 15.0),
    "optimizer_step_with_closure_0": (50, 14.0),
    "training_step_and_backward": (50, 12.0),
    "backward": (50, 7.0),
    "model_forward": (50, 5.0),
    "training_step": (50, 4.9),
    "get_train_batch": (51, 3.0),
    "fetch_next_train_batch": (51, 2.9),
}
VERSION_1_6 = {
    "run_training_epoch": (1, 60.0),
    "run_training_batch": (50, 55.0),
    UPDATE: (50, 54.0),
    STRATEGY + "backward": (50, 47.0),
    STRATEGY + "training_step": (50, 5.0),
    "on_train_batch_end": (50, 0.1),
}
ITEM = "{method 'item' of 'torch._C.TensorBase' objects}"


def without(actions, *names):
    return {name: timing for name, timing in actions.items() if name not in names}


@pytest.mark.parametrize("layout", "ABCD")
def test_each_layout_gives_exclusive_phases(layout):
    run = read(simple(layout=layout))
    has_total = layout in "BC"
    assert (run.wall_s, run.steps) == (100 if has_total else None, 100)
    assert run.phases == approx(MODERN_PHASES | ({} if has_total else {"other": 4.5}))
    assert [(row.name, row.depth, row.self_s) for row in run.rows[:4]] == [
        ("run_training_epoch", 0, 3.5), ("run_training_batch", 1, 1), (UPDATE, 2, 4), (STRATEGY + "backward", 3, 40),
    ]  # fmt: skip
    assert rows(run, SAVER)[0].calls == 2
    assert causes(run) == []


def test_the_text_shows_the_tree_in_80_columns():
    lines = invoke("report", write(simple())).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert [line[:20].rstrip() for line in lines if "optimizer_step" in line or line.startswith("   backward")] == [
        "  Net.optimizer_step", "   backward",
    ]  # fmt: skip


def test_bare_optimizer_step_is_flat_if_it_cannot_hold_the_closure_and_else_ambiguous():
    flat = read(simple(FLAT | {"optimizer_step": (50, 2.0)}, layout="A"))
    nested = read(simple(FLAT | {"optimizer_step": (50, 12.0)}, layout="A"))
    assert flat.phases == nested.phases == {"data": 1, "forward": 4, "backward": 6, "optimizer": 2}
    assert (warns(flat, "two ways"), warns(nested, "two ways")) == (False, True)


def test_amp_in_1_1_has_the_update_beside_the_closure():
    actions = FLAT | {"run_training_batch": (50, 24.0), "closure": (50, 11.0), "optimizer_step": (50, 12.0)}
    assert read(simple(actions, 30.0, "B")).phases["optimizer"] == 12


def test_two_optimizers_share_one_closure_row():
    actions = VERSION_1_5 | {"optimizer_step_with_closure_0": (50, 6.0), "optimizer_step_with_closure_1": (50, 8.0)}
    run = read(simple(actions, 25.0, "B"))
    assert (run.phases["optimizer"], run.phases["forward"], run.phases["data"]) == approx((2, 5, 3))


def test_accumulation_takes_the_optimizer_from_the_batch():
    run = read(simple(MODERN | {UPDATE: (25, 20.0)}))
    assert (run.phases["optimizer"], run.phases["backward"]) == (5, 40)
    assert warns(run, "25 updates in 100 steps")


def test_a_missing_child_does_not_make_the_optimizer_guilty():
    run = read(simple(without(MODERN, STRATEGY + "backward")))
    assert not {"optimizer", "backward"} & run.phases.keys()
    assert sum(run.phases.values()) == approx(100)


def test_rows_that_cannot_fit_the_total_give_no_phases():
    run = read(simple(total=50.0))
    assert run.phases == {}
    assert warns(run, "more than the total")


def test_a_total_that_was_cut_off_comes_from_the_percentages():
    lines = simple().splitlines()
    assert read("\n".join(lines[5:])).wall_s == approx(100)


def test_1_6_has_no_data_phase():
    run = read(simple(VERSION_1_6, 61.0))
    assert "data" not in run.phases
    assert warns(run, "Data time is unknown")


def test_another_librarys_actions_get_no_phases():
    run = read(simple({"Load": (1, 2.0), "Stage 2": (4, 9.0)}, 10.0))
    assert (run.phases, [row.name for row in run.rows]) == ({}, ["Load", "Stage 2"])


def test_the_fit_is_taken_out_of_a_test_report():
    tested = simple(MODERN | {STRATEGY + "test_step": (10, 7.0)}, 108.0, stage="TEST")
    _, test = read_all(simple() + tested)
    assert (test.wall_s, test.phases) == (8, {"test": 7, "other": 1})
    alone = read(tested)
    assert (alone.wall_s, alone.phases) == (None, {"test": 7})


def test_a_second_fit_is_subtracted_but_a_longer_run_is_not():
    doubled = {name: (2 * calls, 2 * seconds) for name, (calls, seconds) in MODERN.items()}
    assert read_all(simple() + simple(doubled, 200.0))[1].phases == approx(MODERN_PHASES)
    longer = doubled | {"[LightningModule]Net.setup": (1, 2.0)}
    assert read_all(simple() + simple(longer, 200.0))[1].steps == 200


def test_advanced_sections_nest_and_drop_the_profilers_own_row():
    run = read(advanced())
    assert (run.steps, run.phases) == (100, approx(MODERN_PHASES | {"other": 4.5}))
    assert not rows(run, "_lsprof", "function")


def test_advanced_from_2_5_3_does_not_know_backward():
    stopped = dict.fromkeys(("run_training_epoch", "run_training_batch", UPDATE, STRATEGY + "backward"), (100, 0.001))
    run = read(advanced(MODERN | stopped))
    assert (run.phases["forward"], run.steady) == (25, None)
    assert not {"backward", "optimizer", "other"} & run.phases.keys()
    assert "no time for a whole step" in invoke("diff", "report.txt", "report.txt").stderr


@pytest.mark.parametrize(
    ("action", "function", "expected"),
    [
        (STRATEGY + "training_step", (9000, 1, 9, "traceback.py:193(format_stack)"), ["anomaly-detection"]),
        (STRATEGY + "training_step", (3, 1, 9, "traceback.py:193(format_stack)"), []),
        (FETCH, (9000, 1, 9, "traceback.py:193(format_stack)"), []),
        (STRATEGY + "training_step", (100, 12, 12, ITEM), ["host-sync"]),
        (STRATEGY + "training_step", (9_000_000, 12, 12, ITEM), []),
        (STRATEGY + "training_step", (100, 9, 9, "{built-in method gc.collect}"), ["garbage-collection"]),
        (STRATEGY + "training_step", (100, 1, 9, "grads.py:21(grad_norm)"), ["parameter-scan"]),
        (STRATEGY + "training_step", (100, 1, 9, "clip_grad.py:9(clip_grad_norm_)"), []),
        (STRATEGY + "training_step", (100, 1, 9, "memory.py:9(empty_cache)"), ["cache-clearing"]),
        (STRATEGY + "training_step", (100, 1, 12, "metric.py:9(wrapped_func)"), ["metrics"]),
        (STRATEGY + "training_step", (100, 1, 12, "wandb.py:9(log_metrics)"), ["logging"]),
    ],
)
def test_functions_that_give_a_cause_away(action, function, expected):
    assert causes(read(advanced(functions={action: [function]}))) == expected


def test_a_bar_that_waits_is_charged_once_to_host_sync():
    actions = MODERN | {"run_training_epoch": (2, 130.0), BAR: (100, 40.0)}
    (finding,) = read(advanced(actions, {BAR: [(200, 39.9, 39.9, ITEM)]})).findings
    assert (finding.cause, finding.grade, finding.cost_s) == ("host-sync", "suspected", 39.9)
    assert causes(read(GPU + simple(actions, 140.0))) == ["host-sync"]
    assert causes(read(CPU + simple(actions, 140.0))) == ["progress-bar"]


@pytest.mark.parametrize(
    ("action", "timing", "cause"),
    [
        (FETCH, (100, 80.0), "slow-input"),
        (SAVER, (2, 80.0), "checkpointing"),
        (SAVER, (1, 80.0), None),
        (STRATEGY + "validation_step", (900, 80.0), "frequent-validation"),
        ("[Callback]Plots.on_train_batch_end", (100, 80.0), "hot-code"),
        ("[LightningModule]Net.setup", (1, 80.0), "slow-startup"),
    ],
)
def test_phases_that_are_too_long(action, timing, cause):
    epoch_s = 90.0 if cause in ("checkpointing", "slow-startup", None) else 165.0
    run = read(CPU + simple(MODERN | {"run_training_epoch": (2, epoch_s), action: timing}, 180.0))
    assert [(one.cause, one.grade, one.cost_s) for one in run.findings] == ([(cause, "measured", 80)] if cause else [])


def test_one_section_alone_is_no_finding():
    assert causes(read(pstats(9, [(100, 1, 9, "dataloader.py:7(__next__)")], "get_train_batch"))) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GPU + "- pytorch-lightning: 1.6.1\n", ["cudnn-benchmark"]),
        (GPU + "pytorch_lightning==1.6.5\n", []),
        (CPU + "- pytorch-lightning: 1.6.1\n", []),
        ("GPU available: True, used: False\n", ["unused-accelerator"]),
        (GPU + "DDP constructor, but did not find any unused parameters in\n", ["unused-parameter-search"]),
    ],
)
def test_the_surrounding_text_raises_suspicions(text, expected):
    findings = read(text + simple(VERSION_1_6, 61.0)).findings
    assert [(one.cause, one.grade) for one in findings] == [(cause, "suspected") for cause in expected]


def test_a_prof_file_and_its_text_agree_with_pstats():
    profile = cProfile.Profile()
    profile.runcall(lambda: [sorted(range(2000)) for _ in range(30)])
    profile.dump_stats("run.prof")
    printed = io.StringIO()
    stats = standard_pstats.Stats("run.prof", stream=printed).print_stats()
    exact, rounded = torchwhy.load("run.prof"), read(printed.getvalue())
    assert exact.wall_s == approx(stats.total_tt)
    assert rounded.wall_s == approx(stats.total_tt, abs=1e-3)
    assert {row.name: row.calls for row in exact.rows} == {row.name: row.calls for row in rounded.rows}
    assert rows(exact, "{built-in method builtins.sorted}", "function")[0].calls == 30


def test_plain_cprofile_finds_the_dataset():
    functions = [(90, 0, 6, "/t/dataloader.py:7(__next__)"), (900, 5, 5, "/me/pets.py:12(__getitem__)")]
    run = read(pstats(10, [*functions, (90, 0, 2, "/t/_tensor.py:4(backward)")]))
    assert run.phases == {"data": 6, "backward": 2, "other": 2}
    assert [(one.cause, one.location.line) for one in run.findings] == [("slow-input", 12)]


def test_an_ide_table_has_costs_but_no_shares():
    (finding,) = read(IDE).findings
    assert (finding.cause, finding.cost_s, finding.share) == ("garbage-collection", 4, None)


def test_a_cuda_operator_table():
    run = read(OPERATORS)
    assert [(row.kind, row.calls, row.total_s, row.device_s) for row in run.rows] == [
        ("annotation", 10, 9, None), ("operator", 10, 10, 0), ("operator", 10, 4, 0), ("operator", 20, 5, 3),
        ("kernel", 20, 3, 3),
    ]  # fmt: skip
    assert (run.rows[3].name, run.steps, run.wall_s, run.work["device"]) == ("Block 0", 10, None, "cuda")
    assert causes(run) == ["slow-input"]


def test_steps_that_the_device_outlasts_give_no_step_time():
    assert read(OPERATORS).steady.step_s == 1
    assert read(OPERATORS.replace("CUDA time total: 3.000s", "CUDA time total: 90.000s")).steady is None


@pytest.mark.parametrize("grouping", [{}, {"group_by_input_shape": True}, {"group_by_stack_n": 3}])
def test_torchs_own_table_with_its_optional_columns(grouping):
    import torch

    stacks = torch._C._profiler._ExperimentalConfig(verbose=True)
    options = dict.fromkeys(("record_shapes", "profile_memory", "with_flops", "with_stack"), True)
    with torch.profiler.profile(experimental_config=stacks, **options) as profile:
        torch.nn.Linear(8, 8)(torch.ones(4, 8)).sum().backward()
    averages = profile.key_averages(**grouping)
    run = read(averages.table(row_limit=-1, max_name_column_width=200))
    assert [(row.name, row.calls) for row in run.rows] == [(one.key, one.count) for one in averages]
    assert [row.self_s for row in run.rows] == approx([one.self_cpu_time_total / 1e6 for one in averages], abs=1e-3)


def test_diff_across_versions_suspects_the_default():
    older = {**VERSION_1_5, "on_train_batch_end": (50, 0.1)}
    write(GPU + simple(older, 21.0, "B") + GPU + simple(VERSION_1_6, 61.0))
    result = as_json("diff", "report.txt#1", "report.txt#2")
    assert (result["ratio"], result["verdict"]) == (approx(3), "slower")
    assert result["phases"]["backward"]["new_s"] - result["phases"]["backward"]["base_s"] == approx(0.8)
    assert result["phases"]["data"]["new_s"] is None
    assert [(one["cause"], one["grade"]) for one in result["findings"]] == [("cudnn-benchmark", "suspected")]


def test_diff_names_a_cause_that_grew_and_reads_both_sides_from_standard_input():
    slower = simple(MODERN | {"run_training_epoch": (2, 140.0), FETCH: (100, 60.0)}, 150.0)
    result = invoke("diff", "-#1", "-#2", input=simple() + slower)
    assert "The loop waits for its input" in result.stdout
    assert "100% of the gap" in result.stdout


def test_diff_with_no_steps_compares_whole_runs_or_says_why_not():
    write(pstats(2, [(5, 2, 2, "a.py:1(f)")]) + pstats(6, [(5, 6, 6, "a.py:1(f)")]) + simple())
    result = as_json("diff", "report.txt#1", "report.txt#2")
    assert (result["unit"], result["ratio"], result["rows"][0]["name"]) == ("run", 3, "a.py:1(f)")
    assert "no count of training steps" in invoke("diff", "report.txt#1", "report.txt#3").stderr


def test_diff_of_a_recording_and_a_table():
    import torch

    weight = torch.ones(4, requires_grad=True)
    with torchwhy.record("recorded") as recording:
        for batch in torch.utils.data.DataLoader(torch.ones(30, 4)):
            (weight * batch).sum().backward()
    table = write(simple(MODERN | {"run_training_epoch": (2, 140.0), FETCH: (100, 60.0)}, 150.0))
    for base, new, verdict in ((recording, table, "slower"), (table, recording, "faster")):
        comparison = torchwhy.diff(base, new)
        assert (comparison.verdict, causes(comparison)) == (verdict, ["slow-input"])
        assert warns(comparison, "different profilers")


def test_diff_does_not_guess_which_report_is_meant():
    result = invoke("diff", write(simple() + simple()), "report.txt#2")
    assert (result.exit_code, "report.txt#1" in result.stderr) == (2, True)


@pytest.mark.parametrize("version", ["current", "1.5.0", "1.6.0"])
def test_lightnings_own_profilers(version):
    folders = [os.environ.get("PYTHONPATH", "")] + ([] if version == "current" else [old_lightning(version)])
    job = execute(sys.executable, JOBS / "profiled.py", PYTHONPATH=os.pathsep.join(folders))
    assert job.returncode == 0, job.stderr
    # The job sleeps 10 ms in each of 8 forward passes and 20 ms in each backward, and a sleep is never short.
    for name in ("simple", "short", "accumulated"):
        run = torchwhy.load(f"fit-{name}.txt")
        assert (run.steps, "data" in run.phases) == (8, version != "1.6.0")
        assert run.phases["forward"] >= 0.08 and run.phases["backward"] >= 0.16
        assert not any(row.kind == "span" for row in run.rows)
        assert warns(run, "accumulated") == (name == "accumulated")
    manual = torchwhy.load("fit-manual.txt")
    assert manual.phases["forward"] >= 0.24 and "backward" not in manual.phases
    test = read_all(Path("fit-simple.txt").read_text() + Path("test-simple.txt").read_text())[1]
    assert test.phases["test"] >= 0.05 and "forward" not in test.phases
    sections = torchwhy.load("fit-advanced.txt")
    assert (sections.steps, "backward" in sections.phases) == (8, version != "current")
    assert "forward" in {row.phase for row in rows(sections, "format_stack", "function")}
    if version == "current":
        traced = torchwhy.load(next(Path().glob("*training_step*.json")))
        assert traced.phases["forward"] >= 0.01 * traced.steps
        assert traced.phases["backward"] >= 0.02 * (traced.steps - 1)
        assert rows(torchwhy.load("fit-operators.txt"), "ProfilerStep", "operator")
