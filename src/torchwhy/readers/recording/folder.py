"""Read a recording's folder as one run."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

from ...errors import TorchwhyError
from ...frameworks import is_save
from ...model import Location, Row, Run, Span, Tensors, Timing, Window
from ...model.inspection import Inspection
from ...model.run import EVALUATION_PHASES, by_phase
from ...model.units import counted, shapes
from ...probe import records
from ...probe.schema import Inspected, Observation, Section, Setting, Work
from ..masked import masked
from . import attempts, ranks, siblings, untrained
from .attached import with_slices_as_steps
from .batch_size import batch_size
from .empty import why_empty
from .fields import Json
from .final_tests import with_final_tests_apart
from .joining import joined
from .line_roles import with_roles
from .process import Process
from .process_file import as_tensors, check_format, read_process
from .proofs import read_experiments
from .reading import MOST_RANKS_READ_WHOLE, Reading
from .stages import with_stages
from .stalls import read_stalls, with_stalls_set_aside
from .workers import with_workers

_OTHER_RANKS_WAIT_S = 3.0
_WHOLE = Reading()


def read_recording(folder: Path, with_attempts: bool = True, reading: Reading = _WHOLE) -> Run:
    """Of a requeued job, the latest attempt; without `with_attempts`, the one whose folder this is."""
    folders = _folders(folder, with_attempts)
    try:
        folders, notes = attempts.choose({one: _read_manifest(one) for one in folders})
        folder = folders[0] if len(folders) == 1 else folder
        members = [reading.glance(path) for one in folders for path in reading.processes(one)]
        jobs = ranks.jobs(members)
        alone = [member for member in members if member.world_size == 1]
        if len(folders) > 1 and (not jobs or ranks.most_steps(alone) or _are_of_several_jobs(folders, jobs)):
            raise TorchwhyError(f"{folder} holds several recordings that are not parts of one job: name one of them.")
        if not jobs or ranks.most_steps(jobs[0]) < ranks.most_steps(alone):
            return _longest_process(folder, alone, notes, sum(map(len, jobs)), reading)
        return _job(folder, jobs[0], [*notes, *ranks.notes_on_others(jobs, alone)], reading)
    except (ValueError, LookupError, TypeError) as error:
        raise TorchwhyError(f"The recording in {folder} is damaged: {error!r}.") from None


def _folders(folder: Path, with_attempts: bool) -> list[Path]:
    """The folder and, if it is a job's or has no recording itself, those of other hosts that were copied into it."""

    def recordings(pattern: str) -> list[Path]:
        return sorted(path.parent for path in folder.glob(f"{pattern}/{records.MANIFEST}"))

    later = [*recordings(records.ATTEMPT_FOLDERS), *recordings(f"*/{records.ATTEMPT_FOLDERS}")] if with_attempts else []
    if not (folder / records.MANIFEST).exists():
        return [*recordings("*"), *later] or [folder]
    job, slurm_job = map(_read_manifest(folder).get, ("job", "slurm_job"))
    return [
        folder,
        *(one for one in recordings("*") if job and _read_manifest(one).get("job") == job),
        *(one for one in later if slurm_job and _read_manifest(one).get("slurm_job") == slurm_job),
    ]


def _are_of_several_jobs(folders: Sequence[Path], jobs: Sequence[object]) -> bool:
    """Launchers that agree on their job have recorded restarts of it."""
    keys = {str(_read_manifest(one).get("job", one)) for one in folders}
    return len(jobs) > 1 and len(keys) > 1


def _longest_process(
    folder: Path, alone: Sequence[ranks.Member], notes: list[str], ranks_in_jobs: int, reading: Reading
) -> Run:
    processes = [reading.whole(member.path) for member in alone]
    active = [process for process in processes if process.steps or process.attached or _evaluated(process)]
    if not active and any(folder.glob(records.STALL_FILES)):  # It hung before its first step.
        active = sorted(processes, key=lambda one: one.started)[-1:]
    if not active:
        raise TorchwhyError(why_empty(folder, _read_manifest(folder), processes))
    process = max(active, key=lambda one: one.steps)
    count = len(active) + ranks_in_jobs
    note = f"{count} processes were recorded. This report is of the one with most steps alone."
    run = _with_samples(process, [*notes, note] if count > 1 else notes, reading)
    return _with_stalls(replace(run, signs={**run.signs, **siblings.beside(process, processes)}), process, reading)


