"""Start the job under each profiler, at its default settings, and read what it reports."""

import argparse
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

JOB = Path(__file__).with_name("overhead_job.py").absolute()
TORCHWHY = (sys.executable, "-m", "torchwhy")
# Student's t at 97.5%, by degrees of freedom. Between entries, the wider one is used.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 9: 2.262, 14: 2.145, 29: 2.045}
# Whether glibc hands a step's tensors back to the system is an accident of the heap's layout, and moves the step time.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


@dataclass(frozen=True)
class Tool:
    title: str
    prefix: tuple[str, ...] = (sys.executable,)
    lightning_only: bool = False
    peer: bool = False
    """Whether it has to be installed in the folder of peers."""
    costly: bool = False
    """Whether its cost is plain from one set of processes, or its own processes would disturb the others' figures."""


_PY_SPY = ("py-spy", "record", "--output", "profile.svg")
TOOLS = {
    "torchwhy": Tool("torchwhy", (*TORCHWHY, "run", "-o", "recording", "--", sys.executable)),
    "simple": Tool("SimpleProfiler", lightning_only=True),
    "advanced": Tool("AdvancedProfiler", lightning_only=True, costly=True),
    "pytorch": Tool("PyTorchProfiler (after its trace)", lightning_only=True, costly=True),
    "torch-profiler": Tool("torch.profiler", costly=True),
    "pyinstrument": Tool("pyinstrument", (sys.executable, "-m", "pyinstrument"), peer=True, costly=True),
    "py-spy": Tool("py-spy", (*_PY_SPY, "--", sys.executable), peer=True, costly=True),
    "py-spy-nonblocking": Tool(
        "py-spy --nonblocking", (*_PY_SPY, "--nonblocking", "--", sys.executable), peer=True, costly=True
    ),
    "traceml": Tool("TraceML", peer=True, costly=True),
}


class JobFailed(Exception):
    pass


class Job:
    def __init__(self, process: subprocess.Popen, folder: Path) -> None:
        self.process, self.folder = process, folder

    def result(self) -> list[float]:
        for line in self.process.stdout:
            if line.startswith("result"):
                return [float(word) for word in line.split()[1:]]
        last_words = (self.folder / "errors.log").read_text(errors="replace").strip().splitlines()[-1:]
        raise JobFailed(f"it ended early: {''.join(last_words)}")

    def turn(self) -> float:
        """Hand over the baton, and give the mean step time of the block that follows."""
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        return self.result()[0]


@contextmanager
def running(command: Sequence[object], folder: Path, variables: dict[str, str] | None = None) -> Iterator[Job]:
    folder.mkdir(parents=True)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with (folder / "errors.log").open("w") as errors:
        try:
            environment = {**os.environ, **(variables or {})}
            process = subprocess.Popen(list(map(str, command)), cwd=folder, stderr=errors, env=environment, **options)
        except FileNotFoundError:
            raise JobFailed(f"{command[0]} is not installed") from None
    with process:
        try:
            yield Job(process, folder)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def job_under(name: str, words: Sequence[object], folder: Path, options: argparse.Namespace) -> Iterator[Job]:
    tool, variables = TOOLS.get(name, Tool(name)), dict(_KEEP_FREED_MEMORY) if "baton" in words else {}
    if tool.peer and options.peers:
        for variable, path in (("PYTHONPATH", options.peers), ("PATH", options.peers / "bin")):
            variables[variable] = os.pathsep.join(filter(None, [str(path.absolute()), os.environ.get(variable)]))
    with ExitStack() as stack:
        if name == "traceml":
            variables = stack.enter_context(_traceml_aggregator(folder.with_name("aggregator"), variables))
        yield stack.enter_context(running([*tool.prefix, JOB, *words, name], folder, variables))


@contextmanager
def _traceml_aggregator(folder: Path, variables: dict[str, str]) -> Iterator[dict[str, str]]:
    """Not `traceml run`, which starts torchrun, whose store listens on every interface."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    variables = {
        **variables,
        "TRACEML_AGGREGATOR_HOST": host,
        "TRACEML_AGGREGATOR_PORT": str(port),
        "TRACEML_SESSION_ID": "benchmark",
        "TRACEML_LOGS_DIR": str(folder / "logs"),
        # Otherwise it would carry on without tracing, and seem free.
        "TRACEML_ON_MISSING_AGGREGATOR": "raise",
    }
    address = ["--aggregator-host", host, "--aggregator-bind-host", host, "--aggregator-port", port]
    with running(["traceml", "serve", "--run-name", "benchmark", *address], folder, variables) as aggregator:
        time.sleep(1)
        if aggregator.process.poll() is not None:
            aggregator.result()
        yield variables


def with_interval(values: Sequence[float], digits: int = 3) -> str:
    mean = statistics.mean(values)
    if len(values) < 2:
        return f"{mean:.{digits}f}"
    t = _T[max(freedom for freedom in _T if freedom < len(values))]
    margin = t * statistics.stdev(values) / len(values) ** 0.5
    return f"{mean:.{digits}f} ({mean - margin:.{digits}f} to {mean + margin:.{digits}f})"


def show(label: str, value: str, target: str = "") -> None:
    print(f"  {label:<36}{value:<28}{target and 'target: '}{target}".rstrip())
