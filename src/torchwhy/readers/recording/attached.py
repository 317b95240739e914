"""Let the rules run on a recording in which `attach` could not count the steps.

Each window stands in for one step. `analysis/uncounted.py` then takes out all that was reckoned by the step.
"""

from dataclasses import replace

from ...probe.schema import Section, Work
from .process import Process


def with_slices_as_steps(process: Process) -> Process:
    if process.latest(Section.WORK, Work.COUNTS_STEPS, True):
        return process
    return replace(process, windows=[replace(window, steps=1) for window in process.windows])
