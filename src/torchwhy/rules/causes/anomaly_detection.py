"""Autograd's anomaly mode was left on.

It makes every operation save a Python traceback, and checks every gradient for NaN. The cost given is the time sampled
in saving tracebacks. The checks run inside backward and cannot be timed apart, so the real gain is larger.
"""

from collections.abc import Iterator

from ...analysis.ledger import Slice
from ..rule import Claim, Evidence, Rule, Turn


def _saves_traceback(piece: Slice) -> bool:
    return any(frame.function == "format_stack" and frame.module.endswith("traceback.py") for frame in piece.stack)


def check(evidence: Evidence) -> Iterator[Claim]:
    run = evidence.run
    # Not the setting: it may have been on for only part of the run.
    if not run.settings.get("anomaly_detection") and "anomaly_detection" not in run.origins:
        return
    if run.settings.get("trainer.detect_anomaly"):
        location = evidence.trainer_argument("detect_anomaly")
        fix = "Remove detect_anomaly=True from the Trainer or its config, except while you hunt a NaN."
    else:
        code = evidence.code
        location = code.locate(run.origins.get("anomaly_detection")) or code.only_call_of("set_detect_anomaly")
        fix = "Turn anomaly detection on only while you hunt a NaN."
    yield Claim(
        "Anomaly detection is on",
        "Autograd saves a Python traceback for every operation. Its NaN checks in backward cost more on top.",
        fix,
        location,
        evidence.where(_saves_traceback),
    )


RULE = Rule("anomaly-detection", Turn.SETTING, check, stalls_device=True)
