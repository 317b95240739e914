"""Look at a recording again and again, beside whatever else this process does."""

import _thread
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..probe.writer import block_signals

_LAST_LOOK_S = 2.0


@contextmanager
def repeating(look: Callable[[bool], None], pause_s: float, fail: Callable[[Exception], None]) -> Iterator[None]:
    """`look` is told whether it is the last. It may be in the script's own process, so the thread is a raw one."""
    ending, ended = threading.Event(), threading.Event()

    def serve() -> None:
        block_signals()
        try:
            while not ending.wait(pause_s):
                look(False)
            look(True)
        except Exception as error:
            fail(error)
        finally:
            ended.set()

    pid = os.getpid()
    _thread.start_new_thread(serve, ())
    try:
        yield
    finally:
        if os.getpid() == pid:  # A forked child has no such thread.
            ending.set()
            ended.wait(_LAST_LOOK_S)
