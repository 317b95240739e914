"""Warnings: memory that keeps growing, and reasons why the measurement itself may mislead."""

from collections.abc import Collection, Iterator, Sequence

from ..analysis import warmup
from ..analysis.trend import counter_growth, counter_per_step, share_waiting_for_core, thirds
from ..model import Finding, Run, Window
from ..model.units import counted, percent, size

_ENOUGH_STEPS = 15
_BUSY_MACHINE = 0.2
_LEAST_MEMORY_GROWTH = 60e6
_DEBUG_SETTINGS = (
    "trainer.fast_dev_run",
    "trainer.overfit_batches",
    "env.CUDA_LAUNCH_BLOCKING",
    "env.TORCH_DISTRIBUTED_DEBUG",
)


def cautions(run: Run, findings: Sequence[Finding]) -> Iterator[str]:
    named = {finding.cause for finding in findings}
    steady = warmup.split(run)[1]
    if not run.steps:
        yield "No training step ran, so there is a breakdown but no diagnosis."
    elif not run.diagnosed:
        yield f"Only {counted(run.steps, 'step')} ran, which is too few to diagnose. Record 20 or more."
    elif run.steps < _ENOUGH_STEPS:
        yield f"Only {counted(run.steps, 'step')} ran, so these figures are rough. Record 20 or more."
    yield from _debugging(run, named)
    waiting = share_waiting_for_core(steady)
    if waiting >= _BUSY_MACHINE and not named & {"thread-oversubscription", "worker-restart", "worker-overhead"}:
        yield f"The machine was busy: training waited for a core {percent(waiting)} of the time."
    yield from _memory(steady, "memory_bytes", "Memory")
    yield from _memory(steady, "device_memory_bytes", "The GPU's memory in use")
    if run.on_accelerator and not run.device_phases:
        yield (
            f"These are the host's times. The {run.work['device']} device runs behind the host, "
            "so its work shows in whichever phase waits for it."
        )


def _debugging(run: Run, named: Collection[str]) -> Iterator[str]:
    if run.settings.get("anomaly_detection") and "anomaly-detection" not in named:
        yield "Anomaly detection is on. Its checks during backward cannot be timed apart, and are in these figures."
    if others := run.settings.get("other_profilers"):
        yield f"These times include the overhead of {', '.join(others)}, which falls unevenly."
    if on := [name for name in _DEBUG_SETTINGS if run.settings.get(name) not in (None, 0, "", "0", "OFF")]:
        yield f"This is a debug configuration ({', '.join(on)}), so a real run may spend its time differently."


def _memory(steady: Sequence[Window], counter: str, name: str) -> Iterator[str]:
    """Allocators grow at first and then level off, so the growth has to go on at about the same pace."""
    growth = [counter_growth(part, counter) or 0.0 for part in thirds(steady)]
    total = counter_growth(steady, counter) or 0.0
    if growth and total >= _LEAST_MEMORY_GROWTH and min(growth) >= total / 8:
        yield (
            f"{name} grew steadily, by {size(total)} or {size(counter_per_step(steady, counter))} a step. "
            "Look for a list or a sum that keeps tensors, or their graphs, from every step."
        )
