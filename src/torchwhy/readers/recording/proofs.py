"""Read the experiments that `prove` stored in a recording's folder."""

import json
import math
from pathlib import Path
from typing import Any, get_args

from ...errors import TorchwhyError
from ...model import Experiment, Location
from ...model.course import Training
from ...model.experiment import TrialVerdict
from ...probe import records


def read_experiments(folder: Path) -> tuple[Experiment, ...]:
    experiments: list[Experiment] = []
    for path in sorted(folder.glob(records.PROOF_FILES), key=lambda path: (len(path.name), path.name)):
        try:
            experiments += map(_experiment, json.loads(path.read_bytes())["experiments"])
        except OSError as error:
            raise TorchwhyError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise TorchwhyError(f"{path} is damaged: move it away to read the rest of the recording.") from None
    return tuple(experiments)


def _experiment(fields: dict[str, Any]) -> Experiment:
    if fields["verdict"] not in get_args(TrialVerdict):
        raise ValueError(fields["verdict"])
    if (training := fields.get("training", "unknown")) not in get_args(Training):
        raise ValueError(training)
    at, interval = fields["location"], fields["interval"]
    return Experiment(
        cause=_text(fields["cause"]),
        change=str(fields["change"]),
        verdict=fields["verdict"],
        edit=str(fields["edit"]),
        location=Location(str(at["file"]), int(at["line"]), str(at["function"]), str(at["source"])) if at else None,
        speedup=_number(fields["speedup"] if interval is None else float(fields["speedup"])),
        interval=None if interval is None else (_number(interval[0]) or 0.0, _number(interval[1]) or 0.0),
        base_s=_number(fields["base_s"]),
        new_s=_number(fields["new_s"]),
        method="blocks" if fields["method"] == "blocks" else "runs",
        pairs=int(fields["pairs"]),
        steps_alone=bool(fields["steps_alone"]),
        loss_change=_number(fields["loss_change"]),
        problem=_text(fields["problem"]),
        timed_share=_number(float(fields.get("timed_share", 1.0))) or 0.0,
        unlike=_text(fields.get("unlike")),
        training=training,
        training_reason=str(fields.get("training_reason", "")),
    )


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _number(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise ValueError(value)
    return value
