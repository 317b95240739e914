"""Ray Train. Its workers may inherit nothing from the script, and are killed when they have done."""

from __future__ import annotations

import os
import sys
from threading import get_ident
from typing import Any

from .. import records
from ..hooks.patching import close_span
from ..hooks.sites import open_wait
from ..passive import attribute, is_a
from ..schema import SpanKind
from ..timeline import Span
from .library import Library, Tools


def _follow_into_cluster(tools: Tools, worker: Any) -> None:
    """A cluster that is already running starts workers with its own variables, and those of the job's runtime_env."""

    def add_our_variables(args: tuple[Any, ...]) -> None:
        job = next((one for one in args if is_a(one, sys.modules["ray.job_config"].JobConfig)), None)
        if job is None or attribute(args[0], "head") or records.ENV_FOLDER not in os.environ:
            return
        theirs = job.runtime_env.get("env_vars") or {}
        ours = {name: value for name, value in os.environ.items() if name.startswith("TORCHWHY_")}
        # Ray fills in the value that the worker would have had.
        ours["PYTHONPATH"] = records.SHIM_FOLDER + os.pathsep + theirs.get("PYTHONPATH", "${PYTHONPATH}")
        job.set_runtime_env({**job.runtime_env, "env_vars": {**theirs, **ours}})

    with tools.patcher.feature("its following of Ray's workers"):
        tools.patcher.around(worker, "connect", add_our_variables)


def _follow_training(tools: Tools, config: Any) -> None:
    """Ray runs the training function on a thread, inside this context. It then kills the worker, without an exit."""
    recorder = tools.recorder

    def finish(args: tuple[Any, ...]) -> None:
        if recorder.loop.thread and records.ENV_FOLDER in os.environ:
            recorder.note_failure(args[2])
            recorder.finish()
            recorder.dormant = True

    with tools.patcher.feature("its following of Ray's training function"):
        tools.patcher.around(config.TorchConfigContextManager, "__enter__", lambda _args: recorder.claim())
        tools.patcher.around(config.TorchConfigContextManager, "__exit__", finish)


def _time_wait(tools: Tools, owner: Any, name: str, label: str) -> None:
    """The ranks meet here through an actor. As work, the wait would hide a late rank."""
    recorder = tools.recorder

    def begin(_args: object) -> Span | None:
        if recorder.loop.thread != get_ident() or recorder.world_size < 2:
            return None
        return open_wait(recorder, SpanKind.COLLECTIVE + label, sys._getframe(2))

    with tools.patcher.feature(f"its timing of {label}"):
        tools.patcher.around(owner, name, begin, close_span)


def _time_report(tools: Tools, context: Any) -> None:
    _time_wait(tools, context.TrainContext, "_sync_checkpoint_dir_name_across_ranks", "ray.train.report")


def _time_collectives(tools: Tools, collectives: Any) -> None:
    for name in ("barrier", "broadcast_from_rank_zero"):
        _time_wait(tools, collectives, name, f"ray.train.collective.{name}")


LIBRARY = Library(
    hooks={
        "ray._private.worker": _follow_into_cluster,
        "ray.train.torch.config": _follow_training,
        "ray.train.v2._internal.execution.context": _time_report,
        "ray.train.v2._internal.execution.collective_impl": _time_collectives,
    }
)
