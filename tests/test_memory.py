"""Memory that grows, in real jobs and in built runs."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch
from built import build, build_ranks, recorded
from helpers import JOBS, causes, slow, torchwhy

import torchwhy as library
from torchwhy import rules
from torchwhy.model.memory import Census, Held, Reading, WorkerMemory
from torchwhy.probe import machine
from torchwhy.probe.code import CodeIndex
from torchwhy.probe.inspection import census


def growth_in(name):
    done = torchwhy("run", "-o", "rec", JOBS / "leaks.py", name)
    assert "Traceback" not in done.stderr, done.stderr
    return [finding for finding in library.load("rec").findings if finding.cause == "memory-growth"], done.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("outputs", ["`meter.history['outputs']` is a growing list", "of about 3 MB each", "runs out in"]),
        ("running_loss", ["`total` keeps the autograd graph", ".detach()"]),
        slow("in_lightning", ["`model.outputs` is a growing list"]),
        slow("killed", ["`losses`", "with their autograd graphs", "the likely end"]),
        slow("copied_list", ["`dataset.captions` is a list of 400,000", "numpy array"]),
        slow("in_workers", ["`dataset.seen` is a growing list", "One of 1 worker grew"]),
    ],
)
def test_what_is_kept_is_named_with_its_line(name, words):
    found, report = growth_in(name)
    assert len(found) == 1 and "# here" in found[0].location.source, report
    assert all(part in f"{found[0].evidence} {found[0].fix}" for part in words), report


@pytest.mark.parametrize("name", ["cache", *map(slow, ["each_epoch", "replay_buffer", "mapped_file"])])
def test_what_levels_off_is_no_finding(name):
    found, report = growth_in(name)
    assert not found and "keeps growing" not in report, report


def growing(per_step, counter="held_bytes", **others):
    return build(counters=lambda step: {counter: 1e9 + per_step * step, **others})


def again(run, **changes):
    return rules.with_alarms(replace(run, findings=(), **changes)).findings


def test_growth_that_nothing_explains_has_to_be_large():
    assert not growing(1e6).findings and not growing(1e6).warnings
    assert not growing(3e6).findings and "Memory keeps growing" in growing(3e6).warnings[0]
    (finding,) = growing(10e6, memory_left_bytes=2e9).findings
    assert "No variable was seen" in finding.evidence and "2.0 GB that is left runs out in" in finding.evidence
    assert finding.location is None and finding.cost_s is None


def test_a_small_list_is_not_blamed_for_much_growth():
    held = Held("steps", "steps", "train.py", "", False, False, "list", 30, 20, "int", 28, False, False, None)
    assert "No variable" in again(growing(10e6), censuses=(Census(30, 10, 100e6, (held,)),))[0].evidence
    heavy = Census(30, 10, 100e6, (held._replace(item_bytes=9e6),))
    assert "`steps` is a growing list" in again(growing(10e6), censuses=(heavy,))[0].evidence


def test_views_and_a_list_that_grew_only_once_are_not_blamed():
    held = Held("kept", "kept", "train.py", "", False, False, "list", 30, 20, "torch.Tensor", 1e9, False, False, None)
    assert "No variable" in again(growing(10e6), censuses=(Census(30, 10, 100e6, (held,)),))[0].evidence
    once = Census(20, 10, 100e6, ()), Census(30, 10, 100e6, (held._replace(with_graph=True, item_bytes=4),))
    assert "No variable" in again(growing(10e6), censuses=once)[0].evidence


def test_an_older_recordings_growth_may_be_mapped_files():
    run = growing(10e6, "memory_bytes")
    assert not run.findings and "may be mapped files" in run.warnings[0]


def test_workers_that_start_afresh_in_each_epoch_do_not_leak():
    memory = WorkerMemory(tuple(Reading(second, 1e8 * second, 1e8 * second) for second in range(10)))
    assert causes(build(worker_memory=memory)) == ["memory-growth"]
    assert causes(build(worker_memory=memory, epoch=10)) == []
    assert causes(build(worker_memory=memory, epoch=10, settings={"loader.persistent_workers": True})) != []


def test_a_leak_on_any_rank_is_found():
    level, leaking = (recorded(counters=lambda step, by=by: {"held_bytes": 1e9 + by * step}) for by in (0, 10e6))
    assert [finding.title for finding in build_ranks(level, leaking).findings] == ["Memory keeps growing on rank 1"]


def test_a_gpus_memory_has_a_finding_of_its_own():
    counters = lambda step: {"device_memory_bytes": 1e9 + 50e6 * step, "device_peak_bytes": 30e9}  # noqa: E731
    run = build(counters=counters, settings={"gpu.memory_bytes": 40e9}, timed_gpu=True)
    assert causes(run) == ["memory-growth"] and run.findings[0].title == "The GPU's memory keeps growing"
    assert "10.0 GB that is left" in run.findings[0].evidence


@pytest.mark.parametrize(
    ("ending", "left", "words"),
    [
        ({"exit_status": -9, "killed_for_memory": True}, 50e9, "was the likely end of the job."),
        ({"exit_status": 137}, 1e6, "was the likely end of the job."),
        ({"failure": "MemoryError"}, 50e9, "was the likely end of the job."),
        ({"failure": "OutOfMemoryError"}, 50e9, "runs out in"),
        ({"failure": "KeyError", "exit_status": 1, "killed_for_memory": True}, 50e9, "runs out in"),
        ({"exit_status": -9}, 50e9, "if it had a limit that is not seen here: 50.0 GB was left"),
        ({"exit_status": -15}, 50e9, "runs out in"),
    ],
)
def test_memory_is_called_the_end_as_far_as_that_is_known(ending, left, words):
    assert words in again(growing(10e6, memory_left_bytes=left), **ending)[0].evidence


def test_kills_are_counted_in_the_cgroup(tmp_path):
    (tmp_path / "memory.events").write_text("low 0\noom 4\noom_kill 3\noom_group_kill 0\n")
    assert machine.kills_for_memory(str(tmp_path)) == 3


def test_a_census_runs_none_of_the_scripts_code_and_keeps_nothing():
    def touched(*_):
        raise AssertionError("the script's code ran")

    hooks = dict.fromkeys(("__len__", "__iter__", "__getattr__", "__getitem__", "__reversed__", "__sizeof__"), touched)
    nosy_list, nosy_dict = type("Nosy", (list,), hooks)([1]), type("Nosy", (dict,), hooks)(a=[2])
    lazy = type("Lazy", (), {"__class__": property(touched), "size": property(touched), **hooks})()
    tensor = type("Watched", (torch.Tensor,), {"__torch_function__": classmethod(touched)})
    kept = torch.ones(3, requires_grad=True) * 2
    values = {
        "a": nosy_list,
        "b": nosy_dict,
        "c": [lazy],
        "d": lazy,
        "e": [tensor._make_subclass(tensor, kept.detach())],
    }
    values.update(kept=kept, sparse=[torch.eye(2).to_sparse()], meta=torch.ones(2, device="meta"))
    gc.disable()
    try:
        found = census.Census(CodeIndex(set())).take(census.variables(values, "train.py"))
        alive = weakref.ref(kept)
        del kept, values["kept"]
        assert alive() is None
    finally:
        gc.enable()
    assert {holder.path: held.kind for holder, held in found.items()}.items() >= {
        "b['a']": "list",
        "kept": "graph",
    }.items()
