"""Nest Lightning's actions, whose printed times include one another, and so get exclusive phases."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...model import Row, Run, Span, Timing, Window
from ...model.run import by_phase
from ...model.units import counted, duration, percent
from ...probe.schema import Observation, Phase, Scope, Work
from ..action_roles import STAGE_PHASES, role_in, stage_of
from .lightning_release import releases_of

_SANITY_BATCHES = 2
_ROUNDING = 0.005
_WORTH_SAYING = 0.1
_LARGE_REMAINDER = 0.2
_MOST_HIDDEN_VALIDATION = 0.05
_CLOSURE = ("closure", "outer closure", "optimizer", "batch", "epoch")
_IN_EVALUATION = ("outer evaluation", "evaluation fetch", "evaluation to device", "evaluation hook")
# The roles that can hold each role, innermost first. It goes under the first of them that the table has.
_HOLDERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("batch", "fetch", "to device", "before to device", "batch start", "in epoch"), ("epoch", "stage")),
    "inner fetch": ("fetch", "epoch"),
    "inner to device": ("to device", "epoch", "stage"),
    "optimizer": ("batch", "epoch"),
    "before update": _CLOSURE[2:],
    "outer closure": _CLOSURE[3:],
    "closure": _CLOSURE[1:],
    **dict.fromkeys(("outer forward", "backward", "zero grad", "zero grad hook"), _CLOSURE),
    **dict.fromkeys(("forward", "forward end"), ("outer forward", *_CLOSURE)),
    "backward hook": ("backward", *_CLOSURE),
    **dict.fromkeys(_IN_EVALUATION, ("epoch", "stage")),
    "evaluation": ("outer evaluation", "epoch", "stage"),
    "inner evaluation fetch": ("evaluation fetch", "epoch", "stage"),
}
# The actions whose time is lost where a profiler stops a parent at its first child.
_PARENTS = ("epoch", "batch", "optimizer", "backward", "to device")


class ActionTree:
    """The rows of one report.

    Without `inclusive`, a parent has only the time before its first child. `lost_row_s` is the most that any one row
    missing from the report could hold.
    """

    def __init__(
        self, printed: Sequence[Row], wall_s: float | None, stage: str, inclusive: bool = True, lost_row_s: float = 0.0
    ) -> None:
        stages = {stage_of(row.name) for row in printed} - {None}
        # A title is often left behind. In a table that is not sorted, training's rows may be among the lost ones.
        if not stage and len(stages) == 1 and "FIT" not in stages and lost_row_s < math.inf:
            stage = stages.pop() or ""
        self._wall_s, self._stage, self._inclusive, self._lost_row_s = wall_s, stage, inclusive, lost_row_s
        self._roles = {row.name: role for row in printed if (role := role_in(stage, row.name))}
        self._users_own = [replace(row, kind="span") for row in printed if row.name not in self._roles]
        self._rows: dict[str, list[Row]] = {}
        for row in printed:
            if row.name in self._roles:
                self._rows.setdefault(self._roles[row.name].name, []).append(row)
        self._releases = releases_of(self._roles)
        self._holders = dict(_HOLDERS)
        # Roles that overlap others in a way that the table does not show. They are listed, and not added up.
        self._uncounted = {"anywhere"} if inclusive else set()
        self._warnings: list[str] = []
        self._spans: dict[Span, Timing] = {}
        self._manual = self._shows_manual_optimization()
        self._fit_to_release()
        self._fit_to_optimization()
        self._fit_to_validation()
        self._fit_to_hooks()
        self._fit_to_unknown_optimizer()

    def _total(self, *roles: str) -> float:
        return sum(row.total_s for role in roles for row in self._rows.get(role, ()))

    def _calls(self, *roles: str) -> int | None:
        """Of the first of these roles that the table has."""
        rows = next((self._rows[role] for role in roles if role in self._rows), [])
        return max((row.calls for row in rows if row.calls), default=None)

    def _has(self, *roles: str) -> bool:
        return any(role in self._rows for role in roles)

    def _set_phase(self, role: str, phase: str) -> None:
        for row in self._rows.get(role, ()):
            self._roles[row.name] = self._roles[row.name]._replace(phase=phase)

    def _take_out_of(self, holder: str, roles: Iterable[str]) -> None:
        for role in roles:
            self._holders[role] = tuple(other for other in self._holders[role] if other != holder)

    def _fit_to_release(self) -> None:
        first, last = self._releases
        if last <= (1, 5):
            self._holders["epoch hook"] = ("epoch", "stage")
            self._holders["zero grad hook"] = ("zero grad", *_CLOSURE)
        if last <= (1, 4):
            self._holders["batch start"] = ("batch", "epoch")
        if last <= (1, 3):
            self._holders["backward hook"] = _CLOSURE
        if "predict_step" in self._roles:  # To 1.5.
            self._holders["prediction hook"] = ("evaluation",)
        if first >= (1, 7) and last <= (1, 9):
            self._holders["before to device"] = _HOLDERS["inner to device"]

    def _fit_to_optimization(self) -> None:
        """Usually the optimizer's row holds a closure, which holds forward and backward. These are the exceptions."""
        has_old_name = "optimizer_step" in self._roles
        if self._manual:
            self._fit_to_manual_optimization()
        elif has_old_name and (self._closure_outlasts_optimizer() or self._has("batch")):
            self._take_out_of("optimizer", self._holders)  # The update alone: to 1.0.3, and under AMP in 1.1.
        elif has_old_name and self._closure_s():
            self._warnings.append(
                "This table can be read two ways. optimizer_step is taken to contain forward and backward, as it does "
                f"from Lightning 1.0.4. In an earlier one the optimizer took all {duration(self._total('optimizer'))}."
            )
        elif self._shows_accumulation():
            self._fit_to_accumulation()
        elif self._has("optimizer") and not (self._has("closure") or (self._forward_s() and self._has("backward"))):
            self._set_phase("optimizer", "other")
            self._warnings.append(
                "optimizer_step contains forward and backward, and a row for one of them is missing, so its time "
                "cannot be split and counts as other."
            )

    def _forward_s(self) -> float:
        return self._total("outer forward") or self._total("forward")

    def _closure_s(self) -> float:
        return self._total("closure") or self._forward_s() + self._total("backward")

    def _closure_outlasts_optimizer(self) -> bool:
        return self._inclusive and self._total("optimizer") < (1 - _ROUNDING) * self._closure_s()

    def _shows_manual_optimization(self) -> bool:
        names = [row.name for row in self._rows.get("optimizer", ())]
        by_release = "optimizer_step" in names and self._releases.first >= (1, 6)
        by_name = any("without_closure" in name or "{" in name for name in names)
        backward_has_no_row = self._has("backward hook") and not self._has("backward", "closure")
        by_times = backward_has_no_row and (not names or self._closure_outlasts_optimizer())
        return self._has("forward") and (by_release or by_name or by_times)

    def _shows_accumulation(self) -> bool:
        optimizers = len(self._rows.get("optimizer", ()))
        steps, updates = self._calls("batch", "forward", "outer forward") or 0, self._calls("optimizer") or 0
        skips_updates = optimizers == 1 and 0 < updates < steps
        return self._inclusive and optimizers > 0 and (skips_updates or self._closure_outlasts_optimizer())

    def _fit_to_manual_optimization(self) -> None:
        for role in ("optimizer", "backward", "zero grad", "zero grad hook"):
            self._holders[role] = ("forward",)
        self._holders["backward hook"] = ("backward", "forward")
        self._holders["before update"] = ("optimizer", "forward")
        self._take_out_of("optimizer", ["closure", "outer forward", "forward", "forward end"])
        if not self._has("backward"):
            self._warnings.append("Optimization is manual, so backward has no row: its time is inside forward.")

    def _fit_to_accumulation(self) -> None:
        steps, updates = self._calls("batch", "forward", "outer forward"), self._calls("optimizer")
        self._take_out_of("optimizer", self._holders)
        self._uncounted.add("optimizer")
        if self._has("closure") or (self._has("backward") and self._has("forward", "outer forward")):
            self._set_phase("batch", "optimizer")
        if self._lost_row_s and updates == steps:  # No step went without an update: another optimizer's row is lost.
            return
        counts = f" ({counted(updates, 'update')} in {counted(steps, 'step')})" if steps and updates else ""
        self._warnings.append(
            f"Gradients are accumulated{counts}, so optimizer_step holds only some of the forward and backward passes. "
            "The optimizer phase is what they leave of run_training_batch, overhead included."
        )

    def _steps_per_update(self) -> int | None:
        """The steps to an update, where the calls allow just one number. An epoch's last update may have fewer."""
        steps, updates = self._calls("batch", "outer forward", "forward"), self._calls("optimizer")
        # With several optimizers, or one that reruns its closure, forward runs more than once in a step.
        if self._manual or not steps or not updates or (self._calls("forward") or steps) != steps:
            return None
        if math.isclose(steps / updates, round(steps / updates), rel_tol=_ROUNDING):
            return round(steps / updates)
        epochs, fewest = self._calls("epoch") or updates, math.ceil(steps / updates)
        return fewest if epochs < updates < steps and (steps - epochs) // (updates - epochs) == fewest else None

    def _fit_to_validation(self) -> None:
        """The sanity check has validation's row names, but runs before the epoch."""
        seconds = self._total("outer evaluation") or self._total("evaluation")
        fits_outside = self._wall_s is None or seconds <= self._wall_s - self._total("epoch")
        if self._has("epoch") and self._calls("outer evaluation", "evaluation") == _SANITY_BATCHES and fits_outside:
            self._take_out_of("epoch", [*_IN_EVALUATION, "evaluation", "inner evaluation fetch"])

    def _fit_to_hooks(self) -> None:
        """A strategy or a loop of the user's own may call a hook from elsewhere, which the times then show."""
        if self._inclusive and self._total("backward hook") > (1 + _ROUNDING) * self._total("backward"):
            self._take_out_of("backward", ["backward hook"])
        if self._wall_s and self._total("epoch", "epoch hook") > (1 + _ROUNDING) * self._wall_s:
            self._holders["epoch hook"] = ("epoch", "stage")

    def _fit_to_unknown_optimizer(self) -> None:
        """Without the update itself, zero_grad and the like would pass for the whole of the optimizer's time."""
        roles = {role.name for role in self._roles.values() if role.phase == Phase.OPTIMIZER} - self._uncounted
        if not (self._inclusive and roles & {"optimizer", "batch"}):
            for name, role in self._roles.items():
                if role.phase == Phase.OPTIMIZER:
                    self._roles[name] = role._replace(phase=Phase.OTHER)

    def _holder(self, role: str) -> str | None:
        return next((holder for holder in self._holders.get(role, ()) if holder in self._rows), None)

    def _walk(self, holder: str | None, parent: Span | None, depth: int, in_epoch: bool) -> Iterator[Row]:
        """The rows inside this role, each followed by those inside it. Their own times are noted in `_spans`."""
        for role, rows in self._groups_inside(holder):
            _, phase, scope = self._roles[rows[0].name]
            is_sanity_check = scope == Scope.EVALUATION and not in_epoch and self._has("epoch")
            span = Span(rows[0].name, phase, "startup" if is_sanity_check else scope, parent)
            if role in self._uncounted or (role in _PARENTS and not self._inclusive):
                yield from (replace(row, depth=depth) for row in rows)
            else:
                inside_s = self._total(*self._counted_inside(role)) if self._inclusive else 0.0
                own_s = max(0.0, sum(row.total_s for row in rows) - inside_s)
                self._spans[span] = Timing(rows[0].calls or 0, own_s)
                shown_s = own_s if len(rows) == 1 else None
                yield from (replace(row, self_s=shown_s, phase=phase, depth=depth) for row in rows)
            yield from self._walk(role, span, depth + 1, in_epoch or role == "epoch")

    def _groups_inside(self, holder: str | None) -> list[tuple[str, list[Row]]]:
        """The longest first. Several optimizers share one closure row, so rows that hold others stay together."""
        groups = []
        for role, rows in self._rows.items():
            if self._holder(role) == holder:
                groups += [(role, rows)] if self._counted_inside(role) else [(role, [row]) for row in rows]
        return sorted(groups, key=lambda group: -sum(row.total_s for row in group[1]))

    def _counted_inside(self, holder: str) -> list[str]:
        return [role for role in self._rows if self._holder(role) == holder and role not in self._uncounted]

    def _rest_of_epoch(self) -> float:
        loops = [name for name, role in self._roles.items() if role.name in ("epoch", "stage")]
        return sum(time.seconds for span, time in self._spans.items() if span.name in loops)

    def _may_hide_validation(self) -> bool:
        """Validation runs inside the epoch, so without its rows it would pass for a part of each step."""
        lost = [roles for roles in (["outer evaluation", "evaluation"], ["evaluation fetch"]) if not self._has(*roles)]
        hidden_s = min(self._rest_of_epoch(), self._lost_row_s * len(lost)) if lost else 0.0
        return self._has("epoch") and hidden_s > _MOST_HIDDEN_VALIDATION * self._total("epoch")

    def as_run(self, form: str) -> Run:
        rows = (*self._walk(None, None, 0, False), *self._users_own)
        phases = self._phases()
        steps = self._calls("batch", "outer forward", "forward")
        # Before 1.1 no row holds a whole step, but its parts are all there.
        whole_steps = self._has("epoch", "batch") or all(map(self._has, ("fetch", "outer forward", "backward")))
        if self._may_hide_validation():
            whole_steps = False
            self._warnings.append(
                "The rows that are cut off may be validation's, which runs inside the epoch, so the time of a step is "
                "unknown. The whole table would give it."
            )
        windows = [Window(0, 0, self._spans)] if phases else []
        if phases and steps and whole_steps and self._inclusive:
            spans = self._without_idle_epoch_hooks()
            once = {span: time for span, time in spans.items() if span.scope in (Scope.STARTUP, Scope.SHUTDOWN)}
            recurring = {span: time for span, time in spans.items() if span not in once}
            windows = [Window(0, 0, once), Window(steps, self._calls("epoch") or 0, recurring)]
        work = {
            Work.FRAMEWORK: "lightning" if self._roles else None,
            Work.ACCUMULATION: self._steps_per_update(),
            Work.STAGE: self._stage.lower(),
        }
        return Run(
            name="",
            wall_s=self._wall_s,
            steps=steps,
            phases=phases,
            rows=rows,
            work={name: value for name, value in work.items() if value},
            warnings=(*self._warnings, *self._blind_spots(phases)),
            windows=tuple(windows),
            signs={
                Observation.LOST_ROW_S: self._lost_row_s,
                Observation.ROLES: {name: role.name for name, role in self._roles.items()},
            },
            format=form,
        )

    def _without_idle_epoch_hooks(self) -> dict[Span, Timing]:
        """Hooks that did next to nothing do not measure the work between epochs, as the rest of it has no row."""
        hooks_s = sum(time.seconds for span, time in self._spans.items() if span.scope == Scope.EPOCH)
        if hooks_s >= _ROUNDING * self._total("epoch"):
            return self._spans
        once = {span: replace(span, scope=Scope.STARTUP) for span in self._spans if span.scope == Scope.EPOCH}
        return {once.get(span, span): time for span, time in self._spans.items()}

    def _phases(self) -> dict[str, float]:
        phases = by_phase((span.phase, time.seconds) for span, time in self._spans.items())
        if not self._inclusive:  # Most of it went uncounted.
            phases.pop("other", None)
        if self._wall_s is None or not phases:
            return phases
        named = {phase: seconds for phase, seconds in phases.items() if phase != Phase.OTHER}
        rest_s = self._wall_s - sum(named.values())
        if rest_s < -_ROUNDING * self._wall_s:
            self._warnings.append("The rows add up to more than the total however they nest, so no phases are given.")
            return {}
        if (outside_s := rest_s - phases.get("other", 0.0)) > 0:
            self._spans[Span("outside every row", "other", "startup")] = Timing(1, outside_s)
            if outside_s > _WORTH_SAYING * self._wall_s:
                holds = "the rows that are cut off, " if self._lost_row_s else ""
                self._warnings.append(
                    f"{duration(outside_s)} of the total ({percent(outside_s / self._wall_s)}) is in no row, and "
                    f"counts as other. That has {holds}set-up and any idle time since the profiler was made."
                )
        return by_phase([*named.items(), ("other", max(0.0, rest_s))])

    def _time_in_no_row(self, has_data: bool) -> Iterator[str]:
        evaluating = self._stage in STAGE_PHASES and self._has("evaluation", "outer evaluation")
        rest_s, loop = self._rest_of_epoch(), "loop" if evaluating else "epoch"
        if not has_data and (evaluating or self._has("epoch")):
            why = "Lightning 1.6 has no row for it" if self._releases.last == (1, 6) else "the table has no row for it"
            where = f"the {duration(rest_s)} of the {loop}" if self._has("epoch", "stage") else "the time"
            yield f"Data time is unknown: {why}. It is within {where} that no other row explains."
        elif rest_s > _LARGE_REMAINDER * self._total("epoch", "stage"):
            lost = "The rows that are cut off, starting" if self._lost_row_s else "Starting"
            yield (
                f"{duration(rest_s)} of the {loop} is in no row. {lost} the loaders' workers, a logger's writes and "
                "waits for a GPU or another rank all land there."
            )

    def _blind_spots(self, phases: dict[str, float]) -> Iterator[str]:
        if self._users_own and self._roles:
            yield "Actions with names of your own may overlap any other, so they are in no phase."
        elif self._users_own:
            yield "None of these actions is Lightning's, so how they nest and their phases are unknown."
        if phases and self._inclusive:
            yield from self._time_in_no_row("data" in phases)
        shared = (self._calls("to device") or 0) > (self._calls("batch") or 0) + _SANITY_BATCHES
        if shared and self._has("batch") and phases.get("transfer", 0.0) > _WORTH_SAYING * sum(phases.values()):
            yield "One row holds the transfers of training and of validation, so transfer includes both."
