"""Infer phases and steps from stacks alone."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from ..model import Frame
from ..probe.schema import Phase, Scope, SpanKind, SpanName

Stack = tuple[Frame, ...]

# py-spy's pauses are random, so a stretch of fewer samples than this is now and then missed whole.
_FEWEST_SAMPLES = 6
_FEWEST_STEPS = 6
_FETCH = "torch/utils/data/_utils/fetch.py"
_COLLECTIVES = "torch/distributed/distributed_c10d.py"
_LIGHTNING = ("lightning/pytorch/", "pytorch_lightning/")


class Activity(NamedTuple):
    """A span, as a recording has it."""

    name: str
    phase: str
    scope: str = Scope.STEP


class _Sign(NamedTuple):
    activity: Activity
    modules: tuple[str, ...]
    functions: tuple[str, ...] = ()
    """Any, if it is empty."""

    def is_in(self, frame: Frame) -> bool:
        function = frame.function.rpartition(".")[2]  # py-spy gives its class too, where Python has that.
        return frame.module.startswith(self.modules) and (not self.functions or function in self.functions)


def _in_lightning(*paths: str) -> tuple[str, ...]:
    return tuple(package + path for package in _LIGHTNING for path in paths)


_DATA = Activity(SpanName.FETCH_BATCH, Phase.DATA)
_FORWARD = Activity(SpanName.FORWARD, Phase.FORWARD)
_BACKWARD = Activity("backward", Phase.BACKWARD)
_SAVE = Activity(SpanName.TORCH_SAVE, Phase.CHECKPOINT)
_VALIDATION = Activity(SpanName.EVALUATION, Phase.VALIDATION, Scope.EVALUATION)
_LOGGERS = ("torch/utils/tensorboard/", "tensorboardX/", "wandb/", "mlflow/", *_in_lightning("loggers/"))
_REST = Activity(SpanName.REST_OF_STEP, Phase.OTHER)
# The outermost of these keeps the time of whatever it runs.
_KEEPING = (
    _Sign(Activity("compile", Phase.COMPILE), ("torch/_dynamo/convert_frame.py", "torch/_inductor/compile_fx.py")),
    _Sign(_SAVE, ("torch/serialization.py",), ("save",)),
    _Sign(_SAVE, (*_LIGHTNING, "transformers/", "safetensors/"), ("save_checkpoint", "_save_checkpoint", "save_file")),
    _Sign(_VALIDATION, _in_lightning("loops/evaluation_loop.py", "loops/epoch/evaluation_epoch_loop.py")),
    _Sign(_VALIDATION, ("transformers/trainer.py",), ("evaluation_loop",)),
    _Sign(_DATA, ("torch/utils/data/dataloader.py", _FETCH)),
    _Sign(_BACKWARD, ("torch/autograd/__init__.py",), ("backward", "grad")),
    _Sign(Activity("logger", Phase.LOGGING), _LOGGERS),
    _Sign(Activity(SpanName.TQDM, Phase.LOGGING), ("tqdm/",), ("update", "refresh", "set_postfix", "set_description")),
    _Sign(Activity("callbacks", Phase.CALLBACKS), _LIGHTNING, ("_call_callback_hooks",)),
)
# Of these the innermost does, since Lightning runs the whole step inside the optimizer's.
_PASSING = (
    _Sign(_FORWARD, ("torch/nn/modules/module.py",), ("_call_impl",)),
    _Sign(_FORWARD, _LIGHTNING, ("training_step",)),
    _Sign(Activity("Optimizer.step", Phase.OPTIMIZER), ("torch/optim/", "torch/nn/utils/clip_grad.py")),
)


def activity(stack: Stack) -> Activity:
    kept = (sign.activity for frame in stack for sign in _KEEPING if sign.is_in(frame))
    passing = (sign.activity for frame in reversed(stack) for sign in _PASSING if sign.is_in(frame))
    found = next(kept, None) or next(passing, _REST)
    call = next((frame.function for frame in stack if frame.module == _COLLECTIVES), None)
    return found._replace(name=SpanKind.COLLECTIVE + call) if call else found


def is_in_autograd(stack: Stack) -> bool:
    return bool(stack) and stack[-1].in_autograd


def is_workers(stack: Stack) -> bool:
    return any(frame.in_workers_loop for frame in stack)


def makes_a_batch(stack: Stack) -> bool:
    return any(frame.module == _FETCH for frame in stack)


def framework(stacks: Sequence[Stack]) -> str:
    modules = {frame.module for stack in stacks for frame in stack}
    if any(module.startswith(_LIGHTNING) for module in modules):
        return "lightning"
    return "transformers" if "transformers/trainer.py" in modules else "torch"


def step_starts(stacks: Sequence[Stack], activities: Sequence[Activity]) -> list[int]:
    """The samples at which a backward pass begins. There are none unless every step is sure to have been seen."""

    def site(at: int) -> object:
        return next((frame for frame in reversed(stacks[at]) if frame.user), None)

    # A stack that changed as it was read may look like anything, so what has no phase neither begins nor ends one.
    placed = [at for at, one in enumerate(activities) if one.phase in (Phase.DATA, Phase.FORWARD, Phase.BACKWARD)]
    runs = [list(same) for _, same in groupby(placed, lambda at: activities[at].phase == Phase.BACKWARD)]
    passes = [run for run in runs[1:] if activities[run[0]].phase == Phase.BACKWARD]
    others = [run for run in runs if activities[run[0]].phase != Phase.BACKWARD]
    # Of a GAN's two passes, one marks the step.
    usual = Counter(site(run[0]) for run in passes).most_common(1)
    passes = [run for run in passes if site(run[0]) == usual[0][0]]
    if (
        len(passes) < _FEWEST_STEPS
        or min(sum(map(len, some)) / len(some) for some in (passes, others)) < _FEWEST_SAMPLES
    ):
        return []
    return [run[0] for run in passes]
