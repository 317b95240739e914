import gc
import importlib
import sys
import threading
import time
import weakref

import pytest
import torch
from helpers import rows, spin

import torchwhy
from torchwhy.probe.sampler import CollectorPauses
from torchwhy.probe.session import Session
from torchwhy.probe.stacks import read_stack


def burst():
    spin(0.001)


def test_short_bursts_of_python_are_seen():
    """An ordinary sampler thread gives them nothing. How close the share is, benchmarks/sampler.py measures."""
    weight, matrix = torch.ones(1, requires_grad=True), torch.randn(256, 256)
    with torchwhy.record() as run:
        for _ in range(2000):
            burst()
            matrix @ matrix
            (weight * 2).backward()
    assert rows(run.result, "burst (", "function")[0].total_s > 0.5


@pytest.mark.parametrize("collecting", [True, False])
def test_reading_a_stack_leaves_the_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        stack, _ = read_stack(threading.get_ident())
        assert read_stack(-1)[0] == []
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
    assert [code.co_name for code, _ in stack[:2]] == ["read_stack", sys._getframe().f_code.co_name]


def test_no_tensor_is_kept_alive():
    def step(weight):
        batch = torch.ones(4)
        loss = (batch * weight).sum()
        spin(0.03)
        loss.backward()
        return weakref.ref(batch), weakref.ref(loss)

    model = torch.nn.Linear(4, 4)
    with torchwhy.record():
        assert [reference() for _ in range(6) for reference in step(model.bias)] == [None] * 12


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_the_switch_interval_yields_to_busy_threads_and_to_the_script():
    default, busy = sys.getswitchinterval(), True

    def work():
        while busy:
            spin(0.0001)
            sum(range(100))

    with torchwhy.record():
        assert wait_until(lambda: sys.getswitchinterval() < default)
        thread = threading.Thread(target=work)
        thread.start()
        restored = wait_until(lambda: sys.getswitchinterval() == default)
        sys.setswitchinterval(0.125)
        busy = False
        thread.join()
    chosen = sys.getswitchinterval()
    sys.setswitchinterval(default + 1e-7)
    assert restored
    assert chosen == 0.125


def test_a_collection_may_start_while_the_pauses_are_read():
    """Before Python 3.12 any allocation can start one, and its callback adds to what is being read."""
    pauses, thresholds = CollectorPauses(time.perf_counter), gc.get_threshold()
    start, shares = time.perf_counter(), []
    try:
        for threshold in [1, 2, 3, 4, 5] * 20:
            gc.set_threshold(threshold, 1000, 1000)
            gc.collect(0)
            shares.append(pauses.share_of(start, time.perf_counter()))
    finally:
        gc.set_threshold(*thresholds)
        pauses.close()
    assert all(0 < share <= 1 for share in shares)


def test_a_librarys_import_is_one_entry_and_a_module_of_the_users_has_its_functions(tmp_path, monkeypatch):
    library = tmp_path / "site-packages"
    library.mkdir()
    for folder, name in ((library, "slow_library"), (tmp_path, "slow_settings")):
        text = f"import time\ndef set_up_{name}():\n    time.sleep(0.5)\nset_up_{name}()\n"
        (folder / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(folder)
    with torchwhy.record() as run:
        for name in ("slow_library", "slow_settings"):
            importlib.import_module(name)
            del sys.modules[name]
        torch.ones(1, requires_grad=True).sum().backward()
    frames = {frame for window in run.result.windows for sample in window.samples for frame in sample.stack}
    seen = {(frame.module, frame.function) for frame in frames if frame.module.startswith("slow_")}
    assert {function for module, function in seen if module == "slow_library.py"} == {"<module>"}
    assert ("slow_settings.py", "set_up_slow_settings") in seen


@pytest.mark.flaky(reruns=2)
@pytest.mark.parametrize("is_watched", [False, True])
def test_the_switch_interval_is_short_as_soon_as_an_import_ends(tmp_path, monkeypatch, is_watched):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "sleepy.py").write_text("import sys, time\n(lambda: time.sleep(0.5))()\nseen = sys.getswitchinterval()")
    monkeypatch.syspath_prepend(library)
    with torchwhy.record():
        if is_watched:
            Session.active._watcher.expect("sleepy")
        during_s, after_s = importlib.import_module("sleepy").seen, sys.getswitchinterval()
        torch.ones(1, requires_grad=True).sum().backward()
    del sys.modules["sleepy"]
    assert after_s < 1e-4 and (during_s > 1e-3) == is_watched


@pytest.mark.flaky(reruns=2)
def test_the_switch_interval_is_short_before_the_first_sample(monkeypatch):
    monkeypatch.setattr("torchwhy.probe.sampler._BEFORE_TRAINING_S", 0.6)
    with torchwhy.record():
        time.sleep(0.2)
        interval_s = sys.getswitchinterval()
        torch.ones(1, requires_grad=True).sum().backward()
    assert interval_s < 1e-4
