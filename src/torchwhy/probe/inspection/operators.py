"""Put each of torch's operators down to the line that ran it, and each node of backward to the line that made it."""

from __future__ import annotations

from bisect import bisect
from typing import Any

from .events import Event, Parts, outermost
from .sites import Operator, Site
from .tracer import Tracer

_MOST_EVENTS = 500_000
_NODE = "autograd::engine::evaluate_function: "
# After so many short calls of an operator at one line, the next is taken to be like the last.
_SHORT_CALLS_READ = 12
_SHORT_S = 1e-4


class Attribution:
    def __init__(self, tracer: Tracer, turn_began: int, wasted: dict[int, dict[str, float]]) -> None:
        """`wasted` has, for a node's number, the share of its work that each kind of waste takes."""
        self._switches, self._turn_began, self._wasted = tracer.switches, turn_began, wasted
        self._times = [time for time, _, _ in tracer.switches]
        self._numbers = [number for _, number, _ in tracer.switches]
        self._outputs: dict[str, list[int]] = {}
        self.backward_turns: set[bool] = set()
        self.older_s = 0.0
        """In the second turn, the time of nodes from before the inspection."""
        self.whole = True

    def site_of_node(self, number: int) -> Site | None:
        at = bisect(self._numbers, number) - 1
        return self._switches[at][2] if at >= 0 else None

    def add(self, threads: list[list[Any]]) -> None:
        self.whole = sum(map(len, threads)) <= _MOST_EVENTS
        events = [event for one in threads for event in outermost(one[:_MOST_EVENTS])]
        last: Site | None = None
        # Nodes come first, since their gradients give the shapes of the forward pass's outputs.
        for event in sorted(events, key=lambda event: not event.name.startswith(_NODE)):
            at = bisect(self._times, event.began) - 1
            site, is_node = self._switches[at][2] if at >= 0 else None, event.name.startswith(_NODE)
            if site is not None and site.trains and is_node:
                last = self._add_node(event, at, last)
            elif site is not None:
                self._add_to(site, event, False, event.seconds)
                if is_node and (maker := self.site_of_node(event.first_inside().sequence_nr())) is not None:
                    maker.add_fact("nodes_run", 1)  # As for `autograd.grad`.

    def _add_node(self, event: Event, at: int, last: Site | None) -> Site | None:
        """A leaf's accumulation has no number, and goes with the node before it."""
        number, in_second_turn = event.first_inside().sequence_nr(), event.began > self._turn_began
        site = self.site_of_node(number) if number >= 0 else last
        own_ns, ran_python = self._switched_during(event, at)
        seconds = max(0.0, event.seconds - own_ns / 1e9)
        if site is None:
            self.older_s += seconds if in_second_turn else 0.0
            return None
        self.backward_turns.add(in_second_turn)
        if number >= 0:
            site.add_fact("nodes_run", 1)
        for name, share in self._wasted.get(number, {}).items():
            site.add_fact(name, share * seconds)
        if ran_python:  # Samples place such time, and the lines have it already.
            self._add_inside(event)
        else:
            self._add_to(site, event, True, seconds)
        return site

    def _switched_during(self, event: Event, at: int) -> tuple[int, bool]:
        """The time of the probe's own hooks, and whether any of the script's lines ran."""
        own_ns, ran_python = 0, False
        for index in range(at + 1, min(bisect(self._times, event.ended), len(self._times) - 1)):
            site = self._switches[index][2]
            own_ns += self._times[index + 1] - self._times[index] if site is None else 0
            ran_python = ran_python or site not in (None, self._switches[at][2])
        return own_ns, ran_python

    def _add_inside(self, event: Event) -> None:
        for inner in event.inside():
            site = self._switches[bisect(self._times, inner.began) - 1][2]
            if site is not None:
                self._add_to(site, inner, False, inner.seconds)

    def _add_to(self, site: Site, event: Event, backward: bool, seconds: float) -> None:
        is_node = event.name.startswith(_NODE)
        if not (is_node or event.name.startswith("aten::")):  # A range around operators, or a custom function.
            self._add_inside(event)
            return
        operator = site.operator(event.name.replace(_NODE, "").rpartition("::")[2], backward)
        operator.add(self._parts(operator, event), seconds)
        if seconds > operator.longest_s or operator.calls <= _SHORT_CALLS_READ:
            shapes = (event.first_inside() if is_node else event.pushed).shapes()
            operator.note_shapes([shape for shape in shapes if shape][:3], seconds)

    def _parts(self, operator: Operator, event: Event) -> Parts:
        short = event.seconds < _SHORT_S
        if short and operator.last_short is not None and operator.calls >= _SHORT_CALLS_READ:
            return operator.last_short
        parts = Parts(event, self._outputs)
        operator.last_short = parts if short else operator.last_short
        return parts
