"""Entry point under `torchwhy run`: stay idle until the process imports torch."""

from __future__ import annotations

import os
import time

from . import records
from .hooks.imports import IMPORTERS_OF_TORCH, ImportWatcher


def wait_for_torch() -> None:
    started = time.perf_counter()
    folder = os.environ[records.ENV_FOLDER]
    step_limit = int(os.environ.get(records.ENV_STEPS) or 0)
    watcher = ImportWatcher()

    def record(_torch: object) -> None:
        try:
            from .session import Session

            Session(folder, started, step_limit, watcher).start_for_process()
        except Exception as error:
            if os.environ.get(records.ENV_STRICT):
                raise
            os.write(2, f"torchwhy: this process is not recorded: {error!r}\n".encode())

    for name in IMPORTERS_OF_TORCH:
        watcher.expect(name)
    watcher.when_imported("torch", record)
