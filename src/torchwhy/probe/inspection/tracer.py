"""Follow the lines of the user's code and of libraries that use torch: how often each runs, and what it calls."""

from __future__ import annotations

import sys
import threading
from contextlib import contextmanager
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from time import time_ns
from types import CodeType, FrameType
from typing import Any, Callable, Iterator

from ..code import PROBE_FOLDER, CodeIndex, uses_torch
from ..interrupts import ignoring
from ..passive import is_a, unseen
from ..snapshots import variables_of
from ..stacks import RawStack
from .looks import Looker
from .sites import Callee, Site
from .statements import Statement, Statements
from .values import kind_name, routine_name

_MOST_SITES = 4000
_LOOKS_A_TURN = 12
_MOST_TURNS_OF_A_COMPREHENSION = 300
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
# In events, of which a call or a return is one.
_COST_OF_A_LINE = 6
_COST_OF_A_CALLEE = 6
_COST_OF_A_LOOK = 60
_ACCESSORS = ("__getattr__", "__setattr__")
_RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
# Reading such a function's variables would change the dictionary that it has asked for.
_ASKS_FOR_VARIABLES = frozenset({"locals", "vars", "exec", "eval", "f_locals", "currentframe", "_getframe"})
_ASKS_WHO_WATCHES = frozenset({"gettrace", "getprofile", "settrace", "setprofile", "_profiler_enabled"})


class _Function:
    """One function, as called from one site."""

    def __init__(self, parent: Site | None, callers: RawStack, code: CodeType, user: bool) -> None:
        self.parent, self.callers, self.code, self.user = parent, callers, code, user
        self.readable = user and _ASKS_FOR_VARIABLES.isdisjoint(code.co_names)
        self.in_model = any(caller.co_name == "_call_impl" for caller, _ in callers)
        self.sites: dict[int, Site] = {}
        self.entries = [0]


class _Run:
    """One call under way."""

    __slots__ = ("callee", "function", "looking", "offset", "outer", "site", "statement", "statements", "turns")

    def __init__(self, function: _Function, statements: Statements, outer: Site | None) -> None:
        self.function, self.statements, self.outer = function, statements, outer
        self.offset, self.turns, self.looking = -1, 0, False
        self.site: Site
        self.statement: Statement
        # What its line is calling: that, when it began, its frame's id if it has one, and whether it is looked at.
        self.callee: tuple[Callee, int, int, bool] | None = None


