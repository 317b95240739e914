"""The tests' side of runner.py."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import TORCHWHY, environment, wait_until

from gpu.install import HERE, installed
from torchwhy import load


class Stretch(NamedTuple):
    """A step, a validation or what lies between them, on the device's clock."""

    kind: str
    seconds: float
    busy_s: float
    waiting_s: float | None


@dataclass(frozen=True)
class Truth:
    """What the device itself knows of a loop. None stands for what real hardware does not tell."""

    steps: int
    stretches: list[Stretch]
    synchronisations: int | None
    violations: int | None
    weights: list | None

    @classmethod
    def read(cls, path):
        fields = json.loads(path.read_text())
        if "skipped" in fields:
            pytest.skip(fields["skipped"])
        return cls(**{**fields, "stretches": [Stretch(*stretch) for stretch in fields["stretches"]]})

    def steady(self, run):
        """The part that the report's figures are of: without warm-up, and without the steps that were inspected."""
        left_out, done = set(range(1, run.steady.warmup_steps + 1)), 0
        for window in run.windows:
            if window.set_aside:
                # The marks are not quite where torchwhy's steps begin, so the inspection spills into the neighbours.
                left_out.update(range(done, done + window.steps + 2))
            done += window.steps
        kept, step = [], 0
        for stretch in self.stretches:
            step += stretch.kind == "step"
            if step > run.steady.warmup_steps and not (stretch.kind == "step" and step in left_out):
                kept.append(stretch)
        return Steady(kept)


class Steady:
    """Times are for a step. As in the report, `step_s` leaves validation out, and `period_s` spreads it."""

    def __init__(self, stretches):
        steps = [stretch for stretch in stretches if stretch.kind == "step"]
        total_s = sum(stretch.seconds for stretch in stretches)
        self.step_s = sum(step.seconds for step in steps) / len(steps)
        self.period_s = total_s / len(steps)
        self.busy = sum(stretch.busy_s for stretch in stretches) / total_s
        self.validation_s = sum(one.busy_s for one in stretches if one.kind == "validation") / len(steps)
        self.waiting_s = None if steps[0].waiting_s is None else sum(step.waiting_s for step in steps) / len(steps)

    def __str__(self):
        waiting = f", waits for other ranks {self.waiting_s * 1000:.1f} ms" if self.waiting_s else ""
        validation = f", validation {self.validation_s * 1000:.1f} ms" if self.validation_s else ""
        return f"a step {self.step_s * 1000:.1f} ms{validation}{waiting}, busy {self.busy:.0%}"


def with_device(**variables):
    """The variables under which a process can import `gpu_device` and the loops."""
    folders = [str(installed()), str(HERE.parent), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders)), **variables}


def request(name, folder, recorded):
    return json.dumps({"name": name, "folder": str(folder), "recorded": recorded}) + "\n"


class Recorder:
    """Keeps a process for each rank, in which each call runs one loop afresh. So a test's retry costs only its loop."""

    def __init__(self, module, scratch, ranks=1):
        self.module, self.scratch, self.ranks, self.processes = module, scratch, ranks, []

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.stop()

    def __call__(self, name):
        """The run, and then the truth of each rank."""
        folder = self.begin(name)
        truths = self.finish(folder)
        return load(folder / "recording"), *truths

    def unrecorded(self, name):
        return self.finish(self.begin(name, recorded=False))[0]

    def begin(self, name, recorded=True):
        if not self.processes:
            self._start()
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.scratch))
        for process in self.processes:
            process.stdin.write(request(name, folder, recorded))
            process.stdin.flush()
        return folder

    def finish(self, folder):
        paths = [folder / f"truth-{rank}.json" for rank in range(self.ranks)]
        self.wait_until(lambda: all(path.exists() for path in paths))
        return [Truth.read(path) for path in paths]

    def wait_until(self, condition):
        def holds():
            assert all(process.poll() is None for process in self.processes), self.log.read_text()[-5000:]
            return condition()

        try:
            wait_until(holds, 300)
        except BaseException:
            self.stop()  # The next loop gets new processes.
            raise

    def stop(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        self.processes = []

    def _start(self):
        folder = Path(tempfile.mkdtemp(prefix="processes-", dir=self.scratch))
        self.log = folder / "output.txt"
        command = [sys.executable, "-m", "gpu.runner", self.module]
        for rank in range(self.ranks):
            place = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(self.ranks)}
            # With several GPUs in sight, Hugging Face's Trainer would spread the model over them.
            first_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
            variables = with_device(NCCL_SOCKET_IFNAME="lo", **(place if self.ranks > 1 else first_gpu))
            with self.log.open("a") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "text": True}
                self.processes.append(subprocess.Popen(command, cwd=folder, env=environment(**variables), **pipes))


def under_the_command(name, scratch, **variables):
    """The run and the truth of one of loops.py, in a process of its own that `torchwhy run` records."""
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=scratch))
    command = [*TORCHWHY, "run", "-o", str(folder / "recording"), "-m", "gpu.runner", "loops"]
    asked, variables = request(name, folder, recorded=False), environment(**with_device(**variables))
    result = subprocess.run(command, input=asked, env=variables, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return load(folder / "recording"), Truth.read(folder / "truth-0.json")
