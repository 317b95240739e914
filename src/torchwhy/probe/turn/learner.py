"""Note the roles of a plain loop's lines, from which a reader tells the phases that have no timer."""

from __future__ import annotations

import inspect
import sys
from functools import partial
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable

from .. import describe
from ..recorder import Recorder
from ..schema import Observation, Section
from .roles import Did, Stretch, roles
from .trace import LineTrace, Observer, Visit
from .weights import Weights

_FIRST_TURN = 2
_LONGEST_ACCUMULATION = 128


class RoleLearner(Observer):
    """Watches from the second step to the third. If gradients accumulate over that turn, also one with an update."""

    def __init__(self, recorder: Recorder, module_call: CodeType | None, guard: Callable[..., Any]) -> None:
        self._recorder = recorder
        self._torch: Any = sys.modules["torch"]
        self.trace = LineTrace(recorder.code, self, module_call, partial(guard, "its look at the loop's lines"))
        self._nodes_made: Any = getattr(self._torch.autograd, "_get_sequence_nr", None)
        self.done = self._nodes_made is None
        self._due: int | None = _FIRST_TURN
        self._watched_step = self._nodes = self._deeds = 0
        self._may_update = False
        self._turn: list[Stretch] = []
        self._weights: Weights | None = None
        self._roles: dict[tuple[Any, ...], str | None] = {}

    def on_training_call(self, step: int, losses: object) -> None:
        """`step` counts from 1. An optimizer's step has no `losses`."""
        self._follow_turns(step, losses)
        if losses is None and self._weights:
            self._weights.expect_update()

    def _follow_turns(self, step: int, losses: object) -> None:
        if self._watched_step not in (0, step):
            self._end_turn()
        if self._due is None and not self.done:
            if self._weights and self._weights.changed():
                self._due = 2 * (step - 1)
            elif step > _LONGEST_ACCUMULATION:
                self.stop()
        if self.done or self._due is None or 1 < step < self._due:
            return
        self.trace.note_drivers()
        if step < self._due:
            return
        if not self._watched_step:
            self._watched_step, self._nodes = step, self._nodes_made()
            self.trace.start()
            self.trace.pause()
        self.leaving()
        if losses is not None and len(self._turn) < 1000:
            self._weights = Weights(self._torch, losses)
        self._deeds |= Did.TRAIN
        self._may_update = True

    def stop(self) -> None:
        self.trace.stop()
        self.done, self._watched_step, self._weights, self._turn = True, 0, None, []

    def on_fetch(self) -> None:
        self._deeds |= Did.FETCH

    def on_method_in_place(self, owner: object) -> None:
        if self._may_update and self._weights and not self._deeds & Did.CHANGE_WEIGHTS and self._weights.hold(owner):
            self._deeds |= Did.CHANGE_WEIGHTS

    def leaving(self) -> None:
        nodes, deeds = self._nodes_made(), self._deeds
        if nodes != self._nodes:
            deeds |= Did.BUILD_GRAPH
        if self._may_update and self._weights and self._weights.changed():
            deeds |= Did.CHANGE_WEIGHTS
        if deeds & Did.RUN_MODEL and deeds & Did.BUILD_GRAPH and not deeds & Did.TRAIN:
            self._may_update = False
        if self.trace.current is not None:
            self._turn.append((self.trace.current, deeds))
        self._nodes, self._deeds = nodes, 0

    def returning(self, value: object) -> None:
        if value is not None and self._may_update and describe.arrays_in(self._torch, value):
            self._deeds |= Did.GIVE_ARRAYS
        # Gym's interface: the observation, the reward, and whether it is over, with up to two more.
        visit = self.trace.current
        if visit and visit.code.co_name == "step" and type(value) is tuple and 3 <= len(value) <= 5:
            self._deeds |= Did.STEP_ENVIRONMENT

    def calling(self, frame: FrameType) -> None:
        if self._deeds & Did.RUN_MODEL or not describe.has_weights(frame.f_locals["self"]):
            return
        self._deeds |= Did.RUN_MODEL
        if self._watched_step != _FIRST_TURN:  # This step counts in the timings, and the rest of it is known.
            self._end_turn()

    def cut_short(self) -> None:
        """What the visits under way will go on to do is not known, but a generator that has fetched gives batches."""
        self.leaving()
        fetched = {around for visit, deeds in self._turn if deeds & Did.FETCH for around in visit.path()}
        unknown = self.trace.current
        for visit in unknown.path() if unknown else ():
            if (
                visit in fetched
                and visit.code.co_flags & inspect.CO_GENERATOR
                and id(visit.code) not in self.trace.drivers
            ):
                unknown = visit.inside
        if unknown is not None:
            self._turn.append((unknown, Did.UNKNOWN))
        self.trace.stop()
        self._end_turn()

    def _end_turn(self) -> None:
        self._deeds |= Did.UNKNOWN
        self.leaving()
        self.trace.stop()
        turn, self._turn = self._turn, []
        found: dict[tuple[Any, ...], str | None] = {}
        for visit, role in set(roles(turn, self.trace.drivers, _step_methods(self._torch))):
            place = self._place(visit)
            found[place] = role if found.get(place, role) == role else None
        self._roles = {**found, **self._roles}
        if rows := sorted([*place, role] for place, role in self._roles.items() if role):
            self._recorder.note(Section.OBSERVATIONS, {Observation.LINE_ROLES: rows})
        updated = any(deeds & Did.CHANGE_WEIGHTS for _, deeds in turn)
        if updated or not turn or not self._weights or self._watched_step != _FIRST_TURN:
            self.stop()
        else:
            self._weights.keep_smallest()
        self._due, self._watched_step = None, 0

    def _place(self, visit: Visit) -> tuple[str, int, str, str, int]:
        """A function that does not drive the loop may have other uses, so the line that called it is part of this."""
        describe_file, code = self._recorder.code.describe, visit.code
        caller = next((one for one in list(visit.path())[1:] if one.line), None)
        called_from = ("", 0)
        if caller is not None and id(code) not in self.trace.drivers:
            called_from = describe_file(caller.code.co_filename)[0], caller.line
        return (
            *called_from,
            describe_file(code.co_filename)[0],
            getattr(code, "co_qualname", code.co_name),
            visit.line,
        )


def _step_methods(torch: Any) -> set[int]:
    """An optimizer that wraps another may skip torch's `__init__`, and then has no timer around its own work."""
    kinds = [torch.optim.Optimizer]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    methods = (vars(kind).get("step") for kind in kinds)
    return {id(method.__code__) for method in methods if type(method) is FunctionType}
