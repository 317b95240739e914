"""Measure each option against the recorded command, and then the winners together. Keep each result."""

import itertools
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.verdict import FEWEST_PAIRS
from ..errors import TorchwhyError
from ..model import Experiment, Proof, Run
from ..model.code import Code
from ..model.fix import Option
from ..model.units import duration
from ..probe import records
from ..probe.schema import Observation, Work
from ..report import as_json
from .job import RecordedJob, job_of
from .measure import Bench, Measurement, judge_speedup
from .patches import CodeChange
from .rerun import RerunFailed, Variant
from .settings import finding_for, how_to_edit, options_to_try, where_to_edit

_UNLIKE = 3.0
# Given the directory of the command.
CodeSource = Callable[[Path], CodeChange]


class Prover:
    """Its `proof` holds the experiments that have finished."""

    def __init__(
        self, run: Run, tries: Sequence[str], line: str | None, steps: int | None, code: CodeSource | None = None
    ) -> None:
        run = replace(run, source=os.path.abspath(run.source))
        self.job = job_of(run, line, steps)
        self.code = code(self.job.variant.directory) if code else None
        self._users_own = bool(tries or code)
        self.options = options_to_try(run, tries) if tries or not code else []
        untested = () if self._users_own else tuple(finding for finding in run.findings if not finding.changes)
        self.proof = Proof(run.name, (), run=run, untested=untested)
        self._file: Path | None = None
        if not self._users_own and not run.findings:
            self.warn("The recording has no findings. To test an idea of your own: torchwhy prove --try num_workers=2")

    def warn(self, *warnings: str) -> None:
        self.proof = replace(self.proof, warnings=(*self.proof.warnings, *warnings))

    def rounds(self) -> Iterator[tuple[str, list[Option]]]:
        """Each title, and what to try at once. Measure one before taking the next, since the last is of the winners."""
        if self.code:
            yield str(self.code), []
        for number, option in enumerate(self.options, start=1):
            yield f"[{number}/{len(self.options)}] {option}", [option]
        if len(won := {one.change for one in self.proof.winners}) > 1:
            yield "The winners together", [option for option in self.options if str(option) in won]

    def measure(self, bench: Bench, options: Sequence[Option]) -> Experiment:
        """With no options, the change of code."""
        experiment = self._measure_options(bench, options) if options else self._measure_code(bench)
        if len(options) > 1:
            self.proof = replace(self.proof, together=experiment)
        else:
            self.proof = replace(self.proof, experiments=(*self.proof.experiments, experiment))
        self._store(Path(self.job.run.source))
        return experiment

    def _measure_options(self, bench: Bench, options: Sequence[Option]) -> Experiment:
        run, base = self.job.run, self.job.variant
        edit = " ".join(how_to_edit(option, run) for option in options)
        experiment = Experiment(None, " ".join(map(str, options)), "failed", edit)
        if len(options) == 1:
            finding = finding_for(options[0], run)
            location = Code(run.code).locate(where_to_edit(options[0], run, self._users_own))
            experiment = replace(experiment, cause=finding.cause if finding else None, location=location)
        return self._measured(experiment, bench, base, replace(base, options=options))

    def _measure_code(self, bench: Bench) -> Experiment:
        code, variant = self.code, self.job.variant
        assert code is not None
        files = ", ".join(os.path.relpath(path, variant.directory) for path in {**code.base, **code.new})
        experiment = Experiment(None, code.name, "failed", f"{'Apply' if code.new else 'Keep'} {code}, in {files}.")
        return self._measured(experiment, bench, replace(variant, edits=code.base), replace(variant, edits=code.new))

    def _measured(self, experiment: Experiment, bench: Bench, base: Variant, new: Variant) -> Experiment:
        try:
            measured = bench.measure(base, new, self.job)
        except RerunFailed as error:
            return replace(experiment, problem=str(error))
        if unread := [path for run in measured.runs[0] for path in run.observations[Observation.UNREAD_EDITS]]:
            files = ", ".join(os.path.relpath(path, base.directory) for path in unread)
            self.warn(f"No Python process read {files}, so the change there is no part of this result.")
        return judged(experiment, measured, self.job)

    def stop(self) -> None:
        left = ", ".join(map(str, self.options[len(self.proof.experiments) :])) or str(
            self.code or "the winners together"
        )
        self.warn(f"It was stopped before it had measured {left}.")

    def _store(self, recording: Path) -> None:
        """As a new file, so that no file that was there changes."""
        names = (recording / records.PROOF_FILES.replace("*", str(number)) for number in itertools.count(1))
        self._file = self._file or next(path for path in names if not path.exists())
        draft = self._file.with_suffix(".draft")
        try:
            draft.write_text(as_json.render(self.proof))
            draft.replace(self._file)
        except OSError as error:
            raise TorchwhyError(f"Cannot write to {recording}: {error.strerror}.") from None


def judged(experiment: Experiment, measured: Measurement, job: RecordedJob) -> Experiment:
    steady = job.steady
    # Fewer pairs give no interval.
    speedup, interval = measured.speedup() if len(measured.ratios) >= FEWEST_PAIRS else (None, None)
    recorded_s = steady.step_s if measured.steps_alone else steady.seconds / steady.steps
    unchanged_run, _ = measured.runs[0]
    unlike = _unlike(job.run.work, unchanged_run.work, recorded_s, statistics.mean(measured.base_s))
    if len({stage.name for stage in job.run.stages if not stage.kind}) > 1:
        unlike = "The findings are not regraded: they are of several models, and one was timed."
    return replace(
        experiment,
        verdict=judge_speedup(interval) if interval else "inconclusive",
        speedup=speedup or statistics.median(measured.ratios),
        interval=interval,
        base_s=statistics.median(measured.base_s),
        new_s=statistics.median(measured.new_s),
        method=measured.method,
        pairs=len(measured.base_s),
        steps_alone=measured.steps_alone,
        loss_change=measured.training.loss_change,
        training=measured.training.verdict,
        training_reason=measured.training.reason,
        timed_share=min(recorded_s * steady.steps / steady.seconds, 1 - measured.missed_share),
        unlike=unlike,
    )


def _unlike(recorded: Mapping[str, Any], now: Mapping[str, Any], recorded_s: float, now_s: float) -> str | None:
    differences = [
        f"{name.replace('_', ' ')} {recorded[name]}, and now {now[name]}"
        for name in (Work.DEVICE, Work.WORLD_SIZE, Work.TRAINABLE_PARAMETERS)
        if name in recorded and name in now and recorded[name] != now[name]
    ]
    if not 1 / _UNLIKE < now_s / recorded_s < _UNLIKE:
        differences.append(f"steps of {duration(recorded_s)}, and now {duration(now_s)}")
    return f"The findings are not regraded: the recording had {'; '.join(differences)}." if differences else None
