"""Look for subnormal floats in a few values of each CPU tensor, and measure whether this processor minds them."""

from __future__ import annotations

import sys
import time
from bisect import bisect
from collections import Counter
from itertools import accumulate, islice
from typing import Any, Callable, Iterable, List, Tuple

from .passive import unseen
from .recorder import Recorder
from .schema import Family, Observation, Section

# Odd, so as not to fall in step with an optimizer that keeps two tensors for each weight.
_DRAWS = 25
_VALUES_EACH = 64
_LEAST_NORMAL = 2.0**-126
# Some values of each tensor that was drawn, and how often it was.
_Drawn = List[Tuple[List[float], int]]


def note(recorder: Recorder, torch: Any, kind: str, tensors: Iterable[Any]) -> None:
    drawn = unseen(_draw, torch, tensors)
    facts = {Family.SUBNORMAL + kind: _share(drawn)}
    if kind == "optimizer state":  # What is never negative there is a mean of squares, whose root the update takes.
        facts[Family.SUBNORMAL + "squares"] = _share([one for one in drawn if min(one[0]) >= 0])
    if any(facts.values()):
        facts[Observation.SUBNORMAL_SLOWDOWN] = unseen(_slowdown, torch, lambda values: values.mul(0.5), 8192)
        # For any more roots, torch would start threads.
        facts[Observation.SUBNORMAL_ROOT_SLOWDOWN] = unseen(_slowdown, torch, torch.sqrt, 2048)
    recorder.note(Section.OBSERVATIONS, facts)


def are_flushed() -> bool:
    """On this thread. torch has no way to ask."""
    return sys.float_info.min / 2 == 0


def _draw(torch: Any, candidates: Iterable[Any]) -> _Drawn:
    """From those that can be read safely, each as often as its size warrants."""
    readable = [
        tensor
        for tensor in islice(candidates, 3000)
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.dtype in (torch.float32, torch.bfloat16)
        and tensor.device.type == "cpu"
        and tensor.layout is torch.strided
        and not getattr(tensor, "is_nested", False)
        and (tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last))
        and tensor.numel()
        and tensor.data_ptr()  # A sharded parameter's storage may be freed.
    ]
    ends = list(accumulate(tensor.numel() for tensor in readable))
    draws = Counter(bisect(ends, ends[-1] * (draw + 0.5) / _DRAWS) for draw in range(_DRAWS if ends else 0))
    drawn = []
    for index, times in draws.items():
        size = readable[index].numel()
        # An odd stride, so as not to read one column of a matrix.
        drawn.append((readable[index].detach().as_strided((size,), (1,))[:: size // _VALUES_EACH | 1].tolist(), times))
    return drawn


def _share(drawn: _Drawn) -> float:
    found = sum(times * sum(0 < abs(one) < _LEAST_NORMAL for one in values) / len(values) for values, times in drawn)
    return round(found / (sum(times for _, times in drawn) or 1), 2)


def _slowdown(torch: Any, operation: Callable[[Any], object], size: int) -> float:
    """How much longer it takes on subnormals here than on other numbers, or on the zeros that flushing would leave."""
    times = []
    for value in (1e-40, 1.0, 0.0):
        operand = torch.full((size,), value, dtype=torch.float32, device="cpu")
        attempts = []
        for _ in range(5):
            started = time.perf_counter()
            operation(operand)
            attempts.append(time.perf_counter() - started)
        times.append(min(attempts))
    return round(times[0] / max(times[1:]), 1)
