"""One process of an experiment: switch the changes on and off by the plan, and time each block of steps."""

from __future__ import annotations

import json
import socket
from typing import TYPE_CHECKING, Any

from ..schema import Observation, Phase, Section
from .changes import Change
from .settings import APPLIERS

if TYPE_CHECKING:
    from ..recorder import Recorder


class Trial:
    def __init__(self, plan_text: str) -> None:
        plan = json.loads(plan_text)
        self._warm_up: int = plan["warm_up"]
        self._length: int = plan["steps"] + 1
        self._order: list[bool] = plan["order"]
        held = [Change(**option, appliers=APPLIERS[option["name"]], on=True) for option in plan["held"]]
        self._switched = [Change(**option, appliers=APPLIERS[option["name"]], on=False) for option in plan["switched"]]
        self._changes = held + self._switched
        self._turn: int = plan["turn"]
        self._address: str = plan["address"]
        self._launcher: socket.socket | None = None
        self._paused = (0.0, 0.0)
        self._left_out = (Phase.COMPILE,) if plan["without_compiling"] else ()
        self._step = -1
        self._started = (0.0, 0.0)
        self._blocks: list[tuple[float, float]] = []

    def attach(self, recorder: Recorder, torch: Any) -> None:
        self._torch = torch
        self._recorder = recorder
        recorder.loop.on_step.append(self._begin_step)
        recorder.untimed.is_ruled_out = True
        recorder.on_finish.append(self._report)

    def _begin_step(self) -> None:
        if self._recorder.loop.steps == self._step:
            return
        self._step = self._recorder.loop.steps
        for change in self._changes:
            change.begin_step(self._step)
        block, offset = divmod(self._step - self._warm_up, self._length)
        # The first turn is short, so that the other run starts before this one has saved anything.
        if self._turn and (self._step == 0 or (block >= 0 and (self._step - self._warm_up) % self._turn == 0)):
            self._give_way()
        if offset == 0 and 0 < block <= len(self._order):
            wall, in_steps = self._read_clocks()
            self._blocks.append((wall - self._started[0], in_steps - self._started[1]))
        if offset == 0 and 0 <= block < len(self._order):
            for change in self._switched:
                change.switch(self._order[block])
        # A block's first step is not timed: it pays for the switch, and in a plain loop it is half over by then.
        elif offset == 1 and 0 <= block < len(self._order):
            self._started = self._read_clocks()

    def _give_way(self) -> None:
        """Wait while another run has its turn. The clocks leave that time out."""
        before = self._read_clocks()
        try:
            if self._launcher is None:
                self._launcher = socket.socket(socket.AF_UNIX)
                self._launcher.settimeout(None)  # The script may have set a default.
                self._launcher.connect(self._address)
            self._launcher.send(b".")
            self._launcher.recv(1)
        except OSError:  # Another process of this command takes the turns.
            self._turn = 0
        after = self._read_clocks()
        self._paused = (self._paused[0] + after[0] - before[0], self._paused[1] + after[1] - before[1])

    def _read_clocks(self) -> tuple[float, float]:
        """The wall's, and one that runs only during steps. Unlike a recording, an experiment may wait for the GPU."""
        if self._torch.cuda.is_initialized():
            self._torch.cuda.synchronize()
        timeline = self._recorder.loop.timeline
        timeline.switch(timeline.current)
        wall, in_steps = timeline.since - self._paused[0], -self._paused[1]
        for span, seconds, in_step in zip(timeline.spans, timeline.seconds, timeline.in_step):
            if span.phase in self._left_out:
                wall -= seconds
            elif in_step:
                in_steps += seconds
        return wall, in_steps

    def _report(self) -> None:
        outcome = {
            "blocks": self._blocks,
            "took_effect": [change.took_effect for change in self._changes],
            "overridden": [change.overridden for change in self._changes],
        }
        self._recorder.note(Section.OBSERVATIONS, {Observation.TRIAL: outcome})