def _with_samples(process: Process, notes: list[str], reading: Reading) -> Run:
    part = reading.part(process)
    since_s = sum(window.seconds() for window in process.windows[: part.start]) if part else 0.0
    return with_workers(_run(process, notes, part), process, reading, since_s)


def _with_stalls(run: Run, process: Process, reading: Reading) -> Run:
    """Those of the whole job, since one process cannot tell that it has stalled."""
    stalls, code = read_stalls(process.folder)
    has_ended = process.end_reason == "exit" and not process.failures
    ended_well = has_ended and (run.exit_status == 0 or (run.exit_status is None and process.place[1] == 1))
    stalls = tuple(replace(one, went_on=one.went_on or ended_well or process.steps > one.steps) for one in stalls)
    if (part := reading.part(process)) is not None:
        times = list(accumulate((window.seconds() for window in process.windows), initial=process.started))
        ends = ((one, min(times[-1], one.started + one.seconds) if one.went_on else times[-1]) for one in stalls)
        stalls = tuple(one for one, end in ends if times[part.start] < end <= times[part.stop])
    return replace(run, stalls=stalls, code={**code, **run.code})


def _job(source: Path, job: Sequence[ranks.Member], notes: list[str], reading: Reading = _WHOLE) -> Run:
    """The lowest rank that trained, with the means to read each of the others."""
    notes = [*notes, *ranks.notes_on_missing(job)]
    first = next((member for member in job if member.steps), job[0])
    readers = tuple(partial(_read_rank, source, member, notes, reading) for member in job)
    return replace(_read_rank(source, first, notes, reading, with_samples=True), rank_readers=readers)


def _read_rank(source: Path, member: ranks.Member, notes: list[str], reading: Reading, with_samples: bool) -> Run:
    try:
        process = reading.whole(member.path) if with_samples else reading.times(member)
        # The phases that have no timer take every rank's samples.
        has_roles = process.latest(Section.OBSERVATIONS, Observation.LINE_ROLES, None)
        if has_roles and not with_samples and member.world_size <= MOST_RANKS_READ_WHOLE:
            process = reading.whole(member.path)
        with_steps = [index for index, window in enumerate(process.windows) if window.steps]
        if process.failures and with_steps:  # Its last step may have lasted until a collective timed out.
            process.windows[with_steps[-1]] = replace(process.windows[with_steps[-1]], unfinished=True)
        if with_samples:
            run = _with_stalls(_with_samples(process, notes, reading), process, reading)
        else:
            run = _run(process, notes, reading.part(process))
    except (ValueError, LookupError, TypeError) as error:
        raise TorchwhyError(f"The recording is damaged in {member.path}: {error!r}.") from None
    work = {**run.work, Work.RANK: member.rank, Work.WORLD_SIZE: member.world_size}
    return replace(run, source=str(source), work=work, ranks=(ranks.as_rank(process),))


def read_part(file: Path, part: range) -> Run:
    """Some of the windows of a process that may still be running. Rank 0, once it has ended, speaks for its job."""
    process = read_process(file)
    rank, world_size = process.place
    if rank == 0 and world_size > 1 and process.ended and part == range(len(process.windows)):
        job = _ended_job(file)
        if len(job) > 1:
            return masked(_job(file.parent, job, []))
    notes = [f"This is rank {rank} of {world_size:,} alone."] if world_size > 1 else []
    run = with_workers(_run(process, notes, part, is_a_view=True), process, _WHOLE)
    return masked(run if part.start else _with_stalls(run, process, _WHOLE))


def _ended_job(file: Path) -> list[ranks.Member]:
    """The other ranks end at about the same time, but may not have written it yet."""
    members: dict[Path, ranks.Member] = {}
    deadline = time.monotonic() + _OTHER_RANKS_WAIT_S
    while True:
        for path in file.parent.glob(records.PROCESS_FILES):
            if path not in members or not members[path].ended:
                members[path] = ranks.glance(path)
        if all(member.ended for member in members.values()) or time.monotonic() > deadline:
            return next(job for job in ranks.jobs(members.values()) if members[file] in job)
        time.sleep(0.1)


