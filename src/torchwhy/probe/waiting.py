"""What the probe and the launcher have to agree on to find a stall: how long is too long, and who is waited for."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from typing import Sequence

from . import records
from .schema import Awaited, SpanKind

LEAST_LIMIT_S = 60.0
_COORDINATION = ("threading.py", "queue.py", "selectors.py", "subprocess.py", "multiprocessing/", "concurrent/")
_MEETINGS = tuple(f"torch/distributed/{name}.py" for name in ("distributed_c10d", "rendezvous"))
_LOADER = "torch/utils/data/dataloader.py"


def chosen_limit_s() -> float | None:
    """0 is never, and None is the default."""
    with suppress(KeyError, ValueError):
        seconds = float(os.environ[records.ENV_STALL_AFTER])
        return seconds if 0 < seconds < math.inf else 0.0
    return None


def pause_between_looks_s(chosen_s: float | None) -> float:
    """For the launcher, which looks for a stall, and a worker, which looks for its question."""
    return min(5.0, max(0.2, (chosen_s or LEAST_LIMIT_S) / 10))


def awaited(span: str, stack: Sequence[tuple[str, str]]) -> str | None:
    """`stack` has each frame's module and function, innermost first."""
    if span.startswith(SpanKind.WAITS_FOR_RANKS) or (stack and stack[0][0] in _MEETINGS):
        return Awaited.RANKS
    if span.startswith(SpanKind.WAITS_FOR_DEVICE):
        return Awaited.DEVICE
    if any(module == _LOADER and function.endswith("_get_data") for module, function in stack):
        return Awaited.WORKERS
    return Awaited.OTHERS if stack and stack[0][0].startswith(_COORDINATION) else None
