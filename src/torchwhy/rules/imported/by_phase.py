"""Causes that show as a phase or a hook that is too long."""

import re
from dataclasses import replace

from ...model import Finding, Grade, Location, Row, Span
from ...model.units import counted, duration
from .account import Account
from .by_function import SYNC_FIX, SYNC_TITLE

INPUT_TITLE = "The loop waits for its input"
INPUT_FIX = "Raise the loader's num_workers if cores are free, or make each sample cheaper to load."

# A bar redraws in a few milliseconds.
_LONGEST_REDRAW_S = 0.02
_SANITY_BATCHES = 2
_LONG_STARTUP_S = 30.0
_DATASET = re.compile(r"(.+):(\d{1,9})\((__getitem__|__getitems__)\)")
_WRAPPERS = ("dataset.py", "fetch.py")
_SAVING_HOOKS = ("on_validation_end", "on_train_epoch_end")


def check(account: Account) -> None:
    run = account.run
    # One section of a report is all of its own time, which says nothing.
    if not (run.steps and "forward" in run.phases) and not (account.whole_s and run.format != "simple"):
        return
    for rule in (_input, _checkpoints, _progress_bar, _validation, _hooks, _startup):
        rule(account)


def _grade(account: Account, stalls_device: bool) -> Grade:
    return "measured" if account.whole_s and (stalls_device or account.on_cpu) else "suspected"


def _input(account: Account) -> None:
    run = account.run
    if run.device_time:
        return
    if fetches := account.free(lambda span: span.phase == "data"):
        if run.steps and run.steps < 3 and run.format in ("simple", "advanced"):
            return  # The wait for the first batch, while workers start, is no sign of a slow loader.
        evidence = f"Fetching batches took {duration(run.phases['data'])}."
        functions = [row for row in run.rows if row.kind == "function" and row.phase == "data"]
        if hottest := max(functions, key=lambda row: row.self_s or 0.0, default=None):
            evidence += f" The largest part, {duration(hottest.self_s or 0.0)}, is in {hottest.name}."
        grade = _grade(account, stalls_device=not run.on_accelerator)
        where = _dataset(functions or list(run.rows), run.phases["data"])
        account.charge(Finding("slow-input", grade, INPUT_TITLE, evidence, INPUT_FIX, where), fetches, 0.2)
    elif re.match(r"1\.6($|\.)", str(run.settings.get("lightning_release"))) and (run.steps or 0) >= 3:
        evidence = "Lightning 1.6 has no row for fetching batches, and this much of the epoch is in no row."
        finding = Finding("slow-input", "suspected", "The loop may be waiting for its input", evidence, INPUT_FIX)
        account.charge(finding, account.free(lambda span: span.name == "run_training_epoch"), 0.3)


def _dataset(rows: list[Row], data_s: float) -> Location | None:
    found = (_DATASET.fullmatch(row.name) for row in rows if data_s / 2 <= row.total_s <= data_s)
    own = [match for match in found if match and not match[1].endswith(_WRAPPERS)]
    return Location(own[0][1], int(own[0][2]), own[0][3]) if own else None


def _checkpoints(account: Account) -> None:
    if account.found("checkpointing"):
        return
    fix = "Give ModelCheckpoint a longer every_n_train_steps, every_n_epochs or train_time_interval."
    saves = account.free(lambda span: span.phase == "checkpoint" and account.spans[span].calls >= 2)
    if saves and account.run.format != "trace":  # A few steps do not show how often it happens.
        evidence = f"Training stops while one is written, mostly in {_short(max(saves, key=saves.__getitem__))}."
        title = "Saving checkpoints takes much of the time"
        account.charge(Finding("checkpointing", _grade(account, True), title, evidence, fix), saves, 0.1)
    elif hooks := account.free(lambda span: span.name in _SAVING_HOOKS and account.spans[span].calls >= 2):
        evidence = f"Checkpoints are saved in {' and '.join(hooks)}, but this version adds all callbacks to one row."
        title = "Saving checkpoints may take much of the time"
        account.charge(Finding("checkpointing", "suspected", title, evidence, fix), hooks, 0.1)


def _is_bar(span: Span) -> bool:
    return "Progress" in (span.callback or "") and span.name.endswith("batch_end")


def _progress_bar(account: Account) -> None:
    costs = account.free(_is_bar)
    calls = sum(timing.calls for span, timing in account.spans.items() if _is_bar(span))
    if not calls:
        return
    each_s = sum(costs.values()) / calls
    if account.on_cpu or each_s < _LONGEST_REDRAW_S:
        doubt = "" if account.on_cpu else " On a GPU that includes a wait for the values that it shows."
        finding = Finding(
            "progress-bar",
            _grade(account, False),
            "The progress bar takes much of each step",
            f"It takes {duration(each_s)} a batch.{doubt}",
            "Pass TQDMProgressBar(refresh_rate=50) as a callback, or enable_progress_bar=False.",
        )
        account.charge(finding, costs, 0.1)
    elif not account.found("host-sync"):
        evidence = (
            f"The progress bar takes {duration(each_s)} a batch, far longer than a redraw. It calls .item() on the "
            "values that it shows, and if a GPU was used, that waits for all the work queued on it."
        )
        account.charge(Finding("host-sync", "suspected", SYNC_TITLE, evidence, SYNC_FIX), costs, 0.1)


def _validation(account: Account) -> None:
    run = account.run
    batches = max((row.calls or 0 for row in run.rows if row.name.endswith("validation_step")), default=0)
    if run.steady and run.format != "trace" and batches > _SANITY_BATCHES:
        finding = Finding(
            "frequent-validation",
            "measured",
            "Validation takes much of the run",
            f"It ran {counted(batches, 'batch', 'batches')} beside {counted(run.steady.steps, 'training step')}.",
            "If that is more than you meant, raise check_val_every_n_epoch or val_check_interval, or set "
            "limit_val_batches.",
            changes_results=True,
        )
        account.charge(finding, account.free(lambda span: span.phase == "validation"), 0.4)


def _hooks(account: Account) -> None:
    hooks = account.free(
        lambda span: span.phase in ("callbacks", "logging") and not _is_bar(span) and account.spans[span].calls >= 2
    )
    if not hooks or account.run.format == "trace":
        return
    name = max(hooks, key=hooks.__getitem__)
    evidence = "It is not the model's arithmetic." if account.on_cpu else "On a GPU, it may be waiting for the model."
    if not name.startswith("["):
        evidence += " This row holds every callback, the progress bar too."
    fix = "Do its work less often. `torchwhy run` shows the line, and whether it waits."
    finding = Finding("hot-code", _grade(account, False), f"{_short(name)} takes much of the time", evidence, fix)
    account.charge(finding, {name: hooks[name]}, 0.15)


def _startup(account: Account) -> None:
    run = account.run
    rows = (row for row in run.rows if row.kind == "action" and row.phase == "startup")
    longest = max(rows, key=lambda row: row.total_s, default=None)
    if longest and longest.total_s >= max(_LONG_STARTUP_S, sum(run.phases.values()) / 4):
        evidence = f"{_short(longest.name)} took {duration(longest.total_s)}, before the first step."
        fix = "Do its work once and keep the result on disk, or leave it to the loader's workers."
        finding = Finding("slow-startup", "measured", "Training is slow to start", evidence, fix)
        account.findings.append(replace(finding, cost_s=longest.total_s, phase="startup"))


def _short(action: str) -> str:
    owner, _, hook = action.partition("]")[2].rpartition(".")
    return f"{owner.partition('{')[0]}.{hook}" if owner else action
