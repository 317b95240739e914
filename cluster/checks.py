"""What each job's report has to say."""

import json
import subprocess
import sys
from dataclasses import dataclass

LATE_LINE = "# the late rank's line"
LATE_S = 0.1


@dataclass(frozen=True)
class Report:
    recording: str = "run"
    """A pattern that matches one folder, in the job's."""
    hosts: tuple[str, ...] = ("node1", "node2")
    """Of each rank. In any order where the launcher chooses."""
    late: int = 1
    steps: int | None = 40
    """None for a job that is stopped at no particular step."""
    says: str | None = None
    """A part of one of its warnings. With None, it may have none."""
    printed: bool = True
    """Whether the job's log must have it too."""


_OTHER_ATTEMPT = Report("run/manifest.json", late=0, steps=None, says="attempt 1 of SLURM job 1", printed=False)
_REQUEUED = [Report(says="attempt 2 of SLURM job 1"), _OTHER_ATTEMPT]
_ONE_HOST = ("node1", "node1")
EXPECTED = {
    "srun": [Report(".torchwhy/*/")],
    "around-srun": [Report()],
    "export-none": [Report()],
    "no-srun": [Report(hosts=_ONE_HOST)],
    "steps": [Report(".torchwhy/*/"), Report(late=0)],
    "array": [Report("run-0", late=0), Report("run-1")],
    "heterogeneous": [Report(hosts=("node1", "node2", "node2"))],
    "torchrun": [Report(hosts=("node1", "node1", "node2", "node2"), late=3)],
    "torchrun-by-hand": [Report()],
    "torchrun-restart": [Report(says="most steps, which was number 2")],
    "unshared": [Report(printed=False)],
    "clocks": [Report(steps=30)],
    "limit-around-srun": [Report(steps=30)],
    "cancel": [Report(steps=None, says="ended by signal 15")],
    "kill": [Report(steps=None, says="or was killed", printed=False)],
    "requeue": _REQUEUED,
    "requeue-around-srun": _REQUEUED,
    "requeue-lightning": [Report(steps=None, says="attempt 2 of SLURM job 1"), _OTHER_ATTEMPT],
    "ray": [Report(hosts=_ONE_HOST)],
    "ray-cluster": [Report()],
    "deepspeed": [Report()],
}


def check(folder, reports):
    log = (folder / "log.txt").read_text()
    yield from (
        line for line in log.splitlines() if line.startswith(("FAILED", "torchwhy:")) and "this host's" not in line
    )
    for number, expected in enumerate(reports, start=1):
        found = list(folder.glob(expected.recording))
        if len(found) != 1:
            yield f"{len(found)} recordings are at {expected.recording}"
            continue
        path = folder / f"report-{number}.json"
        command = [sys.executable, "-m", "torchwhy", "report", found[0], "-o", path]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            yield done.stderr.strip()
            continue
        run = json.loads(path.read_text())["runs"][0]
        yield from _check_ranks(run, expected)
        yield from _check_finding(run, expected)
        if expected.printed and (times := log.count(f"Rank {expected.late} is late")) != 1:
            yield f"the job printed its report {times} times"


def _check_ranks(run, expected):
    ranks, warnings = run["ranks"], run["warnings"]
    if [rank["rank"] for rank in ranks] != list(range(len(expected.hosts))):
        yield f"has ranks {[rank['rank'] for rank in ranks]}"
    elif (hosts := sorted(rank["host"] for rank in ranks)) != sorted(expected.hosts):
        yield f"has hosts {hosts}"
    if expected.steps is not None:
        if (steps := {rank["steps"] for rank in ranks}) != {expected.steps}:
            yield f"has {sorted(steps)} steps, not {expected.steps}"
        if not run["complete"]:
            yield "is incomplete"
    if expected.says is None:
        yield from (f'warns "{warning}"' for warning in warnings)
    elif not any(expected.says in warning for warning in warnings):
        yield f'does not say "{expected.says}"'


def _check_finding(run, expected):
    causes = [finding["cause"] for finding in run["findings"]]
    if causes[:1] != ["straggler"]:
        yield f"finds {causes}"
        return
    finding = run["findings"][0]
    if run["late_ranks"] != [expected.late]:
        yield f"has {run['late_ranks']} as late"
    if LATE_LINE not in ((finding["location"] or {}).get("source") or ""):
        yield f"points at {finding['location']}"
    if not 0.7 * LATE_S < finding["step_cost_s"] < 1.3 * LATE_S:
        yield f"gives a cost of {finding['step_cost_s']:.3f} s a step"
