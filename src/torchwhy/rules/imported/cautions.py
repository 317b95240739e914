"""Warnings that hold for any profiler's report."""

from collections.abc import Iterator

from ...model import Run
from ...model.units import counted, percent

_FEW_STEPS = 20
_EXPOSED = 0.1


def cautions(run: Run) -> Iterator[str]:
    if run.on_accelerator:
        yield "On a GPU, a phase or row shows where the host waited, not where the GPU worked."
    elif "device" not in run.work and run.phases:
        yield "The report does not say whether a GPU was used. If so, times show where the host waited for it."
    if run.steps and run.steps < _FEW_STEPS and run.format in ("simple", "advanced"):
        yield f"This is only {counted(run.steps, 'step')}, and the first, which is usually slow, cannot be left out."
    if run.work.get("device") == "cuda" and run.settings.get("lightning_release") == "1.6":
        yield "Lightning 1.6.0 to 1.6.3 turn cudnn.benchmark on unasked, which is slow where input shapes vary."
    if run.device_time and run.wall_s and (share := run.device_time.exposed_communication_s / run.wall_s) >= _EXPOSED:
        yield (
            f"For {percent(share)} of the time the GPU only communicates. One rank's trace cannot tell whether the "
            "network is slow or another rank is late."
        )
