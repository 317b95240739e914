"""Jobs whose memory grows, and jobs in which it levels off. The line to be found ends with `# here`."""

import collections
import mmap
import os
import signal
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

model = torch.nn.Linear(4, 1)
MB = 250_000


def train(each_step=bool, batches=None, pause_s=0.01):
    for step, batch in enumerate(DataLoader(torch.ones(90, 4)) if batches is None else batches):
        loss = model(batch).sum()
        loss.backward()
        each_step(step)
        time.sleep(pause_s)


class Meter:
    def __init__(self):
        self.history = {"steps": [], "outputs": []}

    def update(self, step):
        self.history["steps"].append(step)
        self.history["outputs"].append(torch.ones(3 * MB))  # here


def outputs():
    meter = Meter()
    for step, batch in enumerate(DataLoader(torch.ones(90, 4))):
        model(batch).sum().backward()
        meter.update(step)
        time.sleep(0.01)


def running_loss():
    total = 0
    for batch in DataLoader(torch.ones(90, 4)):
        model(batch).sum().backward()
        extra = (model.bias * torch.ones(3 * MB)).mean()
        total += extra  # here
        time.sleep(0.01)


def killed():
    losses = []
    for step, batch in enumerate(DataLoader(torch.ones(900, 4))):
        model(batch).sum().backward()
        losses.append((model.bias * torch.ones(2 * MB)).mean())  # here
        time.sleep(0.02)
        if step == 130:
            os.kill(os.getpid(), signal.SIGKILL)


def in_lightning():
    import lightning

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.outputs = model, []

        def training_step(self, batch):
            self.outputs.append(torch.ones(3 * MB))  # here
            time.sleep(0.01)
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    lightning.Trainer(max_epochs=1, barebones=True, accelerator="cpu").fit(Net(), DataLoader(torch.ones(90, 4)))


def cache():
    kept = {}
    train(lambda step: kept.setdefault(min(step, 70), torch.ones(4 * MB)))


def each_epoch():
    kept = []
    train(lambda step: kept.append(torch.ones(10 * MB)) if step % 30 else kept.clear())


BUFFER = collections.deque(maxlen=150)


def replay_buffer():
    train(lambda _step: BUFFER.append(torch.ones(3 * MB)))


def mapped_file():
    with open("data", "wb+") as file:
        file.truncate(360 << 20)
        data = mmap.mmap(file.fileno(), 0)
    train(lambda step: data[step << 22 : (step + 1) << 22 : 4096])


class Captions(Dataset):
    def __init__(self):
        self.captions = [f"{number:0200}" for number in range(400_000)]  # here

    def __len__(self):
        return 80

    def __getitem__(self, index):
        return torch.ones(4) * sum(map(len, self.captions[5000 * index : 5000 * index + 5000]))


def copied_list():
    train(batches=DataLoader(Captions(), num_workers=1), pause_s=0.04)


class Remembering(Dataset):
    def __init__(self):
        self.seen = []

    def __len__(self):
        return 150

    def __getitem__(self, index):
        self.seen.append(torch.ones(MB))  # here
        return torch.ones(4)


def in_workers():
    train(batches=DataLoader(Remembering(), num_workers=1), pause_s=0.05)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
