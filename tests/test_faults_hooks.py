"""The probe's own code fails, or the host lacks something that the probe reaches for."""

import inspect
import pkgutil
import sys
import threading
import time
import types
import weakref
from contextlib import ExitStack
from functools import cache, wraps

import lightning as L
import pytest
import tiny_jobs
import torch
from helpers import calls
from tiny_jobs import STEPS, lightning, plain

import torchwhy
from torchwhy.probe import records, stacks
from torchwhy.probe.code import CodeIndex
from torchwhy.probe.hooks import block_watcher, inspector
from torchwhy.probe.hooks.patching import Patcher
from torchwhy.probe.session import Session
from torchwhy.probe.writer import Writer

INSPECTED_STEPS = 9


@pytest.fixture(autouse=True)
def as_for_a_user(monkeypatch):
    monkeypatch.delenv(records.ENV_STRICT)


@cache
def alone(job):
    return job()


def inspected():
    """The plain loop, with just enough steps for an early inspection."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspector, "_STEPS_BEFORE", 0)
        patch.setattr("torchwhy.probe.inspection.inspection._SIDE_OF_TEST_PRODUCT", 8)
        patch.setattr(tiny_jobs, "STEPS", INSPECTED_STEPS)
        return plain()


def watchers():
    """Apart, since nothing is inspected inside a function that asks."""
    return sys.gettrace(), sys.getprofile(), torch.autograd._profiler_enabled()


def turned_off(run):
    return [warning for warning in run.warnings if "turned off" in warning]


def functions_of_the_probe():
    """All that hooks call, less what contains a failure, and the spans, which Lightning enters with no guard."""
    unguarded = ("patching", "imports", "timeline", "writer", "session", "interrupts")
    package = Session.__module__.removesuffix("session")
    for name, module in list(sys.modules.items()):
        if name.startswith(package) and not name.endswith(unguarded):
            classes = [value for value in vars(module).values() if inspect.isclass(value) and value.__module__ == name]
            for owner in (module, *classes):
                for attribute, function in list(vars(owner).items()):
                    if inspect.isfunction(function) and function.__module__ == name:
                        yield owner, attribute, function


class Saboteur:
    """Stands before each function of the probe, to see which ones the script's thread calls and to fail one."""

    def __init__(self, monkeypatch):
        self.called, self.victim, self.thread = {}, None, None
        for owner, attribute, function in functions_of_the_probe():
            # These read their caller's frame, report a failure, or are called by Python with no guard.
            if attribute not in ("_set_mode", "_begin_save", "fail", "warn", "_on_event"):
                monkeypatch.setattr(owner, attribute, self._before(function))

    def _before(self, function):
        @wraps(function)
        def sabotaged(*args, **kwargs):
            if threading.get_ident() == self.thread:
                self.called[function] = True
                if function is self.victim:
                    raise ZeroDivisionError(function.__qualname__)
            return function(*args, **kwargs)

        return sabotaged

    def run(self, job, victim=None):
        self.called, self.victim = {}, victim
        with torchwhy.record() as recording:
            self.thread = threading.get_ident()
            try:
                weights = job()
            finally:
                self.thread = None
        return weights, recording


def test_a_watch_that_could_not_be_stopped_ends_by_itself(monkeypatch):
    monkeypatch.setattr(block_watcher, "_MOST_EVENTS", 2000)
    expected = alone(plain)
    with torchwhy.record():
        with monkeypatch.context() as patch:
            patch.setattr(block_watcher.BlockWatcher, "stop", lambda _: 1 / 0)
            with torch.no_grad():
                pass
            assert plain() == expected
        assert sys.getprofile() is None


