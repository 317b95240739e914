"""Plain training loops. Each marks the start of its steps, from which the device works out the truth.

The device's steps are long and the host's work is mostly a sleep, so that a loaded machine changes little.
"""

import os
import time
from functools import partial
from unittest import mock

import gpu_device as device
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

from gpu.parts import batches, compute_in_python, network, with_optimizer


def learn(model, optimizer, inputs, labels):
    loss = F.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def send(*tensors):
    return [tensor.cuda(non_blocking=True) for tensor in tensors]


# ---- The host waits for the device in each step, and nothing is wrong ----
# After each wait the device idles until the next launch, so the steps are long enough for that not to be a fault.


def reads_loss(steps=26, device_s=0.064, load_s=0.0):
    model, optimizer = with_optimizer(network(device_s))
    for inputs, labels in batches(steps, load_s):
        device.mark("step")
        loss = learn(model, optimizer, inputs.cuda(), labels.cuda())
        loss.item()
    return model


reads_loss_of_a_smaller_model = partial(reads_loss, 26, 0.032)
reads_loss_for_long = partial(reads_loss, 70, 0.048)


def prints_loss():
    model, optimizer = with_optimizer(network(0.096))
    with open(os.devnull, "w") as log:
        for batch in batches(24):
            device.mark("step")
            loss = learn(model, optimizer, *send(*batch))
            print("loss", loss, file=log)


def waits_in_a_copy():
    """The host's own work is over before the device's, so the blocking copy costs nothing."""
    model, optimizer = with_optimizer(network(0.064))
    for inputs, labels in batches(26):
        device.mark("step")
        learn(model, optimizer, inputs.cuda(), labels.cuda())
        time.sleep(0.012)


def on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        reads_loss()


def augments_on_the_device():
    """Loading is the device's work, and ends in a wait for it."""
    model, optimizer = with_optimizer(network(0.016))
    images, labels = torch.randn(64, 16).cuda(), torch.zeros(64, dtype=torch.long).cuda()

    def collate(_samples):
        device.work(0.024)
        return images[images[:, 0].nonzero()[:, 0]]

    for inputs in DataLoader(range(36), collate_fn=collate):
        device.mark("step")
        learn(model, optimizer, inputs, labels)


def offloads_optimizer():
    """As with ZeRO-Offload and FSDP's CPU offload, the optimizer holds copies that are on the CPU."""
    model = network(0.096).cuda()
    copies = [weight.detach().cpu().requires_grad_() for weight in model.parameters()]
    optimizer = torch.optim.SGD(copies, lr=0.01)
    for inputs, labels in batches(24):
        device.mark("step")
        loss = F.cross_entropy(model(inputs.cuda()), labels.cuda())
        model.zero_grad()
        loss.backward()
        for copy, weight in zip(copies, model.parameters(), strict=True):
            copy.grad = weight.grad.cpu()
        optimizer.step()


def offloads_inside_optimizer():
    """As in DeepSpeed, the optimizer fetches the gradients itself."""
    model = network(0.096).cuda()
    weights = list(model.parameters())
    copies = [weight.detach().cpu().requires_grad_() for weight in weights]

    class Offloaded(torch.optim.Optimizer):
        def step(self):
            torch._foreach_add_([copy.data for copy in copies], [one.grad.to("cpu") for one in weights], alpha=-0.01)

    optimizer = Offloaded(copies, {})
    for inputs, labels in batches(24):
        device.mark("step")
        loss = F.cross_entropy(model(inputs.cuda()), labels.cuda())
        model.zero_grad()
        loss.backward()
        optimizer.step()


class TwoLines(nn.Module):
    """The first line takes the device three times as long as the second, which takes the host longer."""

    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(16))  # So that the first layer's input has a gradient, as the others'.
        self.heavy = nn.Sequential(*(device.Linear(16, 16) for _ in range(3)))
        self.light = nn.Sequential(*(nn.Tanh() for _ in range(24)), device.Linear(16, 4))

    def forward(self, inputs):
        hidden = inputs + self.offset
        hidden = self.heavy(hidden)
        return self.light(hidden)


