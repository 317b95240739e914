import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import click

from ..errors import TorchwhyError
from ..launch import record_command
from .output import show
from .run import explain

_JOB = Path(__file__).parent.parent / "demo" / "train.py"


@click.command(short_help="Train a small job that has faults, and explain it.")
def demo() -> None:
    """Train a small Lightning job that has real faults, record it and explain it.

    \b
    Example:
      torchwhy demo
    """
    if not find_spec("torch") or not find_spec("lightning"):
        raise TorchwhyError("The demo needs torch and lightning installed beside torchwhy; `make demo` sets that up.")
    show("Training a small Lightning model on the CPU. This takes about 15 seconds.\n", err=True)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        outcome = record_command([sys.executable, str(_JOB), scratch], output=output)
        if outcome.status:
            output.seek(0)
            show(output.read().decode(errors="replace"), err=True)
            raise TorchwhyError(f"The demo's training job ended with status {outcome.status}.")
    explain(outcome, err=False)
