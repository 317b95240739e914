"""Entry point under `torchwhy run`: stay idle until the process imports torch."""

from __future__ import annotations

import os
import time

from . import records
from .hooks.imports import ImportWatcher


def wait_for_torch() -> None:
    started = time.perf_counter()
    folder = os.environ[records.ENV_FOLDER]
    step_limit = int(os.environ.get(records.ENV_STEPS) or 0)
    if records.ENV_VAULT in os.environ:
        _guard_rerun()
    if records.ENV_EDITS in os.environ:
        from .rerun import edits

        edits.install(os.environ[records.ENV_EDITS])
    if records.ENV_SEED in os.environ:
        from .rerun import seeds

        seeds.install(int(os.environ[records.ENV_SEED]))
    trial = None
    if records.ENV_TRIAL in os.environ:
        from .rerun.trial import Trial

        trial = Trial(os.environ[records.ENV_TRIAL])
    watcher = ImportWatcher()

    def record(torch: object) -> None:
        try:
            from .interrupts import ignoring
            from .session import Session

            if not os.path.isdir(folder):
                _say_that_folder_is_missing(folder)
            # The process may end before its own file has been made.
            with ignoring(OSError):
                os.close(os.open(os.path.join(folder, records.IMPORTED_FILE), os.O_CREAT | os.O_WRONLY, 0o666))
            session = Session(folder, started, step_limit, watcher)
            session.start_for_process()
            if trial is not None:
                trial.attach(session.recorder, torch)
        except Exception as error:
            from .interrupts import is_the_scripts

            if os.environ.get(records.ENV_STRICT) or is_the_scripts(error):
                raise
            os.write(2, f"torchwhy: this process is not recorded: {error!r}\n".encode())

    # A library may be the first to import torch, and so be half imported when recording starts.
    for name in os.environ.get(records.ENV_LIBRARIES, "").split():
        watcher.expect(name)
    watcher.when_imported("torch", record)


def _say_that_folder_is_missing(folder: str) -> None:
    import platform

    from .interrupts import ignoring

    text = f"torchwhy: nothing can be recorded on {platform.node()}, which has no {folder}. Use a shared disk, "
    with ignoring(OSError):
        os.write(2, os.fsencode(text + "or start torchwhy on each host.\n"))


def _guard_rerun() -> None:
    try:
        from .rerun import children, files, trackers
        from .rerun.vault import Vault

        vault, watcher = Vault(os.environ[records.ENV_VAULT]), ImportWatcher()
        host = os.uname().nodename
        if host != vault.host:
            vault.refuse(f"it started a process on {host}, and files can be guarded on one host only")
        os.environ.update(vault.variables)  # A wrapper script may have set them otherwise.
        files.install(vault, watcher)
        children.install(vault, watcher)
        trackers.install(watcher)
    except Exception as error:
        os.write(2, f"torchwhy cannot guard this process's files, so it is not run: {error!r}\n".encode())
        os._exit(1)