def two_lines():
    device.set_product_time(0.004)
    model, optimizer = with_optimizer(TwoLines())
    for batch in batches(40):
        device.mark("step")
        loss = learn(model, optimizer, *send(*batch))
        loss.item()


# ---- The host runs ahead of the device ----


def never_waits(steps=40, device_s=0.032, drain=True):
    model, optimizer = with_optimizer(network(device_s))
    for batch in batches(steps):
        device.mark("step")
        learn(model, optimizer, *send(*batch))
    if drain:
        torch.cuda.synchronize()
    return model


# The queue holds some 40 of these steps, and then the launches themselves wait.
fills_the_queue = partial(never_waits, 80)
fills_the_queue_for_long = partial(never_waits, 300, 0.012)
ends_without_waiting = partial(never_waits, 70, drain=False)


def saves_checkpoints():
    model, optimizer = with_optimizer(network(0.032))
    for step, batch in enumerate(batches(60), 1):
        device.mark("step")
        learn(model, optimizer, *send(*batch))
        if step % 20 == 0:
            torch.save(model.state_dict(), "weights.pt")


def validate(model, count, read_each):
    device.mark("validation")
    model.eval()
    with torch.no_grad():
        total = 0
        for batch in batches(count):
            inputs, labels = send(*batch)
            loss = F.cross_entropy(model(inputs), labels)
            total += loss.item() if read_each else loss
        float(total)
    model.train()
    device.mark("between")


def in_epochs(epochs, steps, validation_batches=0, read_each=True, small_kernels=0):
    model, optimizer = with_optimizer(network(0.032))
    for _ in range(epochs):
        for batch in batches(steps):
            device.mark("step")
            inputs, labels = send(*batch)
            loss = F.cross_entropy(model(inputs), labels)
            for _ in range(small_kernels):
                device.work(2e-6)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if validation_batches:
            validate(model, validation_batches, read_each)
    torch.cuda.synchronize()


validates_briefly = partial(in_epochs, 4, 18, validation_batches=1)
# 27 forward passes take the device as long as 10 steps.
validates_half_the_time = partial(in_epochs, 5, 10, validation_batches=27, read_each=False)
# With so many launches in a step, the host leads by only three steps.
many_kernels = partial(in_epochs, 1, 50, small_kernels=300)
many_kernels_and_validation = partial(in_epochs, 8, 8, validation_batches=1, small_kernels=300)


def reads_now_and_then(steps=230):
    """With no loader, each read waits for many steps in the time that leads up to the next backward pass."""
    model, optimizer = with_optimizer(network(0.016))
    batch = send(*next(iter(batches(1))))
    for step in range(steps):
        device.mark("step")
        loss = learn(model, optimizer, *batch)
        if step % 16 == 5:
            loss.item()


def reads_after_each_epoch(validates=False):
    """The read waits for most of an epoch, at a moment when few steps are timed. Validation has no loader."""
    model, optimizer = with_optimizer(network(0.012))
    held_out = torch.ones(4, 16).cuda()
    for _ in range(10):
        for batch in batches(24):
            device.mark("step")
            loss = learn(model, optimizer, *send(*batch))
        if validates:
            device.mark("validation")
            model.eval()
            loss = model(held_out).sum()
        loss.item()
        model.train()


validates_with_no_loader = partial(reads_after_each_epoch, validates=True)


def replays_a_graph(eager_steps=3, epochs=1, steps=50):
    """The whole step is captured, in the way that torch's manual gives."""
    model, optimizer = with_optimizer(network(0.032))
    inputs, labels = torch.randn(64, 16).cuda(), torch.zeros(64, dtype=torch.long).cuda()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(eager_steps):
            device.mark("step")
            learn(model, optimizer, inputs, labels)
    torch.cuda.current_stream().wait_stream(side)

    device.mark("between")
    graph = device.Graph()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        time.sleep(0.08)  # Long enough for a thread that polls the device to be caught at it.
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    for _ in range(epochs):
        for batch, _ in batches(steps):
            device.mark("step")
            inputs.copy_(batch)
            graph.replay()
    torch.cuda.synchronize()


