"""A plain loop that ends as its arguments say, and prints everything that recording could disturb."""

import hashlib
import os
import random
import signal
import sys
import threading
import time

import torch
from torch.utils.data import DataLoader, Dataset

ending = sys.argv[1] if len(sys.argv) > 1 else "finish"
workers = int(sys.argv[2]) if len(sys.argv) > 2 else 0


class Noise(Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        if ending == "raise" and step == 12:
            raise ValueError("bad sample")
        return torch.randn(4) + random.random()


random.seed(0)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters())
step = 0
try:
    for batch in DataLoader(Noise(), batch_size=4, shuffle=True, num_workers=workers):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        step += 1
        print("step", step)
        if ending == "wait" and step == 12:
            time.sleep(2.5)
            print("ready", flush=True)
            time.sleep(60)
except KeyboardInterrupt:
    time.sleep(1)  # A second interrupt would land here.
    print("interrupted once")
    raise
finally:
    torch.save(model.state_dict(), "model.pt")

print(hashlib.sha256(repr([p.tolist() for p in model.parameters()]).encode()).hexdigest())
print(random.random(), torch.rand(()).item(), sys.argv, sys.path, __name__, os.getcwd())
print([thread.name for thread in threading.enumerate()], [str(signal.getsignal(number)) for number in (2, 10, 15)])
sys.exit(3 if ending == "exit" else 0)
