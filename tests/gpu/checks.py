"""Holds a report against the truth of the same run."""

import pytest
from pytest import approx

from gpu.install import REAL

# How far a figure may be from the truth, as a share of the step.
TOLERANCE = 0.10


def model_phases(device_s, **more):
    """What `parts.network(device_s)` plants, with `more` added to it."""
    phases = {"forward": device_s * 3 / 8, "backward": device_s * 5 / 8}
    return {phase: phases.get(phase, 0) + more.get(phase, 0) for phase in phases | more}


def check_times(run, truth, planted, all_work_asked_for=True, short_kernels=False):
    """`planted` has the seconds a step that each phase takes at least, on the device's clock.

    Whatever more a step truly took is the host's noise, which may fall in any phase. Real hardware knows its busy time
    only if `all_work_asked_for`, so not where copies or torch's own kernels matter. Polls miss `short_kernels`,
    whose share of a step is the larger the faster the host is.
    """
    steady = truth.steady(run)
    margin_s = TOLERANCE * steady.period_s
    assert run.steps == approx(truth.steps, abs=1)  # A capture may count as one.
    assert run.steady.step_s == approx(steady.step_s, abs=margin_s), steady
    assert run.steady.seconds / run.steady.steps == approx(steady.period_s, abs=margin_s), steady

    planted = {"validation": steady.validation_s, **planted}
    noise_s = steady.period_s - sum(planted.values())
    assert noise_s > -margin_s, f"The loop does not take the time that it is meant to: {steady}"
    phases = step_phases(run)
    for phase in sorted(phases | planted):
        least_s = planted.get(phase, 0)
        assert least_s - margin_s <= phases.get(phase, 0) <= least_s + max(noise_s, 0) + margin_s, (phase, phases)

    if short_kernels:
        assert any("busier than these figures say" in warning for warning in run.warnings)
        assert REAL or run.device_busy <= steady.busy + TOLERANCE, steady
    elif all_work_asked_for or not REAL:
        assert run.device_busy == approx(steady.busy, abs=TOLERANCE), steady
    assert not truth.violations
    assert not [warning for warning in run.warnings if "turned off" in warning]


def step_phases(run):
    """A plain loop's copies count as `forward`, so a trainer's are put there too."""
    phases = {phase: seconds / run.steady.steps for phase, seconds in run.steady.phases.items()}
    phases["forward"] = phases.get("forward", 0) + phases.pop("transfer", 0)
    return phases


def findings(run):
    return [finding for finding in run.findings if finding.cause != "busy-machine"]


def check_sound(run):
    assert findings(run) == []


def check_cause(run, first, also=()):
    """Returns the first finding, which has to be a cause in `first`. Others are false, unless they are in `also`.

    `first` gives for each cause a part of the line or the function's name that it must point at, or None for any.
    """
    found = findings(run)
    if not found:
        pytest.fail(f"There is no finding, and {' or '.join(first)} was planted")
    assert found[0].cause in first, found[0]
    assert [finding for finding in found if finding.cause not in (*first, *also)] == []
    if place := first[found[0].cause]:
        assert found[0].location, found[0]
        assert place in (found[0].location.source or "") or place == found[0].location.function, found[0]
    return found[0]
