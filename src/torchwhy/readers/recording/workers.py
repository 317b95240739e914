"""Add to a run what the workers of its loader recorded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...model import Run, Sample
from ...model.memory import WorkerMemory
from ...model.stall import Stall
from ...probe import records
from ...probe.schema import Observation, Section, Setting, Work
from .process import Process
from .reading import Reading
from .stalls import exceptional_stalls

# A stall's start and end are known only to the tick.
_LATE_S = 1.5


def with_workers(run: Run, process: Process, reading: Reading, since_s: float = 0.0) -> Run:
    """Only the workers of the loader that was for training. Their samples from before `since_s` are left out."""
    if not run.settings.get(Setting.LOADER_NUM_WORKERS):
        return run
    named = {pid for _, pid in process.facts.get(Section.OBSERVATIONS, {}).get(Observation.TRAINING_WORKER, ())}

    def is_for_training(worker: Process) -> bool:
        facts = worker.prevailing(Section.WORK, range(1))
        if facts.get(Work.DATASET) != run.settings.get(Setting.LOADER_DATASET):
            return False
        if named:
            return worker.pid in named and worker.host == process.host
        # An older recording names no worker, and has the length of each one's dataset.
        return Work.DATASET_LENGTH in facts and facts[Work.DATASET_LENGTH] == run.work.get(Work.DATASET_LENGTH)

    workers = list(filter(is_for_training, map(reading.whole, process.folder.glob(records.WORKER_FILES))))
    # A fork server's workers have another parent, and then every rank's are taken together.
    workers = [one for one in workers if (one.parent, one.host) == (process.pid, process.host)] or workers
    oldest = max(workers, key=lambda one: one.memory[-1].elapsed_s if one.memory else 0.0, default=Process(Path()))
    since = process.started + since_s if since_s else 0.0
    stalls = exceptional_stalls(process.folder)
    return replace(
        run,
        worker_samples=tuple(sample for worker in workers for sample in _samples(worker, since, stalls)),
        worker_memory=WorkerMemory(tuple(oldest.memory), tuple(oldest.censuses), oldest.long_lists),
        inspections=(*run.inspections, *[one for worker in workers for _, one in worker.inspections][:1]),
        code={**{path: text for one in workers for path, text in one.code.items()}, **run.code},
    )


def _samples(worker: Process, since: float, stalls: Sequence[Stall]) -> Iterator[Sample]:
    moment = worker.started
    for window in worker.windows:
        moment += sum(sample.seconds for sample in window.samples)
        in_a_stall = any(one.started - _LATE_S <= moment <= one.started + 1.1 * one.seconds + _LATE_S for one in stalls)
        if moment >= since and not in_a_stall:
            yield from window.samples
