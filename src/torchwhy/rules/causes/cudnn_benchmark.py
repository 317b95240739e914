"""cuDNN's autotuning is on although input shapes vary, or off although they are fixed.

It tries its algorithms afresh for every new input shape. That is slow where shapes vary, and a gain where they are
fixed. Lightning 1.6.0 to 1.6.3 turn it on unasked. In one run, the rule needs a GPU, samples inside a convolution, and
the shapes of the sampled batches. In a comparison, it needs the flag to differ and the model's phases to have grown.
"""

from collections.abc import Iterator

from ...model import Run
from ...model.units import counted
from ..rule import Claim, Evidence, Explanation, Gap, Rule, Turn

_MANY_SHAPES = 8


def _fix(run: Run, value: object) -> str:
    if run.work.get("framework") == "lightning":
        return f"Pass benchmark={value} to the Trainer."
    return f"Set torch.backends.cudnn.benchmark = {value}."


def check(evidence: Evidence) -> Iterator[Claim]:
    run = evidence.run
    convolutions = evidence.where(lambda piece: piece.passes_through("torch/nn/modules/conv.py"))
    if run.work.get("device") != "cuda" or not run.settings.get("cudnn.enabled") or not convolutions or not run.batches:
        return
    tuning, shapes = run.settings.get("cudnn.benchmark"), len(set(run.batches))
    wants_repeatability = run.settings.get("cudnn.deterministic") or run.settings.get("deterministic_algorithms")
    if tuning and shapes >= _MANY_SHAPES:
        title, guess = "cuDNN tunes itself again for each input shape", 0.4
    # Off is the default, and no fault unless convolutions are much of the step. A last batch may be short.
    elif not tuning and shapes <= 2 and not wants_repeatability and evidence.share(convolutions) >= 0.15:
        title, guess = "cuDNN autotuning is off, though input shapes are fixed", 0.1
    else:
        return
    text = f"The {len(run.batches)} batches that were looked at had {counted(shapes, 'shape')}."
    location = evidence.code.only_line_with(r"benchmark\s*=")
    yield Claim(
        title,
        text,
        _fix(run, not tuning),
        location,
        evidence.arithmetic(),
        guess,
        unpriced=True,
        changes_results=True,
        changes=(f"cudnn_benchmark={not tuning}",),
    )


def explain(gap: Gap) -> Iterator[Explanation]:
    if gap.slow.run.settings.get("cudnn.benchmark"):
        title, why = "cuDNN autotuning is on", "It tunes again for each new input shape."
    else:
        title, why = "cuDNN autotuning is off", "With fixed shapes it would pick faster algorithms."
    if "cudnn.benchmark" in (*gap.slow.run.assumed, *gap.fast.run.assumed):
        title = title.replace(" is ", " is probably ")
        why = f"Lightning 1.6.0 to 1.6.3 turn it on unasked, and other versions do not. {why}"
    fix = _fix(gap.slow.run, gap.fast.run.settings.get("cudnn.benchmark"))
    return gap.blame("cudnn.benchmark", title, why, fix)


RULE = Rule("cudnn-benchmark", Turn.SUSPICION, check, explain, least_share=0.5)
