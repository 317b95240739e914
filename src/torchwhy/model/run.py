import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from ..probe.schema import Awaited, Counter, Family, Phase, Setting, SpanKind, SpanName, Work
from .experiment import Experiment
from .finding import Finding, Location
from .fix import Option
from .frame import Frame as Frame
from .inspection import Inspection
from .memory import Census, WorkerMemory
from .rank import Lateness, Rank
from .recent import Recent
from .stall import Stall

PHASES: tuple[str, ...] = tuple(phase for name, phase in vars(Phase).items() if name.isupper())
MODEL_PHASES = (Phase.ROLLOUT, Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER, Phase.GRAPH)
EVALUATION_PHASES = (Phase.VALIDATION, Phase.TEST, Phase.PREDICT)
# Among the phases of one slow step, the part of which only the length was measured.
UNTIMED = "untimed"
_PRINTED_FUNCTION = re.compile(r"(.+):(\d{1,9})\((.+)\)")

Key = TypeVar("Key", bound=Hashable)
# The dtype and shape of each tensor in a batch.
Tensors = tuple[tuple[str, tuple[int, ...]], ...]


@dataclass(frozen=True, eq=False)
class Span:
    """A timed activity, reached by one path from a root."""

    name: str
    phase: str
    scope: str
    """How often it recurs: `startup`, `step`, `epoch`, `evaluation` or `shutdown`."""
    parent: "Span | None" = None

    def path(self) -> Iterator["Span"]:
        """This span, and then those around it."""
        span: Span | None = self
        while span is not None:
            yield span
            span = span.parent

    @property
    def waits_for(self) -> str | None:
        """`ranks` in a collective, and `device` in a call that reads a value back from one or copies to it."""
        if self.name.startswith(SpanKind.WAITS_FOR_RANKS):
            return Awaited.RANKS
        return Awaited.DEVICE if self.name.startswith(SpanKind.WAITS_FOR_DEVICE) else None

    @property
    def on_device(self) -> bool:
        """Whether this is a device's work, and not the host's."""
        return self.name == SpanName.ON_DEVICE

    @property
    def callback(self) -> str | None:
        """The class of the Lightning callback in whose hook this time was spent."""
        name = next((span.name for span in self.path() if span.name.startswith(SpanKind.CALLBACK)), None)
        return name and name.removeprefix(SpanKind.CALLBACK).rpartition(".")[0].partition("{")[0].rpartition(".")[2]


class Timing(NamedTuple):
    calls: int
    seconds: float
    """Exclusive of the spans inside."""


class DeviceTiming(NamedTuple):
    host_s: float
    device_s: float
    idle_s: float
    """The part of `device_s` in which the device had nothing to do."""


class Sample(NamedTuple):
    span: Span
    stack: tuple[Frame, ...]
    """Outermost first."""
    state: str
    """`python` (holding the GIL), `native` (computing without it), `blocked`, `collecting` or `unknown`.

    Or `gil`: waiting for another thread to let go of it. The stack is then that thread's.
    Or `device`, for a device's work, which has no stack.
    """
    seconds: float
    hits: int


