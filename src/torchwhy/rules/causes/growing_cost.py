"""Steps get slower as the run goes on.

The rule compares the first and last thirds of the steady state. One phase has to grow steadily, and far more than the
others do: a machine that slows down slows them all. Batches must not have grown. The line is the one in that phase
that grew most. The cost is the time above the early level. L-BFGS is exempt: its history grows, but to a bound.
Each stage of a run is judged alone, so a larger model after a smaller one is not growth. A tuner's search is exempt.
The median step must have grown too, so a few long steps are not growth.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...analysis.account import value_words
from ...analysis.inside import LineWork
from ...analysis.ledger import Slice, state_share
from ...analysis.trend import thirds
from ...analysis.verdict import typical_step_s
from ...analysis.warmup import by_stage
from ...analysis.waste import copy_in, growth_in, largest_read
from ...model import Frame, Stage, Tensors, Window
from ...model.fix import Advice, EditSource, Fix, Option
from ...model.inspection import Value
from ...model.units import dimensions, duration
from ...probe.records import NATIVE
from ...probe.schema import Observation, Phase, Scope, Work
from ..rule import Claim, Claims, Evidence, Rule, Turn

_GROWTH_BEYOND_DRIFT = 1.6
_LEAST_SHARE_OF_LATE_STEP = 0.2
_TITLE = "Steps get slower as the run goes on"
_FIX = Advice("Look for a history or a graph that is added to on every step and then gone through, and bound it.")
# The probe does not see activations or gradients, so only an experiment can tell.
_OR_SUBNORMALS = Advice(
    f"{_FIX.words} If there is none, values may be shrinking to subnormal floats: try torch.set_flush_denormal(True).",
    trials=(Option("flush_denormal", True),),
)
_DETACH = EditSource("Call detach() on the state or the running total that is carried over, and drop retain_graph.")
_COPY_LESS = EditSource("It copies more in each step. Copy only the part that is used, or leave the copy out.")
_READ_LESS = EditSource("If it goes through data that piles up, look only at what is new, or seldom, or switch it off.")


class _Grown(NamedTuple):
    above_early_s: float
    stage: int
    growth: float
    early: Mapping[str, float]
    late: Mapping[str, float]


def _batches_grew(batches: Sequence[Tensors]) -> bool:
    sizes = [sum(math.prod(shape) for _, shape in batch) for batch in batches]
    third = len(sizes) // 3
    return bool(third) and sum(sizes[-third:]) > 1.3 * sum(sizes[:third])


def _growth(phase: str, early: Mapping[str, float], middle: Mapping[str, float], late: Mapping[str, float]) -> float:
    """Seconds a step beyond the drift of the other phases, or 0 if the growth is small or not steady."""
    early_step, late_step = sum(early.values()), sum(late.values())
    rest_early, rest_late = early_step - early[phase], late_step - late[phase]
    drift = max(1.0, rest_late / rest_early) if rest_early > 0.02 * early_step else 1.0
    growth = late[phase] - drift * early[phase]
    steadily = 0.15 < (middle[phase] - early[phase]) / ((late[phase] - early[phase]) or math.inf) < 0.85
    beyond_drift = late[phase] >= _GROWTH_BEYOND_DRIFT * drift * early[phase]
    return growth if steadily and beyond_drift and growth >= _LEAST_SHARE_OF_LATE_STEP * late_step else 0.0


def _typical_growth(phase: str, windows: Sequence[Window]) -> float:
    """A few long steps, as with an evaluation or a save, raise the mean of whichever third they fall in."""
    parts = thirds(windows)
    return typical_step_s(parts[2], phase) - typical_step_s(parts[0], phase) if parts else 0.0


def _line_that_grew(evidence: Evidence, phase: str, grown: _Grown) -> Frame | None:
    def line_in_phase(piece: Slice) -> Frame | None:
        return piece.own_frame if piece.span.phase == phase else None

    before, _, after = evidence.step_s_by_third(line_in_phase, grown.stage)
    gains = {frame: time - before.get(frame, 0.0) for frame, time in after.items()}
    line = max(gains, key=gains.__getitem__, default=None)
    return line if line and gains[line] > grown.growth / 3 else None


def _grown(evidence: Evidence) -> dict[str, list[_Grown]]:
    """By phase, the stages in which it grew."""
    run, found = evidence.run, defaultdict(list)
    for number, windows in by_stage(evidence.steady_windows).items():
        stage = run.stages[number] if len(run.stages) > number else Stage("", 0)
        batches = run.batches if len(run.stages) < 2 else [window.batch for window in windows if window.batch]
        if stage.kind or _batches_grew(batches) or "LBFGS" in str(stage.optimizers or run.work.get(Work.OPTIMIZERS)):
            continue
        if parts := evidence.step_s_by_third(lambda piece: piece.span.phase, number):
            early, middle, late = parts
            for phase in sorted(late.keys() & early.keys() & middle.keys()):
                if (growth := _growth(phase, early, middle, late)) and _typical_growth(phase, windows) > growth / 3:
                    above_s = sum(one.phases("step").get(phase, 0.0) - early[phase] * one.steps for one in windows)
                    found[phase].append(_Grown(above_s, number, growth, early, late))
    return found


def check(evidence: Evidence) -> Claims:
    for phase, stages in _grown(evidence).items():
        worst = max(stages)
        line, early, late = _line_that_grew(evidence, phase, worst), worst.early, worst.late
        pieces = [piece for piece in evidence.slices if piece.span.phase == phase and piece.span.scope == Scope.STEP]
        # The phase's mean step, had it stayed at its early level in each stage.
        whole_s = sum(window.phases("step").get(phase, 0.0) for window in evidence.steady_windows)
        level_s = (whole_s - sum(one.above_early_s for one in stages)) / evidence.steady.steps
        above_early_s = evidence.step_s(pieces) - level_s
        pieces = [piece for piece in pieces if line is None or piece.own_frame == line]
        text = (
            f"The {phase} phase went from {duration(early[phase])} a step in the first third "
            f"to {duration(late[phase])} in the last, "
            f"and the whole step from {duration(sum(early.values()))} to {duration(sum(late.values()))}."
        )
        if (count := len(evidence.run.stages)) > 1:
            text += f" That is within stage {worst.stage + 1:,}. It grew in {len(stages):,} of the {count:,} stages."
        part = min(1.0, above_early_s / (evidence.step_s(pieces) or math.inf))
        what, fix = _what_grows(evidence, phase, line)
        if fix is _FIX and _may_be_on_subnormals(evidence, phase):
            fix = _OR_SUBNORMALS
        yield Claim(_TITLE, text + what, fix, evidence.code.locate(line), pieces, part=part, key=phase)


def _may_be_on_subnormals(evidence: Evidence, phase: str) -> bool:
    if evidence.run.signs.get(Observation.SUBNORMALS_FLUSHED):
        return False
    in_the_model = phase in (Phase.FORWARD, Phase.BACKWARD) and not evidence.run.on_accelerator
    return in_the_model and state_share(evidence.in_phase(phase), NATIVE) > 0.5


def _walked(evidence: Evidence, work: LineWork) -> Value | None:
    """A list that an object holds, and that the loop around this line goes through."""
    loops = evidence.code.loops_around(work.frame)
    head = evidence.inside.at(work.frame._replace(line=loops[-1].lineno)) if loops else None
    return next((one for one in (head.given if head else ()) if one.kind == "list" and "." in one.name), None)


def _what_grows(evidence: Evidence, phase: str, line: Frame | None) -> tuple[str, Fix]:
    steps, work = evidence.inside.steps, evidence.inside.at(line)
    if steps and phase == Phase.BACKWARD and steps.older_s > sum(one.backward_s for one in steps.lines) / 2:
        return " Backward goes through the graphs of earlier steps too, so some tensor is carried over.", _DETACH
    if steps is None or work is None:
        return "", _FIX
    copy, grown = copy_in(work), growth_in(work)
    if grown is None and (walked := _walked(evidence, work)):
        fix = f"See what adds to {walked.name} and never removes, as a reset might. Add each thing once, or clear it."
        return f" It is in a loop over {value_words(walked)}.", EditSource(fix)
    if grown is None:
        return "", _COPY_LESS if copy else _READ_LESS if largest_read(work) else _FIX
    before, after = grown
    text = f" Around step {steps.step + 2}, {value_words(after)} had just grown from {dimensions(before.shape or ())}"
    never_reset = after.size >= steps.step * (after.size - before.size) / 2
    text += ", and had not been reset since training began." if never_reset else "."
    if copy and copy.verb == "joins":
        return text, EditSource("Collect the parts in a list and join them once, or write into an array made once.")
    return text, EditSource(f"Reset {after.name} after each use, or if it must be kept, keep a running result.")


RULE = Rule("growing-cost", Turn.TREND, check, least_share=0.1, sampled=False, describes=True)
