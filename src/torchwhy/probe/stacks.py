"""Read another thread's stack safely, and number the frames and stacks that are seen."""

from __future__ import annotations

import dis
import gc
import sys
from itertools import accumulate, chain, repeat, starmap, takewhile
from operator import attrgetter, methodcaller
from types import CodeType
from typing import Any, List, Tuple

from .code import PROBE_FOLDER, CodeIndex
from .writer import Writer

RawStack = List[Tuple[CodeType, int]]

_DEEPEST = 256
_MOST_STACKS = 20_000
_MOST_POSITIONS = 20_000
_ENTRY = bytes([dis.opmap["RESUME"], 0]) if "RESUME" in dis.opmap else None
_call = methodcaller("__call__")
_position = attrgetter("f_code", "f_lasti")


def read_stack(thread: int) -> tuple[RawStack, dict[int, tuple[CodeType, int]]]:
    """The thread's stack, innermost first, and the innermost position of every thread.

    On Python 3.11 a collection in mid-walk can run a finalizer that releases the GIL; the other thread then returns
    from the frames being read, and the process crashes. So the collector is paused. The pause, the walk and the
    restoring are chained C iterators drained by one call: no bytecode runs in between, so the script can never find
    the collector off, nor have its own `gc.disable()` undone.
    """
    was_on: list[bool] = []
    stack: RawStack = []
    tops: list[dict[int, Any]] = []
    positions: list[tuple[CodeType, int]] = []
    innermost = map(methodcaller("get", thread), tops)
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back", _DEEPEST)), getattr))
    steps = chain(
        map(was_on.append, starmap(gc.isenabled, [()])),
        starmap(gc.disable, [()]),
        map(tops.append, starmap(sys._current_frames, [()])),
        map(stack.append, map(_position, frames)),
        map(positions.append, map(_position, chain.from_iterable(map(dict.values, tops)))),
    )
    threads: list[int] = []
    finish = chain(
        map(threads.extend, tops),
        starmap(tops.clear, [()]),
        map(_call, map((gc.disable, gc.enable).__getitem__, was_on)),
    )
    list(chain(steps, finish))
    return stack, dict(zip(threads, positions))


class StackTable:
    """Writes each frame and stack once, and gives the number by which samples refer to it."""

    def __init__(self, writer: Writer, code: CodeIndex) -> None:
        self._writer = writer
        self._code = code
        # By id, as code objects compare equal across files. The entry keeps the object, and so its id, alive.
        self._positions: dict[tuple[int, int], tuple[CodeType, int | None]] = {}
        self._frames: dict[tuple[str, str, int], int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        self._number(())

    def number(self, stack: RawStack) -> int:
        if len(self._stacks) >= _MOST_STACKS:
            known = (self._positions.get((id(code), offset), (code, -1))[1] for code, offset in reversed(stack))
            return self._stacks.get(tuple(frame for frame in known if frame is not None), 0)
        if len(self._positions) > _MOST_POSITIONS:  # A script that compiles code in every step never repeats one.
            self._positions.clear()
        frames = []
        for code, offset in reversed(stack):
            entry = self._positions.get((id(code), offset))
            if entry is None:
                entry = self._positions[id(code), offset] = (code, self._frame(code, offset))
            if entry[1] is not None:
                frames.append(entry[1])
        return self._number(tuple(frames))

    def _number(self, frames: tuple[int, ...]) -> int:
        if frames not in self._stacks:
            self._writer.add("stack", id=len(self._stacks), frames=frames)
            self._stacks[frames] = len(self._stacks)
        return self._stacks[frames]

    def _frame(self, code: CodeType, offset: int) -> int | None:
        path, module, user = self._code.describe(code.co_filename)
        # The interpreter also pauses on entering a function, when the time that has passed was its caller's.
        if path.startswith(PROBE_FOLDER) or code.co_code[offset : offset + 2] == _ENTRY:
            return None
        function, line = getattr(code, "co_qualname", code.co_name), _line_at(code, offset)
        key = (path, function, line)
        if key not in self._frames:
            number = self._frames[key] = len(self._frames)
            self._writer.add("frame", id=number, file=path, module=module, function=function, line=line, user=user)
            if user:
                self._code.keep_source(path)
        return self._frames[key]


def _line_at(code: CodeType, offset: int) -> int:
    # Not f_lineno: that is None at the jump that ends a loop body, just where the interpreter pauses.
    line = code.co_firstlineno
    for start, starts_line in dis.findlinestarts(code):
        if start > offset:
            break
        line = starts_line or line
    return line