def test_training_is_unchanged_whichever_function_of_the_probe_raises(monkeypatch):
    saboteur, tried, harmful = Saboteur(monkeypatch), set(), []
    before = watchers()
    for job in (plain, lightning, inspected):
        expected = alone(job)
        saboteur.run(job)
        for victim in [function for function in saboteur.called if function not in tried]:
            tried.add(victim)
            try:
                weights, recording = saboteur.run(job, victim)
            except ZeroDivisionError:
                harmful.append(victim.__qualname__)
                continue
            assert weights == expected, victim
            assert watchers() == before, victim
            if victim in saboteur.called:
                assert any(victim.__qualname__ in warning for warning in turned_off(recording.result)), victim
    assert len(tried) > 60
    # Coverage is a tracer, for which an inspection stands aside.
    assert before[0] or sum(".inspection." in function.__module__ for function in tried) > 60
    assert harmful == []


def wait_for_a_call(monkeypatch, target):
    failed = threading.Event()

    def fail(*_):
        failed.set()
        raise ZeroDivisionError

    monkeypatch.setattr(target, fail)
    assert failed.wait(60)


@pytest.mark.parametrize(
    "target",
    [
        "sampler.read_stack",
        "windows.Windows.tick",
    ],
)
def test_a_failure_on_the_background_thread_is_reported(monkeypatch, target):
    with torchwhy.record() as run:
        wait_for_a_call(monkeypatch, f"torchwhy.probe.{target}")
        time.sleep(0.1)
        plain()
    assert run.result.steps == STEPS
    assert len(turned_off(run.result)) == 1


def owner_and_name(path):
    owner, _, name = path.rpartition(".")
    return pkgutil.resolve_name(owner), name


# What marks each feature in a report. A missing attribute may cost only those that are listed beside it.
FEATURES = {
    "fetches": lambda run: calls(run, "fetch batch", "data") or calls(run, "train_dataloader_next"),
    "loader settings": lambda run: "loader.batch_size" in run.settings,
    "steps": lambda run: run.steps in (STEPS, INSPECTED_STEPS),
    "inspection": lambda run: run.inspections,
    "backward": lambda run: "backward" in run.phases,
    "optimizer": lambda run: calls(run, "SGD.step"),
    "checkpoint": lambda run: "checkpoint" in run.phases,
    "model inputs": lambda run: "model_inputs" in run.work,
    "settings": lambda run: {"threads", "usable_cores"} <= run.settings.keys(),
    "other profilers": lambda run: "other_profilers" in run.settings,
    "work": lambda run: "trainable_parameters" in run.work,
    "stage": lambda run: run.work["framework"] == "lightning",
    "trainer settings": lambda run: "trainer.strategy" in run.settings,
    "trainer's line": lambda run: "trainer" in run.origins,
    "actions": lambda run: calls(run, "training_step"),
    "validation": lambda run: "validation" in run.phases,
    "self.log": lambda run: calls(run, "self.log"),
    "metrics": lambda run: calls(run, "[Trainer]update_train_step_metrics"),
}
PRIVATE = [
    (plain, "torch.nn.Module._call_impl", {"model inputs"}),
    (plain, "torch.jit._builtins._get_builtin_table", set()),
    (plain, "torch.utils.data._utils.fetch._BaseDatasetFetcher", set()),
    (plain, "torch.utils.data._utils.signal_handling._set_worker_signal_handlers", set()),
    (plain, "torch.utils.data.dataloader._BaseDataLoaderIter", {"fetches", "loader settings"}),
    (plain, "torch.utils.data.dataloader._MultiProcessingDataLoaderIter", set()),
    (plain, "torch.utils.data.dataloader._MultiProcessingDataLoaderIter._shutdown_workers", set()),
    (inspected, "torch._C._current_graph_task_id", {"inspection"}),
    (inspected, "torch._C._get_tracing_state", {"inspection"}),
    (inspected, "torch._C._has_storage", {"inspection"}),
    (inspected, "torch._C._autograd._enable_record_function", {"inspection"}),
    (inspected, "torch._C._profiler._ExperimentalConfig", {"inspection"}),
    (inspected, "torch.autograd._get_sequence_nr", {"inspection"}),
    (inspected, "torch.autograd._enable_profiler_legacy", {"inspection"}),
    (inspected, "torch.autograd._disable_profiler_legacy", {"inspection"}),
    (lightning, "lightning.pytorch.Trainer._run", {"stage"}),
    (lightning, "lightning.pytorch.Trainer._teardown", set()),
    (lightning, "lightning.pytorch.trainer.connectors.data_connector._DataConnector", {"trainer's line"}),
    (lightning, "lightning.pytorch.trainer.connectors.logger_connector._LoggerConnector", {"metrics"}),
    (lightning, "lightning.pytorch.loops._FitLoop", {"trainer settings", "trainer's line"}),
    (lightning, "lightning.pytorch.loops._TrainingEpochLoop", {"steps", "model inputs", "loader settings"}),
    (lightning, "lightning.pytorch.loops._EvaluationLoop", {"validation"}),
    (lightning, "lightning.pytorch.loops._PredictionLoop", set()),
    (lightning, "lightning.pytorch.profilers.PassThroughProfiler", {"actions", "fetches"}),
]