def _run(process: Process, notes: list[str], part: range | None = None, is_a_view: bool = False) -> Run:
    """The whole process, or the windows in `part`. A view is what `record()` saw of a process that may run on."""
    process = with_stalls_set_aside(with_roles(untrained.with_batches_as_steps(with_slices_as_steps(process))))
    manifest = _read_manifest(process.folder)
    complete = is_a_view or process.ended is not None
    if part is None:
        part, windows = range(len(process.windows)), _with_interpreter_times(manifest, process)
    else:
        windows = process.windows[part.start : part.stop]
    first = sum(window.steps for window in process.windows[: part.start])
    steps = range(first, first + sum(window.steps for window in windows))
    phases = by_phase(item for window in windows for item in window.phases().items())
    settings = process.prevailing(Section.SETTINGS, steps)
    if manifest.get(Setting.GIT_COMMIT):
        settings[Setting.GIT_COMMIT] = manifest[Setting.GIT_COMMIT]
    batches = [tensors for step, tensors in process.batches if steps.start <= step <= steps.stop and tensors]
    failure = next((error for window, error in process.failures.items() if window in part), None)
    if failure and not manifest.get("exit_status"):
        notes = [*notes, f"The run ended with {failure}, so this may be only part of the training."]
    origins = process.prevailing(Section.ORIGINS, steps).items()
    run = Run(
        name=str(manifest["name"]),
        wall_s=sum(phases.values()),
        steps=len(steps) + process.other_steps(part.stop) - process.other_steps(part.start),
        phases=phases,
        rows=(*_stopwatch_rows(process, part), *_operator_rows(process, part)),
        settings=settings,
        work=_work(process.prevailing(Section.WORK, steps), settings, batches, windows),
        warnings=(
            *attempts.notes_on(process.folder, manifest),
            *notes,
            *process.warnings,
            *_notes_on_ending(manifest, process, complete, windows),
        ),
        source=str(process.folder),
        command=tuple(map(str, manifest["command"])),
        directory=str(manifest["directory"]) if "directory" in manifest else None,
        host=str(manifest.get("host", "")),
        experiments=read_experiments(process.folder),
        exit_status=manifest.get("exit_status"),
        complete=complete,
        failure=failure,
        cut_short=process.end_reason == "step-limit",
        windows=tuple(windows),
        slowest_steps=tuple(step for step in process.slowest if step.step - 1 in steps),
        batches=tuple(batches),
        origins={name: Location(str(at["file"]), int(at["line"]), str(at["function"])) for name, at in origins if at},
        signs=_observations(process, steps),
        code=process.code,
        inspections=tuple(
            _with_hindsight(one, process)
            for window, one in process.inspections
            # The last part of a run has the lines of its early steps, unless another model has come since.
            if window in part or (not is_a_view and one.of == Inspected.STEPS and len(process.stages) < 2)
        ),
        censuses=tuple(one for one in process.censuses if one.step <= steps.stop),
        killed_for_memory=bool(manifest.get("killed_for_memory")),
        attached=process.attached,
        steps_before=0 if is_a_view else first,
    )
    run = with_final_tests_apart(with_stages(run, process, steps))
    return replace(run, windows=joined(run.windows))


def _observations(process: Process, steps: range) -> Json:
    """The course is of the process's first steps, and is written at the end, when it has held for none."""
    seen = process.prevailing(Section.OBSERVATIONS, steps)
    courses = process.facts.get(Section.OBSERVATIONS, {}).get(Observation.COURSE, ())
    known = [course for step, course in courses if step <= steps.stop and not steps.start]
    seen.pop(Observation.COURSE, None)
    if packages := process.latest(Section.OBSERVATIONS, Observation.PACKAGES, None):
        seen[Observation.PACKAGES] = packages
    return {**seen, Observation.COURSE: known[-1]} if known else seen


