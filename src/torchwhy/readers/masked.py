"""Mask a run as it is read, so that no rule can quote a secret and no output has to look for one."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial

from ..model import Experiment, Row, Run, Span, Window
from ..model.stall import Party, Stall
from ..probe.masking import mask_command, mask_source, mask_text

# Every rank of a job, and every run of a race, holds the same text.
_masked_source = lru_cache(maxsize=256)(mask_source)
# Lightning names an action by a class, its state and a hook.
_ACTION = re.compile(r"(\[\w+\][\w.]+)(?:(\{.*\})(\.\w+))?", re.DOTALL)


def masked(run: Run) -> Run:
    """The probe masks too, but a recording may be from a release that missed more.

    Settings are left alone, since only those on a list are recorded. So are the names of files and functions.
    """
    return replace(
        run,
        name=mask_text(run.name),
        command=tuple(mask_command(run.command)),
        code={path: _masked_source(text) for path, text in run.code.items()},
        warnings=tuple(map(mask_text, run.warnings)),
        signs={name: mask_text(value) if isinstance(value, str) else value for name, value in run.signs.items()},
        rows=tuple(map(_masked_row, run.rows)),
        windows=_masked_windows(run.windows),
        experiments=tuple(map(_masked_experiment, run.experiments)),
        ranks=tuple(replace(one, last_seen=mask_text(one.last_seen)) if one.last_seen else one for one in run.ranks),
        stalls=tuple(map(_masked_stall, run.stalls)),
        rank_readers=tuple(partial(_masked_rank, read) for read in run.rank_readers),
    )


def _masked_stall(stall: Stall) -> Stall:
    """The script names its threads and processes."""

    def with_names(party: Party) -> Party:
        threads = tuple(thread._replace(name=mask_text(thread.name)) for thread in party.threads)
        return replace(party, name=mask_text(party.name), span=_masked_label(party.span), threads=threads)

    return replace(stall, parties=tuple(map(with_names, stall.parties)))


def _masked_rank(read: Callable[[bool], Run], with_samples: bool) -> Run:
    return masked(read(with_samples))


@lru_cache(maxsize=4096)
def _masked_label(name: str) -> str:
    action = _ACTION.fullmatch(name)
    if action is None:
        return mask_text(name)
    return f"{action[1]}{mask_text(action[2])}{action[3]}" if action[2] else name


def _masked_row(row: Row) -> Row:
    # Generated names are as odd as keys. Among operators, only the user's own labels hold a value or a URL.
    is_label = row.kind == "operator" and ("://" in row.name or "=" in row.name)
    name = _masked_label(row.name) if is_label or row.kind in ("action", "callback", "span") else row.name
    action = None if row.action is None else _masked_label(row.action)
    return row if (name, action) == (row.name, row.action) else replace(row, name=name, action=action)


def _masked_experiment(one: Experiment) -> Experiment:
    location = replace(one.location, source=mask_source(one.location.source)) if one.location else None
    return replace(one, location=location, problem=None if one.problem is None else mask_text(one.problem))


def _masked_windows(windows: tuple[Window, ...]) -> tuple[Window, ...]:
    spans = {span for window in windows for span in window.spans}
    if all(_masked_label(outer.name) == outer.name for span in spans for outer in span.path()):
        return windows

    @cache
    def renamed(span: Span) -> Span:
        return replace(span, name=_masked_label(span.name), parent=renamed(span.parent) if span.parent else None)

    def with_names(window: Window) -> Window:
        host = None if window.host_spans is None else with_names(window.on_host())
        return replace(
            window,
            spans={renamed(span): timing for span, timing in window.spans.items()},
            samples=tuple(sample._replace(span=renamed(sample.span)) for sample in window.samples),
            device={renamed(span): timing for span, timing in window.device.items()},
            host_spans=host.spans if host else None,
            host_samples=host.samples if host else (),
        )

    return tuple(map(with_names, windows))
