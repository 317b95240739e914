"""Jobs that hang, and jobs that only seem to. The line to be found ends with `# here`."""

import ctypes
import multiprocessing
import os
import queue
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

model = torch.nn.Linear(4, 1)


def train(batches, at_step_20=bool, net=model):
    for step, batch in enumerate(batches):
        net(batch).sum().backward()
        if step == 20:
            at_step_20()


def plain(steps=40):
    return DataLoader(torch.ones(steps, 4))


def for_a_while(seconds=5):
    end = time.monotonic() + seconds
    return iter(lambda: time.monotonic() < end, False)


def deadlock():
    first, second = threading.Lock(), threading.Lock()

    def save():
        with second:
            first.acquire()

    def log():
        first.acquire()
        for number in range(3):
            threading.Thread(target=save, name=f"saver-{number}", daemon=True).start()
        time.sleep(0.2)
        second.acquire()  # here

    train(plain(), log)


def blocked_read():
    def read():
        os.read(0, 1)  # here

    train(plain(), read)


def spin():
    def wait():
        while not os.environ.get("NEVER"): pass  # here  # fmt: skip  # noqa: E701

    train(plain(), wait)


def holds_gil():
    def call():
        ctypes.PyDLL(None).sleep(600)  # here

    train(plain(), call)


class Stuck(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        if index == 21:
            threading.Event().wait()  # here
        return torch.ones(4)


def stuck_worker():
    """A child that has ended well is not to blame."""
    batches = iter(DataLoader(Stuck(), num_workers=2))
    multiprocessing.Process(target=bool).start()
    train(batches)


def produce(batches):
    for _ in range(20):
        batches.put([1.0] * 4)
    os._exit(3)


def dead_producer():
    batches = multiprocessing.SimpleQueue()
    multiprocessing.Process(target=produce, args=(batches,), name="producer").start()
    while True:
        batch = batches.get()  # here
        model(torch.tensor(batch)).sum().backward()


def _ranks(job):
    """Forked, since torchrun would import torch three times."""

    def rank(number):
        dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meeting", rank=number, world_size=2)
        job(number, torch.nn.parallel.DistributedDataParallel(model))

    torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")


def unequal_batches():
    def job(rank, net):
        train(plain(30 - 5 * rank), net=net)
        dist.barrier()  # here

    _ranks(job)


def absent_rank():
    def sleep():
        print("asleep", flush=True)
        time.sleep(600)  # here

    _ranks(lambda rank, net: train(plain(), sleep if rank else bool, net))


def absent_fast_rank():
    """By then most steps are untimed."""

    def job(rank, net):
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for step, batch in enumerate(plain(4000)):
            net(batch).sum().backward()
            optimizer.step()
            if rank and step == 3000:
                time.sleep(600)  # here

    _ranks(job)


def late_rank():
    def batches(rank):
        print("training", flush=True)
        while True:
            time.sleep(0.04 * rank)  # here
            yield torch.ones(4)

    _ranks(lambda rank, net: train(batches(rank), net=net))


def evaluate():
    with torch.no_grad():
        for _ in for_a_while():
            model(torch.ones(4))
            time.sleep(0.05)


def long_but_sound():
    """Rank 1 waits while rank 0 evaluates, compiles, and has a thread and another program work."""

    def backend(graph, _inputs):
        for _ in for_a_while():
            time.sleep(0.05)
        return graph.forward

    def pause():
        evaluate()
        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
        done = queue.SimpleQueue()
        threading.Thread(target=lambda: done.put(all(for_a_while()))).start()
        done.get()
        os.system(f"{sys.executable} -S -c 'import time\nwhile time.process_time() < 3: pass'")

    _ranks(lambda rank, net: train(plain(), bool if rank else pause, net))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
