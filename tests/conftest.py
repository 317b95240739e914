import gc
import os
import random
import signal
import sys
import time
from types import SimpleNamespace

import pytest
from helpers import QUICK, Clock

from torchwhy.probe import records, timeline, untimed
from torchwhy.probe.inspection import inspection
from torchwhy.probe.sampler import Sampler
from torchwhy.readers.recording.process_file import Reader

pytest.register_assert_rewrite("gpu.checks")

# A hook that fails raises, here and in every process that the tests start.
os.environ[records.ENV_STRICT] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [QUICK, os.environ.get("PYTHONPATH")]))
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
# A shell starts a background job with SIGINT ignored, which the processes that the tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests' workers are other programs to one another, so `busy-machine` would come and go among the findings of every
# real job. Recordings are therefore read as from a machine that does not say how busy it is.
READ_WINDOW = Reader._read_window


def read_without_load(reader, record):
    record.get("counters", {}).pop("cpus_busy_s", None)
    READ_WINDOW(reader, record)


Reader._read_window = read_without_load
# Nor may a slow machine cut short an inspection that a test expects whole.
inspection._MOST_ADDED_S = 600.0

# Each worker takes a whole file at a time. The slowest go first, so that the workers finish together.
SLOWEST_FILES = (
    "test_run_command.py", "test_faults_hooks.py", "test_prove.py", "test_gpu_loops.py", "test_fix.py",
    "test_bisect.py", "test_faults_interruptions.py", "test_bisect_packages.py", "test_prove_patch.py",
    "test_sharded.py", "test_turns.py", "test_real_waste.py", "test_remedies.py", "test_ranks.py",
    "test_faults_processes.py", "test_lightning.py", "test_real_causes.py", "test_docs.py", "test_other_trainers.py",
    "test_race.py", "test_real_facts.py", "test_gpu_sound_loops.py", "test_gpu_ranks.py", "test_gpu_trainers.py",
    "test_untimed_steps.py", "test_stalls.py", "test_memory.py", "test_log_to.py",
)  # fmt: skip
# These diagnose real jobs by the wall clock, which a burst of other work can upset. Tests of safety get one try.
WALL_CLOCK_FILES = (
    "test_real_causes.py", "test_real_facts.py", "test_real_owners.py", "test_real_waste.py", "test_threads.py",
    "test_ranks.py", "test_gpu_loops.py", "test_gpu_sound_loops.py", "test_gpu_trainers.py", "test_gpu_ranks.py",
    "test_gpu_stand_in.py", "test_sharded.py", "test_stalls.py", "test_memory.py", "test_attach.py", "test_log_to.py",
    "test_real_shared_lines.py",
)  # fmt: skip


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in WALL_CLOCK_FILES:
            item.add_marker(pytest.mark.flaky(reruns=2))
    places = {name: place for place, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def pytest_collection_finish():
    # Every full collection would otherwise go through all the frameworks that the tests import.
    gc.freeze()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_hook_leaks():
    before = (sys.getswitchinterval(), sys.getprofile(), gc.isenabled())
    yield
    assert (sys.getswitchinterval(), sys.getprofile(), gc.isenabled()) == before
    assert not any(type(finder).__name__ == "ImportWatcher" for finder in sys.meta_path)
    if torch := sys.modules.get("torch"):
        for function in (torch.autograd.backward, torch.save, torch.utils.data.DataLoader.__iter__):
            assert "torchwhy" not in function.__code__.co_filename.split(os.sep)[-4:]
        assert not sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks


@pytest.fixture
def real_load(monkeypatch):
    monkeypatch.setattr(Reader, "_read_window", READ_WINDOW)


@pytest.fixture
def clock(monkeypatch):
    """The sampler runs on the real clock, so it takes no samples here: one could move a finding by chance.

    Nor is a step inspected, which would leave it out of the exact sums that these tests expect. The steps
    that are picked for timing are the same in each run.
    """
    monkeypatch.setenv(records.ENV_NO_INSPECT, "1")
    monkeypatch.setattr(Sampler, "wait_and_sample", lambda *_: time.sleep(0.01))
    monkeypatch.setattr(untimed, "random", SimpleNamespace(Random=lambda: random.Random(0)))
    fake = Clock()
    monkeypatch.setattr(timeline, "clock", fake)
    return fake
