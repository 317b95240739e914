import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from ...model import Finding, Grade, Row, Run, Span
from ...model.run import span_totals
from ...model.units import counted, duration
from ...probe.schema import Observation, Phase, Scope, Work
from ..claim import Charge

MOST = 0.5
# Where the whole of training is unknown, a share of what is known overstates, so it must be this much larger.
_MARGIN = 2.0
# Of the rows that a sorted table lost, at most this many are taken to be as large as the last one that it kept.
_LARGE_LOST_ROWS = 10
# What is allowed for backward and the update, as a multiple of forward, where a report leaves them out.
_UNLISTED = 3
# In a run of a few batches, some hook or other is the longest. That is not worth a finding.
_LEAST_S = 0.25
# A bar redraws in a few milliseconds.
_LONGEST_REDRAW_S = 0.02
_EVALUATING = {"validate": "validation", "test": "test", "predict": "predict"}


@dataclass(frozen=True)
class Calls:
    """The calls of the functions or operators that have some name."""

    longest: Row
    costs: Mapping[str, float]
    """Seconds, by the action that they are listed under."""

    def __str__(self) -> str:
        row = self.longest
        method = re.search(r"method '(\w+)' of", row.name)
        name = f".{method[1]}()" if method else row.name
        where = f" under {row.action}" if row.action else ""
        return f"{counted(row.calls or 0, 'call')} of {name}{where} took {duration(row.total_s)}."


@dataclass(frozen=True)
class ProgressBar:
    costs: Mapping[str, float]
    batch_s: float
    hook: str
    """The one that has most of the time."""
    waits_for_device: bool
    """Whether it may be, since it takes far longer than a redraw."""


