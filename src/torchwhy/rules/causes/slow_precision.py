"""The model computes in a dtype that is slow on this hardware.

That is float64 anywhere, a 16-bit type on a CPU whose flags show no arithmetic for it, or bfloat16 on a GPU from before
Ampere. The arithmetic has to be most of the step. What float32 would gain takes an experiment. For autocast,
the line is the one that was seen to turn it on. There is none if a library does that.
"""

from ...model import Location, Run
from ...model.fix import SetOption
from ...probe.schema import Origin, Phase, Setting, Work
from ..rule import Claim, Claims, Evidence, Rule, Turn

# Each dtype, and the method that casts to it.
_CASTS = {"float64": "double", "bfloat16": "bfloat16", "float16": "half"}


def _why_slow(run: Run, dtype: str) -> str | None:
    if dtype == "float64":
        return "It takes about twice as long as float32 on a CPU, and far longer on most GPUs."
    if run.work.get(Work.DEVICE) == "cpu" and dtype not in run.settings.get(Setting.CPU_FAST_DTYPES, [dtype]):
        return f"This CPU has no {dtype} arithmetic, so torch emulates it."
    if run.work.get(Work.DEVICE) == "cuda" and dtype == "bfloat16" and run.settings.get(Setting.GPU_CAPABILITY, 8) < 8:
        return "This GPU has no bfloat16 arithmetic, so torch emulates it."
    return None


def _in_the_weights(evidence: Evidence, dtype: str) -> tuple[str, Location | None]:
    run, code = evidence.run, evidence.code
    if run.settings.get(Setting.DEFAULT_DTYPE) == dtype:
        return "Leave torch's default dtype at $value.", code.only_call_of("set_default_dtype")
    words = "Use $value for the model and its inputs."
    line = code.only_call_of(_CASTS[dtype]) or code.only_use_of(f"torch.{dtype}", f"torch.{_CASTS[dtype]}")
    if dtype == "float64" and line is None:  # It is often spelled nowhere, having come with the data.
        words += " NumPy makes float64 unless told otherwise."
        line = evidence.own_line(evidence.where(lambda piece: piece.span.phase == Phase.FORWARD and piece.runs_module))
    return words, line


def _in_autocast(evidence: Evidence) -> tuple[str, Location | None]:
    line = evidence.code.locate(evidence.run.origins.get(Origin.AUTOCAST))
    return f"Turn autocast off{'' if line else ', or the option for mixed precision that turns it on'}.", line


def check(evidence: Evidence) -> Claims:
    run = evidence.run
    weights, autocast = (str(run.work.get(name)) for name in (Work.PARAMETER_DTYPE, Work.AUTOCAST))
    # Autocast leaves float64 as it is, and casts anything else.
    dtype = autocast if autocast in _CASTS and weights != "float64" else weights
    if dtype in _CASTS and (why := _why_slow(run, dtype)):
        words, line = _in_the_weights(evidence, dtype) if dtype == weights else _in_autocast(evidence)
        title, fix = f"The model computes in {dtype}", SetOption("precision", "float32", words)
        yield Claim(title, why, fix, line, evidence.arithmetic(), part=0.5, unpriced=True, changes_results=True)


RULE = Rule("slow-precision", Turn.SETTING, check, least_share=0.5)
