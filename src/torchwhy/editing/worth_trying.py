"""Which options may speed up a sound script, and the most that each could gain."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from ..analysis.cores import ranks_on_host
from ..analysis.opportunities import FIRST_FUSED_ON_A_CPU
from ..model import Run
from ..model.fix import Option
from ..model.run import span_totals
from ..probe.schema import Inspected, Phase, Setting, SpanKind

_LEAST_SHARE = 0.02
_LEAST_DATA_SHARE = 0.1
_FIRST_FOREACH = (1, 13)


def worth_trying(run: Run) -> Iterator[tuple[tuple[Option, ...], float]]:
    """Options to set together, with the most that they could gain in a step."""
    if not run.steady or not run.steady.steps:
        return
    for one in run.opportunities:
        if one.option is not None:
            yield (one.option,), one.at_stake_s
    least_s = _LEAST_SHARE * run.steady.seconds
    alone = [((option,), seconds) for option, seconds in _from_facts(run, partial(_seconds, run))]
    for options, seconds in (*alone, *_more_workers(run, run.steady.seconds)):
        if seconds >= least_s:
            yield options, seconds / run.steady.steps


def _seconds(run: Run, *phases: str) -> float:
    return sum(run.steady.phases.get(phase, 0.0) for phase in phases) if run.steady else 0.0


def _from_facts(run: Run, spent: Callable[..., float]) -> Iterator[tuple[Option, float]]:
    settings, model_s, cores = run.settings, spent(Phase.FORWARD, Phase.BACKWARD), _cores(run)
    threads, workers = settings.get(Setting.THREADS, 1), settings.get(Setting.LOADER_NUM_WORKERS)
    operators = [one for seen in run.inspections for line in seen.lines for one in line.operators]
    names = {one.name for one in operators}
    if settings.get(Setting.ANOMALY_DETECTION):  # A larger cause may have left it without a finding.
        yield Option("anomaly_detection", False), model_s / 2
    if not any(seen.of == Inspected.STEPS and seen.whole for seen in run.inspections):  # Then it has no opportunities.
        if Phase.COMPILE not in run.phases:
            yield Option("compile", True), model_s / 2
        if run.torch_release >= FIRST_FUSED_ON_A_CPU:
            yield Option("fused_optimizer", True), spent(Phase.OPTIMIZER)
    if run.on_accelerator:
        if settings.get(Setting.LOADER_PIN_MEMORY) is False:
            yield Option("pin_memory", True), spent(Phase.TRANSFER) + _waits(run, SpanKind.COPY)
        if settings.get(Setting.ARGS_LOGGING_NAN_INF_FILTER):
            yield Option("logging_nan_inf_filter", False), _waits(run, f"{SpanKind.READBACK}bool")
    else:
        # On a GPU it is the default. It gains less than a fused kernel, and so is tried after that.
        if run.torch_release >= _FIRST_FOREACH and not any(name.startswith(("_fused_", "_foreach_")) for name in names):
            yield Option("foreach_optimizer", True), spent(Phase.OPTIMIZER) / 2
        for count in sorted({1, max(1, cores - (workers or 0))} - {threads}) if cores else ():
            yield Option("threads", count), model_s * (1 - min(count, threads) / max(count, threads))
    if "conv2d" in names and "conv3d" not in names:
        total_s = sum(one.seconds for one in operators) or 1.0
        on_images_s = sum(one.seconds for one in operators if len(one.largest) == 4)
        yield Option("channels_last", True), model_s * on_images_s / total_s / 2


def _cores(run: Run) -> int:
    return int(run.settings.get(Setting.USABLE_CORES, 0)) // ranks_on_host(run)


def _more_workers(run: Run, all_s: float) -> Iterator[tuple[tuple[Option, ...], float]]:
    """On a CPU, torch's threads take every core unasked, so the workers need some of theirs."""
    workers, data_s = run.settings.get(Setting.LOADER_NUM_WORKERS), _seconds(run, Phase.DATA)
    if workers is None or data_s < _LEAST_DATA_SHARE * all_s:
        return
    cores, threads = _cores(run) - workers, 1 if run.on_accelerator else run.settings.get(Setting.THREADS, 1)
    if cores > threads:
        yield (Option("num_workers", workers + min(cores - threads, max(2, workers))),), data_s
    elif cores > 1:
        more = min(cores - 1, max(2, workers), math.ceil(cores * data_s / all_s))
        yield (Option("num_workers", workers + more), Option("threads", cores - more)), data_s


def _waits(run: Run, kind: str) -> float:
    spans = span_totals([window.on_host() for window in run.windows]).items()
    return sum(timing.seconds for span, timing in spans if span.name.startswith(kind))
