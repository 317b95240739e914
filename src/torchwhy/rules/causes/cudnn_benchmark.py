"""cuDNN's autotuning is on in one run and off in the other, on a GPU.

It tries its algorithms afresh for every new input shape. That is slow where shapes vary, and a gain where they are
fixed. Lightning 1.6.0 to 1.6.3 turn it on unasked.
"""

from collections.abc import Iterator

from ..rule import Explanation, Gap, Rule, Turn


def explain(gap: Gap) -> Iterator[Explanation]:
    if gap.slow.run.settings.get("cudnn.benchmark"):
        title, why = "cuDNN autotuning is on", "It tunes again for each new input shape."
    else:
        title, why = "cuDNN autotuning is off", "With fixed shapes it would pick faster algorithms."
    if "cudnn.benchmark" in (*gap.slow.run.assumed, *gap.fast.run.assumed):
        title = title.replace(" is ", " is probably ")
        why = f"Lightning 1.6.0 to 1.6.3 turn it on unasked, and other versions do not. {why}"
    value = gap.fast.run.settings.get("cudnn.benchmark")
    lightning = gap.slow.run.work.get("framework") == "lightning"
    fix = f"Pass benchmark={value} to the Trainer." if lightning else f"Set torch.backends.cudnn.benchmark = {value}."
    return gap.blame("cudnn.benchmark", title, why, fix)


RULE = Rule("cudnn-benchmark", Turn.SUSPICION, explain=explain)
