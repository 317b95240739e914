"""Read another thread's stack safely, and number the frames and stacks that are seen."""

from __future__ import annotations

import dis
import gc
import sys
from itertools import accumulate, chain, repeat, starmap, takewhile
from operator import attrgetter, itemgetter, methodcaller
from types import CodeType
from typing import Any, Iterable, List, Tuple

from .code import PROBE_FOLDER, CodeIndex, uses_torch
from .writer import Writer

RawStack = List[Tuple[CodeType, int]]

_DEEPEST = 256
_MOST_STACKS = 20_000
_HIDDEN = -1
_MOST_POSITIONS = 20_000
_ENTRY = bytes([dis.opmap["RESUME"], 0]) if "RESUME" in dis.opmap else None
_call = methodcaller("__call__")
_position = attrgetter("f_code", "f_lasti")
_code, _offset = itemgetter(0), itemgetter(1)


def read_stack(thread: int, first: Iterable[object] = ()) -> tuple[RawStack, dict[int, tuple[CodeType, int]]]:
    """The thread's stack, innermost first, and the innermost position of every thread.

    On Python 3.11 a collection in mid-walk can run a finalizer that releases the GIL; the other thread then returns
    from the frames being read, and the process crashes. So the collector is paused. The pause, the walk and the
    restoring are chained C iterators drained by one call: no bytecode runs in between, so the script can never find
    the collector off, nor have its own `gc.disable()` undone. `first` is drained by the same call.
    """
    was_on: list[bool] = []
    stack: RawStack = []
    tops: list[dict[int, Any]] = []
    positions: list[tuple[CodeType, int]] = []
    innermost = map(methodcaller("get", thread), tops)
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back", _DEEPEST)), getattr))
    steps = chain(
        first,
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
        # By id, as code objects compare equal across files. The list keeps each object, and so its id, alive.
        self._positions: dict[tuple[int, int], int] = {}
        self._known_code: list[CodeType] = []
        self._frames: dict[tuple[str, str, int], int] = {}
        self._stacks: dict[tuple[int | None, ...], int] = {}
        self._number(())

    def number(self, stack: RawStack) -> int:
        if len(self._positions) > _MOST_POSITIONS:  # A script that compiles code in every step never repeats one.
            self._positions.clear()
            self._known_code.clear()
        # The training thread waits while this runs, so the usual case is left to C iterators.
        keys = list(zip(map(id, map(_code, stack)), map(_offset, stack)))
        frames = list(map(self._positions.get, keys))
        full = len(self._stacks) >= _MOST_STACKS
        while None in frames:
            if full:
                return 0
            depth = frames.index(None)
            self._known_code.append(stack[depth][0])
            frames[depth] = self._positions[keys[depth]] = self._frame(*stack[depth])
        shown = tuple(filter(_HIDDEN.__ne__, reversed(frames)))
        return self._stacks.get(shown, 0) if full else self._number(shown)

    def depth_of_import(self, stack: RawStack) -> int:
        """How many frames lie inside the outermost module of a library's that is being imported."""
        for depth in reversed(range(len(stack) - 1)):
            code, caller = stack[depth][0], stack[depth + 1][0]
            is_import = code.co_name == "<module>" and caller.co_filename.startswith("<frozen importlib")
            if is_import and not self._code.describe(code.co_filename)[2]:
                return depth
        return 0

    def _number(self, frames: tuple[int | None, ...]) -> int:
        if frames not in self._stacks:
            self._writer.add("stack", id=len(self._stacks), frames=frames)
            self._stacks[frames] = len(self._stacks)
        return self._stacks[frames]

    def _frame(self, code: CodeType, offset: int) -> int:
        path = self._code.describe(code.co_filename)[0]
        # The interpreter also pauses on entering a function, when the time that has passed was its caller's.
        if path.startswith(PROBE_FOLDER) or code.co_code[offset : offset + 2] == _ENTRY:
            return _HIDDEN
        line = line_at(code, offset)
        key = (path, getattr(code, "co_qualname", code.co_name), line)
        if key not in self._frames:
            self._frames[key] = len(self._frames)
            self._writer.add("frame", id=self._frames[key], **frame_record(self._code, code, line))
        return self._frames[key]


def frame_record(index: CodeIndex, code: CodeType, line: int) -> dict[str, Any]:
    path, module, user = index.describe(code.co_filename)
    if user:
        index.keep_source(path)
    place = {"file": path, "module": module, "function": getattr(code, "co_qualname", code.co_name), "line": line}
    return {**place, "user": user, "tensors": not user and uses_torch(code, module)}


def line_at(code: CodeType, offset: int) -> int:
    # Not f_lineno: that is None at the jump that ends a loop body, just where the interpreter pauses.
    line = code.co_firstlineno
    for start, starts_line in dis.findlinestarts(code):
        if start > offset:
            break
        line = starts_line or line
    return line
