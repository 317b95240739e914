"""There is a long wait before the first step, beyond imports.

The rule looks for one function of yours that takes over a second, and a third of the run. In a run cut short by
`--steps`, start-up is bound to loom large, so it must take 20 seconds. A wait for other threads or processes does
not count, since they may be the ones that train. Lightning's writing of hyperparameters counts too.
"""

from collections.abc import Iterator
from itertools import dropwhile

from ...analysis.ledger import Slice, grouped, longest_group, seconds, state_share
from ...model import Frame, Row
from ...model.fix import Advice, EditSource, Fix
from ...model.units import duration
from ...probe.records import WAITING_FOR_GIL
from ...probe.schema import Phase, Scope
from ..evidence.table import short
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_LONG_IN_A_TABLE_S = 30.0
_FIX = EditSource("Do this work once and keep the result on disk, or do it for each sample as it is needed.")
_MODEL_FIX = EditSource("Skip this pass, give it fewer samples or larger batches, or keep its result on disk.")
_FOR_A_PACKAGE: dict[str, Fix] = {
    "copy": EditSource("deepcopy() visits every value in Python. Leave the copy out, or keep large data out of it.")
}
_ITEM_BY_ITEM = 20
_ITEMS_FIX = EditSource(
    "It runs once for each item. Do them all in one call or from a table made once, read only what is needed of each, "
    "or keep the result on disk."
)
_LOADING_FIX = Advice("It is loading what was saved: load less of it, map it into memory, or use a faster disk.")
_LIBRARY_FIX = Advice("If its result is the same in each run, keep that on disk, or look for an option that does.")


def _is_loading(piece: Slice) -> bool:
    if piece.passes_through("torch/utils/cpp_extension.py"):  # Its `load` runs a compiler.
        return False
    return any(frame.function.rpartition(".")[2] in ("load", "from_pretrained") for frame in piece.called_frames)


def _is_own_set_up(piece: Slice) -> bool:
    if piece.passes_through("torch/distributed/"):  # The wait for the other ranks to start.
        return False
    if piece.waits_for_others or piece.state == WAITING_FOR_GIL:
        return False
    importing = any("importlib" in called.module for called in piece.called_frames)
    return (
        piece.span.scope == Scope.STARTUP
        and piece.span.phase not in (Phase.CHECKPOINT, Phase.COMPILE, Phase.ROLLOUT)
        and not importing
    )


def _below_a_module(piece: Slice) -> Iterator[Frame]:
    return dropwhile(lambda frame: not frame.calls_module, piece.stack)


def check(evidence: Evidence) -> Claims:
    yield from _hyperparameters(evidence)
    yield from _in_your_code(evidence)


def _hyperparameters(evidence: Evidence) -> Claims:
    """The Trainer writes them, so no line of the user's is on the stack."""
    pieces = [one for one in evidence.outside if any(frame.function == "save_hparams_to_yaml" for frame in one.stack)]
    if seconds(pieces) >= 1:
        text = f"Lightning spends {duration(seconds(pieces))} writing the hyperparameters to hparams.yaml."
        fix = EditSource("Keep models and data out of them: name those in save_hyperparameters(ignore=[...]).")
        yield Claim("Start-up is slow", text, fix, evidence.code.only_call_of("save_hyperparameters"), pieces)


def _in_your_code(evidence: Evidence) -> Claims:
    # The first rollout comes before the first step too.
    acting = {piece.own_frame for piece in evidence.in_phase("rollout")}
    set_up = (piece for piece in evidence.outside if _is_own_set_up(piece) and piece.own_frame not in acting)
    # A function that the steps run too, such as the model's, is not at fault, but the line that calls it so early.
    in_steps = {(one.file, one.function) for piece in evidence.slices for one in _below_a_module(piece)}

    def line(piece: Slice) -> Frame | None:
        own = [one for one in piece.stack if one.user and (one.file, one.function) not in in_steps]
        return own[-1] if piece.own_frame and own else piece.own_frame

    functions = grouped(set_up, lambda piece: (at := line(piece)) and (at.file, evidence.code.function_at(at)))
    for (_, function), pieces in list(functions.items())[:1]:
        if seconds(pieces) >= (20 if evidence.run.cut_short else 1):
            name = "the script" if function.startswith("<") else f"{function}()"
            doing = "waiting" if state_share(pieces, "blocked") > 0.5 else "computing"
            fix: Fix = _FIX
            if seconds(one for one in pieces if any(frame.calls_module for frame in one.stack)) > seconds(pieces) / 2:
                doing, fix = "running a model", _MODEL_FIX
            elif package := longest_group(
                pieces, lambda one: one.called_frames[0].package if one.called_frames else ""
            ):
                doing += f", mostly in {package}"
                fix = _LOADING_FIX if longest_group(pieces, _is_loading) else _FOR_A_PACKAGE.get(package, _LIBRARY_FIX)
            work = evidence.inside.at(longest_group(pieces, line), start_up=True)
            if work and work.runs >= _ITEM_BY_ITEM and fix in (_FIX, _LIBRARY_FIX):
                fix = _ITEMS_FIX
            when = "Before each stage's first step, in all" if len(evidence.run.stages) > 1 else "Before the first step"
            text = f"{when}, {name} spends {duration(seconds(pieces))} {doing}. Imports are not counted."
            yield Claim("Start-up is slow", text, fix, evidence.code.locate(longest_group(pieces, line)), pieces)


def check_phase(table: Table) -> Charges:
    longest = table.longest_action("startup")
    if longest and longest.total_s >= max(_LONG_IN_A_TABLE_S, sum(table.run.phases.values()) / 4):
        yield _slow_action(table, longest)


def check_row(table: Table) -> Charges:
    spans = table.most_of_the_run("startup")
    if spans and not table.found(RULE.cause):
        yield _slow_action(table, table.action(spans[0].name))


def _slow_action(table: Table, row: Row) -> Charge:
    title = f"{'The run' if table.evaluation else 'Training'} is slow to start"
    text = f"{short(row.name)} took {duration(row.total_s)}, before the first step.{table.hottest_under(row)}"
    fix = "Do its work once and keep the result on disk, or leave it to the loader's workers."
    if row.phase == Phase.VALIDATION:
        fix = "That is the sanity check, which num_sanity_val_steps=0 skips."
    return Charge(title, text, fix, "measured", outside_s=row.total_s, phase=Phase.STARTUP)


_TABLES = {TableTurn.PHASE: check_phase, TableTurn.ROW: check_row}
RULE = Rule(
    "slow-startup",
    Turn.PHASE,
    check,
    least_share=0.33,
    one_off=True,
    stalls_device=True,
    tables=_TABLES,
    describes=True,
)
