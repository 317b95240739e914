"""Join the later windows of a long run, so that its report takes little longer than a short one's.

The probe keeps them short only for the sake of `--last` and `watch`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...model import Sample, Span, Window
from ...model.run import DeviceTiming, span_totals, summed
from ...probe.records import LONGEST_WINDOW_S, WINDOW_SHARE_OF_RUN


def joined(windows: Sequence[Window]) -> tuple[Window, ...]:
    return tuple(map(_as_one, _groups(windows)))


def _groups(windows: Sequence[Window]) -> Iterator[list[Window]]:
    group: list[Window] = []
    elapsed_s = group_s = 0.0
    for window in windows:
        seconds = window.seconds()
        fits = group_s + seconds <= WINDOW_SHARE_OF_RUN * elapsed_s
        if group and not (fits and _are_alike(group[-1], window)):
            yield group
            group, group_s = [], 0.0
        group.append(window)
        elapsed_s, group_s = elapsed_s + seconds, group_s + seconds
    if group:
        yield group


def _are_alike(first: Window, second: Window) -> bool:
    def is_ordinary(one: Window) -> bool:
        return bool(one.steps) and not (one.set_aside or one.unfinished) and one.seconds() >= 0.9 * LONGEST_WINDOW_S

    on_one_clock = (first.host_spans is None) == (second.host_spans is None)
    return first.stage == second.stage and on_one_clock and is_ordinary(first) and is_ordinary(second)


def _as_one(group: Sequence[Window]) -> Window:
    if len(group) == 1:
        return group[0]
    device: dict[Span, DeviceTiming] = {}
    for span, timing in (item for window in group for item in window.device.items()):
        device[span] = DeviceTiming(*map(sum, zip(timing, device.get(span, (0.0, 0.0, 0.0)), strict=True)))
    return replace(
        group[0],
        steps=sum(window.steps for window in group),
        epochs=sum(window.epochs for window in group),
        timed_steps=sum(window.timed_steps for window in group),
        untimed_steps=sum(window.untimed_steps for window in group),
        stretches=sum(window.stretches for window in group),
        variance=summed(item for window in group for item in window.variance.items()),
        estimated=frozenset(span for window in group for span in window.estimated),
        spans=span_totals(group),
        samples=_added_up(sample for window in group for sample in window.samples),
        counters=group[-1].counters,
        device=device,
        waits=tuple(wait for window in group for wait in window.waits),
        host_spans=None if group[0].host_spans is None else span_totals(window.on_host() for window in group),
        host_samples=_added_up(sample for window in group for sample in window.host_samples),
    )


def _added_up(samples: Iterable[Sample]) -> tuple[Sample, ...]:
    # By id: a reader makes one object for each stack, and hashing its frames takes long.
    alike: dict[object, list[Sample]] = {}
    for sample in samples:
        alike.setdefault((sample.span, id(sample.stack), sample.state), []).append(sample)
    return tuple(
        Sample(*same[0][:3], sum(one.seconds for one in same), sum(one.hits for one in same)) for same in alike.values()
    )
