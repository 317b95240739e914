"""Checkpoints are saved too often, or are too large.

Training stops while one is written. The rule uses the timed `checkpoint` phase, and needs at least two checkpoints
after warm-up, since one does not show how often it happens. Files that are saved in the same step count as one. An
interval is given only if they are spread evenly over the run.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import gcd
from typing import Literal

from ...analysis.ledger import Slice, longest_group
from ...frameworks import is_save
from ...model import Window
from ...model.callers import left_to, library_calling
from ...model.fix import LessOften, Option, SetOption
from ...model.units import counted, duration, size
from ...probe.schema import Phase, SpanKind, Work
from ..evidence.table import largest, short
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_SAVING_HOOKS = ("on_validation_end", "on_train_epoch_end")
_LEAST_SHARE = 0.1
_TITLE = "Saving checkpoints takes much of the time"
_SAVE_LESS = "Save less often, or leave out what does not change, such as frozen weights."
_LONGER_INTERVAL = "Give ModelCheckpoint a longer every_n_train_steps, every_n_epochs or train_time_interval."


def _hook(piece: Slice) -> str | None:
    """The callback's hook that the save was made from."""
    hooks = [span.name for span in piece.span.path() if span.name.startswith(SpanKind.CALLBACK)]
    return hooks[-1] if hooks else None


def _follows(pieces: list[Slice]) -> Literal["step", "validation", "epoch"]:
    hook = longest_group(pieces, _hook) or ""
    if hook.endswith("train_batch_end"):
        return "step"
    return "validation" if hook.endswith("validation_end") else "epoch"


def _schedule(windows: Sequence[Window]) -> tuple[int, float, bool]:
    """The number of checkpoints, the steps from one to the next, and whether that holds for the whole run."""
    files = [
        sum(time.calls for span, time in window.spans.items() if is_save(span) and sum(map(is_save, span.path())) == 1)
        for window in windows
    ]
    # Where some windows have none, one that has several files has them from one checkpoint.
    each = 1 if all(files) else gcd(*files) or 1
    saves = sum(min(count // each, max(1, window.steps)) for count, window in zip(files, windows, strict=True))
    ends = list(accumulate(window.steps for window in windows))
    at = [end for end, count in zip(ends, files, strict=True) if count]
    interval = (at[-1] - at[0]) / (saves - 1) if 2 < saves == len(at) else ends[-1] / max(1, saves)
    longest_gap = max(later - earlier for earlier, later in pairwise([0, *at, ends[-1]]))
    return saves, interval, all(files) or longest_gap <= (1.5 if saves > 2 else 1.2) * interval + 1


def check(evidence: Evidence) -> Claims:
    saves, interval, is_regular = _schedule(evidence.steady_windows)
    if saves < 2:
        return
    pieces = evidence.in_phase("checkpoint")
    bytes_saved = evidence.run.work.get(Work.CHECKPOINT_BYTES)
    # The size is that of one call's files.
    of_size = f" of {size(bytes_saved)}" if bytes_saved and saves == evidence.calls(is_save) else ""
    schedule = LessOften(evidence.times_less_often(pieces), interval, _follows(pieces))
    trial = Option("checkpoint_every_n_steps", schedule.times * round(max(1.0, interval)))
    fix = SetOption("checkpoint_interval", schedule, _SAVE_LESS, trials=(trial,))
    line, library = evidence.own_line(pieces), library_calling(pieces, "torch/", "safetensors/")
    title = f"A checkpoint is saved every {counted(interval, 'step') if interval >= 1.5 else 'step'}"
    text = f"{counted(saves, 'save')}{of_size} took {duration(evidence.steady.phases['checkpoint'] / saves)} each."
    trains = library is not None and library == evidence.framework.library_at(line)
    fitted = left_to(library if trains else None, "save less often", fix)
    yield Claim(title if is_regular else _TITLE, text, fitted, line, pieces)


def check_functions(table: Table) -> Charges:
    # Under an action, the phase has the whole save, with the write to disk.
    if calls := table.calls_of(r"\bserialization\.py:\d+\(save\)", fits=lambda row: row.phase != Phase.CHECKPOINT):
        text = f"{calls} Training stops while one is written."
        yield Charge(_TITLE, text, _SAVE_LESS, "measured", calls.costs, _LEAST_SHARE)


def check_phase(table: Table) -> Charges:
    if table.found(RULE.cause) or table.evaluation:
        return
    saves = table.free(lambda span: span.phase == Phase.CHECKPOINT, fewest_calls=2)
    if saves and table.run.format != "trace":  # A few steps do not show how often it happens.
        text = f"Training stops while one is written, mostly in {short(largest(saves))}."
        yield Charge(_TITLE, text, _LONGER_INTERVAL, table.grade(stalls_device=True), saves, _LEAST_SHARE)
    elif hooks := table.free(lambda span: span.name in _SAVING_HOOKS, fewest_calls=2):
        text = f"Checkpoints are saved in {' and '.join(hooks)}, but this version adds all callbacks to one row."
        title = "Saving checkpoints may take much of the time"
        yield Charge(title, text, _LONGER_INTERVAL, "suspected", hooks, _LEAST_SHARE)


def check_row(table: Table) -> Charges:
    span = table.most_of_the_loop()
    if span and span.phase == Phase.CHECKPOINT and span.name.startswith("["):
        title, text = "Saving a checkpoint takes much of the time", table.took(table.action(span.name))
        fix = "Leave out what does not change, such as frozen weights, or save to a faster disk."
        yield Charge(title, text, fix, table.grade(stalls_device=True), table.rest_of(span.name))


_TABLES = {TableTurn.SAVE: check_functions, TableTurn.PHASE: check_phase, TableTurn.ROW: check_row}
RULE = Rule(
    "checkpointing", Turn.PHASE, check, least_share=_LEAST_SHARE, sampled=False, stalls_device=True, tables=_TABLES
)
