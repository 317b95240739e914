"""Loops for two ranks under DDP. The host never waits in a collective, as with NCCL: the device does."""

import os
import time
from functools import partial

import gpu_device as device
import torch.nn.functional as F

from gpu.parts import batches, network, with_optimizer

RANK = int(os.environ["RANK"])


def nothing(_step, _loss=None):
    pass


def train(before=nothing, after=nothing, device_s=0.032, reduce_s=0.001):
    model, optimizer = with_optimizer(device.parallel(network(device_s).cuda(), reduce_s))
    for step, (inputs, labels) in enumerate(batches(32)):
        device.mark("step")
        before(step)
        inputs, labels = inputs.cuda(), labels.cuda()
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after(step, loss)
    loss.item()


even_ranks = partial(train, device_s=0.064)
long_reduction = partial(train, reduce_s=0.032)
one_slow_gpu = partial(train, device_s=0.064 if RANK == 1 else 0.032)


def late_before_forward():
    def augment(_step):
        if RANK == 1:
            time.sleep(0.064)  # The first half is hidden by the device's work on the step before.

    train(before=augment)


def late_after_the_step():
    def upload(_step, loss):
        if RANK == 1:
            loss.item()
            time.sleep(0.032)

    train(after=upload)


def late_in_turn():
    def load_a_long_sample(step):
        if step % 2 == RANK:
            time.sleep(0.048)

    # Without the read, a rank would get through its own delay while it waited for the other's.
    train(before=load_a_long_sample, after=lambda _step, loss: loss.item())


def one_rank_hangs():
    def hang(step, _loss):
        if RANK == 1 and step == 20:
            time.sleep(600)

    train(after=hang)
