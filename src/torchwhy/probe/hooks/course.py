"""Note the first losses and a sample of the weights, from which two runs are seen to train alike, or not."""

from __future__ import annotations

import os
import zlib
from typing import Any

from .. import describe, records
from ..device_poll import is_capturing
from ..inspection.values import is_readable
from ..interrupts import ignoring
from ..passive import ByIdentity, items_in, unseen
from ..recorder import Recorder
from ..schema import Observation, Section
from .patching import Hooks, Patcher

_PART = "its notes on losses and weights"
_MOST_LOSSES = 200
# The weights are looked at once an optimizer has made so many updates.
_LOOKS = (0, 2, 8, 32, 128)
_MOST_OPTIMIZERS = 4
_MOST_TENSORS = 24
_VALUES_OF_A_TENSOR = 8


class CourseHooks(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher) -> None:
        super().__init__(recorder, patcher)
        # Values on a GPU are copied there and read at the end, which waits for it. Only a rerun may do that.
        self._may_wait = records.ENV_SEED in os.environ
        self.before_backward = patcher.guard(_PART, self._keep_loss)
        self.before_update = patcher.guard(_PART, self._count_update)
        recorder.before_report.append(patcher.guard(_PART, self._write))
        recorder.on_wake.append(self._reset)
        self._reset()

    def _reset(self) -> None:
        self.wanted = True
        self._losses: list[Any] = []
        self._draws: list[int] = []
        self._looks: list[list[Any]] = []
        # For each optimizer: its number, and its updates so far.
        self._optimizers, self._optimizers_seen = ByIdentity(), 0
        self._updates: list[int] = []

    def _copy(self, tensor: Any) -> Any:
        """A few of its values, as a list or on their device. None where they cannot be read."""
        torch = self._torch
        on_gpu = self._may_wait and type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cuda
        with ignoring(RuntimeError):  # As where it has no storage, or is laid out so that it has no flat view.
            if (is_readable(tensor) or (on_gpu and not is_capturing(torch.cuda))) and tensor.is_floating_point():
                size = tensor.numel()
                places = torch.arange(0, size, size // _VALUES_OF_A_TENSOR + 1, device=tensor.device)
                values = tensor.detach().take(places)
                return values if on_gpu else values.tolist()
        return None

    def _keep_loss(self, losses: object) -> None:
        self._losses.append(unseen(self._copy, (items_in(losses, 1) or [losses])[0]))
        if self._may_wait:
            self._draws.append(unseen(self._generator_state, self._torch.default_generator))
        self.wanted = len(self._losses) < _MOST_LOSSES

    def _generator_state(self, generator: Any) -> int:
        """Its seed and its place come first. Enough of its table follows to tell one filling from the next."""
        return zlib.crc32(bytes(generator.get_state()[:64].tolist()))

    def _count_update(self, optimizer: object) -> None:
        counts = self._optimizers.get(optimizer)
        if counts is None:
            counts, self._optimizers_seen = [self._optimizers_seen, 0], self._optimizers_seen + 1
            self._optimizers.set(optimizer, counts)
        if counts[1] in _LOOKS and counts[0] < _MOST_OPTIMIZERS:
            self._looks.append([*counts, *unseen(self._look, describe.weights_of_optimizers([optimizer]))])
        counts[1] += 1
        self._updates.append(len(self._losses))
        self.wanted = self.wanted and len(self._updates) < _MOST_OPTIMIZERS * _MOST_LOSSES

    def _look(self, weights: list[Any]) -> tuple[int, list[Any]]:
        """How many values have a gradient, and some of all of them."""
        base = self._torch.Tensor
        leaves = [one for one in weights if base.is_leaf.__get__(one)]
        graded = sum(base.numel(one) for one in leaves if base.grad.__get__(one) is not None)
        return graded, list(map(self._copy, weights[:: len(weights) // _MOST_TENSORS + 1]))

    def _write(self) -> None:
        def read(values: Any) -> list[str]:
            """As text, since JSON has no NaN."""
            return [] if values is None else list(map(repr, values if type(values) is list else values.tolist()))

        with ignoring(RuntimeError):  # As after an error on the device.
            losses = ["".join(unseen(read, one)[:1]) for one in self._losses]
            looks = [[*start, [unseen(read, one) for one in values]] for *start, values in self._looks]
            if any(losses):
                course = {"losses": losses, "updates": self._updates[:], "weights": looks, "draws": self._draws[:]}
                self._recorder.note(Section.OBSERVATIONS, {Observation.COURSE: course})
