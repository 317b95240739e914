"""What is left to try in a sound run, each with the time of the work that it would speed up."""

from collections.abc import Callable, Iterator, Sequence

from ..model import Opportunity, Run
from ..model.fix import Option
from ..model.inspection import Line, Operator
from ..probe.schema import Awaited, Phase, Scope, Setting, SpanName, Work
from .inside import Inside
from .ledger import Slice, seconds

_LEAST_SHARE = 0.02
HAVE_FUSED_KERNELS = {"Adam", "AdamW", "SGD"}
FIRST_FUSED_ON_A_CPU = (2, 4)
_SHORTEST_FOR_ATTENTION = 32
# The compute capability of Ampere.
FIRST_WITH_BFLOAT16 = 8
_AUTOCAST = Option("autocast", "bfloat16"), "autocast to bfloat16"


def opportunities(run: Run, slices: Sequence[Slice], inside: Inside) -> tuple[Opportunity, ...]:
    if not (run.steady and run.diagnosed and inside.steps and inside.steps.whole):
        return ()
    steady = [piece for piece in slices if piece.period == "steady" and piece.span.scope == Scope.STEP]
    lines = inside.steps.lines
    working = (piece for piece in steady if piece.span.waits_for != Awaited.RANKS)
    model_s = seconds(piece for piece in working if piece.span.phase in (Phase.FORWARD, Phase.BACKWARD))
    in_model = [line for line in lines if line.backward_s]
    found = [*_fused_optimizer(run, steady, lines), *_in_the_model(run, model_s, in_model)]
    if run.on_accelerator:
        found += _faster_products(run, steady, in_model)
    # A sparse product raises an error in bfloat16, in some layouts.
    if any(one.sparse for line in lines for one in line.operators):
        found = [one for one in found if one[0] != _AUTOCAST[0]]
    steps, least_s = run.steady.steps, _LEAST_SHARE * run.steady.seconds
    large = (one for one in found if one[2] >= least_s)
    return tuple(Opportunity(str(option), title, time / steps, option=option) for option, title, time in large)


def _fused_optimizer(run: Run, steady: Sequence[Slice], lines: Sequence[Line]) -> Iterator[tuple[Option, str, float]]:
    has_kernels = run.torch_release >= FIRST_FUSED_ON_A_CPU
    names = {one.name for line in lines for one in line.operators}
    updates = any(name.endswith(("add_", "addcdiv_")) for name in names)
    sparse = any("sparse" in one.kernel for line in lines for one in line.operators)
    real = "complex" not in str(run.work.get(Work.PARAMETER_DTYPE))
    if has_kernels and real and updates and not sparse and not any(name.startswith("_fused_") for name in names):
        spans = {name + SpanName.OPTIMIZER_STEP_SUFFIX: name for name in HAVE_FUSED_KERNELS}
        pieces = [piece for piece in steady if piece.span.name in spans]
        if pieces:
            yield Option("fused_optimizer", True), f"fused=True in {spans[pieces[0].span.name]}", seconds(pieces)


def _in_the_model(run: Run, model_s: float, lines: Sequence[Line]) -> Iterator[tuple[Option, str, float]]:
    """On a GPU the operators' times are those of their launches, so all of the model's time is at stake."""
    operators = [one for line in lines for one in line.operators]
    total_s = sum(one.seconds for one in operators)
    if not total_s:
        return

    def stake(time: float) -> float:
        return model_s if run.on_accelerator else model_s * time / total_s

    products_s = sum(one.product_s for one in operators)
    # A compiled graph cannot be differentiated twice.
    if Phase.COMPILE not in run.phases and not any("Backward" in one.name and not one.backward for one in operators):
        whole_s = sum(one.seconds for one in operators if _is_one_kernel(one))
        yield Option("compile", True), "torch.compile", stake(total_s - max(products_s, whole_s))
    if attention_s := _attention_s(operators):
        by_hand = not any(one.name == "scaled_dot_product_attention" for one in operators)
        title = "scaled_dot_product_attention" if by_hand else "no dropout in attention, so that it is fused"
        if by_hand or not run.on_accelerator:
            yield Option("fused_attention", True), title, stake(attention_s)
    if not run.on_accelerator and "bfloat16" in run.settings.get(Setting.CPU_FAST_DTYPES, ()) and _in_float32(run):
        yield *_AUTOCAST, stake(products_s)


def _in_float32(run: Run) -> bool:
    return bool(run.work.get(Work.PARAMETER_DTYPE) == "float32" and run.work.get(Work.AUTOCAST) == "off")


def _faster_products(run: Run, steady: Sequence[Slice], lines: Sequence[Line]) -> Iterator[tuple[Option, str, float]]:
    """From Ampere on, a GPU has units for TF32 and bfloat16. They speed up its own work, and not the host's."""
    if run.settings.get(Setting.GPU_CAPABILITY, 0) < FIRST_WITH_BFLOAT16 or not _in_float32(run):
        return
    in_model = [piece for piece in steady if piece.span.phase in (Phase.FORWARD, Phase.BACKWARD)]
    work_s = seconds(piece for piece in in_model if piece.span.on_device or not run.device_phases)
    timed = {line: sum(time for _, time in line.on_device) for line in lines}

    def stake(wanted: Callable[[Operator], object]) -> float:
        """The time of the lines with such an operator, if the lines were timed."""
        chosen = [line for line in lines if any(one.flops and wanted(one) for one in line.operators)]
        share = sum(timed[line] for line in chosen) / sum(timed.values()) if any(timed.values()) else bool(chosen)
        return work_s * share

    # cuDNN's convolutions use TF32 already.
    if run.settings.get(Setting.MATMUL_PRECISION) == "highest":
        title = 'TF32 for matrix products: set_float32_matmul_precision("high")'
        yield Option("matmul_precision", "high"), title, stake(lambda one: "conv" not in one.name.lower())
    yield *_AUTOCAST, stake(bool)


def _is_one_kernel(operator: Operator) -> bool:
    """A product, or a fused layer, which a compiler leaves as it is."""
    is_fused = operator.kernel.startswith(("mkldnn_", "_scaled_dot_product_f"))
    return operator.product_s > operator.seconds / 2 or operator.sparse or is_fused


def _attention_s(operators: Sequence[Operator]) -> float:
    """The time of all that works on the square of scores, if a softmax does so."""

    def is_square(operator: Operator) -> bool:
        shape = operator.largest
        return len(shape) > 2 and shape[-1] == shape[-2] >= _SHORTEST_FOR_ATTENTION

    square = list(filter(is_square, operators))
    return (
        sum(one.seconds for one in square)
        if any(one.name.startswith("SoftmaxBack") or one.name.startswith("SafeSoftmaxBack") for one in square)
        else 0.0
    )
