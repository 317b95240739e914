"""Find the processes of a recording that ran beside one another, on one host, without being ranks of a job."""

from collections.abc import Sequence
from itertools import accumulate

from ...probe.schema import Observation, Section, Setting, Work
from .fields import Json
from .process import Process

_MOMENTS = 21


def beside(process: Process, everyone: Sequence[Process]) -> Json:
    """Observations of what ran beside it for at least half of its training."""
    start, end = _training(process)
    others = [one for one in everyone if one is not process and one.host == process.host]
    if not others or start == end:
        return {}
    training = [(*_training(one), _threads(one)) for one in others]
    moments = (start + (end - start) * (index + 0.5) / _MOMENTS for index in range(_MOMENTS))
    at_once = [[threads for first, last, threads in training if first <= moment < last] for moment in moments]
    usual = sorted(at_once, key=sum)[_MOMENTS // 2]
    alive = [one for one in others if one.started < end and (one.ended or end) > start]
    return {
        Observation.SIBLINGS: len(usual),
        Observation.SIBLING_THREADS: sum(usual),
        Observation.CORES_FOR_NEIGHBOURS: sum(
            one.latest(Section.SETTINGS, Setting.THREADS, _threads(process))
            + one.latest(Section.SETTINGS, Setting.LOADER_NUM_WORKERS, 0)
            for one in alive
        ),
    }


def _training(process: Process) -> tuple[float, float]:
    """From its first step to its last, by the host's clock."""
    times = list(accumulate((window.seconds() for window in process.windows), initial=process.started))
    with_steps = [index for index, window in enumerate(process.windows) if window.steps]
    return (times[with_steps[0]], times[with_steps[-1] + 1]) if with_steps else (0.0, 0.0)


def _threads(process: Process) -> int:
    on_cpu = process.latest(Section.WORK, Work.DEVICE, "cpu") == "cpu"
    return int(process.latest(Section.SETTINGS, Setting.THREADS, 1)) if on_cpu else 1
