"""A loader's workers are started again for every epoch or validation pass.

The cost is the timed starting and stopping, and the wait for each first batch. If loading a batch is itself most of
that wait, keeping the workers would not remove it, and it is left to `slow-input`.
"""

from ...analysis.ledger import loading
from ...model.callers import left_to
from ...model.fix import Advice, EditSource, Fix, Option, SetOption
from ...model.units import counted, duration
from ...probe.schema import Observation, Origin, Phase, Setting, SpanName
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_NEARLY_EACH = 0.75
_FAR_TOO_MANY = 2
_PERSIST = SetOption.provable(
    "persistent_workers", True, "Pass $name=True to the DataLoader, and make the loader once."
)
_ONE_ITERATOR = EditSource(
    "Make one iterator and keep taking batches from it, rather than a new one for each step.", trials=_PERSIST.trials
)
_ONE_LOADER = EditSource("Make the loader once. Its workers are persistent, but each new loader starts its own.")
_DISCARDED = Advice(
    "The loader's workers are persistent, but whatever runs the loop discards them after each pass. "
    "If that is a library, try another release of it."
)


def check(evidence: Evidence) -> Claims:
    starts = evidence.calls(lambda span: span.name == SpanName.START_WORKERS)
    if starts < 2:
        return
    steady = evidence.steady
    pieces = evidence.in_span(SpanName.START_WORKERS, SpanName.STOP_WORKERS)
    first = evidence.in_span(SpanName.FIRST_BATCH_FROM_NEW_WORKERS)
    one_batch_s = loading(evidence.run)[1] * evidence.run.settings.get(Setting.LOADER_NUM_WORKERS, 0) * steady.step_s
    if one_batch_s < evidence.share(first) * steady.seconds / starts / 2:
        pieces += first
    for_training = evidence.calls(lambda span: span.name == SpanName.START_WORKERS and span.phase == Phase.DATA)
    fix: Fix = _ONE_ITERATOR if evidence.share(pieces) and for_training > _NEARLY_EACH * steady.steps else _PERSIST
    start_s = evidence.share(pieces) * steady.seconds / starts
    text = f"They started {counted(starts, 'time')} in {counted(steady.steps, 'step')}, at {duration(start_s)} each."
    run, framework = evidence.run, evidence.framework
    origin = Origin.RESTARTING_LOADER
    if origin not in run.origins and run.settings.get(Setting.LOADER_PERSISTENT_WORKERS):
        origin, fix = Origin.LOADER, _DISCARDED if Observation.WORKERS_DISCARDED in run.observations else _ONE_LOADER
    line = framework.loader_line(origin)
    workers, cores = run.settings.get(Setting.LOADER_NUM_WORKERS, 0), run.settings.get(Setting.USABLE_CORES)
    if fix is _PERSIST and cores and workers > _FAR_TOO_MANY * max(2, cores):
        text += f" There are {workers:,} of them, for {cores:g} usable cores."
        fewer = Option("num_workers", max(1, int(cores)))
        words = "Set $name=$value, and pass persistent_workers=True."
        fix = SetOption(fewer.name, fewer.value, words, trials=(fewer, *_PERSIST.trials))
    if isinstance(fix, EditSource) and (library := framework.library_at(line)):
        fix = left_to(library, "keep one loader and its workers, or to use none", fix)
    # Workers that stay are not seeded again.
    yield Claim("Loader workers are started again and again", text, fix, line, pieces, changes_results=True)


def check_functions(table: Table) -> Charges:
    if calls := table.calls_of(r"dataloader\.py:\d+\(_get_iterator\)", fewest=4):
        text, fix = f"{calls} That is where its workers are started.", "Pass persistent_workers=True to the DataLoader."
        yield Charge("The loader starts again for each pass", text, fix, "measured", calls.costs, RULE.least_share)


_TABLES = {TableTurn.WORKERS: check_functions}
RULE = Rule(
    "worker-restart",
    Turn.PATTERN,
    check,
    least_share=0.1,
    sampled=False,
    stalls_device=True,
    crowds_cores=True,
    tables=_TABLES,
)
