"""Run two commands so that only one works at a time, and whatever slows the machine slows both alike."""

import os
import select
import signal
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from .child import Child, Outcome
from .processes import groups_under
from .signals import Relay

_LOOK_EVERY_S = 0.5


class _Side:
    """Its training process connects to `address`, sends a byte when its turn is over, and waits for one."""

    def __init__(self, child: Child, address: Path) -> None:
        self._child = child
        self._groups: set[int] = set()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(str(address))
        self._socket.listen()
        self._is_connected = False

    def take_turn(self, relay: Relay) -> Outcome | None:
        """None if it has more to do."""
        if not self._groups:
            self._child.start(leads_a_group=True)
            self._groups = {self._child.pid}
        else:
            self._signal(signal.SIGCONT)
            with suppress(OSError):
                self._socket.send(b".")
        while not self._turn_is_over():
            if outcome := self._child.look(relay):
                return outcome
        # With its workers and threads, which would otherwise get ahead in the other's time.
        self._signal(signal.SIGSTOP)
        return self._child.look(relay)

    def _turn_is_over(self) -> bool:
        if not select.select([self._socket], [], [], _LOOK_EVERY_S)[0]:
            return False
        if not self._is_connected:
            with self._socket as listener:
                self._socket, self._is_connected = listener.accept()[0], True
            self._groups |= groups_under(self._child.pid)
        with suppress(OSError):
            if self._socket.recv(1):
                return True
        select.select([], [], [], _LOOK_EVERY_S / 10)  # It is on its way out.
        return False

    def _signal(self, number: int) -> None:
        for group in self._groups:
            with suppress(OSError):
                os.killpg(group, number)

    def close(self) -> None:
        self._socket.close()
        if self._groups:
            self._signal(signal.SIGCONT)  # A process that cleans up shared memory has to run.
            self._child.end()


def in_turns(children: Sequence[Child], addresses: Sequence[Path]) -> list[Outcome | None]:
    """Each starts when the one before it ends its first turn.

    If one fails, the others are ended and have no outcome.
    """
    with Relay() as relay, ExitStack() as stack:
        sides = [stack.enter_context(closing(_Side(*one))) for one in zip(children, addresses, strict=True)]
        outcomes: dict[_Side, Outcome] = {}
        waiting = deque(sides)
        while waiting and not any(one.status for one in outcomes.values()):
            side = waiting.popleft()
            if outcome := side.take_turn(relay):
                outcomes[side] = outcome
            else:
                waiting.append(side)
    return [outcomes.get(side) for side in sides]