# The capture comes just as a step would be inspected.
replays_a_late_graph = partial(replays_a_graph, 12, 3, 24)

# ---- The device waits for the host ----

slow_loader = partial(reads_loss, 40, 0.032, load_s=0.032)


def python_before_forward(steps=40):
    model, optimizer = with_optimizer(network(0.032))
    for inputs, labels in batches(steps):
        device.mark("step")
        compute_in_python(0.032)
        loss = learn(model, optimizer, inputs.cuda(), labels.cuda())
        loss.item()


def slow_batches_without_a_loader():
    """The shape of nanoGPT's loop."""
    model, optimizer = with_optimizer(network(0.032))

    def get_batch():
        time.sleep(0.032)
        return torch.randn(64, 16).cuda(), torch.zeros(64, dtype=torch.long).cuda()

    for _ in range(40):
        device.mark("step")
        inputs, labels = get_batch()
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


def works_after_the_step(read):
    """The host's work is shorter than the device's, so it is hidden unless something makes the host wait first."""
    model, optimizer = with_optimizer(network(0.04))
    for batch in batches(32):
        device.mark("step")
        loss = learn(model, optimizer, *send(*batch))
        if read:
            loss.item()
        time.sleep(0.024)
    torch.cuda.synchronize()


read_before_host_work = partial(works_after_the_step, read=True)
hidden_host_work = partial(works_after_the_step, read=False)


def picks_elements(held_up=False):
    """`nonzero` has to wait for the values, and no timer sees that."""
    model, optimizer = with_optimizer(network(0.04))
    if held_up:
        device.hold_queries_up()
    for batch in batches(40):
        device.mark("step")
        inputs, labels = send(*batch)
        learn(model, optimizer, inputs, labels)
        (inputs > 0).nonzero()
        time.sleep(0.024)
    torch.cuda.synchronize()


picks_elements_with_queries_held_up = partial(picks_elements, held_up=True)


def reads_beside_compiled_code():
    compiled = torch.compile(lambda values: values * 2, backend="eager")
    compiled(torch.ones(2))
    read_before_host_work()


def clears_the_cache():
    model, optimizer = with_optimizer(network(0.032))
    device.set_free_time(0.016)
    for batch in batches(30):
        device.mark("step")
        learn(model, optimizer, *send(*batch))
        torch.cuda.empty_cache()


def deterministic():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        reads_loss()


