"""Warnings that the measurement itself may mislead."""

from collections.abc import Iterator, Sequence

from ..model import Finding, Run
from ..model.units import counted


def cautions(run: Run, findings: Sequence[Finding]) -> Iterator[str]:
    if not run.steps:
        yield "No training step ran, so there is a breakdown but no diagnosis."
    elif not run.diagnosed:
        yield f"Only {counted(run.steps, 'step')} ran, which is too few to diagnose. Record 20 or more."
    if run.settings.get("anomaly_detection") and all(finding.cause != "anomaly-detection" for finding in findings):
        yield "Anomaly detection is on. Its checks during backward cannot be timed apart, and are in these figures."
    if run.on_accelerator:
        yield (
            f"These are the host's times. The {run.work['device']} device runs behind the host, "
            "so its work shows in whichever phase waits for it."
        )