def _with_hindsight(inspection: Inspection, process: Process) -> Inspection:
    """Weights that no optimizer held when they were inspected may be given to one later."""
    counts = process.facts.get(Section.WORK, {}).get(Work.TRAINABLE_PARAMETERS, ())
    if not any(step > inspection.step for step, _ in counts):
        return inspection
    return replace(inspection, lines=tuple(replace(line, unheld_s=0.0) for line in inspection.lines))


def _read_manifest(folder: Path) -> Json:
    path = folder / records.MANIFEST
    try:
        manifest: Json = json.loads(path.read_bytes())
        check_format(manifest["format"])
        if not {"name", "command"} <= manifest.keys():
            raise ValueError(path)
    except FileNotFoundError:
        raise TorchwhyError(f"{folder} is not a recording: it has no {records.MANIFEST}.") from None
    except OSError as error:
        raise TorchwhyError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise TorchwhyError(f"The recording is damaged: {path} is not a torchwhy manifest.") from None
    return manifest


def _evaluated(process: Process) -> bool:
    evaluated = any(span.phase in EVALUATION_PHASES for window in process.windows for span in window.spans)
    return evaluated or untrained.has_batches(process)


def _with_interpreter_times(manifest: Json, process: Process) -> list[Window]:
    """Its windows, between the interpreter's own start and exit, which only the launcher sees."""
    windows = list(process.windows)
    if (manifest.get("pid"), manifest.get("host", process.host)) != (process.pid, process.host):
        return windows
    if (start_s := process.started - manifest["started"]) > 0:
        windows.insert(0, Window(0, 0, {Span("interpreter start", "startup", "startup"): Timing(1, start_s)}))
    exited = process.end_reason == "exit" and process.ended and manifest.get("ended")
    if exited and (exit_s := manifest["ended"] - process.ended) > 0:
        windows.append(Window(0, 0, {Span("interpreter exit", "shutdown", "shutdown"): Timing(1, exit_s)}))
    return windows


def _work(work: Json, settings: Json, batches: list[Tensors], windows: list[Window]) -> Json:
    inputs = as_tensors(work.pop(Work.MODEL_INPUTS, ()))
    if inputs:
        work[Work.MODEL_INPUTS] = shapes(inputs)
    usual = Counter(batches).most_common(1)[0][0] if batches else inputs
    if usual:
        work[Work.BATCH] = shapes(usual)
    if size := batch_size(work, settings, batches, inputs, windows):
        work[Work.BATCH_SIZE] = size
    work.pop(Work.MODEL_BATCH_SIZE, None)
    work.setdefault(Work.FRAMEWORK, "torch")
    return work


def _stopwatch_rows(process: Process, part: range) -> tuple[Row, ...]:
    totals: dict[str, Timing] = {}
    for window, name, timing in process.stopwatches:
        if window in part:
            calls, seconds = totals.get(name, (0, 0.0))
            totals[name] = Timing(calls + timing.calls, seconds + timing.seconds)
    return tuple(Row("span", name, calls, seconds, None) for name, (calls, seconds) in totals.items())


def _operator_rows(process: Process, part: range) -> list[Row]:
    """The latest profile alone: its times are per step, so two would not add up."""
    latest = max((window for window, _ in process.operators if window in part), default=None)
    return [row for window, row in process.operators if window == latest]


def _notes_on_ending(manifest: Json, process: Process, complete: bool, windows: list[Window]) -> list[str]:
    status = manifest.get("exit_status")
    if process.end_reason == "step-limit":
        if any(is_save(span) for window in windows for span in window.spans):
            return [f"The script saved a checkpoint within the {counted(process.steps, 'step')} that it was let run."]
        return []
    how = f"was ended by signal {-status}" if status and status < 0 else f"exited with status {status}"
    if complete:
        how = how if status else "was sent SIGTERM" if manifest.get("terminated") else ""
        return [f"The command {how}, so this may be only part of the training."] if how else []
    if status is None:
        return ["The recording is incomplete: the run is still going, or was killed."]
    if status:
        return [f"The recording is incomplete: the command {how}, and up to its last second is missing."]
    return ["The recording is incomplete: its end was not written, or has been cut off."]
