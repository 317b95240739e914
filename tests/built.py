"""Make a run from a few lines, in the shape that the probe records, so that a rule's test is exact and takes no time.

    run = build(spend(DATA, 30, FETCH, "time.sleep(delay)", state="blocked"))

The model fills each step up to 100 ms, so a number of milliseconds is also a percentage.
"""

import ast
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

from built_parts import AUTOGRAD, BACKWARD, FORWARD, MODULE, PLAIN, SGD, STARTUP, UPDATE

from torchwhy.model import Frame, Location, Rank, Run, Sample, Span, Timing, Window
from torchwhy.model.inspection import Inspection, Line, Operator
from torchwhy.model.run import by_phase
from torchwhy.rules import diagnose

FILE = "/job/train.py"
WARM_UP = 3
_WORK_ON_A_GPU = {phase: Span("on the device", phase, "step") for phase in ("forward", "backward", "optimizer")}


@dataclass(frozen=True)
class Activity:
    span: Span
    ms: Callable[[int], float]
    stack: tuple[str | Frame, ...]
    state: str
    calls: int
    gpu_busy: float


def spend(span, ms, *stack, state="python", calls=1, gpu_busy=0.0):
    """Time in a span on each step, or once if it is start-up.

    `ms` may be a function of the step's number. The stack is outermost first: a frame is a library's, and text is a
    line of the script, which gains the line if it lacks it. With no stack, the span is never sampled.
    """
    return Activity(span, ms if callable(ms) else lambda _step: ms, stack, state, calls, gpu_busy)


def inspected(source, padding=(), **seen):
    """For `recorded`: an inspection that saw one line of the script, as `Line` has it."""

    def inspect(script):
        frame = script.frame(source)
        line = Line((frame,), frame.line, None, **{"runs": 1, "seconds": 0.001, **seen})
        return Inspection("steps", (line,), step=12, padding=padding)

    return inspect


def operator(name, shape, calls=1, seconds=0.001, backward=False, moving_s=0.0):
    values = calls * math.prod(shape)
    return Operator(name, backward, calls, seconds, (shape,), shape, values, name, 0, 0, values, moving_s)


def every(steps, ms):
    """For `spend`: this long, on one step in so many."""
    return lambda step: ms if step % steps == steps - 1 else 0


class Script:
    def __init__(self, text):
        self.lines = text.splitlines()

    def frame(self, line):
        if isinstance(line, Frame):
            return line
        if line not in map(str.strip, self.lines):
            self.lines.append(line)
        number = [text.strip() for text in self.lines].index(line) + 1
        functions = [node for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.FunctionDef)]
        around = [node.name for node in functions if node.lineno <= number <= node.end_lineno]
        return Frame(FILE, "train.py", around[-1] if around else "<module>", number, True)

    def location(self, line):
        frame = self.frame(line)
        return Location(frame.file, frame.line, frame.function)

    def stack(self, activity):
        return tuple(map(self.frame, activity.stack))

    @property
    def text(self):
        return "\n".join(self.lines) + "\n"


