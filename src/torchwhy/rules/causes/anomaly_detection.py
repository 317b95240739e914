"""Autograd's anomaly mode was left on.

It makes every operation save a Python traceback, and checks every gradient for NaN. The cost given is the time sampled
in saving tracebacks. The checks run inside backward and cannot be timed apart, so the real gain is larger.
"""

from collections.abc import Iterator

from ...analysis.ledger import Slice
from ...model import Location, Row, Run
from ...model.code import Code
from ...model.fix import SetOption
from ...model.units import duration
from ...probe.schema import Origin, Phase, Setting
from ..rule import Charge, Charges, Claim, Claims, Evidence, Gap, Rule, Table, TableTurn, Turn

_MOST_OVER_SAMPLED = 1.5
# Anomaly mode saves a traceback for each operation; a warning or a debugger saves a few.
_FEWEST_TRACEBACKS = 20
_FLAGS = (Setting.ANOMALY_DETECTION, Setting.TRAINER_DETECT_ANOMALY)
_TITLE = "Anomaly detection is on"
_WHY = "Autograd saves a Python traceback for every operation. Its NaN checks in backward cost more on top."
_TURN_OFF = "Turn anomaly detection on only while you hunt a NaN."
_REMOVE = "Remove detect_anomaly=True or set_detect_anomaly(True), except while you hunt a NaN. Debug configs set it."
_FIX = SetOption.provable("anomaly_detection", False, _TURN_OFF)


def _saves_traceback(piece: Slice) -> bool:
    return any(frame.function == "format_stack" and frame.module.endswith("traceback.py") for frame in piece.stack)


def _line(run: Run, code: Code) -> Location | None:
    return code.locate(run.origins.get(Origin.ANOMALY_DETECTION)) or code.only_call_of("set_detect_anomaly")


def check(evidence: Evidence) -> Claims:
    # The origin too: the setting may have been on for only part of the run.
    if evidence.run.settings.get(Setting.ANOMALY_DETECTION) or Origin.ANOMALY_DETECTION in evidence.run.origins:
        yield Claim(_TITLE, _WHY, _FIX, _line(evidence.run, evidence.code), evidence.where(_saves_traceback))


def explain(gap: Gap) -> Claims:
    """Beside a run without it, the NaN checks show too, as the growth of backward."""
    slow, growth = gap.slow, gap.growth_under(Setting.ANOMALY_DETECTION)
    sampled_s = slow.per_step([piece for piece in slow.in_step if _saves_traceback(piece)])
    if gap.has_stacks and growth and slow.run.settings[Setting.ANOMALY_DETECTION]:
        # Tracebacks are nearly all of its cost in forward. Any growth far beyond them has another cause.
        growth["forward"] = min(growth.get("forward", 0.0), _MOST_OVER_SAMPLED * sampled_s)
        text = f"Backward, where it checks for NaN, grew by {duration(growth.get('backward', 0.0))}."
        if sampled_s:
            text = f"Saving a traceback for every operation takes {duration(sampled_s)} a step. {text}"
        yield Claim(_TITLE, text, _FIX, _line(slow.run, slow.code), growth=growth, blames=_FLAGS)


def _may_be_forward(row: Row) -> bool:
    return row.action is None or row.phase == Phase.FORWARD


def check_functions(table: Table) -> Charges:
    if calls := table.calls_of(r"\bformat_stack\b", _FEWEST_TRACEBACKS, _may_be_forward):
        compiling = any("convert_frame.py" in row.name for row in table.functions())  # That saves tracebacks too.
        yield Charge(_TITLE, f"{calls} {_WHY}", _REMOVE, "suspected" if compiling else "measured", calls.costs, 0.02)


def check_log(table: Table) -> Charges:
    if table.run.settings.get(Setting.ANOMALY_DETECTION):
        text = "The log has torch's warning that it was enabled. It slows every operation."
        yield Charge(_TITLE, text, _TURN_OFF, "suspected")


def warn(run: Run, found: bool) -> Iterator[str]:
    if run.settings.get(Setting.ANOMALY_DETECTION) and not found:
        yield "Anomaly detection is on. Its checks during backward cannot be timed apart, and are in these figures."


_TABLES = {TableTurn.FUNCTION: check_functions, TableTurn.LOG: check_log}
RULE = Rule(
    "anomaly-detection", Turn.SETTING, check, explain, stalls_device=True, warn=warn, settings=_FLAGS, tables=_TABLES
)
