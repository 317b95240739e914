"""cuDNN's autotuning is on although input shapes vary, or off although they are fixed.

It tries its algorithms afresh for every new input shape. That is slow where shapes vary, and a gain where they are
fixed. Lightning 1.6.0 to 1.6.3 turn it on unasked. In one run, the rule needs a GPU, samples inside a convolution, and
the shapes of the sampled batches. Tuning is not blamed if steps with a new shape are under 30% slower than those with a
known one. Turning it on is not advised if the host limits the step. In a comparison, it needs the flag to differ and
the model's phases to have grown.
"""

from collections.abc import Iterator
from statistics import median

from ...analysis import warmup
from ...analysis.ledger import Slice
from ...model import Run
from ...model.fix import SetOption
from ...model.units import counted, duration
from ...probe.schema import Setting, Work
from ..rule import Charge, Charges, Claim, Claims, Evidence, Gap, Rule, Table, TableTurn, Turn

_MANY_SHAPES = 8
_FEWEST_STEPS = 3
_SLOWER = 1.3
_SET = "Set torch.backends.cudnn.benchmark = $value."


def _new_and_known(run: Run) -> tuple[list[float], list[float]]:
    """The times of the early steps that met a new shape, and a known one. Later steps are not kept one by one."""
    steady = {id(window) for window in warmup.split(run).steady}
    new: list[float] = []
    known: list[float] = []
    seen = set()
    for window in (window for window in run.windows if window.steps):
        if window.steps > 1 or not window.batch:
            break
        if id(window) in steady:
            times = known if window.batch in seen else new
            times.append(window.seconds("step"))
        seen.add(window.batch)
    return new, known


def _share_of_step(evidence: Evidence, convolutions: list[Slice]) -> float:
    if not evidence.run.device_phases:
        return evidence.share(convolutions)
    # The host's time is hidden, so its samples can only say how much of the forward pass is convolutions.
    in_modules = sum(piece.hits for piece in evidence.host if piece.runs_module)
    return sum(piece.hits for piece in convolutions) / (in_modules or 1) if evidence.run.limited_by == "device" else 0.0


def check(evidence: Evidence) -> Claims:
    run, settings = evidence.run, evidence.run.settings
    pieces = evidence.host if run.device_phases else evidence.slices
    convolutions = [piece for piece in pieces if piece.passes_through("torch/nn/modules/conv.py")]
    uses_cudnn = run.work.get(Work.DEVICE) == "cuda" and settings.get(Setting.CUDNN_ENABLED)
    if not (uses_cudnn and convolutions and run.batches):
        return
    tuning, shapes = settings.get(Setting.CUDNN_BENCHMARK), len(set(run.batches))
    wants_repeatability = settings.get(Setting.CUDNN_DETERMINISTIC) or settings.get(Setting.DETERMINISTIC_ALGORITHMS)
    if tuning and shapes >= _MANY_SHAPES:
        title, guess = "cuDNN tunes itself again for each input shape", 0.4
    # Off is the default, and no fault unless convolutions are much of the step. A last batch may be short.
    elif not tuning and shapes <= 2 and not wants_repeatability and _share_of_step(evidence, convolutions) >= 0.15:
        title, guess = "cuDNN autotuning is off, though input shapes are fixed", 0.1
    else:
        return
    text = f"The {len(run.batches)} batches that were looked at had {counted(shapes, 'shape')}."
    new, known = _new_and_known(run)
    if tuning and min(len(new), len(known)) >= _FEWEST_STEPS:
        if median(new) < _SLOWER * median(known):
            return
        text += f" A step took {duration(median(new))} with a new one, and {duration(median(known))} with a known one."
        guess = max(0.05, 1 - median(known) / evidence.steady.step_s)
    fix = SetOption.provable("cudnn_benchmark", not tuning, _SET)
    code = evidence.code
    line = code.only_setting_of("cudnn.benchmark")
    line = line or code.argument(code.only_call_of("Trainer", "benchmark"), "benchmark")
    yield Claim(title, text, fix, line, evidence.arithmetic(), part=guess, unpriced=True, changes_results=True)


def explain(gap: Gap) -> Claims:
    if gap.slow.run.settings.get(Setting.CUDNN_BENCHMARK):
        state, why = "on", "It tunes again for each new input shape."
    else:
        state, why = "off", "With fixed shapes it would pick faster algorithms."
    if Setting.CUDNN_BENCHMARK in (*gap.slow.run.assumed, *gap.fast.run.assumed):
        state = f"probably {state}"
        why = f"Lightning 1.6.0 to 1.6.3 turn it on unasked, and other versions do not. {why}"
    fix = SetOption("cudnn_benchmark", gap.fast.run.settings.get(Setting.CUDNN_BENCHMARK), _SET)
    return gap.blame(Setting.CUDNN_BENCHMARK, f"cuDNN autotuning is {state}", why, fix)


def _is_lightning_1_6_on_a_gpu(run: Run) -> bool:
    """From a table's rows alone it could as well be 1.6.4, which is too little to accuse it on."""
    return run.work.get(Work.DEVICE) == "cuda" and run.settings.get(Setting.LIGHTNING_RELEASE) == "1.6"


def check_log(table: Table) -> Charges:
    run = table.run
    tuning = run.work.get(Work.DEVICE) == "cuda" and run.settings.get(Setting.CUDNN_BENCHMARK)
    if tuning and table.mostly_model and not _is_lightning_1_6_on_a_gpu(run):
        release = run.settings.get(Setting.LIGHTNING_RELEASE)
        text = f"Lightning {release} turns it on unasked. It tunes again for each new input shape."
        fix = "If your input shapes vary, pass benchmark=False to the Trainer."
        yield Charge("cuDNN autotuning is probably on", text, fix, "suspected")


def warn(run: Run, _found: bool) -> Iterator[str]:
    if _is_lightning_1_6_on_a_gpu(run):
        yield "Lightning 1.6.0 to 1.6.3 turn cudnn.benchmark on unasked, which is slow where input shapes vary."


_TABLES = {TableTurn.LOG: check_log}
RULE = Rule("cudnn-benchmark", Turn.SUSPICION, check, explain, least_share=0.5, warn=warn, tables=_TABLES)
