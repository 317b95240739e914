"""Keep a rerun from changing the user's files, or reaching their experiment trackers."""

import json
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ..errors import TorchwhyError
from ..launch import inventory, leftovers
from ..launch.job import current_job
from ..launch.processes import ignoring_flag, written_by_tree
from ..launch.restore import put_back
from ..probe import records
from ..probe.rerun import shell
from ..probe.rerun.vault import Vault
from .live_jobs import LiveJobs, files_held_by_others, live_recording

UNGUARDED = "remote storage, database servers, and a tracker other than wandb or MLflow that the script puts online"
KEEP_THE_PATH = "so it can be neither timed nor guarded. Add to it instead: PYTHONPATH=FOLDER:$PYTHONPATH"
ONE_HOST_ONLY = (
    "Reruns are made on one host only, since processes elsewhere could still be writing while your files are put back."
)
_LOOK_EVERY_S = 0.5


class Guard:
    """For the reruns of one race or proof, in the current directory. It refuses where a job is running there."""

    def __init__(self, folder: Path, commands: Sequence[Sequence[str]] = ()) -> None:
        for command in commands:
            check_guardable(command)
        self._folder = folder.resolve()
        self._vault = self._folder / leftovers.VAULT
        self._jobs = LiveJobs(commands, self._folder)
        self._next_look = 0.0
        self._written: set[str] = set()
        self._live_job: str | None = None
        # Nothing of ours is running yet, so whatever changes now is someone else's.
        before = inventory.take([word for command in commands for word in command], self._folder)
        self._refuse_beside_a_job()
        time.sleep(_LOOK_EVERY_S)  # A busy process shows only at a second look.
        self._refuse_beside_a_job()
        self._changing = dict.fromkeys(before.changed(), "another program is writing to")

    def _refuse_beside_a_job(self) -> None:
        if job := live_recording() or self._jobs.find():
            raise TorchwhyError(
                f"A job is running in this folder ({job}). A rerun may write the same files, and putting those back "
                "would undo the job's work. Let it end first, or work in a copy of the folder, with outputs of its own."
            )

    @contextmanager
    def rerun(self, *commands: Sequence[str]) -> Iterator[dict[str, str]]:
        """The variables that guard one rerun. On leaving, its processes are gone and its files are as they were."""
        self._refuse_beside_a_job()
        self._written = set()
        self._vault.mkdir(mode=0o700)  # It holds copies of files whose own folders may be private.
        # If we are killed, its standard input closes, and it does what we would have.
        keeper = subprocess.Popen(
            [sys.executable, "-m", put_back.__module__, str(self._vault), "--when-input-ends"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=self._folder,
            start_new_session=True,
        )
        try:
            yield self._prepare(commands)
        finally:
            with _uninterrupted():
                try:
                    self._finish()
                finally:
                    keeper.kill()
                    keeper.communicate()

    def _prepare(self, commands: Sequence[Sequence[str]]) -> dict[str, str]:
        trackers = self._folder / "trackers"
        trackers.mkdir(exist_ok=True)
        variables = {"PYTHONDONTWRITEBYTECODE": "1", **_offline(trackers)}
        in_use = {**self._changing, **dict(files_held_by_others())}
        owner = {"host": platform.node(), "pid": os.getpid(), "created": psutil.Process().create_time()}
        (self._vault / records.VAULT_PLAN).write_text(json.dumps({**owner, "variables": variables, "in_use": in_use}))
        words = [word for command in commands for word in command]
        inventory.store(inventory.take(words, self._folder), self._vault, in_use)
        try:
            for command in commands:
                shell.before_command(Vault(str(self._vault)), command)
        except OSError as error:
            raise TorchwhyError(f"The command was not run: {error}.") from None
        return {records.ENV_VAULT: str(self._vault), **variables}

    def must_stop(self, pid: int) -> bool:
        """Asked often while a rerun lasts."""
        if time.monotonic() > self._next_look:
            if paths := written_by_tree(pid) - self._written:
                self._written |= paths
                with suppress(OSError), (self._vault / records.VAULT_HELD_OPEN).open("ab") as file:
                    file.write(b"".join(os.fsencode(path) + b"\0" for path in paths))
            self._live_job = self._jobs.find()
            self._next_look = time.monotonic() + _LOOK_EVERY_S
        return self._live_job is not None or (self._vault / records.VAULT_REFUSAL).exists()

    def _finish(self) -> None:
        refusal = None
        with suppress(FileNotFoundError):
            refusal = (self._vault / records.VAULT_REFUSAL).read_text(errors="replace")
        job = self._live_job or live_recording() or self._jobs.find()
        displaced = put_back(self._vault, keep_all=job is not None)
        if job is not None:
            kept = f" In case the job wrote to them too, what they held is in {displaced}." if displaced else ""
            raise TorchwhyError(
                f"A job has started in this folder ({job}), so the rerun was stopped and its files were put back.{kept}"
            )
        if refusal is not None:
            raise TorchwhyError(f"The rerun was stopped and its files were put back: {refusal}.")
        if "lost" in leftovers.changed_so_far(self._folder):
            raise TorchwhyError("No more reruns were made, since a file has changed that cannot be put back.")


def check_guardable(command: Sequence[str]) -> None:
    words = " ".join(command).split()
    if current_job(command) is not None:
        raise TorchwhyError(f"This command is one part of a job that has several launchers. {ONE_HOST_ONLY}")
    if option := ignoring_flag(words):
        raise TorchwhyError(f"With {option}, Python ignores torchwhy, so the run can be neither timed nor guarded.")
    if any(word.startswith("PYTHONPATH=") and "PYTHONPATH" not in word.partition("=")[2] for word in words):
        raise TorchwhyError(f"The command replaces PYTHONPATH, {KEEP_THE_PATH}")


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
