"""Measure each idea, and then the winners together."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ..model import Experiment, Proof
from .job import Job
from .measure import Prover
from .settings import Idea


class Progress(Protocol):
    def begin(self, title: str) -> None: ...

    def note(self, text: str) -> None: ...

    def end(self, experiment: Experiment, so_far: Proof) -> None: ...


def prove(proof: Proof, job: Job, ideas: Sequence[Idea], folder: Path, progress: Progress) -> tuple[Proof, bool]:
    """The proof with the experiments that finished, and whether the user stopped it."""
    prover = Prover(job, folder, progress.note)
    try:
        for number, idea in enumerate(ideas, start=1):
            progress.begin(f"[{number}/{len(ideas)}] {idea}")
            experiment = prover.measure([idea])
            proof = replace(proof, experiments=(*proof.experiments, experiment))
            progress.end(experiment, proof)
        if len(won := {one.change for one in proof.winners}) > 1:
            progress.begin("The winners together")
            experiment = prover.measure([idea for idea in ideas if str(idea) in won])
            proof = replace(proof, together=experiment)
            progress.end(experiment, proof)
    except KeyboardInterrupt:
        left = ", ".join(map(str, ideas[len(proof.experiments) :])) or "the winners together"
        return replace(proof, warnings=(*proof.warnings, f"It was stopped before it had measured {left}.")), True
    return proof, False
