"""The training job that overhead.py measures: overhead_job.py LOOP STEP_MS[:WIDTH] PACE AMOUNT [TOOL]

After each step it calls its pace, which says when to wait and when to stop. Results go to standard output, on lines
that start with `result`.
"""

import time

FIRST_LINE, CPU_AT_FIRST_LINE = time.time(), time.process_time()

import os  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402
from collections.abc import Callable  # noqa: E402
from contextlib import nullcontext  # noqa: E402
from functools import partial  # noqa: E402

import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402

# The network's usual width and the batch size, for each loop and step in ms. Step 0 is the least work that trains.
SIZES = {
    ("plain", 0): (0, None),
    ("plain", 1): (256, 32),
    ("plain", 25): (1408, 192),
    ("lightning", 0): (0, None),
    ("lightning", 1): (32, 8),
    ("lightning", 25): (1408, 192),
}
ROWS = 12288
Pace = Callable[[int], None]


def say(*values: float) -> None:
    print("\nresult", *values, flush=True)


def wait_for_baton() -> None:
    if not sys.stdin.readline():
        os._exit(0)  # Some profilers would take longer over their report than the run took.


def leave_out_of_the_recording(waited_s: float) -> None:
    """The probe would take each wait for a slow step, and would cut its windows as if the job had run meanwhile."""
    if probe := sys.modules.get("_torchwhy_probe.session"):
        recorder = probe.Session.active.recorder
        recorder.loop.timeline.since += waited_s
        if recorder.windows.cut_due:
            recorder.windows.cut_due += waited_s


def baton(block: float) -> Pace:
    """Run a block of steps each time that the baton is handed over."""
    started = 0.0

    def pace(steps: int) -> None:
        nonlocal started
        if steps % block == 0:
            ended = time.perf_counter()
            if steps:
                say((ended - started) / block)
            else:
                say()
            if steps == block and hasattr(os, "sched_setaffinity") and not torch.distributed.is_initialized():
                # Cores differ in speed. Only this thread is moved, and any worker has been started by now.
                os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
            wait_for_baton()
            leave_out_of_the_recording(time.perf_counter() - ended)
            started = time.perf_counter()

    return pace


def start(last_step: float) -> Pace:
    def pace(steps: int) -> None:
        if steps == last_step:
            say(FIRST_LINE, time.time(), time.process_time() - CPU_AT_FIRST_LINE)
            os._exit(0)

    return pace


def memory(last_step: float) -> Pace:
    import psutil

    def pace(steps: int) -> None:
        if steps in (last_step // 10, last_step):
            sizes = psutil.Process().memory_info()
            say(steps, sizes.rss, getattr(sizes, "shared", 0))
        if steps == last_step:
            sys.exit()

    return pace


def timed(seconds: float) -> Pace:
    end = 0.0

    def pace(steps: int) -> None:
        nonlocal end
        end = end or time.monotonic() + seconds
        if time.monotonic() > end:
            sys.exit()

    return pace


def build(loop: str, step_ms: int, workers: int = 0, rows: int = ROWS) -> tuple[nn.Module, DataLoader]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    width, batch_size = SIZES[loop, step_ms]
    data = TensorDataset(torch.randn(rows, 64), torch.randn(rows, 1))
    loader = DataLoader(data, batch_size=batch_size, num_workers=workers, persistent_workers=workers > 0)
    if not width:
        return nn.Linear(64, 1, bias=False), loader
    layers = nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)
    return nn.Sequential(*layers), loader


def plain(step_ms: int, pace: Pace, tool: str = "", wrap: Callable = lambda model: model, **data: int) -> None:
    model, loader = build("plain", step_ms, **data)
    model = wrap(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    around_step = nullcontext
    if tool == "traceml":
        import traceml_ai

        traceml_ai.init(mode="auto")
        around_step = traceml_ai.trace_step
    steps = 0
    pace(steps)
    while True:
        for inputs, targets in loader:
            with around_step(model):
                optimizer.zero_grad()
                nn.functional.mse_loss(model(inputs), targets).backward()
                optimizer.step()
            steps += 1
            pace(steps)


def short_epochs(step_ms: int, pace: Pace, tool: str = "") -> None:
    """Ten steps are too few to take the hooks out for, so this stands for the loops in which every step is timed."""
    plain(step_ms, pace, tool, rows=10 * SIZES["plain", step_ms][1])


def two_ranks(step_ms: int, pace: Pace, tool: str = "") -> None:
    """Only the first is paced. The second waits for it in the backward pass."""
    rank = int(os.environ.get("RANK", "0"))
    if not rank:
        subprocess.Popen([sys.executable, *sys.argv], env={**os.environ, "RANK": "1"}, stdin=subprocess.DEVNULL)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group("gloo", f"file://{os.path.abspath('store')}", rank=rank, world_size=2)
    plain(step_ms, (lambda _: None) if rank else pace, tool, wrap=nn.parallel.DistributedDataParallel)


def lightning(step_ms: int, pace: Pace, tool: str = "") -> None:
    import lightning as L

    network, loader = build("lightning", step_ms)
    steps = 0

    class Model(L.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, inputs: torch.Tensor) -> torch.Tensor:
            return self.network(inputs)

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            nonlocal steps
            pace(steps)
            steps += 1
            return nn.functional.mse_loss(self(batch[0]), batch[1])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), lr=1e-3)

    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    if tool in ("simple", "advanced", "pytorch"):
        options["profiler"] = tool
    if tool == "traceml":
        from traceml_ai.integrations import lightning as traceml

        traceml.init()
        options["callbacks"] = [traceml.TraceMLCallback()]
    L.Trainer(accelerator="cpu", max_epochs=-1, enable_model_summary=False, **options).fit(Model(), loader)


if __name__ == "__main__":
    loop, size, pace, amount, *tool = sys.argv[1:]
    step_ms, _, width = size.partition(":")
    if width:
        SIZES = {key: (int(width), batch_size) for key, (_, batch_size) in SIZES.items()}
    if tool == ["torch-profiler"]:  # It is never stopped, so the time to read its events is not counted.
        torch.profiler.profile().start()
    paces = {"baton": baton, "start": start, "memory": memory, "timed": timed}
    loops = {
        "plain": plain,
        "lightning": lightning,
        "short-epochs": short_epochs,
        "workers": partial(plain, workers=1),
        "ranks": two_ranks,
    }
    loops[loop](int(step_ms), paces[pace](float(amount)), *tool)