def tunes_for_each_shape(tuning_s=0.12):
    """As cuDNN does, the first convolution of a new shape tries its algorithms, and waits for their times."""
    model, optimizer = with_optimizer(nn.Conv1d(16, 4, 1))
    seen, convolve = set(), F.conv1d

    def tune_and_convolve(inputs, *rest):
        if inputs.shape not in seen:
            seen.add(inputs.shape)
            device.work(tuning_s)
            time.sleep(tuning_s)
        return convolve(inputs, *rest)

    with torch.backends.cudnn.flags(enabled=True, benchmark=True), mock.patch.object(F, "conv1d", tune_and_convolve):
        for inputs in DataLoader([torch.ones(2, 16, 2 + step // 2) for step in range(32)], batch_size=None):
            device.mark("step")
            device.work(0.04)
            loss = model(inputs.cuda(non_blocking=True)).sum()
            loss.backward()
            optimizer.step()
            loss.item()


def sets_launch_blocking_too_late():
    with mock.patch.dict(os.environ, CUDA_LAUNCH_BLOCKING="1"):
        read_before_host_work()


def scales_gradients(fused=False):
    """GradScaler reads whether a gradient overflowed, unless the optimizer is fused and can skip the update itself."""
    model = network(0.04).cuda()
    optimizer, scaler = torch.optim.Adam(model.parameters(), fused=fused), torch.amp.GradScaler(init_scale=1.0)
    for batch in batches(32):
        device.mark("step")
        inputs, labels = send(*batch)
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        time.sleep(0.024)
    torch.cuda.synchronize()


scales_gradients_fused = partial(scales_gradients, fused=True)


def tiny_layers(batch_size=256, memory_share=0.8):
    device.use_memory(memory_share)
    layers = [layer for _ in range(100) for layer in (nn.Linear(16, 16), nn.ReLU())]
    model, optimizer = with_optimizer(nn.Sequential(*layers))
    for batch in batches(40, size=batch_size):
        device.mark("step")
        learn(model, optimizer, *send(*batch))
    torch.cuda.synchronize()


tiny_layers_and_batch = partial(tiny_layers, 2, 0.005)


def retries_allocations():
    model, optimizer = with_optimizer(network(0.032))
    device.use_memory(0.97)
    device.fragment_memory(retry_s=0.024)
    for batch in batches(32):
        device.mark("step")
        inputs, labels = send(*batch)
        workspace = torch.empty(1 << 20, device="cuda")
        learn(model, optimizer, inputs, labels)
        del workspace
    torch.cuda.synchronize()


# ---- Copies ----


def large_copy(pinned=False):
    """From pageable memory, it makes the host wait although it is asked not to, and it is slower."""
    model, optimizer = with_optimizer(network(0.032))
    volume = torch.ones(device.floats_copied_in(0.024))
    if pinned:
        volume = volume.pin_memory()
    for batch in batches(32):
        device.mark("step")
        on_device = volume.to("cuda", non_blocking=True)
        inputs, labels = send(*batch)
        learn(model, optimizer, inputs + on_device[:16], labels)
    torch.cuda.synchronize()


large_pinned_copy = partial(large_copy, pinned=True)


def small_copy(blocking=True):
    """If it blocks, the device has nothing to do during the host's work that follows."""
    model, optimizer = with_optimizer(network(0.04))
    mask = torch.ones(16) if blocking else torch.ones(16).pin_memory()
    for batch in batches(32):
        device.mark("step")
        inputs, labels = send(*batch)
        on_device = mask.to("cuda", non_blocking=not blocking)
        time.sleep(0.024)
        learn(model, optimizer, inputs * on_device, labels)
    torch.cuda.synchronize()


small_pinned_copy = partial(small_copy, blocking=False)

# ---- NVML ----


def python_before_forward_with_nvml():
    device.fake_nvml()
    python_before_forward(72)  # NVML is read once a second, and the first readings are of warm-up and the inspection.


def slow_loader_on_a_shared_gpu():
    device.fake_nvml(100)
    reads_loss(72, 0.032, load_s=0.032)


def nvml_of_another_gpu():
    device.fake_nvml(0)
    reads_loss(72)


# ---- Against the CPU ----


def leaves_the_gpu_unused():
    model = nn.Sequential(nn.Linear(16, 1024), nn.Linear(1024, 1024), nn.Linear(1024, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for inputs, labels in batches(30, size=512):
        device.mark("step")
        learn(model, optimizer, inputs, labels)


def recompiles(place):
    """The backward pass is compiled at its first run, which on a GPU is on autograd's own thread."""
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    def at_once(graph, _inputs):
        return make_boxed_func(graph.forward)

    def slowly(graph, _inputs):
        time.sleep(0.25)
        return make_boxed_func(graph.forward)

    torch.compiler.reset()
    model = nn.Linear(16, 4).to(place)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    compiled = torch.compile(model, backend=aot_autograd(fw_compiler=at_once, bw_compiler=slowly), dynamic=False)
    for step in range(48):
        device.mark("step")
        inputs = torch.randn(2 + step // 9, 16).to(place)
        loss = compiled(inputs).sum()
        if place == "cuda":
            device.work(0.025)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


recompiles_on_the_cpu = partial(recompiles, "cpu")
recompiles_on_the_gpu = partial(recompiles, "cuda")
