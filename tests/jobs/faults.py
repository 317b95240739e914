"""A seeded loop that brings on itself the fault that its argument names, and prints a digest of its weights.

It runs on every Python that the probe supports.
"""

import cProfile
import glob
import hashlib
import multiprocessing
import os
import pdb
import pstats
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import torch

STEPS = 20
FOLDER = os.environ.get("TORCHWHY_FOLDER")


def train(after_step=lambda step: None, **loader_options):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = torch.utils.data.DataLoader(torch.randn(STEPS * 2, 4), batch_size=2, shuffle=True, **loader_options)
    for step, batch in enumerate(loader, start=1):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        after_step(step)
    print(hashlib.sha256(repr(model.weight.tolist()).encode()).hexdigest(), flush=True)


def at(chosen, action):
    return lambda step: action() if step == chosen else None


def written_file():
    """This process's file, once it has a step in it."""
    while True:
        for path in glob.glob(os.path.join(FOLDER, f"process-{os.getpid()}-*")):
            with open(path) as file:
                if '"steps":1,' in file.read():
                    return path
        time.sleep(0.02)


def killed():
    weight, end = torch.ones(1, requires_grad=True), time.monotonic() + 4
    while time.monotonic() < end:
        (weight * 2).backward()
        print(time.monotonic(), flush=True)
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def fill_disk():
    limit_files(os.path.getsize(written_file()) + 7)


def move_folder():
    written_file()
    os.rename(FOLDER, "moved")


def stall_writes():
    """Opening a pipe that nobody reads blocks for ever, as on a network file system that has hung."""
    path = written_file()
    os.mkfifo("pipe")
    os.link(path, os.path.basename(path))
    os.replace("pipe", path)
    return path


def disk_fills():
    train(at(10, fill_disk))


def folder_vanishes():
    train(at(10, move_folder))


def writes_stall():
    train(at(STEPS, stall_writes))


def storage_recovers():
    def outages(step):
        if step == 5:
            before = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
            fill_disk()
            time.sleep(0.6)
            limit_files(before)
        if step == 10:
            move_folder()
            time.sleep(0.6)
            os.rename("moved", FOLDER)
        if step == 15:
            stalled.append(stall_writes())
            time.sleep(0.6)
        if step == 18:
            stalled.append(os.open(stalled[0], os.O_RDONLY | os.O_NONBLOCK))
            os.replace(os.path.basename(stalled[0]), stalled[0])

    stalled = []
    train(outages)


def family():
    def fork():
        if not os.fork():
            sys.exit(0)  # This runs the exit handlers that the child has inherited.
        assert os.wait()[1] == 0

    train(at(10, fork))
    for method in ("fork", "spawn", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=train)
        child.start()
        child.join()
        assert child.exitcode == 0
    train(num_workers=1, multiprocessing_context="fork")
    subprocess.run([sys.executable, __file__, "train"], check=True)
    time.sleep(2)  # As with SIGKILL, nothing can be written as the process is replaced.
    os.execv(sys.executable, [sys.executable, __file__, "train"])


@contextmanager
def busy_threads():
    def work():
        while not done.is_set():
            sum(range(100))

    done = threading.Event()
    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    yield
    done.set()
    for thread in threads:
        thread.join()


def threads():
    # The first optimizer imports much of torch, which takes minutes beside busy threads.
    torch.optim.SGD([torch.ones(1)], lr=1)
    with busy_threads():
        thread = threading.Thread(target=train)
        thread.start()
        thread.join()
    train()


def observed():
    """Each observer has to see all of the steps, and still be installed at the end."""
    profile = cProfile.Profile()
    profile.runcall(train, count)
    assert [row[0] for (_, _, name), row in pstats.Stats(profile).stats.items() if name == "count"] == [STEPS]

    def observe(frame, event, _argument):
        seen.append(event == "call" and frame.f_code is count.__code__)

    for install, installed in ((sys.setprofile, sys.getprofile), (sys.settrace, sys.gettrace)):
        seen = []
        install(observe)
        train(count)
        assert installed() is observe
        install(None)
        assert sum(seen) == STEPS

    with torch.profiler.profile() as operators:
        train()
    assert [row.count for row in operators.key_averages() if row.key == "aten::linear"] == [STEPS]


def count(_step):
    pass


def interactive():
    def talk(step):
        if step == 2:
            print("hello", input("name? "))
        if step == 4:
            pdb.Pdb(nosigint=True).set_trace(sys._getframe(1))
        if step == 6:
            try:
                print("press Ctrl-C", flush=True)
                time.sleep(60)
            except KeyboardInterrupt:
                time.sleep(1)  # A second interrupt would land here.

    train(talk)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
