"""Charge a step's time to what an accelerator was doing, or waiting for, rather than to where the host stood.

Only some steps are timed on the device, so they give ratios, which are applied to the host's times for all steps.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ..model import Run, Span, Window
from ..model.run import MODEL_PHASES, by_phase
from . import warmup

_FEWEST_TIMED_STEPS = 3
# Host time beyond this multiple of what the timed steps had is a rare stall that they missed, which no queue covers.
_USUAL = 1.5
# Shares of the step for which the device is kept waiting. In the model's phases it also works between launches.
_SURELY_IDLE = 0.2
_KEPT_WAITING = 0.6
_LOW_UTILISATION = 0.65
_NVML_ERROR = 0.05


@dataclass(frozen=True)
class Charges:
    """Seconds by span. Together they add up to the host's time."""

    host: dict[Span, float]
    """The host's time that the device's work did not hide."""
    busy: dict[Span, float]


def charges(windows: Sequence[Window]) -> Charges:
    host: dict[Span, float] = defaultdict(float)
    for window in windows:
        for span, timing in window.spans.items():
            host[span] += timing.seconds
    if not is_timed(windows):
        return Charges(host, {})
    timed: dict[Hashable, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    working: dict[Hashable, Span] = {}
    for window in windows:
        for span, times in window.device.items():
            if span.scope == "step":
                timed[_key(span)] = [old + new for old, new in zip(timed[_key(span)], times, strict=True)]
                working.setdefault(_key(span), span if span.waits_for else Span("on the device", span.phase, "step"))
    groups: dict[Hashable, list[Span]] = defaultdict(list)
    for span in host:
        if span.scope == "step" and _key(span) in timed:
            groups[_key(span)].append(span)
    everywhere = {key: sum(host[span] for span in spans) for key, spans in groups.items()}
    _believe_utilisation(timed, everywhere, working, utilisation(windows))
    rate = sum(window.steps for window in windows) / sum(window.timed_steps for window in windows)
    hidden_s = 0.0
    for key, spans in groups.items():
        (timed_s, _, idle_s), all_s = timed[key], everywhere[key]
        if timed_s and all_s:
            usual_s = all_s if spans[0].waits_for else min(all_s, _USUAL * rate * timed_s)
            hidden = usual_s * max(0.0, 1 - idle_s / timed_s)
            hidden_s += hidden
            host.update({span: host[span] * (1 - hidden / all_s) for span in spans})
    busy = {working[key]: max(0.0, device_s - idle_s) for key, (_, device_s, idle_s) in timed.items()}
    busy_s = sum(busy.values())
    if not busy_s:
        return Charges(charges([replace(window, timed_steps=0) for window in windows]).host, {})
    return Charges(host, {span: hidden_s * time / busy_s for span, time in busy.items() if time})


def _believe_utilisation(
    timed: dict[Hashable, list[float]], host: dict[Hashable, float], spans: dict[Hashable, Span], used: float | None
) -> None:
    """Work that ends by waiting for the device, as `nonzero` does, leaves it caught up without its having been idle."""
    outside = {key: times for key, times in timed.items() if times[0] and spans[key].phase not in MODEL_PHASES}
    # Over all steps, as utilisation is: the timed ones may have more than their share of a rare stall.
    idle_s = sum(host.get(key, 0.0) * times[2] / times[0] for key, times in outside.items())
    if used is not None and idle_s > (most_s := (1 - used + _NVML_ERROR) * sum(host.values())):
        for times in outside.values():
            times[2] *= max(0.0, most_s) / idle_s


def _key(span: Span) -> Hashable:
    """The probe puts no event between neighbouring spans of one phase, so only these can be told apart."""
    return (span.phase, span.name) if span.waits_for or span.name == "empty_cache" else span.phase


def is_timed(windows: Sequence[Window]) -> bool:
    return sum(window.timed_steps for window in windows) >= _FEWEST_TIMED_STEPS and any(one.device for one in windows)


def utilisation(windows: Sequence[Window]) -> float | None:
    # The first reading looks back to before these steps.
    readings = [window.counters["device_utilisation"] for window in windows if "device_utilisation" in window.counters]
    return fmean(readings[1:]) if readings[1:] else None


def with_device_times(run: Run) -> Run:
    windows = warmup.split(run)[1]
    if not is_timed(windows):
        return run
    steps, charged = sum(window.steps for window in windows), charges(windows)
    idle = {span: time for span, time in charged.host.items() if span.scope == "step" and span.waits_for != "ranks"}
    surely_s = sum(time for span, time in idle.items() if span.phase not in MODEL_PHASES or span.waits_for)
    step_s, used = sum(window.seconds("step") for window in windows), utilisation(windows)
    # NVML, where it is there, tells a device that only just keeps up from one that is starved.
    starved = sum(idle.values()) >= _KEPT_WAITING * step_s if used is None else used < _LOW_UTILISATION
    by_host = starved or surely_s >= _SURELY_IDLE * step_s
    everything = (*charged.host.items(), *charged.busy.items())
    return replace(
        run,
        device_phases=by_phase((span.phase, time / steps) for span, time in everything),
        device_idle=by_phase((span.phase, time / steps) for span, time in idle.items()),
        device_utilisation=used,
        limited_by="host" if by_host else "device",
    )
