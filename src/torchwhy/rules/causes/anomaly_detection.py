"""Autograd's anomaly mode was left on.

It makes every operation save a Python traceback, and checks every gradient for NaN. The cost given is the time sampled
in saving tracebacks. The checks run inside backward and cannot be timed apart, so the real gain is larger.
"""

from collections.abc import Iterator

from ...analysis.ledger import Slice
from ...model.units import duration
from ..rule import Claim, Evidence, Explanation, Gap, Rule, Turn

_MOST_OVER_SAMPLED = 1.5


def _saves_traceback(piece: Slice) -> bool:
    return any(frame.function == "format_stack" and frame.module.endswith("traceback.py") for frame in piece.stack)


def _claim(evidence: Evidence, text: str) -> Claim:
    run, code = evidence.run, evidence.code
    if run.settings.get("trainer.detect_anomaly"):
        location = evidence.trainer_argument("detect_anomaly")
        fix = "Remove detect_anomaly=True from the Trainer or its config, except while you hunt a NaN."
    else:
        location = code.locate(run.origins.get("anomaly_detection")) or code.only_call_of("set_detect_anomaly")
        fix = "Turn anomaly detection on only while you hunt a NaN."
    pieces = evidence.where(_saves_traceback)
    return Claim("Anomaly detection is on", text, fix, location, pieces, changes=("anomaly_detection=False",))


def check(evidence: Evidence) -> Iterator[Claim]:
    # The origin too: the setting may have been on for only part of the run.
    if evidence.run.settings.get("anomaly_detection") or "anomaly_detection" in evidence.run.origins:
        text = "Autograd saves a Python traceback for every operation. Its NaN checks in backward cost more on top."
        yield _claim(evidence, text)


def explain(gap: Gap) -> Iterator[Explanation]:
    """Beside a run without it, the NaN checks show too, as the growth of backward."""
    slow, growth = gap.slow, gap.growth_under("anomaly_detection")
    sampled_s = slow.per_step([piece for piece in slow.in_step if _saves_traceback(piece)])
    if growth and slow.run.settings["anomaly_detection"]:
        # Tracebacks are nearly all of its cost in forward. Any growth far beyond them has another cause.
        growth["forward"] = min(growth.get("forward", 0.0), _MOST_OVER_SAMPLED * sampled_s)
        text = (
            f"Saving a traceback for every operation takes {duration(sampled_s)} a step. "
            f"Backward, where it checks for NaN, grew by {duration(growth.get('backward', 0.0))}."
        )
        evidence = Evidence(slow.run, slow.steady, slow.windows, slow.code, ())
        yield Explanation(_claim(evidence, text), growth, ("anomaly_detection", "trainer.detect_anomaly"))


RULE = Rule("anomaly-detection", Turn.SETTING, check, explain, stalls_device=True)
