"""The loop waits for its batches.

The rule uses the timed `data` phase, and points at the hottest line of the dataset, sampler or collate function, inside
a worker or a library too. A wait of under 2 ms a step is named only if it is 40% of the time. Indexing whole batches is
advised if the samples are in torch's fetching and collating. More workers are advised if the time is a DataLoader's,
the wait is at least 5 ms a step, and either a core is idle or loading mostly waits, as for a disk. On a GPU it counts
only the part of the wait in which the GPU has nothing left to do.
"""

from collections.abc import Sequence

from ...analysis.doing import callee, callee_named, named
from ...analysis.ledger import Slice, grouped, hottest_site, longest_group, seconds, state_share, steady_part
from ...frameworks import MODULES
from ...model import Location, Row, Run
from ...model.fix import Advice, EditSource, Fix, SetOption
from ...model.units import counted, duration
from ...probe.schema import Phase, Setting
from ..evidence.table import hottest_function, short
from ..loader_advice import loader_advice
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_SHORT_WAIT_S = 0.002
_SHARE_FOR_A_SHORT_WAIT = 0.4
_WORTH_A_WORKER_S = 0.005
_LEAST_SHARE = 0.2
_TITLE = "The loop waits for its input"
_LOADER = "torch/utils/data/dataloader.py"
_SAMPLER = "torch/utils/data/sampler.py"
_FOR_EACH_SAMPLE = tuple(f"torch/utils/data/{file}.py" for file in ("_utils/fetch", "_utils/collate", "dataset"))
_ASKS_FOR_A_BATCH = (_LOADER, "torch/utils/data/_utils/fetch.py")
_FEWEST_BATCHES = 3
_FETCHES = ("fetch", "inner fetch", "evaluation fetch", "inner evaluation fetch")
_READS_A_SAMPLE = ("__getitem__", "__getitems__")
_WRAPPERS = ("dataset.py", "fetch.py")


def _is_loaders(piece: Slice) -> bool:
    return piece.passes_through("torch/utils/data/")


def _spender(piece: Slice) -> str | None:
    """Whose work it is: `yours`, a `library`'s, or the loader's for `each sample`. Not the loop's, which only asks."""
    if not piece.stack:
        return None
    if piece.own_frame and not any(frame.module.startswith(_ASKS_FOR_A_BATCH) for frame in piece.called_frames):
        return "yours"
    if piece.stack[-1].module.startswith(_FOR_EACH_SAMPLE):
        return "each sample"
    site = piece.site
    in_library = site and site.in_library and not site.module.startswith(MODULES)
    return "library" if in_library and not any(one.module == _LOADER for one in piece.below_site) else "loader"


def _waits_for_others(evidence: Evidence, pieces: Sequence[Slice]) -> bool:
    bare = grouped(pieces, lambda one: one.own_frame if one.state == "blocked" and not one.called_frames else None)
    on_locks_s = sum(seconds(same) for frame, same in bare.items() if evidence.syntax.takes_lock(frame))
    return on_locks_s + seconds(piece for piece in pieces if piece.waits_for_others) > seconds(pieces) / 2


def _librarys_function(pieces: Sequence[Slice]) -> tuple[str, list[Slice]]:
    """The one that takes longest, in words, and its time."""
    function, same = next(iter(grouped(pieces, lambda piece: piece.site and named(piece.site)).items()))
    if seconds(same) <= seconds(pieces) / 2:
        function = f"{longest_group(pieces, lambda piece: piece.site and piece.site.package)}, above all in {function}"
    return function, same