def recorded(
    *activities, under=PLAIN, source="", steps=WARM_UP + 40, model_ms=None, epoch=None, settings=(), work=(), signs=(),
    origins=(), worker=(), counters=lambda _step: {}, shape=lambda _step: (8, 16), timed_gpu=False, inspect=None,
    **fields,
):  # fmt: skip
    """A run as a reader gives it, with a window for each step. `worker` is what a loader's worker does in a step.

    `inspect` is given the script, and gives what was seen inside a step.
    """
    script = Script(under.script + textwrap.dedent(source))
    before = [one for one in activities if one.span.scope == "startup"] or [spend(STARTUP, 1)]
    in_steps = [one for one in activities if one.span.scope != "startup"]
    if model_ms is None:
        model_ms = 100 - fmean(sum(one.ms(step) for one in in_steps) for step in range(min(WARM_UP, steps - 1), steps))
    in_steps += _model(model_ms)
    stacks = {one: script.stack(one) for one in (*before, *in_steps, *worker)}
    windows = [_window(before, stacks, 0, timed_gpu=False, hits=steps)]
    for step in range(steps):
        window = _window(in_steps, stacks, step, timed_gpu)
        waited_s = sum(timing.seconds for span, timing in window.spans.items() if span.waits_for == "ranks")
        ends_epoch = (step + 1) % (epoch or steps) == 0
        history = {"counters": counters(step), "batch": (("float32", shape(step)),), "waits": ((step + 1, waited_s),)}
        windows.append(replace(window, steps=1, epochs=int(ends_epoch), **history))
    return Run(
        name="train.py",
        wall_s=sum(window.seconds() for window in windows),
        steps=steps,
        phases=by_phase(item for window in windows for item in window.phases().items()),
        settings={**under.settings, **dict(settings)},
        work=_without_none({**under.work, "device": "cuda" if timed_gpu else "cpu", **dict(work)}),
        signs=dict(signs),
        origins={name: script.location(line) for name, line in {**under.origins, **dict(origins)}.items()},
        windows=tuple(windows),
        batches=tuple(window.batch for window in windows[1:]),
        worker_samples=tuple(Sample(one.span, stacks[one], one.state, one.ms(0) / 1000, steps) for one in worker),
        inspections=(inspect(script),) if inspect else (),
        code={FILE: script.text},
        **fields,
    )


def build(*activities, **options):
    return diagnose(recorded(*activities, **options))


def build_ranks(*runs, hosts=None):
    """One job of these `recorded` runs, as its ranks in order."""

    def reader(rank, run):
        work = {**run.work, "rank": rank, "world_size": len(runs)}
        about = Rank(rank, hosts[rank] if hosts else "node", run.steps, None, {}, None)
        return lambda _with_samples: replace(run, work=work, ranks=(about,))

    readers = tuple(reader(rank, run) for rank, run in enumerate(runs))
    return diagnose(replace(readers[0](True), rank_readers=readers))


def two_ranks(*activities, **options):
    """Both do the same."""
    return build_ranks(*[recorded(*activities, **options)] * 2)


def _model(ms):
    return [
        spend(FORWARD, 0.3 * ms, "loss = model(batch)", MODULE, state="native", gpu_busy=1),
        spend(BACKWARD, 0.6 * ms, "loss.backward()", AUTOGRAD, state="native", gpu_busy=1),
        spend(UPDATE, 0.1 * ms, "optimizer.step()", SGD, state="native", gpu_busy=1),
    ]


def _window(activities, stacks, step, timed_gpu, hits=1):
    timed = [(one, one.ms(step) / 1000) for one in activities]
    window = _spent([(one.span, stacks[one], one.state, seconds, one.calls) for one, seconds in timed if seconds], hits)
    if not timed_gpu:
        return window
    pieces = []
    for one, seconds in timed:
        busy_s = 0.0 if one.span.waits_for == "ranks" else seconds * one.gpu_busy
        pieces += [(one.span, stacks[one], one.state, seconds - busy_s, one.calls)] if seconds else []
        # The work that the host waits for is the forward pass's.
        work = _WORK_ON_A_GPU.get(one.span.phase, _WORK_ON_A_GPU["forward"])
        pieces += [(work, (), "device", busy_s, 0)] if busy_s else []
    return replace(_spent(pieces, hits), timed_steps=1, host_spans=window.spans, host_samples=window.samples)


def _spent(pieces, hits):
    spans, samples = {}, []
    for span, stack, state, seconds, calls in pieces:
        spans[span] = Timing(calls, seconds + spans.get(span, Timing(0, 0.0)).seconds)
        if seconds and (stack or span.on_device):
            samples.append(Sample(span, stack, state, seconds, hits if stack else 0))
    return Window(0, 0, spans, tuple(samples))


def _without_none(facts):
    return {name: value for name, value in facts.items() if value is not None}
