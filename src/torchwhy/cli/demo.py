import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import click

from ..errors import TorchwhyError
from ..launch import record_command
from .output import as_typed, show
from .prove import prove_recording
from .run import explain

_JOB = Path(__file__).parent.parent / "demo" / "train.py"


@click.command(short_help="Train a small job that has faults, explain it, and prove a fix.")
def demo() -> None:
    """Train a small Lightning job that has real faults, record it, explain it, and prove one fix.

    \b
    Example:
      torchwhy demo
    """
    from ..report import formats

    if not find_spec("torch") or not find_spec("lightning"):
        raise TorchwhyError("The demo needs torch and lightning installed beside torchwhy; `make demo` sets that up.")
    show("Training a small Lightning model on the CPU. This takes about 15 seconds.\n", err=True)
    with tempfile.TemporaryFile() as output:
        outcome = record_command([sys.executable, str(_JOB)], output=output)
        if outcome.signals:
            raise click.Abort
        if outcome.status:
            output.seek(0)
            show(output.read().decode(errors="replace"), err=True)
            raise TorchwhyError(f"The demo's training job ended with status {outcome.status}.")
    explain(outcome, err=False)
    fix = "anomaly_detection=False"
    show(f"\n$ torchwhy prove --try {fix}\n\n")
    proof, stopped = prove_recording(str(outcome.folder), [fix], ask=False)
    if proof is None or stopped:
        raise click.Abort
    show(formats.render(proof, "text", hint=f"More: torchwhy report {as_typed(outcome.folder)} -o report.html"))
