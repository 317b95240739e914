"""Seed a rerun's random generators as each is imported, so that two reruns can be expected to train alike.

A script that sets seeds of its own does so later, and those then hold.
"""

from __future__ import annotations

import os

from ..hooks.imports import ImportWatcher


def install(seed: int) -> None:
    rank = os.environ.get("RANK", "")
    seed += int(rank) if rank.isdecimal() else 0
    watcher = ImportWatcher()
    watcher.when_imported("random", lambda module: module.seed(seed))
    watcher.when_imported("numpy.random", lambda module: module.seed(seed))
    watcher.when_imported("torch", lambda module: module.manual_seed(seed))
