"""A loop of the user's own, on DeepSpeed's engine."""

from ..probe.schema import SpanName
from .pytorch import PyTorch

_SAVE_LESS = {SpanName.DEEPSPEED_SAVE: "Call save_checkpoint less often."}


class DeepSpeed(PyTorch):
    name = "deepspeed"
    saves = (SpanName.DEEPSPEED_SAVE,)
    ways_to_save_less = _SAVE_LESS


FRAMEWORK = DeepSpeed