@dataclass(frozen=True)
class Window:
    """A stretch of the run: some whole steps, or the time before, between or after training.

    Where a GPU was timed, it is on that clock. A span of the host's then has only the time for which it kept the GPU
    idle, with the samples taken meanwhile, and the GPU's work has spans of its own.
    """

    steps: int
    epochs: int
    spans: Mapping[Span, Timing]
    samples: tuple[Sample, ...] = ()
    counters: Mapping[str, float] = field(default_factory=dict)
    """As they stood at its end: `memory_bytes`, `full_collections`, `waited_for_core_s` and a GPU's `device_*`."""
    unfinished: bool = False
    """The process died before closing it, so only its phases are known."""
    set_aside: bool = False
    """Its steps were inspected or ran under torch.profiler, or a GPU had yet to run them. They are not in timings."""
    timed_steps: int = 0
    device: Mapping[Span, DeviceTiming] = field(default_factory=dict)
    """For the steps that were timed on a GPU. A span stands for its neighbours of the same phase too."""
    waits: tuple[tuple[int, float], ...] = ()
    """For some single steps, the step's number and its wait for other ranks."""
    batch: Tensors = ()
    """Its first."""
    borrowed: bool = False
    """It is from another of a race's runs, so it adds to the timings but is no part of this run's history."""
    batches: int = 0
    """Those that it ran before any training."""
    stage: int = 0
    """Its place in `Run.stages`."""
    inspected: bool = False
    host_spans: Mapping[Span, Timing] | None = None
    """As the host's clock had them. None unless the window is on a GPU's."""
    host_samples: tuple[Sample, ...] = ()
    untimed_steps: int = 0
    """Those of its steps whose phases are estimates."""
    stretches: int = 0
    """The unbroken runs of such steps. Each begins and ends in mid-step."""
    picked: "Window | None" = None
    """The timed steps that stand for the untimed."""
    variance: Mapping[str, float] = field(default_factory=dict)
    """By phase, of its estimated seconds."""
    estimated: frozenset[Span] = frozenset()
    """The spans that were given a share of untimed steps. The others' times are exact."""

    def on_host(self) -> "Window":
        if self.host_spans is None:
            return self
        return replace(self, spans=self.host_spans, samples=self.host_samples, host_spans=None, host_samples=())

    def seconds(self, scope: str | None = None) -> float:
        return sum(timing.seconds for span, timing in self.spans.items() if scope in (None, span.scope))

    def phases(self, scope: str | None = None) -> dict[str, float]:
        return by_phase((span.phase, time.seconds) for span, time in self.spans.items() if scope in (None, span.scope))


def span_totals(windows: Iterable[Window]) -> dict[Span, Timing]:
    totals: dict[Span, Timing] = {}
    for window in windows:
        for span, timing in window.spans.items():
            so_far = totals.get(span, Timing(0, 0.0))
            totals[span] = Timing(so_far.calls + timing.calls, so_far.seconds + timing.seconds)
    return totals