def features(run):
    return {name for name, shows in FEATURES.items() if shows(run)}


@cache
def all_features(job):
    with torchwhy.record() as run:
        job()
    assert turned_off(run.result) == []
    return features(run.result)


@pytest.mark.parametrize(("job", "path", "may_lose"), PRIVATE, ids=[path.rpartition(".")[2] for _, path, _ in PRIVATE])
def test_a_missing_private_attribute_loses_one_feature(job, path, may_lose):
    weights, expected = alone(job), all_features(job)
    with ExitStack() as stack:
        # It is gone only while the hooks go in, as the host still needs it. To the probe it has been renamed.
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(*owner_and_name(path))
            run = stack.enter_context(torchwhy.record())
        assert job() == weights
    assert expected - features(run.result) <= may_lose
    (warning,) = [warning for warning in turned_off(run.result) if "pytorch_lightning" not in warning]
    assert path.rpartition(".")[2].strip("_") in warning


def test_a_missing_part_of_dynamo_loses_only_the_timing_of_compilation(monkeypatch):
    expected = all_features(plain)
    with ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.delattr("torch._dynamo.eval_frame.skip_code")
            run = stack.enter_context(torchwhy.record())
        plain()
    (warning,) = turned_off(run.result)
    assert features(run.result) == expected and "torch._dynamo" in warning


def test_a_missing_query_loses_one_setting(monkeypatch):
    expected = all_features(plain)
    monkeypatch.delattr(torch.autograd, "_profiler_enabled")
    with torchwhy.record() as run:
        plain()
    assert expected - features(run.result) == {"other profilers"}
    assert len(turned_off(run.result)) == 1


@pytest.mark.parametrize("version", ["99.0.0", "3.0rc1", "unknown"])
def test_an_unknown_version_is_taken_for_the_newest(monkeypatch, version):
    expected = all_features(lightning)
    monkeypatch.setattr(L.pytorch, "__version__", version)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("99.0.0"))
    with torchwhy.record() as run:
        lightning()
    assert (features(run.result), turned_off(run.result)) == (expected, [])


def test_a_feature_that_cannot_be_installed_is_removed_whole():
    def function():
        pass

    host, failures, entered = types.ModuleType("host"), [], []
    host.first = host.second = function
    patcher = Patcher(lambda part, error: failures.append((part, str(error))))
    with patcher.feature("both"):
        patcher.around(host, "first", entered.append)
        patcher.around(host, "absent", entered.append)
    assert (host.first, failures) == (function, [("both", "host has no absent")])
    patcher.around(host, "absent", entered.append)
    with patcher.feature("the first alone"):
        patcher.around(host, "first", entered.append)
    host.first()
    patcher.undo()
    assert (entered, len(failures), host.first) == ([()], 1, function)


def test_code_that_is_compiled_in_every_step_is_not_kept_for_ever(monkeypatch):
    monkeypatch.setattr(stacks, "_MOST_POSITIONS", 10)
    writer = Writer(".")
    table = stacks.StackTable(writer, CodeIndex(writer))
    codes = [compile("1 + x", "<string>", "eval") for _ in range(100)]
    references = list(map(weakref.ref, codes))
    assert len({table.number([(code, 2)]) for code in codes}) == 1
    del codes
    assert sum(reference() is not None for reference in references) <= 11