def _explained(evidence: Evidence, pieces: Sequence[Slice], place: str) -> tuple[str, str, Location | None]:
    """The cause, its remedy if the user has one, and the line."""
    spenders = grouped(pieces, _spender)
    spender, most = next(iter(spenders.items()), (None, []))
    if seconds(most) < seconds(piece for piece in pieces if piece.stack) / 2:
        spender = None
    does = ", which waits" if state_share(most, "blocked") > 0.5 else ", which computes"
    does = "" if state_share(most, "unknown") > 0.5 else does
    if spender in ("yours", "library") and _waits_for_others(evidence, most):
        site = hottest_site(most)
        where = f", in {named(site)}," if site and not site.user else ""
        cause = f"It waits{where} for another thread or process that makes the batches, whose lines are not sampled."
        remedy = "To see what is slow there, record a run that makes the batches in the loop itself"
        return cause, remedy, evidence.spending_line(most)
    if spender == "yours":
        line, called = evidence.own_line(most), callee(most)
        if called and not called.in_torch:
            remedy = "If it gives the same for a sample each time, do it once and keep the result"
            return f"{place}, mostly in {callee_named(most)}{does}.", remedy, line
        remedy = "Make this line cheaper, or do its work once and keep the result"
        return f"{place}, mostly in your code{does}.", remedy, line
    if spender == "library":
        function, same = _librarys_function(most)
        remedy = "If it gives the same samples in each epoch, load them once and keep them"
        return f"{place}, mostly in {function}{does}.", remedy, evidence.code.locate(hottest_site(same))
    line = evidence.framework.loader_line() if _has_loader(evidence, pieces) else evidence.spending_line(pieces)
    if spender == "each sample":
        remedy = "If the data is in memory, index whole batches at once"
        return f"{place}, where samples are fetched and collated one at a time.", remedy, line
    if any(frame.function.endswith("_get_data") for piece in most for frame in piece.stack):
        return f"{place}, and do not arrive in time.", "Make each sample cheaper to load", line
    name = callee_named(pieces)
    return f"{place}{f', mostly in {name}' if name else ''}.", "", line


def _has_loader(evidence: Evidence, pieces: Sequence[Slice]) -> bool:
    """Whether the time is a DataLoader's, and not that of code around one, which workers would not take over."""
    inside = seconds(filter(_is_loaders, pieces))
    return Setting.LOADER_NUM_WORKERS in evidence.run.settings and inside >= seconds(p for p in pieces if p.stack) / 2


def _more_workers(run: Run, workers: int, loading_waits: bool) -> int | None:
    """How many to try, if more could help."""
    if loading_waits:
        return max(4, 2 * workers)
    training_threads = 1 if run.on_accelerator else run.settings.get(Setting.THREADS, 1)
    idle_cores = run.settings.get(Setting.USABLE_CORES, 1) - workers - training_threads
    return workers + min(int(idle_cores), max(4, workers)) if idle_cores >= 1 else None


def check(evidence: Evidence) -> Claims:
    run = evidence.run
    pieces = evidence.in_phase("data")
    wait_s = evidence.step_s(pieces)
    if wait_s < _SHORT_WAIT_S and evidence.share(pieces) < _SHARE_FOR_A_SHORT_WAIT:
        return
    steady = steady_part(pieces)
    has_loader = _has_loader(evidence, steady)
    workers = run.settings.get(Setting.LOADER_NUM_WORKERS, 0) if has_loader else 0
    place = f"Batches load in {counted(workers, 'worker') if workers else f'the {run.whose} process'}"
    cause, remedy, location = _explained(evidence, steady, place)
    waits = state_share([piece for piece in steady if _spender(piece) not in (None, "loader")], "blocked") > 0.5
    maker = evidence.driven_by(evidence.framework.loader_line()) if has_loader else None
    if maker and not evidence.own_line(steady):
        cause += f" The loader is made by {maker}."
        remedy, location = "", evidence.spending_line(steady)
    if run.device_phases:
        host_s = run.host_phases.get("data", 0.0)
        cause += f" The host waits {duration(host_s)} a step, and the GPU is idle for {duration(wait_s)} of that."
    fix: Fix = EditSource(f"{remedy}.") if remedy else Advice("")
    # Workers take over the dataset and the collating, but not the sampler.
    samples = seconds(piece for piece in steady if piece.passes_through(_SAMPLER)) > seconds(steady) / 2
    if has_loader and not samples and wait_s >= _WORTH_A_WORKER_S and (more := _more_workers(run, workers, waits)):
        start = f"{remedy}; or raise" if remedy else "Raise"
        fix = SetOption.provable("num_workers", more, f"{start} $name (now {workers}).", is_set_elsewhere=True)
    yield Claim(_TITLE, cause, fix, location, pieces)


