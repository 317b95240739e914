"""Reports that were cut, repeated or interrupted give the same figures as whole ones, or none."""

import pytest
from helpers import as_json, invoke
from reports import (
    FETCH,
    MODERN,
    OPERATORS,
    SAVER,
    STRATEGY,
    UPDATE,
    advanced,
    figures,
    pstats,
    read,
    read_all,
    simple,
    warns,
    write,
)

from torchwhy.analysis.settings import changes
from torchwhy.model import Run

VALIDATING = {
    "run_training_epoch": (2, 90.0),
    "run_training_batch": (100, 40.0),
    UPDATE: (100, 39.0),
    STRATEGY + "validation_step": (200, 25.0),
    STRATEGY + "backward": (100, 20.0),
    "[_EvaluationLoop].val_next": (200, 15.0),
    STRATEGY + "training_step": (100, 14.0),
    FETCH: (100, 8.0),
    "[LightningModule]Net.setup": (1, 0.1),
}


def top(text, rows):
    return "\n".join(text.split("\n")[: 5 + rows])


@pytest.mark.parametrize("rows", range(2, len(VALIDATING)))
def test_a_cut_table_is_never_slower_than_itself(rows):
    whole = simple(VALIDATING)
    result = invoke("diff", write(whole), write(top(whole, rows), "cut.txt"), "--fail-over", "10%")
    assert result.exit_code == (2 if rows < 6 else 0)
    assert ("no time for a whole step" in result.stderr) == (rows < 6)


def test_a_table_that_lacks_only_small_rows_keeps_its_step():
    actions = {name: cell for name, cell in VALIDATING.items() if "val" not in name} | {SAVER: (2, 0.01)}
    assert read(top(simple(actions), len(actions) - 1)).steady.step_s == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("2.0 or later", "1.6 or later", False),
        ("1.6.2", "1.6", False),
        ("1.7 to 1.9", "1.9.5", False),
        ("1.7 to 1.9", "2.0 or later", True),
        ("1.6.2", "1.6.4", True),
    ],
)
def test_releases_differ_only_if_they_cannot_be_the_same(before, after, changed):
    base, new = (Run("", None, None, {}, settings={"lightning_release": release}) for release in (before, after))
    assert bool(changes(base, new)) == bool(changes(new, base)) == changed


FUNCTIONS = [
    (1, 1.0, 10.0, "train.py:1(loop)"),
    (50, 5.0, 5.0, "torch/_tensor.py:566(backward)"),
    (50, 3.0, 3.0, "torch/utils/data/dataloader.py:720(__next__)"),
    (50, 1.0, 1.0, "{built-in method torch.relu}"),
]
REPORTS = {
    "simple": simple(VALIDATING),
    "advanced": advanced(),
    "operators": OPERATORS,
    "cprofile": pstats(10, FUNCTIONS),
}


def each_line(text, *prefixes):
    return "\n".join(prefix + line for line in text.split("\n") for prefix in prefixes)


@pytest.mark.parametrize("form", REPORTS)
def test_a_line_printed_twice_counts_once(form):
    assert figures(read(each_line(REPORTS[form], "", ""))) == figures(read(REPORTS[form]))


@pytest.mark.parametrize("form", REPORTS)
@pytest.mark.parametrize("label", ["{}: ", "[rank{}]:", "[1,{}]<stdout>:"])
def test_interleaved_ranks_are_read_apart(form, label):
    runs = read_all(each_line(REPORTS[form], label.format(0), label.format(1)))
    assert [run.work["rank"] for run in runs] == [0, 1]
    assert [figures(run) for run in runs] == [figures(read(REPORTS[form]))] * 2


def test_self_times_beyond_the_total_are_repaired_or_warned_of():
    repeated = read(pstats(10, FUNCTIONS * 2))
    assert repeated.rows == read(REPORTS["cprofile"]).rows
    assert not warns(repeated, "add up to more")
    assert warns(read(OPERATORS.replace("total: 10.000s", "total: 4.000s")), "add up to more")


def updating(times):
    return simple({**MODERN, UPDATE: (times, 0.69 * times)})


@pytest.mark.parametrize(("updates", "accumulation"), [(100, 1), (50, 2), (26, 4), (6, None)])
def test_accumulation_comes_from_the_call_counts(updates, accumulation):
    assert read(updating(updates)).work.get("accumulation") == accumulation


def test_accumulation_on_one_side_is_unequal_work():
    assert not as_json("diff", write(updating(100)), write(updating(26), "new.txt"))["comparable"]


@pytest.mark.parametrize(
    ("form", "before"),
    [("simple", "validation_step"), ("operators", "Block 0"), ("operators", "Self CPU time"), ("cprofile", "__next__")],
)
def test_a_table_resumes_after_a_long_interruption(form, before):
    lines = REPORTS[form].split("\n")
    at = next(index for index, line in enumerate(lines) if before in line)
    lines[at:at] = [f"UserWarning: number {number}" for number in range(30)]
    run, whole = read("\n".join(lines)), read(REPORTS[form])
    assert (figures(run), run.profiled_s) == (figures(whole), whole.profiled_s)


def test_a_row_from_elsewhere_does_not_resume_a_table():
    prose = "".join(f"Remark {number}.\n" for number in range(30))
    assert (
        read(REPORTS["cprofile"] + prose + "9 8.000 0.889 8.000 0.889 other.py:1(slow)").rows
        == read(REPORTS["cprofile"]).rows
    )


def test_wrapped_function_names_are_joined():
    wrapped = REPORTS["cprofile"].replace("(__next", "(\n__next").replace("(backward", "(back\nward")
    assert figures(read(wrapped)) == figures(read(REPORTS["cprofile"]))


def test_a_profile_claims_only_the_phases_that_it_found():
    assert warns(read(pstats(10, FUNCTIONS[:2])), "Only backward")


def test_zero_grad_alone_is_not_the_optimizer():
    zero_grad = {"[LightningModule]Net.optimizer_zero_grad": (100, 1.0)}
    stopped = read(advanced({**MODERN, **zero_grad, "run_training_epoch": (2, 0.1)}))
    assert warns(stopped, "therefore unknown")
    assert not {"optimizer", "other"} & stopped.phases.keys()
    unsplit = {name: cell for name, cell in MODERN.items() if "backward" not in name}
    assert "optimizer" not in read(simple(unsplit | zero_grad)).phases


def test_idle_hooks_do_not_give_the_time_between_epochs():
    result = as_json("diff", write(simple()), write(simple({**MODERN, SAVER: (2, 1e-5)}), "new.txt"))
    between = next(part for part in result["apart"] if "between epochs" in part["name"])
    assert (between["base_s"], between["new_s"]) == (1.5, None)


def test_a_table_grouped_by_shape_resumes_at_a_name_that_it_has():
    prose = "".join(f"Remark {number}.\n" for number in range(30))
    assert read(OPERATORS.replace("  ProfilerStep*  10", prose + "  ProfilerStep*  10")).rows == read(OPERATORS).rows