class Tracer:
    """Its three callbacks are for `sys.settrace`, for each followed frame, and for `sys.setprofile`."""

    def __init__(self, index: CodeIndex, events: int, guard: Callable[..., Any], observe: Callable[[bool], None]):
        """`observe` turns the profiling of operators on and off."""
        self.running = False
        self.events_left, self.turn = events, 0
        self.sites: list[Site] = []
        self.current: Site | None = None
        # When each site became the current one, and the number of the next node of the autograd graph by then.
        self.switches: list[tuple[int, int, Site | None]] = []
        self.looker = Looker()
        # By the id of their code: what to do when they are called, and when they return.
        self.on_call: dict[int, Callable[[FrameType], None]] = {}
        self.on_return: dict[int, Callable[[FrameType, Any], None]] = {}
        self.on_any_call: Callable[[FrameType], None] | None = None
        self.on_line: Callable[[int], None] | None = None
        """Given the number of each site that becomes the current one."""
        self.ends_at: set[int] = set()
        """The ids of code that cannot run while it is under way."""
        self.run_out: Callable[[], None] = self.stop
        self.nodes_made: Callable[[], int] = int
        self._index, self._observe, self._observing = index, observe, True
        self._runs: dict[int, _Run] = {}
        self._functions: dict[tuple[Site | None, int], _Function] = {}
        self._followed: dict[int, tuple[CodeType, bool | None]] = {}
        self._statements: dict[int, Statements] = {}
        self._since = self._own_ns = self._compiled = 0
        self.trace, self.follow, self.profile = map(guard, (self._on_new_frame, self._on_line, self._on_call_or_return))
        self._wait, self._resume = self._on_event, guard(self._leave_compiled_code)
        self._give_up = guard(self._end_in_compiled_code)

    def start(self) -> None:
        self.running, self._since = True, time_ns()
        for frame in reversed(list(frames_from(sys._getframe(1)))):
            if frame.f_trace is None and self._enter(frame):
                frame.f_trace = self.follow
        sys.settrace(self.trace)
        sys.setprofile(self.profile)

    def is_displaced(self) -> bool:
        """Whether a debugger or a profiler has taken its place, or an exception has come out of a callback."""
        return not self._compiled and (sys.gettrace() is not self.trace or sys.getprofile() is not self.profile)

    def stop(self) -> None:
        self.running = False
        if sys.gettrace() is self.trace:
            sys.settrace(None)
        if sys.getprofile() in (self.profile, self._wait):
            sys.setprofile(None)
        for frame in frames_from(sys._getframe(1)):
            if frame.f_trace is self.follow:
                frame.f_trace = None
        self._switch(None)
        self._runs = {}

    def observe(self, on: bool) -> None:
        """Once it has ended, nothing would turn the profiling of operators on again for the script."""
        self._observing = on or not self.running
        self._observe(self._observing)

    @contextmanager
    def looking(self) -> Iterator[None]:
        """Another thread may resize a container in mid-look, and torch has dtypes that it cannot compare."""
        with self.own_work(), ignoring(RuntimeError):
            yield

    @contextmanager
    def own_work(self) -> Iterator[None]:
        """Keep the time and the operators of a look off the script's lines."""
        site, began = self.current, time_ns()
        self.events_left -= _COST_OF_A_LOOK
        self._switch(None)
        self._observe(False)
        try:
            yield
        finally:
            self.observe(self._observing)
            self._switch(site)
            self._own_ns += time_ns() - began

    def untraced(self, function: Callable[..., None], *args: Any) -> None:
        """Do work of our own from a hook, where Python does not turn the callbacks off as it does inside them."""
        traced = not self.is_displaced() and not self._compiled
        if traced:
            sys.settrace(None)
            sys.setprofile(None)
        try:
            if self.running:
                with self.own_work():
                    unseen(function, *args)
        finally:
            if traced:
                sys.settrace(self.trace)
                sys.setprofile(self.profile)

    def _switch(self, site: Site | None) -> None:
        now = time_ns()
        if self.current is not None:
            self.current.nanoseconds += now - self._since
        self.current, self._since = site, now
        self.switches.append((now, self.nodes_made(), site))
        if self.on_line is not None and site is not None and self.running:
            self.on_line(site.timed_as)

    def _whose(self, code: CodeType) -> bool | None:
        """True for the user's, False for a library's that is followed, and None for any other."""
        path, module, user = self._index.describe(code.co_filename)
        ours = path.startswith(PROBE_FOLDER) or module.startswith(("torch/", "torchwhy/", "<"))
        whose = True if user else False if not ours and uses_torch(code, module) else None
        if sys.version_info < (3, 11) and not _ASKS_FOR_VARIABLES.isdisjoint(code.co_names):
            whose = None
        # The profiler prints a warning for each nested tensor, whose shape it cannot take.
        if module.startswith("torch/nested/") or (not ours and asks_who_watches(code)):
            self.events_left, whose = 0, None
        self._followed[id(code)] = (code, whose)  # The code is kept, so that its id stays its own.
        return whose

    def _on_new_frame(self, frame: FrameType, _event: str, _argument: object) -> Any:
        if not self.running:  # The script has put back a trace function that it had saved.
            sys.settrace(None)
            return None
        if self.events_left <= 0 or not self._enter(frame):
            return None
        if not frame.f_code.co_flags & _RESUMABLE:
            self._runs[id(frame)].offset = sys.maxsize  # Whichever statement comes first, it is a new run of it.
        return self.follow

    def _enter(self, frame: FrameType) -> bool:
        code = frame.f_code
        known = self._followed.get(id(code))
        user = known[1] if known else self._whose(code)
        if user is None:
            return False
        function = self._functions.get((self.current, id(code))) or self._new_function(frame, user)
        if function is None:
            return False
        function.entries[0] += 1
        run = self._runs[id(frame)] = _Run(function, self._statements[id(code)], self.current)
        run.offset = frame.f_lasti
        self._move(run, run.statements.at(run.offset))
        return True

    def _new_function(self, frame: FrameType, user: bool) -> _Function | None:
        code, site = frame.f_code, self.current
        while site is not None and site.stack[0][0] is not code:
            site = site.parent
        if site is not None:  # It calls itself.
            function = self._functions[site.parent, id(code)]
        elif len(self.sites) < _MOST_SITES:
            function = _Function(
                self.current, [(one.f_code, one.f_lasti) for one in frames_from(frame.f_back)], code, user
            )
        else:
            return None
        if id(code) not in self._statements:
            with self.own_work():
                self._statements[id(code)] = Statements(code)
                self.events_left -= len(code.co_code) // 4
        self._functions[self.current, id(code)] = function
        return function

    def _move(self, run: _Run, statement: Statement) -> None:
        function = run.function
        site = function.sites.get(statement.line)
        if site is None:
            stack = [(function.code, run.offset), *function.callers]
            site = Site(function.parent, stack, statement.line, statement.last_line, function.user)
            site.entries, function.sites[statement.line] = function.entries, site
            site.number = len(self.sites)
            # Most of a trainer's lines launch nothing, and an event for each would slow the inspection.
            outer = function.parent
            site.timed_as = site.number if outer is None or function.user or function.in_model else outer.timed_as
            self.sites.append(site)
        run.site, run.statement = site, statement
        self._switch(site)

    def _on_line(self, frame: FrameType, event: str, value: object) -> None:
        run = self._runs.get(id(frame))
        self.events_left -= _COST_OF_A_LINE
        if run is None or self.events_left <= 0:
            frame.f_trace = None
            if self.current is not None:
                self._switch(None)
            if self.events_left <= 0:  # A loop of operators may never call a function of Python's.
                self.run_out()
        elif event == "line":
            offset = frame.f_lasti
            statement, before, run.offset = run.statements.at(offset), run.offset, offset
            if statement is not run.statement or offset <= before or not any(run.site.runs):
                self._end_statement(run, frame, None)
                self._move(run, statement)
                self._begin_statement(run, frame)
                run.turns += 1
                if run.turns > _MOST_TURNS_OF_A_COMPREHENSION and frame.f_code.co_name in _COMPREHENSIONS:
                    frame.f_trace_lines = False  # It would use up the allowance, and tell no more.
                    run.site.facts["uncounted"] = True
        elif event == "return":
            self._end_statement(run, frame, value)
            frame.f_trace = None  # A generator's frame lives on.
            del self._runs[id(frame)]
            self._switch(run.outer)
        else:  # An exception leaves the statement without a result.
            run.looking = False

    def _begin_statement(self, run: _Run, frame: FrameType) -> None:
        site, statement = run.site, run.statement
        if not statement.repeats_another:
            site.runs[self.turn] += 1
            run.looking = run.function.readable and site.runs[self.turn] <= _LOOKS_A_TURN
            if run.looking:
                with self.looking():
                    self.looker.at_reads(site, statement, (variables_of(frame), frame.f_globals, frame.f_builtins))
                if self.looker.saw_nested:
                    self.run_out()

    def _end_statement(self, run: _Run, frame: FrameType, returned: object) -> None:
        run.callee = None
        if run.looking:
            run.looking = False
            with self.looking():
                self.looker.at_results(run.site, run.statement, (variables_of(frame), frame.f_globals), returned)

    def _on_call_or_return(self, frame: FrameType, event: str, argument: Any) -> None:
        self.events_left -= 1
        if not self.running:
            sys.setprofile(None)
        elif event == "call":
            self._on_python_call(frame)
        elif event == "return":
            if id(frame.f_code) in self.on_return:
                self.on_return[id(frame.f_code)](frame, argument)
            run = self._runs.get(id(frame.f_back))
            if run is not None and run.callee is not None and run.callee[2] == id(frame):
                self._end_callee(run, frame, argument)
        elif self.events_left <= 0 or argument.__name__.startswith("_nested_"):  # As in `nn.TransformerEncoder`.
            if not frame.f_code.co_filename.startswith(PROBE_FOLDER):  # Ours may be half-way through a change.
                self.run_out()
        elif (run := self._runs.get(id(frame))) is not None:
            if event == "c_call" and run.callee is None:
                self._begin_builtin(run, argument)
            elif event != "c_call" and run.callee is not None and not run.callee[2]:
                self._end_callee(run, None, None)

    def _on_python_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) in self.on_call:
            self.on_call[id(code)](frame)
        if self.events_left <= 0 or id(code) in self.ends_at:
            self.run_out()
        elif self.on_any_call is not None:
            self.on_any_call(frame)
        if not self.running:
            return
        if code.co_filename.endswith("eval_frame.py") and frame.f_globals.get("__name__") == "torch._dynamo.eval_frame":
            # torch.compile would try to compile whatever the callbacks call.
            self._compiled = id(frame)
            sys.settrace(None)
            sys.setprofile(self._wait)
        elif (run := self._runs.get(id(frame.f_back))) is not None and run.callee is None and code.co_name[0] != "<":
            self._begin_function(run, frame)

    def _on_event(self, frame: FrameType, event: str, _argument: object) -> None:
        """While compiled code runs."""
        if event == "return" and id(frame) == self._compiled:
            self._resume()
        elif event == "call" and id(frame.f_code) in self.ends_at:
            self._give_up()
        elif self.events_left <= 0:
            self._observe(False)

    def _end_in_compiled_code(self) -> None:
        """It then counts as displaced, so nothing is written while torch.compile is looking."""
        self._compiled = 0
        self.run_out()

    def _leave_compiled_code(self) -> None:
        self._compiled = 0
        sys.setprofile(self.profile if self.running else None)
        if self.running and sys.gettrace() is None:
            sys.settrace(self.trace)

    def _begin_builtin(self, run: _Run, builtin: Any) -> None:
        if run.function.user:
            callee = run.site.callee(routine_name(builtin) or "", builds=False)
            if run.looking and callee.looks.count < _LOOKS_A_TURN and callee.calls <= 2 * _LOOKS_A_TURN:
                with self.looking():
                    self.looker.at_receiver(callee, getattr(builtin, "__self__", None))
            run.callee = (callee, time_ns() - self._own_ns, 0, False)

    def _begin_function(self, run: _Run, frame: FrameType) -> None:
        code = frame.f_code
        if not run.function.user or code.co_filename.startswith(PROBE_FOLDER) or code.co_name in _ACCESSORS:
            return
        readable = not code.co_flags & _RESUMABLE and _ASKS_FOR_VARIABLES.isdisjoint(code.co_names)
        arguments = variables_of(frame) if readable else {}
        self.events_left -= _COST_OF_A_CALLEE
        callee = run.site.callee(*_name_of(frame, arguments))
        looked = readable and run.looking and callee.looks.count < _LOOKS_A_TURN * (self.turn + 1)
        if looked:
            with self.looking():
                self.looker.at_arguments(callee, arguments)
        run.callee = (callee, time_ns() - self._own_ns, id(frame), looked)

    def _end_callee(self, run: _Run, frame: FrameType | None, result: object) -> None:
        if run.callee is not None:
            (callee, began, _, looked), run.callee = run.callee, None
            callee.nanoseconds += time_ns() - self._own_ns - began
            if looked and frame is not None:
                with self.looking():
                    self.looker.at_return(callee, variables_of(frame).get("self") if callee.builds else result)


def asks_who_watches(code: CodeType) -> bool:
    """Scripts look for a debugger in this way, and then act otherwise. `threading` only passes one on."""
    if code.co_filename == threading.__file__:
        return False
    return not _ASKS_WHO_WATCHES.isdisjoint((*code.co_names, *(one for one in code.co_consts if type(one) is str)))


def _name_of(frame: FrameType, arguments: dict[str, Any]) -> tuple[str, bool]:
    """And whether it builds an object. A call of a module goes by the module's class."""
    code, owner = frame.f_code, arguments.get("self")
    if owner is not None and code.co_varnames[:1] == ("self",):
        kind = kind_name(type(owner))
        is_module = is_a(owner, sys.modules["torch"].nn.Module) and code.co_name.endswith(("_call_impl", "__call__"))
        return kind if is_module or code.co_name == "__init__" else f"{kind}.{code.co_name}", code.co_name == "__init__"
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return code.co_name if package == "__main__" else f"{package}.{code.co_name}", False


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
