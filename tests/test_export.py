import cProfile
import json
import pstats
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
import reports
from helpers import invoke
from sharing import AS_SHOWN, awkward_subjects, recorded

import torchwhy
from torchwhy.report import export


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return torchwhy.load(recorded(tmp_path_factory.getbasetemp()).source)


def exported(source, target):
    result = invoke("export", source, "--to", target, "-o", "out")
    assert (result.exit_code, result.stdout) == (0, "") and result.stderr.startswith("Wrote out.")
    return pstats.Stats("out") if target == "pstats" else json.loads(Path("out").read_text())


def by_path(document, profile):
    names = [frame["name"] for frame in document["shared"]["frames"]]
    paths = (tuple(names[number] for number in sample) for sample in profile["samples"])
    return list(zip(paths, profile["weights"], strict=True))


def test_speedscope_has_every_second_under_its_phase(run):
    document = exported(run.source, "speedscope")
    steady = document["profiles"][0]
    assert steady["name"] == "steady training (totals, not in time order)"
    phases = Counter()
    for path, seconds in by_path(document, steady):
        phases[path[0]] += seconds
    assert phases == pytest.approx(run.steady.phases)
    assert sum(profile["endValue"] for profile in document["profiles"]) == pytest.approx(run.wall_s)
    assert any(path[0] == "forward" and path[-1] == "spin" for path, _ in by_path(document, steady))


def test_pstats_adds_up_and_knows_the_callers(run, capsys):
    stats = exported(run.source, "pstats")
    assert stats.total_tt == pytest.approx(run.wall_s)
    assert max(total for _, _, _, total, _ in stats.stats.values()) == pytest.approx(run.wall_s)
    assert [name for (_, _, name), entry in stats.stats.items() if not entry[4]] == [f"all of {run.name}"]
    assert stats.stats["~", 0, "forward"][3] == pytest.approx(run.phases["forward"])
    stats.sort_stats("tottime").print_stats().print_callees("training_step")
    assert "(spin)" in capsys.readouterr().out.partition("called...")[2]


def test_perfetto_has_the_windows_in_order_and_no_invented_order_inside_them(run):
    events = exported(run.source, "perfetto")["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert all(one["ts"] + one["dur"] == following["ts"] for one, following in pairwise(slices))
    assert sum(one["dur"] for one in slices) == pytest.approx(run.wall_s * 1e6, abs=1)
    training = [one for one in slices if one["args"]["steps"]]
    assert len(training) == sum(bool(window.steps) for window in run.windows)
    assert training[0]["name"] == "step 1" and training[-1]["name"].endswith("45")
    forward = {event["ts"]: event["args"][""] for event in events if event["name"] == "forward, ms a step"}
    assert sum(forward[one["ts"]] * one["args"]["steps"] for one in slices) == pytest.approx(
        1000 * run.phases["forward"]
    )
    assert any(event["name"] == "memory_bytes" for event in events)


def test_a_lightning_table_becomes_a_flame_graph():
    document = exported(reports.write(reports.simple()), "speedscope")
    paths = dict(by_path(document, document["profiles"][0]))
    assert sum(paths.values()) == pytest.approx(100)
    assert ("run_training_epoch", "run_training_batch", reports.UPDATE, reports.STRATEGY + "backward") in paths


def test_a_pasted_function_table_becomes_the_profile_that_it_was_printed_from():
    profile = cProfile.Profile()
    profile.runcall(json.dumps, [[1]] * 9, indent=1)
    with open("table.txt", "w") as file:
        original = pstats.Stats(profile, stream=file).print_stats().stats
    again = exported("table.txt", "pstats").stats
    assert {key: entry[1] for key, entry in again.items() if key[1]} == {
        key: entry[1] for key, entry in original.items() if key[1]
    }


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (reports.simple(), "perfetto", "no order of events, so it has no timeline: try --to speedscope"),
        (reports.OPERATORS, "speedscope", "does not say what calls what, so it has no flame graph: try --to pstats"),
        (reports.trace([reports.event("cpu_op", "aten::mm", 0, 1)]), "perfetto", "opens in Perfetto as it is"),
        (reports.simple() * 2, "pstats", "has 2 reports, so name one, as in"),
    ],
    ids=["table", "operators", "trace", "several"],
)
def test_what_a_source_cannot_give_is_refused(content, target, message):
    result = invoke("export", reports.write(content), "--to", target, "-o", "out")
    assert result.exit_code == 2 and message in result.stderr
    assert not Path("out").exists()


def test_the_output_must_be_writable_and_no_source():
    source = reports.write(reports.simple())
    assert "never overwritten" in invoke("export", source, "--to", "pstats", "-o", source).stderr
    assert "Cannot write to no/out" in invoke("export", source, "--to", "pstats", "-o", "no/out").stderr


def test_awkward_names_stay_text(run, tmp_path_factory, capsys):
    (odd,) = awkward_subjects(run, recorded(tmp_path_factory.getbasetemp(), 0))["run"]
    assert json.loads(export.render(odd, "perfetto")[0])["traceEvents"][0]["args"]["name"] == AS_SHOWN
    assert json.loads(export.render(odd, "speedscope")[0])["shared"]["frames"][1]["name"] == AS_SHOWN
    Path("out").write_bytes(export.render(odd, "pstats")[0])
    pstats.Stats("out").print_stats()
    assert f"{AS_SHOWN}:1({AS_SHOWN})" in capsys.readouterr().out