def check_trace(table: Table) -> Charges:
    run, device = table.run, table.run.device_time
    if device and "data" in run.phases:
        alone = any("_SingleProcessDataLoaderIter" in row.name for row in run.rows)
        text = (
            f"The loop spent {duration(run.phases['data'])} fetching batches, and the GPU had nothing to do for "
            f"{duration(device.idle_for_data_s)} of that.{' The loader has no workers.' if alone else ''}"
        )
        yield Charge(_TITLE, text, loader_advice(None), "measured", {"data": device.idle_for_data_s}, 0.15)


def check_phase(table: Table) -> Charges:
    run, fix = table.run, loader_advice(table.evaluation)
    if run.device_time:
        return
    if fetches := table.free(lambda span: span.phase == Phase.DATA):
        fetch = table.longest_action("data")
        if fetch and (run.steps or fetch.calls or _FEWEST_BATCHES) < _FEWEST_BATCHES:
            return  # The wait for the first batch, while workers start, is no sign of a slow loader.
        where = f", in {short(fetch.name)}" if fetch else ""
        functions = [row for row in run.rows if row.kind == "function" and row.phase == Phase.DATA]
        text = f"Fetching batches took {duration(run.phases['data'])}{where}.{hottest_function(functions)}"
        grade = table.grade(stalls_device=not run.on_accelerator)
        line = _dataset(functions or list(run.rows), run.phases["data"])
        yield Charge(_TITLE, text, fix, grade, fetches, _LEAST_SHARE, location=line)
    elif _has_no_row_for_input(table):
        rest = table.free(lambda span: table.role(span.name) in ("epoch", "stage"))
        text = f"No row has the fetching of batches, and this much of {', '.join(rest)} is in no other row."
        costs = {name: seconds - table.lost_s for name, seconds in rest.items()}
        yield Charge("The loop may be waiting for its input", text, fix, "suspected", costs, least_share=0.3)


def _has_no_row_for_input(table: Table) -> bool:
    """As in 1.6, and in evaluation before 1.5. Had a cut table lost the row, it would be too small to matter."""
    if table.evaluation:
        return table.evaluation_batches() >= _FEWEST_BATCHES
    release = str(table.run.settings.get(Setting.LIGHTNING_RELEASE))
    return release.split(".")[:2] == ["1", "6"] and (table.run.steps or 0) >= _FEWEST_BATCHES


def _dataset(rows: list[Row], data_s: float) -> Location | None:
    found = filter(None, (row.definition for row in rows if data_s / 2 <= row.total_s <= data_s))
    return next((at for at in found if at.function in _READS_A_SAMPLE and not at.file.endswith(_WRAPPERS)), None)


def check_row(table: Table) -> Charges:
    span = table.most_of_the_loop()
    if span and table.role(span.name) in _FETCHES:
        text = f"{table.took(table.action(span.name))} So few batches may show only the start of the loader's workers."
        yield Charge(_TITLE, text, loader_advice(table.evaluation or span.phase), "suspected", table.rest_of(span.name))


_TABLES = {TableTurn.DEVICE: check_trace, TableTurn.INPUT: check_phase, TableTurn.ROW: check_row}
RULE = Rule(
    "slow-input",
    Turn.PHASE,
    check,
    least_share=_LEAST_SHARE,
    sampled=False,
    tables=_TABLES,
    describes=True,
    needs_timers=False,
)