def summed(amounts: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    totals: dict[Key, float] = {}
    for key, amount in amounts:
        totals[key] = totals.get(key, 0.0) + amount
    return totals


def by_phase(times: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals = summed(times)
    return {phase: totals[phase] for phase in PHASES if phase in totals}


@dataclass(frozen=True)
class SlowStep:
    step: int
    phases: Mapping[str, float]


@dataclass(frozen=True)
class Row:
    kind: str
    """`action`, `callback`, `span` (the user's own), `function`, `line`, `operator`, `module` or `kernel`."""
    name: str
    calls: int | None
    total_s: float
    self_s: float | None
    phase: str | None = None
    depth: int = 0
    location: Location | None = None
    action: str | None = None
    """The action under which another profiler listed this function or operator."""
    device_s: float | None = None
    """Time on the accelerator, without that of the operators inside."""
    early_s: float | None = None
    late_s: float | None = None
    """A line's time a step, in the first and the last third of the steady state."""

    @property
    def definition(self) -> Location | None:
        """For a function that is named as cProfile prints it: `model.py:12(forward)`."""
        found = _PRINTED_FUNCTION.fullmatch(self.name) if self.kind == "function" else None
        return Location(found[1], int(found[2]), found[3]) if found else None


@dataclass(frozen=True)
class Hot:
    """A line that takes much of the time, without that of the other listed lines which it calls."""

    location: Location | None
    """None for a part of a phase that samples do not place, such as a GPU's work."""
    step_s: float | None
    share: float
    """Of the steady training time or, with no steps, of the run after its imports."""
    calls: float | None
    """In a step or, with no steps, in the run. None where they were not counted."""
    doing: str
    rarely: str = field(default="", repr=False)
    """The end of `doing`, for a line whose time is not spread over the steps."""
    backward_s: float | None = None
    """The part of `step_s` that is the line's share of the backward pass. None where that was not split."""
    flops_per_s: float | None = None
    """For a line whose time is mostly in matrix products or convolutions."""


@dataclass(frozen=True)
class Opportunity:
    """A change that often speeds up a sound run. It is no finding, and its gain has not been measured."""

    change: str
    title: str
    at_stake_s: float
    """The time a step of the work that it would speed up. It can gain only a part of that."""
    location: Location | None = None
    """For a change to one line."""
    option: Option | None = field(default=None, repr=False)
    """`change`, if it sets one."""


@dataclass(frozen=True)
class DeviceTime:
    """What an accelerator did during a trace's steps. Work that overlaps on several streams counts once."""

    busy_s: float
    idle_s: float
    copy_s: float
    communication_s: float
    exposed_communication_s: float
    """With no computation beside it."""
    sync_calls: int
    sync_s: float
    """The host's wait in those calls."""
    idle_for_data_s: float
    idle_after_sync_s: float
    """From the end of a call that drained the device to its next work, apart from the wait for data."""


@dataclass(frozen=True)
class Steady:
    """Training after warm-up."""

    warmup_steps: int
    warmup_s: float
    steps: int
    seconds: float
    """With the validation and the work between epochs that came between these steps."""
    phases: Mapping[str, float]
    """A split of `seconds`."""
    step_s: float
    """The mean step alone."""
    untimed_steps: int = 0
    """Those of `steps` that were counted and measured whole, but whose phases are estimates."""
    margin: float = 0.0
    """With 95% confidence, no phase's share of `seconds` is out by more than this."""


@dataclass(frozen=True)
class Stage:
    """One model's training, or one search."""

    name: str
    steps: int
    step_s: float | None = None
    """The mean step alone, after the stage's own warm-up."""
    kind: str = field(default="", repr=False)
    """Empty for one model's training."""
    optimizers: tuple[str, ...] = field(default=(), repr=False)
    warmup_steps: int = field(default=0, repr=False)
    seconds: float = field(default=0.0, repr=False)
    """With its warm-up, validation and work between epochs."""


@dataclass(frozen=True)
class Run:
    name: str
    wall_s: float | None
    steps: int | None
    phases: Mapping[str, float]
    """Exclusive seconds. A phase that the source could not see is absent."""
    rows: tuple[Row, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    work: Mapping[str, Any] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    steady: Steady | None = None
    source: str = ""
    """The path that it was read from."""
    command: tuple[str, ...] = ()
    exit_status: int | None = None
    complete: bool = True
    failure: str | None = None
    """The type of the exception that ended it."""
    cut_short: bool = False
    """Whether `--steps` ended it."""
    diagnosed: bool = False
    """Whether there was enough evidence for the rules to run."""
    windows: tuple[Window, ...] = field(default=(), repr=False)
    stacks: Mapping[str, tuple[Sample, ...]] = field(default_factory=dict, repr=False)
    """A recording's timed seconds, shared out over its samples, by period: `steady`, `warm-up` and `outside`."""
    slowest_steps: tuple[SlowStep, ...] = field(default=(), repr=False)
    batches: tuple[Tensors, ...] = field(default=(), repr=False)
    """A sample of the training batches."""
    worker_samples: tuple[Sample, ...] = field(default=(), repr=False)
    """From one worker of the training loader, busy or idle."""
    signs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """`observations`, under the name that recordings and programs know it by."""
    origins: Mapping[str, Location] = field(default_factory=dict, repr=False)
    """The lines that made the `trainer` and the `loader`, called `fit`, and turned on `anomaly_detection`."""
    code: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The text of the user's files, by path."""
    format: str = "recording"
    """Or another profiler's: `simple`, `advanced`, `cprofile`, `operators` or `trace`."""
    profiled_s: float | None = None
    """The time that such a profiler's rows are shares of, where it gives one that is not the wall time."""
    assumed: tuple[str, ...] = ()
    """The settings that were not seen, and are given as their version's default."""
    device_time: DeviceTime | None = None
    device_phases: Mapping[str, float] = field(default_factory=dict)
    """In a recording, the accelerator's seconds per steady step in each phase."""
    limited_by: str | None = None
    """`host` or `device`, where the device was timed."""
    ranks: tuple[Rank, ...] = ()
    """Empty for a run of one process. The other fields are of one of them, `work["rank"]`."""
    lateness: Lateness | None = None
    rank_readers: tuple[Callable[[bool], "Run"], ...] = field(default=(), repr=False)
    """Until the ranks are merged, each reads one of them, with or without its samples: all would not fit in memory."""
    device_idle: Mapping[str, float] = field(default_factory=dict)
    """The part of `device_phases` in which the device was kept waiting by the host."""
    device_utilisation: float | None = None
    """NVML's figure, if it agrees with `device_busy`."""
    experiments: tuple[Experiment, ...] = ()
    """What `prove` has stored with the recording, oldest first."""
    directory: str | None = None
    """Where the command ran."""
    host: str = ""
    stages: tuple[Stage, ...] = ()
    """In order. With several, `steady` is of all their steady steps, and `work` lacks a model or batch that differs."""
    hottest: tuple[Hot, ...] = ()
    """Most time first."""
    other_hottest: tuple[Hot, ...] = field(default=(), repr=False)
    """Where there are findings: the same for the time that they leave, without the backward pass."""
    opportunities: tuple[Opportunity, ...] = ()
    """Most at stake first."""
    inspections: tuple[Inspection, ...] = field(default=(), repr=False)
    device_busy: float | None = None
    """The share of the steady time in which a GPU had this process's work to do, apart from waits for other ranks."""
    host_phases: Mapping[str, float] = field(default_factory=dict)
    """Beside `device_phases`: the host's seconds per steady step in each phase, with its waits for the device."""
    stalls: tuple[Stall, ...] = ()
    """Oldest first."""
    censuses: tuple[Census, ...] = field(default=(), repr=False)
    worker_memory: WorkerMemory = field(default=WorkerMemory(), repr=False)
    killed_for_memory: bool = False
    """Whether the kernel counted such a kill while the command ran."""
    attached: bool = False
    """Whether it was sampled from outside, by `attach`."""
    steps_before: int = 0
    """Those that are left out, where this is only the last part of a run."""
    recent: Recent | None = None

    @property
    def counts_steps(self) -> bool:
        return self.work.get(Work.COUNTS_STEPS) is not False

    @property
    def worst_stall(self) -> Stall | None:
        """The one that did not end, or else the longest."""
        return max(self.stalls, key=lambda one: (not one.went_on, one.seconds), default=None)

    @property
    def slowdowns(self) -> tuple[Finding, ...]:
        """The findings that are about the time of the steps."""
        return tuple(finding for finding in self.findings if not finding.is_alarm)

    @property
    def observations(self) -> Mapping[str, Any]:
        """What the probe noted for particular rules, such as `readbacks` and `recompile_reason`."""
        return self.signs

    @property
    def epochs(self) -> int:
        return sum(window.epochs for window in self.windows)

    @property
    def samples_per_step(self) -> float | None:
        """On all ranks. Where batches of one smaller size were seen too, each epoch is taken to end with one."""
        if not isinstance(full := self.work.get(Work.BATCH_SIZE), int) or not full:
            return None
        leading = ({shape[0] for _, shape in batch if shape} for batch in self.batches)
        sizes = {min(one) for one in leading if len(one) == 1}
        has_short_batch = len(sizes) == 2 and max(sizes) == full and self.epochs < (self.steps or 0)
        missing = (full - min(sizes)) * self.epochs / (self.steps or 1) if has_short_batch else 0
        return (full - missing) * int(self.work.get(Work.WORLD_SIZE, 1))

    @property
    def ran_to_end(self) -> bool:
        return self.complete and not (self.cut_short or self.failure or self.exit_status)

    @property
    def trains(self) -> bool:
        """False where the steps are batches of inference or evaluation."""
        return self.work.get(Work.TRAINS) is not False

    @property
    def whose(self) -> str:
        """For "the ... thread" or "process" that runs the steps."""
        return "training" if self.trains else "loop's"

    @property
    def training_threads(self) -> int:
        return int(max((window.counters.get(Counter.TRAINING_THREADS, 1) for window in self.windows), default=1))

    @property
    def device_work(self) -> dict[str, float]:
        """`device_phases`, without the idle time."""
        return {phase: time - self.device_idle.get(phase, 0.0) for phase, time in self.device_phases.items()}

    @property
    def torch_release(self) -> tuple[int, ...]:
        return self.release_of("torch")

    def release_of(self, package: str) -> tuple[int, ...]:
        """Such as (2, 4). Empty where it is not known."""
        parts = str(self.settings.get(Family.VERSION + package, "")).split(".")[:2]
        return tuple(int(part) for part in parts if part.isdecimal())

    @property
    def commit(self) -> str | None:
        return str(self.settings.get(Setting.GIT_COMMIT) or "") or None

    @property
    def imported(self) -> bool:
        return self.format != "recording"

    @property
    def on_accelerator(self) -> bool:
        return str(self.work.get(Work.DEVICE, "cpu")) != "cpu"
