"""Runs as JSON. docs/formats.md lists the fields, which later releases only add to."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ..model import Run

SCHEMA = 1


def render(runs: Sequence[Run]) -> str:
    return dump({"runs": [describe(run) for run in runs]})


def dump(fields: dict[str, Any]) -> str:
    return json.dumps({"schema": SCHEMA, **fields}, indent=2) + "\n"


def describe(run: Run) -> dict[str, Any]:
    return {
        "name": run.name,
        "source": run.source,
        "command": run.command,
        "exit_status": run.exit_status,
        "complete": run.complete,
        "diagnosed": run.diagnosed,
        "wall_s": run.wall_s,
        "steps": run.steps,
        "findings": [asdict(finding) for finding in run.findings],
        "warnings": run.warnings,
        "phases": run.phases,
        "steady": run.steady and asdict(run.steady),
        "work": run.work,
        "settings": run.settings,
        "rows": [asdict(row) for row in run.rows],
        "series": list(_series(run)),
        "slowest_steps": [asdict(step) for step in run.slowest_steps],
    }


def _series(run: Run) -> Iterator[dict[str, Any]]:
    start_s, steps_before = 0.0, 0
    for window in run.windows:
        yield {"start_s": start_s, "steps_before": steps_before, "steps": window.steps, "phases": window.phases()}
        start_s += window.seconds()
        steps_before += window.steps
