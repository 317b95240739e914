"""Keep a rerun from changing the user's files, or reaching their experiment trackers."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..launch.restore import VAULT, put_back
from ..probe import records

UNGUARDED = (
    "what shell commands write, native writers other than torch.save, TorchScript and safetensors (such as HDF5), "
    "databases, remote storage, and a tracker other than wandb or MLflow that the script's arguments put online"
)


@contextmanager
def guarded(folder: Path) -> Iterator[dict[str, str]]:
    """The variables that guard one rerun. On leaving, its processes are gone and its files are as they were."""
    vault, trackers = folder / VAULT, folder / "trackers"
    vault.mkdir()
    trackers.mkdir(exist_ok=True)
    # If we are killed, its standard input closes, and it does what we would have.
    keeper = subprocess.Popen(
        [sys.executable, "-m", put_back.__module__, str(vault), "--when-input-ends"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        cwd=folder,
        start_new_session=True,
    )
    try:
        yield {records.ENV_VAULT: str(vault), "PYTHONDONTWRITEBYTECODE": "1", **_offline(trackers)}
    finally:
        with _uninterrupted():
            try:
                put_back(vault)
            finally:
                keeper.kill()
                keeper.communicate()


def _offline(folder: Path) -> dict[str, str]:
    return {
        "WANDB_MODE": "disabled" if os.environ.get("WANDB_MODE") == "disabled" else "offline",
        "WANDB_DIR": str(folder),
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "COMET_MODE": "offline",
        "COMET_START_ONLINE": "0",
        "COMET_OFFLINE_DIRECTORY": str(folder),
        "NEPTUNE_MODE": "offline",
        "CLEARML_OFFLINE_MODE": "1",
    }


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
