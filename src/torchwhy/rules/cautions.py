"""Warnings: reasons why the measurement itself may mislead."""

from collections.abc import Iterator, Sequence

from ..analysis import cores, device, warmup
from ..analysis.trend import share_waiting_for_core
from ..model import Run, Window
from ..model.run import span_totals
from ..model.units import counted, duration, percent
from ..probe.schema import Scope, Setting, SpanName, Work
from .catalogue import all_rules

_ENOUGH_STEPS = 15
_ENOUGH_STEPS_WITH_THE_FIRST = 20
_KEPT_WAITING = 0.2
_EXPOSED_COMMUNICATION = 0.1
_DEBUG_SETTINGS = (
    Setting.TRAINER_FAST_DEV_RUN,
    Setting.TRAINER_OVERFIT_BATCHES,
    Setting.CUDA_LAUNCH_BLOCKING,
    Setting.TORCH_DISTRIBUTED_DEBUG,
)


def cautions(run: Run) -> Iterator[str]:
    found = {finding.cause for finding in run.findings}
    yield from _limits_of_report(run) if run.imported else _too_few_steps(run)
    yield from dict.fromkeys(text for rule in all_rules() if rule.warn for text in rule.warn(run, rule.cause in found))
    if run.imported:
        yield from _exposed_communication(run)
    else:
        yield from _conditions(run, crowded=any(rule.crowds_cores and rule.cause in found for rule in all_rules()))


def _limits_of_report(run: Run) -> Iterator[str]:
    if run.on_accelerator:
        yield "On a GPU, a phase or row shows where the host waited, not where the GPU worked."
    elif Work.DEVICE not in run.work and run.phases:
        yield "The report does not say whether a GPU was used. If so, times show where the host waited for it."
    if run.steps and run.steps < _ENOUGH_STEPS_WITH_THE_FIRST and run.format in ("simple", "advanced"):
        yield f"This is only {counted(run.steps, 'step')}, and the first, which is usually slow, cannot be left out."


def _exposed_communication(run: Run) -> Iterator[str]:
    share = run.device_time.exposed_communication_s / run.wall_s if run.device_time and run.wall_s else 0.0
    if share >= _EXPOSED_COMMUNICATION:
        yield (
            f"For {percent(share)} of the time the GPU only communicates. One rank's trace cannot tell whether the "
            "network is slow or another rank is late."
        )


def _too_few_steps(run: Run) -> Iterator[str]:
    if not run.counts_steps or (run.stalls and not run.diagnosed):
        return
    if not run.steps and run.steps_before:
        yield "No step ended in this part of the run, so there is a breakdown but no diagnosis."
    elif not run.steps:
        yield "No training step ran, so there is a breakdown but no diagnosis."
    elif not run.diagnosed and run.steps >= _ENOUGH_STEPS:
        yield "Too few of the steps were timed to diagnose. Record a longer run."
    elif not run.diagnosed:
        yield f"Only {counted(run.steps, 'step')} ran, which is too few to diagnose. Record 20 or more."
    elif run.steps < _ENOUGH_STEPS:
        yield f"Only {counted(run.steps, 'step')} ran, so these figures are rough. Record 20 or more."


def _conditions(run: Run, crowded: bool) -> Iterator[str]:
    """`crowded` is whether a finding already accounts for waits for a core."""
    if on := [name for name in _DEBUG_SETTINGS if run.settings.get(name) not in (None, 0, "", "0", "OFF")]:
        yield f"This is a debug configuration ({', '.join(on)}), so a real run may spend its time differently."
    steady = warmup.split(run).steady
    waiting = share_waiting_for_core(steady)
    if waiting >= _KEPT_WAITING and not crowded and run.limited_by != "device":
        why = _why_no_core(cores.load(run, steady), waiting)
        yield f"{'Training' if run.trains else 'The loop'} waited for a core {percent(waiting)} of the time. {why}"
    yield from _training_threads(run)
    yield from _on_a_device(run, steady)


def _on_a_device(run: Run, steady: Sequence[Window]) -> Iterator[str]:
    if run.on_accelerator and not run.device_phases:
        gpus = run.settings.get(Setting.GPUS_IN_PROCESS)
        why = f", as the model is spread over {gpus} GPUs" if gpus else ""
        yield (
            f"These are the host's times{why}. The {run.work[Work.DEVICE]} device runs behind the host, "
            "so its work shows in whichever phase waits for it."
        )
    if run.device_busy is None:
        return
    used = device.nvml_figure(steady)
    if used is not None and run.device_utilisation is None:
        why = "Another process may share the GPU" if used > run.device_busy else "That may be another GPU's"
        yield f"NVML gives a utilisation of {percent(used)}, which is not this job's, and is not used. {why}."
    yield from _batches_without_steps(steady)


def _batches_without_steps(steady: Sequence[Window]) -> Iterator[str]:
    """Where a graph that torch did not capture does the training, no backward pass is seen."""
    timings = span_totals(window.on_host() for window in steady)
    passes = [span for span in timings if span.parent and span.parent.name == SpanName.UNUSED_PASS]
    batches = sum(timings[span].calls for span in passes if span.name == SpanName.FETCH_BATCH)
    between_s = sum(window.seconds(Scope.EPOCH) for window in steady)
    if batches > sum(window.steps for window in steady) and between_s > sum(map(Window.seconds, steady)) / 2:
        yield (
            f"{counted(batches, 'batch', 'batches')} led to no backward pass, and took {duration(between_s / batches)} "
            "each. They are in `other`, and not counted as steps. If they replay a graph, that is their step time."
        )


def _why_no_core(load: cores.Load | None, waiting: float) -> str:
    if load and load.throttled >= waiting / 2:
        return "A CPU quota held it back."
    if load is None:
        return "The recording does not show whether the job itself or other programs kept the cores busy."
    return f"Its CPUs were {percent(load.busy / load.cpus)} busy, with the job's own work and any other programs'."


def _training_threads(run: Run) -> Iterator[str]:
    threads, followed = run.training_threads, sum(window.steps for window in run.windows)
    if threads > 1 and followed == run.steps:
        yield f"{threads} threads trained, one after another. The steps, phases and lines are those of each in turn."
    elif threads > 1:
        yield (
            f"{threads} threads trained, and the count of steps is of them all. The step time, phases and lines are "
            f"those of one thread at a time, from the first to train, and cover {counted(followed, 'step')}."
        )