class Table:
    """Another profiler's report, with the time in it that no finding has been charged yet."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.findings: list[Finding] = []
        self.timed = span_totals(run.windows)
        self.spans = {
            span: timing for span, timing in self.timed.items() if span.scope not in (Scope.STARTUP, Scope.SHUTDOWN)
        }
        """Those of the loop."""
        self._free = {span.name: timing.seconds for span, timing in self.spans.items()}
        self._by_cause: dict[str, dict[str, float]] = defaultdict(dict)
        self.evaluation = _EVALUATING.get(str(run.work.get(Work.STAGE)))
        """The phase of the model's steps, if this is not a report on training."""
        self.lost_s: float = _LARGE_LOST_ROWS * run.observations.get(Observation.LOST_ROW_S, 0.0)
        """The most time that the rows which are cut off could hold."""
        self.whole_s = run.steady.seconds if run.steady else self._loop_s() or run.profiled_s or run.wall_s
        """The time that a cost is a share of, if the report gives it."""
        if run.format == "operators" and run.profiled_s:
            # A host that runs ahead of its device does its waiting after the steps.
            self.whole_s = max(self.whole_s or 0.0, run.profiled_s)
        self._known_s = max(sum(self._free.values()), max((row.total_s for row in run.rows), default=0.0))

    def _loop_s(self) -> float | None:
        """The time in a table's loop, where it has no count of steps. Its total would add set-up and idle time."""
        listed_s = sum(self._free.values())
        roles = {self.role(span.name) for span in self.spans}
        if roles & {"epoch", "stage"}:
            return listed_s
        if self.run.wall_s and roles:
            in_rows_s = sum(row.self_s or 0.0 for row in self.actions)
            return listed_s + min(self.lost_s, max(0.0, self.run.wall_s - in_rows_s))
        return listed_s if self.evaluation and "evaluation" in roles else None

    # What the report says.

    @property
    def on_cpu(self) -> bool:
        """Whether it is known that no accelerator was used."""
        return self.run.work.get(Work.DEVICE) == "cpu"

    @property
    def mostly_model(self) -> bool:
        model_s = sum(
            self.run.phases.get(phase, 0.0) for phase in (Phase.FORWARD, Phase.BACKWARD, self.evaluation or "")
        )
        return bool(self.whole_s and model_s > MOST * self.whole_s)

    @property
    def actions(self) -> list[Row]:
        return [row for row in self.run.rows if row.kind == "action"]

    def action(self, name: str) -> Row:
        return next(row for row in self.actions if row.name == name)

    def longest_action(self, phase: str) -> Row | None:
        return max((row for row in self.actions if row.phase == phase), key=lambda row: row.total_s, default=None)

    def role(self, action: str) -> str | None:
        """Its place in Lightning's loop. An action of the user's own has none."""
        roles: Mapping[str, str] = self.run.observations.get(Observation.ROLES, {})
        return roles.get(action)

    def recurs(self, action: str) -> bool:
        return action in self._free

    def evaluation_batches(self) -> int:
        """A fetch is tried once more than there are batches in some versions, so it is the last resort."""
        for roles in (("evaluation", "outer evaluation"), ("evaluation fetch",)):
            if calls := [row.calls for row in self.actions if row.calls and self.role(row.name) in roles]:
                return max(calls)
        return 0

    def functions(self) -> list[Row]:
        """The functions and operators that may be the loop's."""
        rows = [row for row in self.run.rows if row.kind in ("function", "operator")]
        return [row for row in rows if self.run.format != "advanced" or self.recurs(row.action or "")]

    def calls_of(
        self, name: str, fewest: int = 2, fits: Callable[[Row], bool] | None = None, without_causes: Iterable[str] = ()
    ) -> Calls | None:
        """The time of `without_causes` is taken off: a table does not say whether it is inside these calls."""
        pattern = re.compile(name)
        rows = [row for row in self.functions() if (row.calls or 0) >= fewest and pattern.search(row.name)]
        # One such function often calls another, so only the longest in each action counts.
        longest: dict[str, Row] = {}
        for row in sorted(filter(fits, rows), key=lambda row: -row.total_s):
            longest.setdefault(row.action or "", row)
        if not longest:
            return None
        costs = {
            action: row.total_s - sum(self._by_cause[cause].get(action, 0.0) for cause in without_causes)
            for action, row in longest.items()
        }
        return Calls(next(iter(longest.values())), costs)

    def progress_bar(self) -> ProgressBar | None:
        costs = self.free(is_bar)
        calls = sum(timing.calls for span, timing in self.spans.items() if is_bar(span))
        if not calls:
            return None
        batch_s = sum(costs.values()) / calls
        return ProgressBar(costs, batch_s, short(largest(costs)), not self.on_cpu and batch_s >= _LONGEST_REDRAW_S)

    def most_of(self, whole_s: float | None) -> float | None:
        """What a row must exceed to be most of this. None if the model's step is missing too, as from one section."""
        phases = self.run.phases
        if not whole_s and phases.get("forward"):
            whole_s = sum(phases.values()) + _UNLISTED * phases["forward"]
        return max(_LEAST_S, MOST * whole_s) if whole_s else None

    def most_of_the_loop(self) -> Span | None:
        """The span whose uncharged time is most of the loop."""
        span = max(self.spans, key=lambda span: self._free[span.name], default=None)
        least_s = self.most_of(self.whole_s)
        return span if span and least_s and self._free[span.name] > least_s else None

    def most_of_the_run(self, scope: str) -> list[Span]:
        """Lightning's actions before or after the loop that take most of the run."""
        least_s = self.most_of(sum(self.run.phases.values()) if self.whole_s or self.run.wall_s else None)
        spans = [span for span in self.timed if span.scope == scope and self.role(span.name)]
        return [span for span in spans if least_s and self.timed[span].seconds > least_s]

    # Words and grades.

    def grade(self, stalls_device: bool) -> Grade:
        """Of a phase's time, which means little without the whole."""
        return "measured" if self.whole_s and (stalls_device or self.on_cpu) else "suspected"

    @property
    def host_grade(self) -> Grade:
        """Of a function's time, which an accelerator's work may overlap."""
        return "measured" if self.on_cpu else "suspected"

    def took(self, row: Row) -> str:
        calls = f" in {counted(row.calls, 'call')}" if row.calls else ""
        return f"{short(row.name)} took {duration(row.total_s)}{calls}.{self.hottest_under(row)}"

    def hottest_under(self, action: Row) -> str:
        return hottest_function(row for row in self.run.rows if row.kind == "function" and row.action == action.name)

    # The time that is left.

    def free(self, wanted: Callable[[Span], object], fewest_calls: int = 0) -> dict[str, float]:
        spans = (span for span, timing in self.spans.items() if wanted(span) and timing.calls >= fewest_calls)
        return {span.name: self._free[span.name] for span in spans}

    def rest_of(self, action: str) -> dict[str, float]:
        return {action: self._free[action]}

    def found(self, cause: str) -> bool:
        return any(finding.cause == cause for finding in self.findings)

    def add_evidence(self, earlier: Finding, text: str) -> None:
        self.findings[self.findings.index(earlier)] = replace(earlier, evidence=f"{earlier.evidence} {text}")

    def settle(self, cause: str, charge: Charge) -> None:
        finding = charge.as_finding(cause)
        if charge.costs is not None:
            self._take(finding, charge.costs, charge.least_share)
        elif charge.outside_s is not None or not self.found(cause):  # A suspicion adds nothing to a priced cause.
            self.findings.append(finding)

    def _take(self, finding: Finding, costs: Mapping[str, float], least_share: float) -> None:
        """Keep the finding, priced at what is still free of these costs, if that is enough."""
        costs = {name: max(0.0, min(seconds, self._free.get(name, seconds))) for name, seconds in costs.items()}
        in_loop = (one for one in self.findings if one.phase not in (Phase.STARTUP, Phase.SHUTDOWN))
        left_s = (self.whole_s or self._known_s) - sum(one.cost_s or 0.0 for one in in_loop)
        cost_s = min(sum(costs.values()), left_s)
        if cost_s <= 0 or cost_s < least_share * (self.whole_s or _MARGIN * self._known_s):
            return
        for name in costs.keys() & self._free.keys():
            self._free[name] -= costs[name]
        self._by_cause[finding.cause].update(costs)
        phase = {span.name: span.phase for span in self.spans}.get(largest(costs), "other")
        step_cost_s = cost_s / self.run.steady.steps if self.run.steady else None
        share = cost_s / self.whole_s if self.whole_s else None
        self.findings.append(replace(finding, cost_s=cost_s, step_cost_s=step_cost_s, share=share, phase=phase))


def is_bar(span: Span) -> bool:
    return "Progress" in (span.callback or "") and span.name.endswith("batch_end")


def largest(costs: Mapping[str, float]) -> str:
    return max(costs, key=costs.__getitem__)


def short(action: str) -> str:
    """Without the kind of its owner, or a callback's settings."""
    owner, _, hook = action.partition("]")[2].rpartition(".")
    return f"{owner.partition('{')[0]}.{hook}" if owner and action.startswith("[") else action


def hottest_function(functions: Iterable[Row]) -> str:
    """A sentence to add to the evidence, if the report lists functions."""
    hottest = max(functions, key=lambda row: row.self_s or 0.0, default=None)
    return f" The largest part, {duration(hottest.self_s)}, is in {hottest.name}." if hottest and hottest.self_s else ""
