from __future__ import annotations

import sys
import time
from functools import partial
from typing import Any

from ..log_to import Digest
from ..schema import Phase
from .library import Calls, Library, Tools

# Some of MLflow's stores take no longer tag.
_LONGEST_TEXT = 5000


def _write(client: Any, run: str, digest: Digest, _is_last: bool) -> None:
    entities, now = sys.modules["mlflow.entities"], int(time.time() * 1000)
    metrics = [entities.Metric(key, value, now, digest["step"]) for key, value in digest["scalars"].items()]
    tags = [entities.RunTag(key, text[:_LONGEST_TEXT]) for key, text in digest["texts"].items()]
    client.log_batch(run, metrics=metrics, tags=tags)


def _install(tools: Tools, module: Any) -> None:
    """Both `mlflow.log_metric` and a client of the script's own go through this class, with the run's id first."""
    tracker, clients = tools.tracker, module.TrackingServiceClient

    def follow(args: tuple[Any, ...]) -> None:
        tracker.follow(args[1], partial(_write, *args[:2]))

    def follow_new(client: Any, run: Any, _error: object) -> None:
        if run is not None:
            follow((client, run.info.run_id))

    if tracker.name == "mlflow":
        with tools.patcher.feature("--log-to mlflow"):
            tools.patcher.around(clients, "create_run", lambda args: args[0], follow_new)
            for name in ("log_batch", "log_metric"):
                tools.patcher.around(clients, name, follow)
            tools.patcher.around(clients, "set_terminated", lambda args: tracker.before_closing(args[1]))


LIBRARY = Library(
    timed=(Calls("mlflow.tracking.fluent", None, "log_metric log_metrics", "MLflow", Phase.LOGGING),),
    hooks={"mlflow.tracking._tracking_service.client": _install},
)
