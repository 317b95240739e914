"""Let each signal reach the child exactly once."""

import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

_RELAYED = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]
_WITNESS_WAIT_S = 0.2


class Relay:
    """Ctrl-C and most schedulers signal the whole process group, child included, while `kill` signals us alone.

    A second Ctrl-C or requeue signal does harm, so only the latter kind may be passed on. A handler cannot tell them
    apart, but an idle `cat` in our group can: it dies of the first kind and survives the second.
    """

    def __init__(self) -> None:
        self.received: list[int] = []
        self._pending: list[int] = []
        self._witness = self._new_witness()

    @staticmethod
    def _new_witness() -> "subprocess.Popen[bytes] | None":
        cat = shutil.which("cat") or shutil.which("/bin/cat")
        return subprocess.Popen([cat], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) if cat else None

    def note(self, number: int, _frame: object) -> None:
        self.received.append(number)
        self._pending.append(number)

    def pass_on(self, child: "subprocess.Popen[bytes]") -> None:
        while self._pending:
            number = self._pending.pop(0)
            if not self._reached_the_group(number):
                child.send_signal(number)

    def _reached_the_group(self, number: int) -> bool:
        if self._witness is None:
            return number == signal.SIGINT
        try:
            died_of = -self._witness.wait(_WITNESS_WAIT_S)
        except subprocess.TimeoutExpired:
            return False
        # Signals that came together, before a new witness could be started, came the same way.
        if died_of in _RELAYED:
            self._pending.clear()
        self.close()
        self._witness = self._new_witness()
        return died_of in _RELAYED

    def close(self) -> None:
        if self._witness is not None:
            self._witness.communicate()


@contextmanager
def relaying() -> Iterator[Relay]:
    relay = Relay()
    # An ignored signal, as under nohup, stays ignored, so that the child inherits that.
    wanted = [number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, relay.note) for number in wanted}
    try:
        yield relay
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        relay.close()
